"""A report as one HTML page."""

from collections.abc import Mapping
from importlib.resources import files
from typing import Any, NamedTuple

from jinja2 import Environment, StrictUndefined

from ferrule.batch.request import from_json, read_history
from ferrule.batch.scoring import wording
from ferrule.batch.scoring.path_checks import call_text
from ferrule.batch.scoring.tally import Graded
from ferrule.errors import ConfigError
from ferrule.runtime.protected import redact
from ferrule.text.safe import clip, printable
from ferrule.text.values import to_text

MAX_TEXT_CHARS = 4000
MAX_RUNS_SHOWN = 3
MAX_CALLS_SHOWN = 30


class _Shown(NamedTuple):
    graded: Graded
    times: int


def render(report: object, kinds: Mapping[str, str]) -> str:
    """Only the template reads `report`. `kinds` has the heading of each kind of example."""
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"text": _text, "call": call_text, "distinct": _distinct, "asked": _asked}
    template = environment.from_string(files("ferrule.evals").joinpath("page.html").read_text("utf-8"))
    page = template.render(report=report, wording=wording, kinds=kinds, most_calls=MAX_CALLS_SHOWN)
    return printable(redact(page))


def _text(value: Any) -> str:
    return clip(to_text(value), MAX_TEXT_CHARS)


def _asked(value: Any) -> str:
    """Earlier turns read as a conversation."""
    try:
        turns = read_history(from_json(value))
    except ConfigError:
        return _text(value)
    return _text("\n".join(f"{turn.role}: {turn.content}" for turn in turns if turn.content) or value)


def _distinct(runs: list[Graded]) -> list[_Shown]:
    """Repeats that went alike are shown once: the worst first, and always the best."""
    groups: dict[str, list[Graded]] = {}
    for graded in sorted(runs, key=lambda graded: graded.score):
        outcome = graded.outcome
        groups.setdefault(to_text([graded.score, outcome.answer, outcome.error, outcome.calls]), []).append(
            graded
        )
    shown = [_Shown(alike[0], len(alike)) for alike in groups.values()]
    return shown if len(shown) <= MAX_RUNS_SHOWN else [*shown[: MAX_RUNS_SHOWN - 1], shown[-1]]
