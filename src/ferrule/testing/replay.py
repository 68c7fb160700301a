"""A stored session as a regression test. The model's replies are played back, and the rest must match."""

from __future__ import annotations

import difflib
import json
import os
from collections import deque
from collections.abc import Awaitable, Callable, Collection, Sequence
from copy import deepcopy
from itertools import pairwise
from typing import Any

from msgspec import UNSET

from ferrule.agent import Agent
from ferrule.agent.calls import CHANGED_ARGUMENTS, HandoffResult
from ferrule.agent.instructions import without_tags
from ferrule.agent.paging import paging_hint
from ferrule.agent.replies import told
from ferrule.agent.result import RunResult
from ferrule.agent.teams import Delegation
from ferrule.errors import ConfigError, FerruleError, LimitReached
from ferrule.events import Emit, Event
from ferrule.hooks import Hook, wrap
from ferrule.journal.records import (
    AnyRecord,
    ApprovalAsked,
    CallFinished,
    CallKept,
    Compacted,
    Configured,
    Decided,
    Instructed,
    ModelReplied,
    ReplyRejected,
    RunEnded,
    RunStarted,
    StateChanged,
)
from ferrule.journal.store import live_records
from ferrule.journal.view import READ_RESULT
from ferrule.messages import AIMessage, ToolCall
from ferrule.protocols import Request
from ferrule.run.decisions import Approve, Deny
from ferrule.run.spec import RunSpec
from ferrule.runtime.blocking import run_blocking
from ferrule.runtime.threads import in_thread
from ferrule.sessions import Sessions, read_export
from ferrule.stores import MemoryStore, StoreLike
from ferrule.tools import RunContext, Tool, ToolResult

_SESSION = "replay"
_SCRIPTED = (Configured, Instructed, Compacted, ModelReplied, ReplyRejected)

Recording = str | os.PathLike[str]


class ReplayDiverged(AssertionError):
    """The agent no longer does what the recording shows."""


def replay(
    agent: Agent,
    recording: Recording,
    *,
    store: StoreLike = None,
    live: Collection[str] | None = None,
    deps: Any = None,
) -> RunResult:
    """Run a recorded session again with no model, and raise `ReplayDiverged` at the first difference.

    Args:
        recording: An exported `.jsonl` file, or a session's name in `store` (by default, the agent's).
        live: The tools that really run; the others get their recorded results. By default, only those that
            declare no effect but reading and need no approval.
    """
    return run_blocking(areplay(agent, recording, store=store, live=live, deps=deps))


async def areplay(
    agent: Agent,
    recording: Recording,
    *,
    store: StoreLike = None,
    live: Collection[str] | None = None,
    deps: Any = None,
) -> RunResult:
    if isinstance(recording, os.PathLike) or recording.endswith(".jsonl"):
        stored = await in_thread(read_export, recording)
    else:
        stored = await Sessions(store or agent.store).arecords(recording)
    named = live is not None
    if live is None:
        live = {tool.name for tool in agent.tools if _only_reads(tool)}
    player = _Player(live, run_approved=named)
    twin = agent.replace(model=player, store=MemoryStore(), hooks=[*agent.settings["hooks"], player])
    result = None
    for start, records in _runs(stored):
        spec = twin.start_spec(start.messages, _SESSION, None, deps, output_schema=start.output_schema)
        spec.user = start.user
        spec.options |= {"keep_pending": start.keeps_pending, "settings": start.settings}
        result = await player.play_run(twin, spec, records) or result
    if result is None:
        raise ConfigError("The recording holds no agent's run that completed or paused. Record a whole run.")
    return result


def _runs(stored: Sequence[AnyRecord]) -> list[tuple[RunStarted, list[AnyRecord]]]:
    """Each of an agent's runs: its start, and the records after that."""
    runs: list[tuple[RunStarted, list[AnyRecord]]] = []
    for _, record in live_records(stored):
        if isinstance(record, RunStarted):
            runs.append((record, []))
        elif runs:
            runs[-1][1].append(record)
    return runs


class _RecordingEnds(Exception):
    """The recorded run stopped here too: it was cancelled, failed or hit a limit."""


class _Player(Hook):
    """Stands in for the model and for the tools that are not live, and compares everything else."""

    def __init__(self, live: Collection[str], *, run_approved: bool) -> None:
        self._live = live
        self._run_approved = run_approved
        self._told: dict[str, Any] = {}
        self._instructed: list[str] = []
        self._is_before_hooks = False
        self._asked: set[str] = set()

    async def play_run(self, agent: Agent, spec: RunSpec, records: Sequence[AnyRecord]) -> RunResult | None:
        self._script = deque(r for r in records if isinstance(r, _SCRIPTED))
        self._limits = sum(isinstance(r, RunEnded) and r.status == "limited" for r in records)
        self._results = {r.message.tool_call_id: r for r in records if isinstance(r, CallFinished)}
        self._changes = _state_changes(records)
        if records and isinstance(records[0], StateChanged):
            spec.state = records[0].values
        questions = (q for r in records if isinstance(r, ApprovalAsked) for q in r.pending)
        self._guarded = {question.id for question in questions if question.reason == "approval"}
        decided = [r for r in records if isinstance(r, Decided)]
        # An approval that lapsed was asked for again, and the last answer is the one that counted.
        self._decided = {r.call_id: r for r in reversed(decided)}
        self._decided |= {r.call_id: r for r in decided if r.pending_id in self._guarded}
        try:
            result = await self._advance(agent, spec)
            while result.pending and (decisions := self._decisions(result)):
                resume = agent.resume_spec(_SESSION, decisions, spec.deps)
                result = await self._advance(agent, resume)
        except _RecordingEnds:
            return None
        except FerruleError as error:
            if any(isinstance(record, ModelReplied) for record in self._script):
                raise ReplayDiverged(f"The run stopped where the recording goes on: {error}") from error
            return None
        if any(isinstance(record, ModelReplied) for record in self._script):
            raise ReplayDiverged(f"The run is {result.status} where the recording goes on: {result.pending}")
        return result

    async def _advance(self, agent: Agent, spec: RunSpec) -> RunResult:
        spec.options["is_replay"] = True
        try:
            return await agent.advance(spec, self._compare)
        except LimitReached:
            if not self._limits:
                raise
            self._limits -= 1  # The recorded run hit one too, and was resumed.
            return await self._advance(agent, agent.resume_spec(_SESSION, None, spec.deps))

    def _decisions(self, result: RunResult) -> dict[str, Any]:
        found = {pending.id: self._decided.get(pending.id) for pending in result.pending}
        return {id: _as_given(decided) for id, decided in found.items() if decided}

    async def generate(self, request: Request, emit: Emit) -> AIMessage:
        if not self._script:
            raise _RecordingEnds
        record = self._script.popleft()
        if not isinstance(record, ModelReplied):
            raise ReplayDiverged("The recording rejects an answer that is now accepted.")
        return record.message

    async def around_model(
        self, request: Request, context: RunContext, proceed: Callable[[Request], Awaitable[AIMessage]]
    ) -> AIMessage:
        if context.session != _SESSION:  # An agent inside a live tool, of which the recording has nothing.
            return await proceed(request)
        while self._script and isinstance(record := self._script[0], Configured | Instructed | Compacted):
            self._script.popleft()
            if isinstance(record, Compacted):
                await context.record(record)
            elif isinstance(record, Instructed):
                self._instructed = record.texts
            else:
                self._told = {"system": without_tags(record.system), "tools": _own(record.tools)}
                self._is_before_hooks = record.v == 1  # That format stored what the agent gave its hooks.
        run: Any = context.run

        async def answer(request: Request) -> AIMessage:
            if self._script:
                before = Request([run.system] if run.system else [], run.tools.tools)
                system, tools = told(before if self._is_before_hooks else request)
                _expect(
                    "what the model is told",
                    self._told,
                    {"system": without_tags(system), "tools": _own(tools)},
                )
                if run.state.instructed and run.state.instructed.late:
                    _expect("the instructions", self._instructed, run.state.instructed.texts)
            return await self.generate(request, context.emit)

        # It answers as a hook, since an agent that takes over the conversation brings its own model.
        inner = run.hooks[run.hooks.index(self) + 1 :]
        return await wrap([hook.around_model for hook in inner], context, answer)(request)

    async def around_tool(
        self, call: ToolCall, context: RunContext, proceed: Callable[[ToolCall], Awaitable[ToolResult]]
    ) -> ToolResult:
        if context.session != _SESSION:
            return await self._nested_call(call, context, proceed)
        recorded = self._results.get(call["id"])
        if recorded is None:
            raise _RecordingEnds
        if call["id"] in self._guarded - self._asked:
            raise ReplayDiverged(f"Approval is no longer asked for {call['name']} ({call['id']}).")
        approved = self._run_approved and call["id"] in self._asked
        if call["name"] in self._live and (approved or call["id"] not in self._decided):
            return await proceed(call)
        del self._results[call["id"]]  # Nothing to compare: it is the recording itself.
        for change in self._changes.get(call["id"], ()):
            context.state.update(deepcopy(change.values))
            for key in change.removed:
                context.state.pop(key, None)
        message = recorded.message
        # The loop adds its notes again.
        text = message.content.partition(CHANGED_ARGUMENTS)[0].removesuffix(paging_hint(call["id"]))
        content, error = ("", text.removeprefix("Error: ")) if message.is_error else (text, None)
        return HandoffResult(
            not message.is_error,
            content,
            error,
            media=message.media,
            full=recorded.full,
            handoff=recorded.handoff,
        )

    async def _nested_call(
        self, call: ToolCall, context: RunContext, proceed: Callable[[ToolCall], Awaitable[ToolResult]]
    ) -> ToolResult:
        """Inside a live tool. A recording holds no results of nested runs, so this can only really run."""
        run: Any = context.run
        if call["name"] not in self._live and not _only_reads(run.tools.by_name[call["name"]]):
            raise ReplayDiverged(
                f"A live tool calls {call['name']}, which may have effects. Name both in live=, or neither."
            )
        return await proceed(call)

    async def _compare(self, event: Event) -> None:
        if isinstance(event, CallFinished) and (recorded := self._results.get(event.message.tool_call_id)):
            message = event.message
            _expect(
                f"the result of {message.name} ({message.tool_call_id})",
                recorded.message.content,
                message.content,
            )
        elif isinstance(event, Decided):
            self._asked.add(event.call_id)
        elif isinstance(event, ReplyRejected):
            rejected = self._script.popleft() if self._script else None
            _expect("the check of the answer", getattr(rejected, "feedback", "(accepted)"), event.feedback)


def _state_changes(records: Sequence[AnyRecord]) -> dict[str, list[StateChanged]]:
    """By call: what it changed in `context.state`, which is stored just before its result."""
    found: dict[str, list[StateChanged]] = {}
    for change, after in pairwise(records):
        if isinstance(change, StateChanged) and isinstance(after, CallFinished | CallKept):
            id = after.call_id if isinstance(after, CallKept) else after.message.tool_call_id
            found.setdefault(id, []).append(change)
    return found


def _only_reads(tool: Tool) -> bool:
    return (
        tool.read_only and tool.effects == {"read"} and not tool.approval and not isinstance(tool, Delegation)
    )


def _own(tools: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Without the reader of stored results, which the loop adds by itself."""
    return [tool for tool in tools if tool["name"] != READ_RESULT]


def _as_given(decided: Decided) -> Any:
    if decided.answer is not UNSET:
        return decided.answer
    return Approve(decided.args) if decided.approved else Deny(decided.reason)


def _expect(what: str, recorded: Any, actual: Any) -> None:
    if recorded != actual:
        diff = "\n".join(
            difflib.unified_diff(_lines(recorded), _lines(actual), "recorded", "now", lineterm="")
        )
        raise ReplayDiverged(f"The replay differs from the recording in {what}:\n{diff}")


def _lines(value: Any) -> list[str]:
    return (value if isinstance(value, str) else json.dumps(value, indent=1, ensure_ascii=False)).splitlines()
