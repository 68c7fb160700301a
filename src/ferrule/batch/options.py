"""What a job is given, and what it reports."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

from ferrule.errors import ConfigError, refuse_unknown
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

    @property
    def remaining(self) -> int:
        return self.total - self.completed - self.failed - self.paused

    @property
    def estimated_cost(self) -> float | None:
        """For all the rows, if the rest are like those that completed."""
        if self.cost is None or not self.completed:
            return None
        return self.cost * (1 + self.remaining / self.completed)


def count_row(progress: Progress, status: str) -> None:
    setattr(progress, status, getattr(progress, status) + 1)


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
    odd_rows: Literal["skip", "keep"] | None
    """What to do with a row of totals or of units. Left out, such a row is refused."""
    expected: str | None
    """A column that must be there, as the results will be scored against it."""
    deps: Any
    temporal: str | None
    task_queue: str | None
    on_progress: Callable[[Progress], None] | None
    on_note: Callable[[str], None] | None


def check_options(options: Mapping[str, Any]) -> None:
    refuse_unknown("A batch", options, BatchOptions.__optional_keys__)
    for name, kind in _NUMBERS.items():
        if options.get(name) is not None:
            require_positive(kind, **{name: options[name]})
    if (options.get("concurrency") or 0) > MAX_CONCURRENCY:
        raise ConfigError(f"concurrency can be {MAX_CONCURRENCY:,} at the most.")
    if options.get("odd_rows") not in (None, "skip", "keep"):
        raise ConfigError("odd_rows must be skip or keep.")
