"""Checks as they are written in an evaluation's file, and in a case's own `checks`."""

from collections.abc import Callable
from typing import Any

from ferrule.batch.request import from_json
from ferrule.batch.scoring import checks, path_checks
from ferrule.batch.scoring.checks import Check
from ferrule.batch.scoring.expected import verbatim
from ferrule.errors import ConfigError, suggest
from ferrule.evals.judge import Judge

_KINDS: dict[str, tuple[Callable[..., Check], tuple[str, ...]]] = {
    "equals": (checks.Equals, ("field", "exact", "name")),
    "contains": (checks.Contains, ("field", "name")),
    "excludes": (checks.Excludes, ("field", "name")),
    "matches": (checks.Matches, ("field", "name")),
    "near": (checks.Near, ("within", "field", "name")),
    "fields": (checks.Fields, ()),
    "judge": (Judge, ("name",)),
    "calls": (path_checks.Calls, ("order", "name")),
    "never_calls": (path_checks.NeverCalls, ("name",)),
    "max_calls": (path_checks.MaxCalls, ("name",)),
    "max_cost": (path_checks.MaxCost, ("name",)),
    "max_tokens": (path_checks.MaxTokens, ("name",)),
    "max_seconds": (path_checks.MaxSeconds, ("name",)),
}
_SWITCHES = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def read_check(spec: Any) -> Check:
    """One key names the kind and holds what it wants. The others are its options."""
    if not isinstance(spec, dict) or not spec:
        raise ConfigError(
            "A check is a kind and a value, as in `contains: refund`. Put a space after the colon."
        )
    kinds = [key for key in spec if key in _KINDS]
    if "python" in spec:
        raise ConfigError(
            "A case cannot name code to run. Put the python check in the evaluation's own checks."
        )
    if not kinds:
        first = next(iter(spec))
        raise ConfigError(f"There is no check {first!r}. {suggest(first, [*_KINDS, 'python'])}")
    if len(kinds) > 1:
        raise ConfigError(f"{kinds[0]} and {kinds[1]} are two checks. Start each with a dash of its own.")
    kind = kinds[0]
    build, known = _KINDS[kind]
    options = {key: _option(key, value) for key, value in spec.items() if key != kind}
    for key in options.keys() - known:
        raise ConfigError(f"{kind} has no option {key!r}. {suggest(key, known) if known else 'Remove it.'}")
    wanted = spec[kind]
    if wanted is None:
        raise ConfigError(f"{kind} has no value. Give it one, in quotes if it starts with # or {{{{.")
    if kind == "fields" and isinstance(wanted, dict):
        wanted = {field: read_check(inner) if _is_check(inner) else inner for field, inner in wanted.items()}
    check = build(wanted, **options)
    for part in check.parts():
        if not part.columns:
            part.expected({})  # A fixed value that is wrong is refused here, where its line is known.
    return check


def _is_check(value: Any) -> bool:
    return isinstance(value, dict) and bool(value.keys() & _KINDS.keys())


def _option(key: str, value: Any) -> Any:
    if key != "exact":
        return value if key == "within" or value is None else str(value)
    if str(value).lower() not in _SWITCHES:
        raise ConfigError("exact must be true or false.")
    return _SWITCHES[str(value).lower()]


def read_own_checks(value: Any) -> list[Check]:
    """A case's checks are data: they run no code, and their braces are only text."""
    value = verbatim(from_json(value))
    return [read_check(spec) for spec in (value if isinstance(value, list) else [value] if value else [])]
