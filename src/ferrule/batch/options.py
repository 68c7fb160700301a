"""What a job is given, and what it reports."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

from ferrule.batch.output import JobState
from ferrule.batch.results import Outcome
from ferrule.errors import ConfigError, refuse_unknown
from ferrule.journal.records import Pending
from ferrule.toolkits.settings import require_positive

MAX_CONCURRENCY = 1000

_NUMBERS: dict[str, type] = {
    "concurrency": int,
    "limit": int,
    "max_tokens": int,
    "rate": float,
    "max_cost": float,
}


@dataclass(slots=True)
class Progress:
    """The whole job so far, with what earlier commands did."""

    total: int = 0
    completed: int = 0
    failed: int = 0
    paused: int = 0
    tokens: int = 0
    cost: float | None = 0.0
    """US dollars, or None where a price is unknown."""
    planned: int = 0
    """The rows that this command set out to run."""
    finished: int = 0
    """Those of them that have an outcome."""
    seconds: float = 0.0
    concurrency: int = 0
    job: str = ""
    """The fingerprint of the job as it is now."""
    outdated: int = 0
    """Rows beyond the limit that still have an answer from before a change. They count as remaining."""
    completed_tokens: int = 0
    completed_cost: float | None = 0.0
    """Both count only completed rows whose answers fit the job as it is now."""

    @property
    def remaining(self) -> int:
        return self.total - self.completed - self.failed - self.paused

    @property
    def estimated_cost(self) -> float | None:
        """For all the rows, if the rest are like those that completed."""
        if self.completed_cost is None or not self.completed:
            return None
        return self.completed_cost * self.total / self.completed

    @property
    def estimated_tokens(self) -> int | None:
        return round(self.completed_tokens * self.total / self.completed) if self.completed else None


def count_row(progress: Progress, outcome: Outcome) -> None:
    setattr(progress, outcome.status, getattr(progress, outcome.status) + 1)
    if outcome.status == "completed":
        cost, so_far = outcome.usage.get("cost", 0.0), progress.completed_cost
        progress.completed_tokens += int(outcome.usage.get("total_tokens") or 0)
        progress.completed_cost = None if cost is None or so_far is None else so_far + cost


class BatchOptions(TypedDict, total=False):
    concurrency: int | None
    rate: float | None
    """Requests a minute."""
    max_cost: float | None
    max_tokens: int | None
    """Both are for the whole job, across restarts."""
    limit: int | None
    retry_failed: bool
    redo_changed: bool
    sheet: str | None
    encoding: str | None
    odd_rows: Literal["skip", "keep"] | None
    """What to do with a row of totals or of units. Left out, such a row is refused."""
    expected: str | None
    """A column that must be there, as the results will be scored against it."""
    history_column: str | None
    user_column: str | None
    deps_column: str | None
    """The columns with each row's earlier turns, its user and its deps."""
    deps: Any
    deps_for: Callable[[Any], Any] | None
    """Builds a row's deps from its cell in `deps_column`."""
    temporal: str | None
    task_queue: str | None
    on_progress: Callable[[Progress], None] | None
    on_note: Callable[[str], None] | None


@dataclass(frozen=True)
class JobSetup:
    """What the command line and evaluations add to a job."""

    origin: dict[str, Any] | None = None
    """Tells `ferrule resume` how to build the agent for a paused row."""
    code: Any = None
    """Anything else that decides the answers. It goes into the fingerprint."""
    state_for: Callable[[Mapping[str, Any]], Mapping[str, Any]] | None = None
    """A row's `context.state`. It is part of the row's request."""
    decide: Callable[[Pending, Mapping[str, Any]], Any] | None = None
    """Answers a question of a run, given that state. None leaves the row paused."""
    spending: JobState | None = None
    """For jobs that share one budget: what they have spent together. The budget is checked against this."""
    fresh: bool = False
    """Ask again about the rows within the limit, whatever answers they have."""
    worker_name: str | None = None
    """What workers call the agent, if that is not its own name."""
    columns_are_optional: bool = False
    """The input need not have the columns for the history, the user and the deps."""


def check_options(options: Mapping[str, Any]) -> None:
    refuse_unknown("A batch", options, BatchOptions.__optional_keys__)
    for name, kind in _NUMBERS.items():
        if options.get(name) is not None:
            require_positive(kind, **{name: options[name]})
    if (options.get("concurrency") or 0) > MAX_CONCURRENCY:
        raise ConfigError(f"concurrency can be {MAX_CONCURRENCY:,} at the most.")
    if options.get("odd_rows") not in (None, "skip", "keep"):
        raise ConfigError("odd_rows must be skip or keep.")
    if options.get("deps_for") is not None and not (
        callable(options["deps_for"]) and options.get("deps_column")
    ):
        raise ConfigError("deps_for is a function of a row's cell in deps_column. Give both.")
