"""The score of one results file, and how two differ."""

from collections.abc import Iterator, Sequence
from os import PathLike
from typing import TypeAlias

from ferrule.batch.output import read_results
from ferrule.batch.results import Outcome
from ferrule.batch.scoring.checks import Check, Equals, Scorer, named_checks
from ferrule.batch.scoring.expected import Column
from ferrule.batch.scoring.matching import same
from ferrule.batch.scoring.tally import Comparison, Graded, Score, grade, in_order
from ferrule.documents.tables.columns import find_column, require_column
from ferrule.errors import ConfigError
from ferrule.runtime.blocking import run_blocking

Against: TypeAlias = str | Scorer | Check | Sequence[Scorer | Check]


def score_results(path: str | PathLike[str], expected: Against, *, field: str | None = None) -> Score:
    """`expected` is a column, a function or checks. `field` picks the part of a structured answer for a column."""
    return run_blocking(score_outcomes(read_results(path), str(path), expected, field))


async def score_outcomes(
    outcomes: Iterator[Outcome], name: str, expected: Against, field: str | None
) -> Score:
    score, grader = Score(), _Grader(expected, field)
    async for graded in in_order(outcomes, grader.grade):
        score.add(graded.outcome.row, [graded])
    if not score.runs:
        raise ConfigError(f"{name} has no results yet. Run the batch first.")
    grader.finish(score)
    return score


def compare_results(
    before: str | PathLike[str], after: str | PathLike[str], expected: Against, *, field: str | None = None
) -> Comparison:
    """Score two results files on the rows that both have."""
    both, graders = Comparison(), (_Grader(expected, field), _Grader(expected, field))

    async def grade_pair(pair: tuple[Outcome, Outcome]) -> tuple[Graded, Graded]:
        one, other = pair
        shared = one.input.keys() & other.input.keys()
        differing = [
            c for c in shared if one.input[c] != other.input[c] and not same(one.input[c], other.input[c])
        ]
        if differing or not shared:
            where = f", first in {min(differing)!r}" if differing else ""
            raise ConfigError(
                f"Row {one.row} has different inputs in the two files{where}. Run both on one input."
            )
        return await graders[0].grade(one), await graders[1].grade(other)

    async def compare() -> None:
        async for one, other in in_order(_pairs(read_results(before), read_results(after)), grade_pair):
            old, new = both.before.add(one.outcome.row, [one]), both.after.add(one.outcome.row, [other])
            if old and new:
                both.add(old, new)

    run_blocking(compare())
    if not both.before.runs:
        raise ConfigError(f"{before} and {after} have no row in common. Run both on one input.")
    graders[0].finish(both.before)
    graders[1].finish(both.after)
    return both


def _pairs(left: Iterator[Outcome], right: Iterator[Outcome]) -> Iterator[tuple[Outcome, Outcome]]:
    other = next(right, None)
    for one in left:
        while other is not None and other.row < one.row:
            other = next(right, None)
        if other is not None and other.row == one.row:
            yield one, other


class _Grader:
    """Grades the outcomes of one file. A column or a field that no row has is taken for a typo, and refused."""

    def __init__(self, expected: Against, field: str | None) -> None:
        if field and not isinstance(expected, str):
            raise ConfigError("A field goes with an expected column. A function or a check picks its own.")
        self._checks = named_checks(
            Equals(Column(expected), field=field, name=expected) if isinstance(expected, str) else expected
        )
        self._missing = {column for check in self._checks for column in check.columns}
        self._columns: list[str] = []
        self._has_field, self._no_field = False, ""

    async def grade(self, outcome: Outcome) -> Graded:
        if self._missing:
            self._missing = {name for name in self._missing if find_column(name, outcome.input) is None}
            self._columns = max(self._columns, list(outcome.input), key=len)
        graded = await grade(outcome, self._checks)
        for verdict in graded.verdicts.values() if outcome.error is None else ():
            self._has_field |= not verdict.lacks_field
            self._no_field = max(self._no_field, verdict.reason * verdict.lacks_field, key=len)
        return graded

    def finish(self, score: Score) -> None:
        for name in sorted(self._missing):
            require_column(name, self._columns, "The scoring")
        if self._no_field and not self._has_field:
            problem = self._no_field.replace("The answer has no", "No answer has a").replace(
                "It has", "They have"
            )
            raise ConfigError(f"{problem} Choose one with --field, or run the batch with a schema.")
        if not score.rows:
            raise ConfigError(
                "No row has a label, so there is nothing to score. Fill in the expected column."
            )
