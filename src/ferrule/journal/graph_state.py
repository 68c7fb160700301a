"""The fold of a graph's or a workflow's session, as far as it can be read without the graph."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from msgspec import UNSET

from ferrule.journal import graph_records as g
from ferrule.journal.fold import Fold
from ferrule.journal.records import AnyRecord, Pending
from ferrule.journal.state import State
from ferrule.journal.step import Answer, Step
from ferrule.journal.store import latest_start
from ferrule.usage import Usage


class Task(Step):
    """One visit to a node. Its `name` is the node's."""

    key = ""
    stops = False

    def __init__(self, id: str, node: str, input: Any = UNSET, order: int = 0) -> None:
        self.id, self.name, self.input = id, node, input
        self.order = order
        """Its place among the tasks that were planned with it."""

    @property
    def question_id(self) -> str:
        return f"{self.id}#q{self.decisions + 1}" if self.decisions else self.id

    def ask_record(self, pending: list[Pending], usage: Usage | None = None) -> AnyRecord:
        return g.NodePaused(self.id, self.name, pending, usage)

    def decide_record(self, id: str, answer: Answer, by: str | None) -> AnyRecord:
        return g.NodeDecided(self.id, self.name, id, *answer, by)

    def keep_record(self, call: int, value: Any, awaited: bool) -> AnyRecord:
        return g.NodeKept(self.id, self.name, call, value, awaited)


class GraphState(Fold[Task]):
    def apply(self, record: AnyRecord, position: int) -> None:
        self.status = None
        if type(record) is g.NodeStarted:
            task = self.steps[record.task]
            if task.started_at is None:
                task.key = f"{self.run.run if self.run else ''}-{int(record.at * 1e6):x}-{position}"
            task.start(position)
        elif type(record) is g.NodeFinished:
            self._finished(record)
        elif type(record) is g.Routed:
            self._routed(record)
        elif type(record) is g.GraphStarted:
            self._started(record, position)
        elif type(record) is g.NodeFailed:
            self.steps[record.task].fail(record.error)
        elif type(record) is g.NodeKept:
            self.steps[record.task].keep(record.call, record.value, record.awaited)
        elif type(record) is g.NodePaused:
            self._ask(record.task, record.pending, record.usage)
        elif type(record) is g.NodeDecided:
            self._decide(record.task, record.pending_id, Answer(record.answer, record.denial, record.args))
        elif type(record) is g.StateUpdated:
            self._updated(record)
        else:
            super().apply(record, position)

    def _started(self, record: g.GraphStarted, position: int) -> None:
        self._begin(record, position)
        self.steps = {}

    def _routed(self, record: g.Routed) -> None:
        self.spent.steps += bool(record.tasks)
        for order, planned in enumerate(record.tasks):
            self.steps[planned.task] = task = Task(planned.task, planned.node, planned.input, order)
            if record.stops:
                task.stops = True

    def _updated(self, record: g.StateUpdated) -> None:
        if record.reroutes:
            self.usages += [task.usage for task in self.steps.values() if task.usage]
            self.steps = {}

    def _finished(self, record: g.NodeFinished) -> None:
        del self.steps[record.task]
        self._charge(record.usage, record.excused)


def fold_of(records: Sequence[AnyRecord]) -> State | GraphState:
    """For a reader that has a session, and not the agent or graph that wrote it."""
    fold = GraphState() if isinstance(latest_start(records), g.GraphStarted) else State()
    fold.load(records)
    return fold
