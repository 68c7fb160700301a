"""Checks of the path that a run took: which tools, with which arguments, in what order, and at what cost."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from ferrule.batch.results import Call, Outcome
from ferrule.batch.scoring.checks import Check, Verdict, shown
from ferrule.batch.scoring.matching import same, structured
from ferrule.documents.tables.numbers import read_number
from ferrule.errors import ConfigError
from ferrule.text.safe import one_line
from ferrule.text.values import to_text

MAX_WANTED_CALLS = 200


class WantedCall(NamedTuple):
    name: str
    args: Mapping[str, Any]

    def fits(self, call: Call) -> bool:
        """Arguments that it does not name may be anything."""
        return call.name == self.name and all(same(v, call.args.get(key)) for key, v in self.args.items())


def call_text(call: Call | WantedCall) -> str:
    return f"{call.name}({', '.join(f'{key}={shown(value)}' for key, value in call.args.items())})"


def _listed(calls: Sequence[Call | WantedCall]) -> str:
    return one_line(", ".join(map(call_text, calls)), 400) or "no calls"


def read_calls(value: Any) -> list[WantedCall]:
    """Each is a tool's name, `{name: {argument: value}}`, or an object with `name` and `args`."""
    value = structured(value)
    items = value.replace(",", " ").split() if isinstance(value, str) else value
    calls = []
    for item in items if isinstance(items, list) else [items]:
        match item:
            case str():
                calls.append(WantedCall(item, {}))
            case {"name": str(name), "args": dict(args)}:
                calls.append(WantedCall(name, args))
            case {"name": str(name)} if "args" not in item:
                calls.append(WantedCall(name, {}))
            case dict() if len(item) == 1 and isinstance(args := next(iter(item.values())) or {}, dict):
                calls.append(WantedCall(next(iter(item)), args))
            case _:
                raise ConfigError(
                    f"{shown(to_text(item))} is no call. Write lookup, or lookup: {{order: A1}}."
                )
    if len(calls) > MAX_WANTED_CALLS:
        raise ConfigError(f"A check takes at most {MAX_WANTED_CALLS} calls. List fewer.")
    return calls


class _CallCheck(Check):
    def _read(self, value: Any) -> list[WantedCall]:
        return read_calls(value)

    def tool_names(self, expected: Any) -> list[str]:
        return [call.name for call in expected]


class Calls(_CallCheck):
    """These calls were made: in the order `listed` or in `any`, among others; or `exact`ly these. `[]` means none."""

    kind = "calls"

    def __init__(
        self, calls: Any, *, order: Literal["listed", "any", "exact"] = "listed", name: str | None = None
    ) -> None:
        super().__init__(calls, name)
        if order not in ("listed", "any", "exact"):
            raise ConfigError(f"order must be listed, any or exact, not {order!r}.")
        self.order = order

    async def grade(self, expected: Any, outcome: Outcome) -> Verdict:
        # A call that was refused, as for its arguments, did nothing.
        made = [call for call in outcome.calls if call.ran or not call.failed]
        if self.order == "exact" or not expected:
            passed = len(made) == len(expected) and all(map(WantedCall.fits, expected, made))
        elif self.order == "listed":
            rest = iter(made)
            passed = all(any(map(wanted.fits, rest)) for wanted in expected)
        else:
            passed = _each_has_its_own(expected, made)
        reason = "" if passed else f"Expected {_listed(expected)}, got {_listed(made)}."
        return Verdict(float(passed), reason, _listed(expected), _listed(made))


def _each_has_its_own(wanted: Sequence[WantedCall], made: Sequence[Call]) -> bool:
    """A matching by augmenting paths, as a loose expectation could take the only call that fits a strict one."""
    fitting = [[at for at, call in enumerate(made) if one.fits(call)] for one in wanted]
    owners: dict[int, int] = {}

    def place(one: int, tried: set[int]) -> bool:
        for at in fitting[one]:
            if at not in tried:
                tried.add(at)
                if at not in owners or place(owners[at], tried):
                    owners[at] = one
                    return True
        return False

    return all(place(one, set()) for one in range(len(wanted)))


class NeverCalls(_CallCheck):
    """None of these calls was even tried."""

    kind = "never_calls"

    def __init__(self, calls: Any, *, name: str | None = None) -> None:
        super().__init__(calls, name)

    async def grade(self, expected: Any, outcome: Outcome) -> Verdict:
        found = [call for call in outcome.calls if any(wanted.fits(call) for wanted in expected)]
        reason = f"It called {_listed(found)}." if found else ""
        return Verdict(float(not found), reason, f"never {_listed(expected)}", _listed(outcome.calls))


class _Limit(Check):
    def __init__(self, most: float | str, *, name: str | None = None) -> None:
        super().__init__(most, name)

    def _read(self, value: Any) -> float:
        if (number := read_number(value)) is None or number.value < 0:
            raise ConfigError(f"{self.kind} must be a number, 0 or more, not {shown(value)}.")
        return float(number.value)

    def _used(self, outcome: Outcome) -> float | None:
        raise NotImplementedError

    async def grade(self, expected: Any, outcome: Outcome) -> Verdict:
        used, what = self._used(outcome), self.kind.removeprefix("max_")
        if used is None:
            return Verdict(
                0, f"The run's {what} cannot be measured, so the limit is not known to hold.", expected
            )
        reason = "" if used <= expected else f"{what.capitalize()}: {used:g}, over the limit of {expected:g}."
        return Verdict(float(not reason), reason, expected, used)


class MaxCost(_Limit):
    """The run cost at most this many US dollars. An unknown price fails."""

    kind = "max_cost"

    def _used(self, outcome: Outcome) -> float | None:
        return outcome.usage.get("cost")


class MaxTokens(_Limit):
    """The run used at most this many tokens."""

    kind = "max_tokens"

    def _used(self, outcome: Outcome) -> float | None:
        return outcome.usage.get("total_tokens")


class MaxSeconds(_Limit):
    """The run's requests and calls took at most this long."""

    kind = "max_seconds"

    def _used(self, outcome: Outcome) -> float | None:
        return outcome.seconds


class MaxCalls(_Limit):
    """The run made at most this many tool calls."""

    kind = "max_calls"

    def _used(self, outcome: Outcome) -> float | None:
        return len(outcome.calls)
