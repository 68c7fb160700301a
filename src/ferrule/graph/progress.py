"""The scheduler's fold: which tasks are open, and what each waits for. No I/O happens here."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from msgspec import UNSET

from ferrule.errors import ConfigError, StoreError
from ferrule.graph.plan import Answers, Flow, Outcome, Plan, Route, Update
from ferrule.journal import graph_records as g
from ferrule.journal.records import AnyRecord, RunEnded, RunStarted, Status
from ferrule.journal.store import live_records
from ferrule.run.decisions import Approve, Decision
from ferrule.usage import Usage


@dataclass(slots=True)
class Task:
    name: str
    node: str
    input: Any = UNSET
    order: int = 0
    """Its place among the tasks that were planned with it."""
    started_at: int | None = None
    """The position of its first start, which names its nested session."""
    key: str = ""
    unfinished: bool = False
    """It has a start and no end, so its outcome is unknown."""
    verdict: bool | None = None
    """A decision not yet acted on. Starting the task uses it up."""
    decisions: int = 0
    pending: Sequence[g.Question] = ()
    answers: list[Any] = field(default_factory=list)
    kept: dict[int, g.NodeKept] = field(default_factory=dict)
    usage: Usage | None = None

    @property
    def question_id(self) -> str:
        """Each question has its own id, so that an old answer cannot serve again."""
        return f"{self.name}#q{self.decisions + 1}" if self.decisions else self.name


class Progress:
    def __init__(self, plan: Plan, flow: Flow, *, durable: bool) -> None:
        self.plan, self.flow = plan, flow
        self.codec = plan.codec() if durable else None
        self.run: g.GraphStarted | None = None
        self.run_ids: set[str] = set()
        self.status: Status | None = None
        self.open: dict[str, Task] = {}
        self.fresh: deque[Task] = deque()
        """Open tasks that the scheduler has yet to try."""
        self.steps = 0
        self.usages: list[Usage] = []
        self.asked: set[str] = set()
        self.answered: dict[str, Any] = {}
        self._visits: dict[str, int] = {}

    def load(self, records: Sequence[AnyRecord]) -> None:
        live = list(live_records(records))
        starts = [record for _, record in live if isinstance(record, g.GraphStarted | RunStarted)]
        if starts and (kind := getattr(starts[0], "kind", "agent")) != self.plan.kind:
            raise ConfigError(
                f"This session belongs to {'an' if kind == 'agent' else 'a'} {kind}, "
                f"so a {self.plan.kind} cannot use it. Choose another session."
            )
        for position, record in live:
            self.apply(record, position)
        self.fresh = deque(self.open.values())

    def apply(self, record: AnyRecord, position: int) -> None:
        self.status = None
        if type(record) is g.NodeStarted:
            task = self.open[record.task]
            if task.started_at is None:
                task.started_at, task.key = position, f"{int(record.at * 1e6):x}-{position}"
            task.unfinished, task.verdict, task.pending = True, None, ()
        elif type(record) is g.NodeFinished:
            self._finished(record)
        elif type(record) is g.Routed:
            self._routed(record)
        elif isinstance(record, g.GraphStarted):
            self.run, self.open, self.fresh, self.steps, self.usages = record, {}, deque(), 0, []
            self.run_ids.add(record.run)
            if self._counts:
                self.flow.begin(self._load_update(record.input, "the input"))
        elif isinstance(record, RunEnded):
            self.status = record.status
            if record.status == "limited":
                self.steps = 1
        elif isinstance(record, g.NodeFailed):
            self.open[record.task].unfinished = False
        elif isinstance(record, g.NodeKept):
            self.open[record.task].kept[record.call] = record
        elif isinstance(record, g.NodePaused):
            task = self.open[record.task]
            task.pending, task.usage = record.pending, record.usage
            task.unfinished = task.unfinished and record.pending[0].reason == "unknown_outcome"
            self.asked.update(question.id for question in record.pending)
        elif isinstance(record, g.NodeDecided):
            task = self.open[record.task]
            self.answered[record.pending_id] = answer = self.load_value(record.answer, "an answer")
            if task.pending[0].reason == "input":
                task.answers.append(answer)
            else:
                task.verdict = answer
            task.pending = ()
            task.decisions += 1

    @property
    def _counts(self) -> bool:
        """A graph's state outlives a change of its shape. A workflow's outputs belong to one shape."""
        return self.plan.kind == "graph" or (self.run is not None and self.run.shape == self.plan.shape)

    def _finished(self, record: g.NodeFinished) -> None:
        task = self.open.pop(record.task)
        if record.usage:
            self.usages.append(record.usage)
        if self._counts:
            updates = [
                self._load_update(one, f"node {task.node!r}") for one in (record.update, *record.later)
            ]
            goto = (
                [(to.node, self.load_value(to.input, "a Send")) for to in record.goto] if record.goto else ()
            )
            self.flow.finished(task, Outcome(updates, goto))

    def _routed(self, record: g.Routed) -> None:
        self.steps += bool(record.tasks)
        targets = []
        for order, planned in enumerate(record.tasks):
            task = Task(planned.task, planned.node, self.load_value(planned.input, "a Send"), order)
            self.open[task.name] = task
            self.fresh.append(task)
            self._visits[task.node] = self._visits.get(task.node, 0) + 1
            targets.append((task.node, task.input))
        if self._counts:
            self.flow.routed(Route(targets, record.waiting, record.skipped))

    def name_tasks(self, route: Route) -> list[g.Planned]:
        visits: dict[str, int] = {}
        planned = []
        for node, input in route.targets:
            visits[node] = visit = (visits.get(node) or self._visits.get(node, 0)) + 1
            planned.append(self.planned(node if visit == 1 else f"{node}#{visit}", node, input))
        return planned

    def planned(self, task: str, node: str, input: Any) -> g.Planned:
        return g.Planned(
            task, node, input if input is UNSET else self.dump_value(input, f"The Send to {node!r}")
        )

    def decision_records(self, decisions: Answers) -> list[g.NodeDecided]:
        """Check every decision before any is stored. One that repeats a stored decision changes nothing."""
        own = {task.question_id: task for task in self.open.values() if task.pending}
        records = []
        for id, answer in decisions.items():
            if id not in self.asked:
                pending = ", ".join(question.id for question in self.pending) or "none"
                raise ConfigError(f"Nothing waits for a decision under the id {id!r}. Pending: {pending}.")
            if "/" in id:
                continue  # A nested run checks and stores its own.
            if isinstance(answer, Approve) and answer.args:
                raise ConfigError(f"{id!r} is a node, which has no arguments to change. Answer without args.")
            is_decision = isinstance(answer, Decision)
            answer = (answer is True or isinstance(answer, Approve)) if is_decision else answer
            if id in self.answered and self.answered[id] != answer:
                raise ConfigError(f"{id!r} was already answered otherwise. Resume without this decision.")
            if task := own.get(id):
                if not is_decision and task.pending[0].reason != "input":
                    raise ConfigError(f"The decision for {id!r} is {answer!r}. Use True or False.")
                stored = self.dump_value(answer, f"The answer to {id!r}")
                records.append(g.NodeDecided(task.name, task.node, id, stored))
        return records

    @property
    def pending(self) -> list[g.Question]:
        return [question for task in self.open.values() for question in task.pending]

    @property
    def usage(self) -> Usage:
        return Usage.sum([*self.usages, *(task.usage for task in self.open.values() if task.usage)])

    def dump_value(self, value: Any, what: str) -> Any:
        try:
            return value if self.codec is None else self.codec.encode(value)
        except ValueError as error:
            raise StoreError(f"{what} cannot be stored: {error}.") from None

    def dump_update(self, update: Update, source: str) -> Update:
        if self.codec is None:
            return update
        return {key: self.dump_value(value, f"{key!r} from {source}") for key, value in update.items()}

    def load_value(self, stored: Any, what: str) -> Any:
        try:
            return stored if self.codec is None else self.codec.decode(stored)
        except ValueError as error:
            raise StoreError(f"The session has {what} that cannot be read: {error}.") from None

    def _load_update(self, update: Update, source: str) -> Update:
        if self.codec is None:
            return update
        return {key: self.load_value(value, f"a {key!r} from {source}") for key, value in update.items()}
