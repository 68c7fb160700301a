"""A batch as an evaluation: the score of one results file, and how two differ."""

import contextlib
import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, NamedTuple, TypeAlias

from ferrule.batch.columns import find_column, fold_text, require_column
from ferrule.batch.results import Outcome, read_results
from ferrule.errors import ConfigError
from ferrule.text.values import to_text

MAX_LISTED = 10_000

Scorer: TypeAlias = Callable[[Outcome], float]
"""Gives an outcome a mark from 0 to 1, or False or True."""


class Mark(NamedTuple):
    row: int
    score: float
    expected: Any
    answer: Any
    error: str | None


@dataclass
class Score:
    rows: int = 0
    passed: int = 0
    """Rows with a mark of 1."""
    errors: int = 0
    """Rows that failed or paused. They count as 0."""
    points: float = 0.0
    failures: list[Mark] = field(default_factory=list)
    """The first 10,000 rows that did not pass."""

    @property
    def score(self) -> float:
        return self.points / self.rows if self.rows else 0.0

    def add(self, mark: Mark) -> None:
        self.rows += 1
        self.passed += mark.score == 1
        self.errors += mark.error is not None
        self.points += mark.score
        if mark.score < 1 and len(self.failures) < MAX_LISTED:
            self.failures.append(mark)


@dataclass
class Comparison:
    """Of the rows that both files have."""

    before: Score = field(default_factory=Score)
    after: Score = field(default_factory=Score)
    better: int = 0
    worse: int = 0
    changes: list[tuple[Mark, Mark]] = field(default_factory=list)
    """The first 10,000 rows whose mark changed."""


def score_results(path: str | PathLike[str], expected: str | Scorer, *, field: str | None = None) -> Score:
    """`expected` is a column or a function. `field` picks the part of a structured answer to compare."""
    score, marker = Score(), _Marker(expected, field)
    for outcome in read_results(path):
        score.add(marker.mark(outcome))
    marker.require_field()
    if not score.rows:
        raise ConfigError(f"{path} has no results yet. Run the batch first.")
    return score


def compare_results(
    before: str | PathLike[str],
    after: str | PathLike[str],
    expected: str | Scorer,
    *,
    field: str | None = None,
) -> Comparison:
    comparison, markers = Comparison(), (_Marker(expected, field), _Marker(expected, field))
    for one, other in _pairs(read_results(before), read_results(after)):
        shared = one.input.keys() & other.input.keys()
        if not shared or any(one.input[column] != other.input[column] for column in shared):
            raise ConfigError(f"Row {one.row} has different inputs in the two files. Run both on one input.")
        old, new = markers[0].mark(one), markers[1].mark(other)
        comparison.before.add(old)
        comparison.after.add(new)
        comparison.better += new.score > old.score
        comparison.worse += new.score < old.score
        if new.score != old.score and len(comparison.changes) < MAX_LISTED:
            comparison.changes.append((old, new))
    for marker in markers:
        marker.require_field()
    if not comparison.before.rows:
        raise ConfigError(f"{before} and {after} have no row in common. Run both on one input.")
    return comparison


def _pairs(left: Iterator[Outcome], right: Iterator[Outcome]) -> Iterator[tuple[Outcome, Outcome]]:
    other = next(right, None)
    for one in left:
        while other is not None and other.row < one.row:
            other = next(right, None)
        if other is not None and other.row == one.row:
            yield one, other


class _Marker:
    """Marks the outcomes of one file."""

    def __init__(self, expected: str | Scorer, field: str | None) -> None:
        self._expected, self._field = expected, field
        self._has_field = False
        self._no_field = ""

    def mark(self, outcome: Outcome) -> Mark:
        row, expected = outcome.row, self._expected
        answer = outcome.content if outcome.output is None else outcome.output
        wanted = None
        if isinstance(expected, str):
            wanted = outcome.input[require_column(expected, outcome.input, f"For row {row}, the scoring")]
        if outcome.error is not None:
            return Mark(row, 0.0, wanted, answer, outcome.error)
        if not isinstance(expected, str):
            return Mark(row, _call(expected, outcome), None, answer, None)
        try:
            answer = _part(answer, self._field, expected, wanted)
        except ConfigError as error:
            self._no_field = max(self._no_field, str(error), key=len)  # The one that lists most fields.
            return Mark(row, 0.0, wanted, answer, None)
        self._has_field = True
        return Mark(row, float(_same(wanted, answer)), wanted, answer, None)

    def require_field(self) -> None:
        """An answer that leaves out an optional field is wrong. When all do, the field's name is."""
        if self._no_field and not self._has_field:
            raise ConfigError(self._no_field)


def _call(scorer: Scorer, outcome: Outcome) -> float:
    try:
        score = float(scorer(outcome))
        if not 0 <= score <= 1:
            raise ValueError(f"it gave {score}")
    except Exception as error:
        raise ConfigError(
            f"The scoring function failed on row {outcome.row}: {type(error).__name__}: {error}. "
            "It must return True, False or a number from 0 to 1."
        ) from error
    return score


def _part(answer: Any, part: str | None, column: str, wanted: Any) -> Any:
    if not isinstance(answer, dict):
        if part:
            raise ConfigError(
                f"The answers have no fields, so none is {part!r}. Run the batch with a schema."
            )
        return answer
    if not part and to_text(wanted).lstrip().startswith("{"):
        return answer
    name = find_column(part or column, answer) or (
        next(iter(answer)) if len(answer) == 1 and not part else None
    )
    if name is None:
        raise ConfigError(
            f"No answer has a field {part or column!r}. With --field, choose from: {', '.join(answer)}."
        )
    return answer[name]


def _same(wanted: Any, answer: Any) -> bool:
    if isinstance(wanted, str) != isinstance(answer, str):  # A cell is text, and an answer may be any JSON.
        text, value = (wanted, answer) if isinstance(wanted, str) else (answer, wanted)
        with contextlib.suppress(ValueError, RecursionError):
            if json.loads(text) == value:
                return True
    return bool(wanted == answer) or _plain(wanted) == _plain(answer)


def _plain(value: Any) -> str:
    return fold_text(to_text(value)).rstrip(".。")
