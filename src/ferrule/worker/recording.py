"""The records that a request begins with, worked out without running anything.

They leave the session as a crash just after them would, so that a plain resume does the rest.
"""

from __future__ import annotations

import contextlib
from collections.abc import Awaitable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ferrule.agent import Agent
from ferrule.agent.config import RunSpec
from ferrule.errors import ConfigError, StoreError
from ferrule.graph.plan import GraphSpec
from ferrule.journal import graph_records as g
from ferrule.journal.records import AnyRecord, ApprovalAsked, Configured, RunStarted, encode_record
from ferrule.journal.state import State
from ferrule.journal.store import (
    Claim,
    SessionInfo,
    Store,
    child_session,
    latest_start,
    live_records,
    new_id,
    status_of,
)
from ferrule.run.decisions import Decisions, decision_records, nested_decisions
from ferrule.run.lifecycle import starts_run
from ferrule.tools.base import Tool
from ferrule.worker.targets import Target
from ferrule.workflow import Workflow


@dataclass
class Draft:
    """A claimed session, and what is to be added to it."""

    session: str
    claim: Claim
    stored: list[AnyRecord]
    added: list[AnyRecord]


class Submission(contextlib.AsyncExitStack):
    """Everything is checked before anything is written."""

    def __init__(self, store: Store) -> None:
        super().__init__()
        self._store = store
        self._drafts: list[Draft] = []

    async def open(self, session: str) -> Draft:
        claim = await self._store.claim(session)
        self.push_async_callback(claim.release)
        self._drafts.append(draft := Draft(session, claim, await self._store.read(session), []))
        return draft

    async def plan(self, draft: Draft, target: Target, spec: Any) -> None:
        start = latest_start(draft.stored)
        if start and isinstance(start, RunStarted) != isinstance(target, Agent):
            owner = "an agent" if isinstance(start, RunStarted) else f"a {start.kind}"
            raise ConfigError(f"Session {draft.session!r} belongs to {owner}. Choose another session.")
        if isinstance(target, Agent):
            await self._plan_for_agent(draft, target, spec)
        else:
            await self._plan_for_workflow(draft, target, spec)
        if not draft.added and status_of(draft.stored[-1]) not in ("completed", "paused", "unfinished"):
            draft.added.append(_reopening(target, draft.stored))
        for record in (record for each in self._drafts for record in each.added):
            encode_record(record)  # It raises for one that cannot be stored.

    async def write(self) -> None:
        """The innermost first, so that a crash leaves a question open and never a decision lost."""
        for draft in reversed(self._drafts):
            if draft.added:
                await draft.claim.append(len(draft.stored), draft.added)

    async def _plan_for_agent(self, draft: Draft, agent: Agent, spec: RunSpec) -> None:
        state = State()
        state.load(draft.stored)
        if starts_run(state, draft.session, spec.run_id, has_input=spec.messages is not None):
            schema = spec.output.schema if spec.output else None
            draft.added.append(
                RunStarted(spec.run_id or new_id(), spec.messages or [], agent.name, spec.origin, schema)
            )
        else:
            await self._decide(draft, state, spec.decisions)

    async def _decide(self, draft: Draft, state: State, decisions: Decisions) -> None:
        # A delegate's tools, and those of toolkits that connect, are known here only from the journal.
        schemas = (
            {tool["name"]: tool["parameters"] for tool in state.configured.tools} if state.configured else {}
        )
        names = {call.call["name"] for call in state.calls.values()}
        tools = {name: Tool(name, "", schemas.get(name), _never_called) for name in names}
        draft.added += decision_records(decisions, state, tools)
        for id, call in state.calls.items():
            if call.started_at is not None and (inner := nested_decisions(decisions, id)):
                await self._decide_nested(child_session(draft.session, call.started_at), inner)
                if (left := [q for q in call.pending if q.id not in decisions]) != call.pending:
                    draft.added.append(ApprovalAsked(id, left, call.usage))

    async def _decide_nested(self, session: str, decisions: Decisions) -> None:
        draft, state = await self.open(session), State()
        state.load(draft.stored)
        await self._decide(draft, state, decisions)

    async def _plan_for_workflow(self, draft: Draft, workflow: Workflow, spec: GraphSpec) -> None:
        try:
            await workflow.advance(replace(spec, store=Rehearsal(draft.stored), session=draft.session))
        except WouldWrite as stop:
            draft.added += [r for r in stop.records if isinstance(r, g.GraphStarted | g.NodeDecided)]
        decisions: Any = spec.decisions
        starts: dict[str, int] = {}
        waiting: dict[str, g.NodePaused] = {}
        for position, record in live_records(draft.stored):
            if isinstance(record, g.GraphStarted):
                starts, waiting = {}, {}
            elif isinstance(record, g.NodeStarted):
                starts.setdefault(record.task, position)
                waiting.pop(record.task, None)
            elif isinstance(record, g.NodePaused):
                waiting[record.task] = record
        for task, paused in waiting.items():
            if inner := nested_decisions(decisions, task):
                await self._decide_nested(child_session(draft.session, starts[task]), inner)
                draft.added.append(g.NodeStarted(task, paused.node))  # Which resumes its agent.


def _reopening(target: Target, stored: Sequence[AnyRecord]) -> AnyRecord:
    """A record that changes nothing, except that readers and workers see the run as going on."""
    if isinstance(target, Workflow):
        return g.Routed([])
    return next((r for r in reversed(stored) if isinstance(r, Configured)), Configured("", "", []))


def _never_called(args: dict[str, Any]) -> None:
    raise NotImplementedError


class WouldWrite(StoreError):
    def __init__(self, records: Sequence[AnyRecord]) -> None:
        super().__init__("The run has more to do. Resume it.")
        self.records = records


class Rehearsal:
    """A store that stops a workflow at its first write, which always comes before any node's code."""

    durable = True

    def __init__(self, records: list[AnyRecord]) -> None:
        self._records = records

    async def claim(self, session: str) -> Rehearsal:
        return self

    async def read(self, session: str, start: int = 0) -> list[AnyRecord]:
        return self._records[start:]

    async def sessions(self, prefix: str = "", **_: Any) -> list[SessionInfo]:
        return []

    def append(self, position: int, records: Sequence[AnyRecord]) -> Awaitable[None]:
        raise WouldWrite(records)

    async def delete(self) -> None:
        raise WouldWrite([])

    async def release(self) -> None:
        pass
