"""The run of a state graph: its result, and LangGraph's ways of steering one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ferrule.agent.guardrails import Guardrail, check_decisions
from ferrule.agent.queued_input import check_queued_answers
from ferrule.errors import ConfigError, suggest
from ferrule.graph.checks import check_input, check_queued_input
from ferrule.graph.chunks import INTERRUPT_KEY
from ferrule.graph.control import START
from ferrule.graph.flow import StateFlow, Wiring
from ferrule.graph.plan import Ending, Plan, Update
from ferrule.graph.scheduler import Scheduler
from ferrule.graph.unfinished import work_to_keep
from ferrule.journal.graph_records import StateUpdated
from ferrule.journal.records import AnyRecord, Rewound
from ferrule.journal.step import Answer, Phase
from ferrule.run.spec import RunSpec


class GraphResult(dict[str, Any]):
    """The state. While the run is paused, the key "__interrupt__" also holds `pending`."""

    def __init__(self, values: Update, ending: Ending) -> None:
        super().__init__(values)
        self.status, self.pending, self.session, self.usage = ending
        if self.pending:
            self[INTERRUPT_KEY] = self.pending


class GraphRun(Scheduler[GraphResult]):
    flow: StateFlow

    def __init__(
        self, plan: Plan, wiring: Wiring, spec: RunSpec, session: str, records: Sequence[AnyRecord], to: int
    ) -> None:
        """`to` is how many of the records it goes on from."""
        self._rewind = [Rewound(to)] if to < len(records) else []
        flow = spec.options.get("flow") or StateFlow(wiring)
        flow.reset()
        super().__init__(plan, flow, spec, session, [*records, *self._rewind])
        self.guardrails = plan.guardrails
        self._left_over: list[AnyRecord] = []

    async def prepare(self) -> bool:
        start = self.progress.run
        # A submitter has no deps for the checks. Its worker has, and makes them.
        if self.guardrails and not (
            self.is_submitting and self.spec.deps is None and self.plan.checks_need_deps
        ):
            if self.starts:
                self.spec = replace(self.spec, input=await check_input(self, self.spec.input))
                self.is_checked = True
            elif (
                start
                and self.may_have_queued_input
                and (await check_queued_input(self, start) or await check_queued_answers(self))
            ):
                return True
            else:
                await check_decisions(self)
        if self.starts and not self._rewind:
            self._left_over = await work_to_keep(self)
        return False

    def has_checked(self, guardrail: Guardrail[Any, Any], text: str) -> bool:
        return text in self.progress.checked and guardrail in self.guardrails

    def first_input(self) -> Update:
        """A default is stored with the session's first input, since its factory may give another next time."""
        return (
            self.flow.wiring.schema.defaults() if self.progress.run is None else {}
        ) | super().first_input()

    def begin(self) -> Sequence[AnyRecord]:
        records = [*self._rewind, *self._left_over, *super().begin()]
        if self.spec.options.get("goes_ahead"):
            # Past the graph's own stops. An approval and an unknown outcome still need an answer.
            for task in self.progress.steps.values():
                node = self.plan.nodes[task.name]
                is_stopped = task.phase is Phase.ASKING or (task.phase is Phase.NEW and self._rewind)
                if (
                    is_stopped
                    and task.started_at is None
                    and (node.stops or task.stops)
                    and not node.approval
                ):
                    records.append(task.decide_record(task.question_id, Answer(True), self.spec.user))
        return records

    async def update(self, values: Update, as_node: str | None) -> None:
        """Write as a node would, choose what runs next, and start nothing."""
        for record in self.begin() if self.starts else self._rewind:
            self.journal.stage(record)
        tasks, schema = self.progress.steps.values(), self.flow.wiring.schema
        if as_node is not None and as_node not in (*self.plan.nodes, START):
            raise ConfigError(f"as_node={as_node!r} is no node. {suggest(as_node, self.plan.nodes)}")
        if as_node is None and (
            inner := [q.id for task in tasks for q in task.pending if q.id != task.question_id]
        ):
            raise ConfigError(
                f"{inner[0]!r} waits inside a node that has already read the state, so it would not see this update. "
                "Change a call with Approve(args=...), or pass as_node= to drop what waits."
            )
        has_begun = any(task.started_at is not None for task in tasks) or bool(tasks and self.flow.done)
        stored = self.values.dump_keys(schema.read_update(values, "The update"), "update_state")
        self.journal.stage(StateUpdated(stored, as_node, as_node is not None or not has_begun))
        if self.flow.due(idle=not self.progress.steps):
            await self.route()
        for task in [*self.progress.steps.values()]:
            await self.hold_back(task)
        await self.journal.append(self.end_record("paused" if self.progress.steps else "completed"))

    def result(self) -> GraphResult:
        values, wiring = self.flow.values, self.flow.wiring
        keys = [key for key in wiring.schema.keys | values if key in values]
        return GraphResult(
            {key: values[key] for key in keys if wiring.shown is None or key in wiring.shown}, self.ending()
        )
