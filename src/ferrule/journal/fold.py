"""The fold: everything a run needs to know, from records alone. This part is common to agents and graphs."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from ferrule.errors import ConfigError
from ferrule.journal.graph_records import GraphStarted
from ferrule.journal.records import (
    AnyRecord,
    Checkpointed,
    Compacted,
    FileChanged,
    ModelUsed,
    Pending,
    Resumed,
    RunEnded,
    RunStarted,
    StateChanged,
    Status,
)
from ferrule.journal.step import Answer, Step
from ferrule.journal.store import live_records
from ferrule.usage import Usage

S = TypeVar("S", bound=Step)


@dataclass(slots=True)
class Spent:
    """What counts against a run's limits. Hitting one resets it, so that a resumed run can go on."""

    steps: int = 0
    tokens: int = 0
    seconds: float = 0.0
    usages: list[Usage] = field(default_factory=list)
    rejections: int = 0
    failures: dict[bytes, int] = field(default_factory=dict)
    """How often each call has failed since the last success."""
    _priced: int = 0
    _cost: float = 0.0

    def add(self, usage: Usage) -> None:
        self.usages.append(usage)
        self.tokens += usage.input_tokens + usage.output_tokens

    def cost(self) -> float:
        """Pricing is slow, so each usage is priced once, and only under a budget of cost."""
        for usage in self.usages[self._priced :]:
            if (cost := usage.cost) is None:
                raise ConfigError(
                    f"The price of {usage.model or 'this model'} is unknown, so Budget(cost=) cannot be kept. "
                    "Use Budget(tokens=) instead."
                )
            self._priced, self._cost = self._priced + 1, self._cost + cost
        return self._cost


class Fold(Generic[S]):
    """No I/O happens here."""

    def __init__(self) -> None:
        self.run: RunStarted | GraphStarted | None = None
        """The start of the latest run."""
        self.run_position = 0
        self.run_ids: set[str] = set()
        self.status: Status | None = None
        """None unless the last record ended the run."""
        self.steps: dict[str, S] = {}
        """Those that have not finished."""
        self.asked: set[str] = set()
        self.answered: dict[str, Answer] = {}
        self.data: dict[str, Any] = {}
        """`context.state`, as it is stored."""
        self.removed: set[str] = set()
        """Keys that it no longer has, though the run around this one may."""
        self.usages: list[Usage] = []
        self.spent = Spent()
        self.was_limited = False

    def load(self, records: Sequence[AnyRecord]) -> None:
        for position, record in live_records(records):
            self.apply(record, position)

    def apply(self, record: AnyRecord, position: int) -> None:
        """A subclass folds its own records, and passes the rest on to this."""
        match record:
            case RunEnded():
                self.status = record.status
                self.spent.seconds += record.seconds
                if record.status == "limited":
                    self.spent, self.was_limited = Spent(), True
                elif record.status == "failed":
                    self.spent.rejections = 0
            case Resumed(retries=True):
                for step in self.steps.values():
                    step.retry()
            case ModelUsed():
                self._charge(record.usage)
            case StateChanged():
                self.data.update(record.values)
                self.removed = self.removed.difference(record.values).union(record.removed)
                for key in record.removed:
                    self.data.pop(key, None)

    def fits(self, record: FileChanged | Checkpointed | Compacted) -> bool:
        """Whether a record from a tool or a hook can be folded, now and at every later load."""
        return not isinstance(record, Compacted)

    def _begin(self, record: RunStarted | GraphStarted, position: int) -> None:
        self.run_position = position
        self.run, self.usages, self.spent, self.was_limited = record, [], Spent(), False
        self.run_ids.add(record.run)

    def _ask(self, id: str, pending: Sequence[Pending], usage: Usage | None) -> None:
        self.steps[id].ask(pending, usage)
        self.asked.update(question.id for question in pending)

    def _decide(self, id: str, pending_id: str, answer: Answer) -> None:
        self.steps[id].decide(pending_id, answer)
        self.answered[pending_id] = answer

    def _charge(self, usage: Usage | None, excused: int = 0) -> None:
        if usage is not None:
            self.usages.append(usage)
            self.spent.add(Usage.sum(usage.parts[excused:]) if excused else usage)

    @property
    def pending(self) -> list[Pending]:
        return [question for step in self.steps.values() for question in step.pending]

    @property
    def usage(self) -> Usage:
        """Of the latest run, with the runs nested in it."""
        return Usage.sum([*self.usages, *(step.usage for step in self.steps.values() if step.usage)])
