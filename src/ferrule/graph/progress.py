"""The fold of a session together with its graph: values with their types, and the tasks to try next."""

from __future__ import annotations

from collections import deque
from collections.abc import Mapping, Sequence
from typing import Any

from ferrule.errors import StoreError
from ferrule.graph.messages import added_by
from ferrule.graph.plan import Flow, Outcome, Plan, Route
from ferrule.journal import graph_records as g
from ferrule.journal.codec import Values
from ferrule.journal.graph_state import GraphState, Task
from ferrule.journal.records import AnyRecord, Rewound


class Progress(GraphState):
    run: g.GraphStarted | None

    def __init__(
        self, plan: Plan, flow: Flow, *, durable: bool, outer: Mapping[str, Any] | None = None
    ) -> None:
        """`outer` is the state of the graph around this one, to which its start may refer."""
        super().__init__()
        self.plan, self.flow, self.outer = plan, flow, outer or {}
        self.values = Values(plan.codec() if durable else None)
        self.fresh: deque[Task] = deque()
        """Unfinished tasks that the scheduler has yet to try."""
        self.memories: dict[str, dict[str, Any]] = {}
        """By node: what it kept for its later visits."""
        self.checked: set[str] = set()
        """The texts of the messages that came in through the graph's guardrails."""
        self._visits: dict[str, int] = {}

    def load(self, records: Sequence[AnyRecord]) -> None:
        super().load(records)
        self.fresh = deque(self.steps.values())
        if any(isinstance(record, Rewound) for record in records):
            # Names that were taken back stay taken, or an old decision could fit a new task.
            for planned in (p for record in records if isinstance(record, g.Routed) for p in record.tasks):
                self._visits[planned.node] = max(self._visits.get(planned.node, 0), _visit(planned.task))

    @property
    def _counts(self) -> bool:
        """A graph's state outlives a change of its shape. A workflow's outputs belong to one shape."""
        return self.plan.kind == "graph" or (self.run is not None and self.run.shape == self.plan.shape)

    def _started(self, record: g.GraphStarted, position: int) -> None:
        super()._started(record, position)
        self.fresh = deque()
        if missing := [key for key in record.inherited if key not in self.outer]:
            raise StoreError(
                f"This run took {missing[0]!r} from the graph around it. Read that graph's session."
            )
        if self._counts:
            inherited = {key: self.outer[key] for key in record.inherited}
            self.flow.begin(input := inherited | self.values.load_keys(record.input, "the input"))
            if record.checked:
                self.checked.update(message.content for message in added_by(input))

    def _finished(self, record: g.NodeFinished) -> None:
        task, values = self.steps[record.task], self.values
        super()._finished(record)
        if record.memory is not None:
            self.memories[task.name] = record.memory
        if self._counts:
            updates = [record.update, *record.later]
            if values.codec is not None:
                updates = [values.load_keys(update, f"node {task.name!r}") for update in updates]
            goto = [(to.node, values.load(to.input, "a Send")) for to in record.goto] if record.goto else ()
            self.flow.finished(task, Outcome(updates, goto))

    def _routed(self, record: g.Routed) -> None:
        super()._routed(record)
        targets = []
        for planned in record.tasks:
            task = self.steps[planned.task]
            task.input = self.values.load(planned.input, "a Send")
            self.fresh.append(task)
            self._visits[task.name] = max(self._visits.get(task.name, 0), _visit(task.id))
            targets.append((task.name, task.input))
        if self._counts:
            self.flow.routed(Route(targets, record.waiting, record.skipped))

    def _updated(self, record: g.StateUpdated) -> None:
        super()._updated(record)
        self.fresh = deque(self.steps.values())
        self.flow.updated(
            self.values.load_keys(record.update, "update_state"), record.as_node, record.reroutes
        )

    def routed_record(self, route: Route) -> g.Routed:
        visits: dict[str, int] = {}
        planned = []
        for node, input in route.targets:
            visits[node] = visit = (visits.get(node) or self._visits.get(node, 0)) + 1
            planned.append(self.planned(node if visit == 1 else f"{node}#{visit}", node, input))
        return g.Routed(planned, route.waiting, route.skipped, route.stops)

    def planned(self, task: str, node: str, input: Any) -> g.Planned:
        is_raw = self.values.codec is None
        return g.Planned(task, node, input if is_raw else self.values.dump(input, f"The Send to {node!r}"))


def _visit(task: str) -> int:
    return int(task.partition("#")[2] or 1)
