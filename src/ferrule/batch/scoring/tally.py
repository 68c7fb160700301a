"""Grading outcomes, and adding the grades up in memory that hardly grows with their number."""

import asyncio
from array import array
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from statistics import fmean
from typing import Any, NamedTuple, TypeVar

from ferrule.batch.results import Outcome
from ferrule.batch.scoring.checks import Check, Verdict
from ferrule.batch.scoring.confusion import Confusion
from ferrule.batch.scoring.expected import LEFT_OUT
from ferrule.batch.scoring.statistics import Differences, percentile, wilson_interval
from ferrule.documents.tables.numbers import read_number
from ferrule.errors import ConfigError
from ferrule.runtime.threads import in_thread

T = TypeVar("T")
R = TypeVar("R")

MAX_LISTED = 10_000
MAX_RATES = 200
GRADED_AT_ONCE = 32


class Mark(NamedTuple):
    row: int
    score: float
    expected: Any
    answer: Any
    error: str | None


class Graded(NamedTuple):
    """One outcome with the verdicts of the checks that apply to it."""

    outcome: Outcome
    verdicts: dict[str, Verdict]
    labels: Sequence[str] = ()
    """The checks that go into a confusion matrix."""

    @property
    def score(self) -> float:
        """Its lowest mark, so it passes only if every check does."""
        return min((verdict.score for verdict in self.verdicts.values()), default=0.0)


async def grade(outcome: Outcome, checks: Sequence[Check]) -> Graded:
    """A run that gave no answer fails every check."""
    verdicts = {}
    for check in checks:
        if (expected := check.expected(outcome.input)) is LEFT_OUT:
            continue
        if outcome.error is None:
            verdicts[check.name] = await check.grade(expected, outcome)
        else:
            verdicts[check.name] = check.unanswered(expected, outcome)
    return Graded(outcome, verdicts, [check.name for check in checks if check.is_label])


async def in_order(items: Iterator[T], work: Callable[[T], Awaitable[R]]) -> AsyncIterator[R]:
    """A few at once, for checks that wait. The items come from files, so they are read on a thread."""
    while chunk := await in_thread(lambda: list(islice(items, GRADED_AT_ONCE))):
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(_awaited(work, item)) for item in chunk]
        except BaseExceptionGroup as errors:
            raise errors.exceptions[0] from errors.exceptions[0].__cause__
        for task in tasks:
            yield task.result()


async def _awaited(work: Callable[[T], Awaitable[R]], item: T) -> R:
    return await work(item)


@dataclass
class Rate:
    rows: int = 0
    points: float = 0.0

    @property
    def score(self) -> float:
        return self.points / self.rows if self.rows else 0.0

    @property
    def interval(self) -> tuple[float, float]:
        """With 95% confidence, the score on all rows like these."""
        return wilson_interval(self.points, self.rows)

    def to_dict(self) -> dict[str, Any]:
        return {"score": self.score, "interval": self.interval, "rows": self.rows, "points": self.points}


@dataclass
class Score(Rate):
    """The mean mark of the rows that were scored, with what their runs used."""

    passed: int = 0
    """Rows with a mark of 1."""
    errors: int = 0
    """Rows that failed or paused. They count as 0."""
    left_out: int = 0
    """Rows that no check applies to, as they have no label."""
    flaky: int = 0
    """Cases whose repeats got different marks."""
    failures: list[Mark] = field(default_factory=list, repr=False)
    """The first 10,000 rows that did not pass."""
    checks: dict[str, Rate] = field(default_factory=dict, repr=False)
    """Each check, and each field of an object that one compared."""
    runs: int = 0
    tokens: int = 0
    cost: float | None = 0.0
    jobs: Counter[str] = field(default_factory=Counter, repr=False)
    """The runs by their job's fingerprint. More than one means that answers from before a change are mixed in."""
    _seconds: "array[float]" = field(default_factory=lambda: array("f"), repr=False)
    _confusions: dict[str, Confusion] = field(default_factory=lambda: defaultdict(Confusion), repr=False)

    def add(self, row: int, repeats: Sequence[Graded]) -> Mark | None:
        """None for a row that is left out."""
        for graded in repeats:
            self._add_usage(graded.outcome)
        repeats = [graded for graded in repeats if graded.verdicts]
        if not repeats:
            self.left_out += 1
            return None
        self._add_verdicts(repeats)
        worst = min(repeats, key=lambda graded: graded.score)
        verdict = min(worst.verdicts.values(), key=lambda verdict: verdict.score)
        score = fmean(graded.score for graded in repeats)
        mark = Mark(row, score, verdict.expected, verdict.answer, worst.outcome.error)
        self.rows += 1
        self.points += score
        self.passed += score == 1
        self.errors += any(graded.outcome.error is not None for graded in repeats)
        self.flaky += any(graded.score != worst.score for graded in repeats)
        if score < 1 and len(self.failures) < MAX_LISTED:
            self.failures.append(mark)
        return mark

    def _add_usage(self, outcome: Outcome) -> None:
        cost = outcome.usage.get("cost")
        self.runs += 1
        self.tokens += int(outcome.usage.get("total_tokens") or 0)
        self.cost = None if cost is None or self.cost is None else self.cost + cost
        self.jobs[outcome.job] += 1
        if outcome.seconds is not None and outcome.error is None:
            self._seconds.append(outcome.seconds)

    def _add_verdicts(self, repeats: Sequence[Graded]) -> None:
        marks: dict[str, list[float]] = defaultdict(list)
        for graded in repeats:
            for name, verdict in graded.verdicts.items():
                marks[name].append(verdict.score)
                for key, score in verdict.fields.items():
                    marks[f"{name}: {key}"].append(score)
                if name in graded.labels:
                    self._confusions[name].add(verdict, answered=graded.outcome.error is None)
        for name, scores in marks.items():
            if name in self.checks or len(self.checks) < MAX_RATES:
                rate = self.checks.setdefault(name, Rate())
                rate.rows, rate.points = rate.rows + 1, rate.points + fmean(scores)

    @property
    def confusion(self) -> dict[str, dict[str, dict[str, int]]]:
        """For each check whose labels are a few classes: the runs by expected label, and then by answer."""
        named = ((name, self._confusions[name]) for name in self.checks if name in self._confusions)
        return {name: matrix for name, counts in named if (matrix := counts.matrix(self.checks[name].rows))}

    @property
    def latency(self) -> tuple[float, float] | None:
        """The median and the 95th percentile of the seconds of the runs that answered."""
        ordered = sorted(self._seconds)
        return (round(percentile(ordered, 0.5), 3), round(percentile(ordered, 0.95), 3)) if ordered else None

    def to_dict(self) -> dict[str, Any]:
        names = ("passed", "errors", "left_out", "flaky", "runs", "tokens", "cost", "latency", "confusion")
        return {
            **super().to_dict(),
            **{name: getattr(self, name) for name in names},
            "checks": {name: rate.to_dict() for name, rate in self.checks.items()},
            "failures": [mark._asdict() for mark in self.failures],
        }


@dataclass
class Comparison:
    """Of the rows that were scored on both sides."""

    before: Score = field(default_factory=Score)
    after: Score = field(default_factory=Score)
    better: int = 0
    worse: int = 0
    changes: list[tuple[Mark, Mark]] = field(default_factory=list, repr=False)
    """The first 10,000 rows whose mark changed."""
    difference: Differences = field(default_factory=Differences)
    """Its `mean`, `interval`, `p_value` and `is_noise`."""

    def add(self, old: Mark, new: Mark) -> None:
        self.difference.add(new.score - old.score)
        self.better += new.score > old.score
        self.worse += new.score < old.score
        if new.score != old.score and len(self.changes) < MAX_LISTED:
            self.changes.append((old, new))

    def to_dict(self) -> dict[str, Any]:
        difference = {
            name: getattr(self.difference, name) for name in ("mean", "interval", "p_value", "is_noise")
        }
        changes = [{"before": old._asdict(), "after": new._asdict()} for old, new in self.changes]
        return {"better": self.better, "worse": self.worse, "difference": difference, "changes": changes}


def read_share(value: Any, name: str) -> float | None:
    """0.9 or "90%". A bare 90 is refused, as a bare 1 could then mean 1% or all."""
    if value is None:
        return None
    if (number := read_number(value)) is None or not 0 <= number.value <= 1:
        raise ConfigError(f"{name} must be a share such as 0.9 or 90%, not {value!r}.")
    return float(number.value)
