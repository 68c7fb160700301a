"""The calls of one reply: prepared, then run, then finished. Every call ends in a result or a question.

Neighbouring read-only calls run together. Every other call runs alone, in the model's order, and so
nothing that comes after a waiting call can overtake it.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Coroutine, Iterator, Mapping
from copy import deepcopy
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import msgspec
from msgspec.structs import replace

from ferrule.agent.approvals import KEY_IN_ARGUMENTS, approval_lapsed, ask, holds_key, needs_approval
from ferrule.agent.output import as_json
from ferrule.agent.paging import paging_hint
from ferrule.agent.run import AgentRun, missing_tool
from ferrule.citations import cited
from ferrule.errors import ToolError, suggest
from ferrule.events import Notice
from ferrule.hooks import wrap
from ferrule.journal.open_call import OpenCall
from ferrule.journal.records import CallFinished, CallStarted, Reason
from ferrule.journal.state import State
from ferrule.journal.step import Action, Phase
from ferrule.messages import ToolCall
from ferrule.run.attempt import Attempt, Paused
from ferrule.text.safe import clip
from ferrule.tools.base import Arguments, RunInterrupt, Tool
from ferrule.tools.context import RunContext
from ferrule.tools.result import TimedOut, ToolResult, to_failure, to_result

MAX_CONCURRENT_CALLS = 32
CHANGED_ARGUMENTS = "\n[The user changed the arguments to"


@dataclass
class HandoffResult(ToolResult):
    handoff: str | None = field(default=None, kw_only=True)


class _NeedsApproval(Paused):
    """A hook has changed the arguments to some that nobody has approved."""

    def __init__(self, changed: Arguments) -> None:
        self.changed = changed


@dataclass(slots=True)
class _Prepared:
    open: OpenCall
    tool: Tool | None
    arguments: Arguments
    refusal: str | None = None
    """The result of a call that will not run."""
    asks: Reason | None = None
    waits: bool = False

    @property
    def harmless(self) -> bool:
        return bool(self.refusal or (self.tool and (self.tool.read_only or self.asks == "input")))


async def settle_calls(run: AgentRun) -> None:
    """Take the unfinished calls as far as they can go. Those that remain afterwards wait for someone."""
    state, tools = run.state, run.offered_tools().by_name
    turns = [[*state.steps.values()]]
    if not state.steps.keys() <= state.calls.keys():  # Those from before a new message hold nothing back.
        turns = [
            [call for call in turns[0] if (call.id in state.calls) is is_open] for is_open in (False, True)
        ]
    for turn in turns:
        blocked = False
        for batch in _batches(
            [
                await _prepare(run, call, tools if call.id in state.calls else tools | run.earlier_tools)
                for call in turn
            ]
        ):
            ready = [call for call in batch if not call.waits and (call.refusal or not blocked)]
            await _together([_finish(run, call) for call in ready])
            for call in batch:
                # To ask for an external tool's result is to start it.
                if call.asks and not (blocked and call.asks == "input"):
                    await ask(run, call.open, call.tool, call.asks, _shown_args(call.open))
            blocked = blocked or any(call.open.result is None for call in batch)


def _shown_args(open: OpenCall) -> Arguments:
    if open.pending:
        return open.pending[0].args
    return next(args for args in (open.ran_with, open.approved_args, open.args) if args is not None)


async def _prepare(run: AgentRun, open: OpenCall, tools: Mapping[str, Tool]) -> _Prepared:
    tool = tools.get(open.name)
    call, action = _Prepared(open, tool, open.args), open.action(tool is not None and tool.idempotent)
    is_spoken_for = action is Action.RUN or (open.phase is Phase.ASKING and open.started_at is None)
    if action is Action.SKIP:
        call.refusal = _denial(open, open.verdict and open.verdict.denial)
    elif tool is None and is_spoken_for:
        raise missing_tool(open.name)
    elif action is Action.DOUBT:
        call.asks = "unknown_outcome"
    elif action is Action.WAIT:
        # A question once asked stands, even under a laxer policy. Its preview is brought up to date.
        call.waits, call.asks = True, open.pending[0].reason if open.phase is Phase.ASKING else None
    elif tool is None:
        call.refusal = f"There is no tool named {open.name!r}. {suggest(open.name, tools)}"
    elif "error" in open.call:
        call.refusal = open.call["error"]
    elif run.settings.get("tool_choice") == "none":
        call.refusal = "No tool may be called for this request. Answer with text."
    else:
        await _clear(run, call, tool, action)
    call.waits = call.waits or call.asks is not None
    return call


async def _clear(run: AgentRun, call: _Prepared, tool: Tool, action: Action) -> None:
    """Find whether a call that could run may do so now."""
    open = call.open
    try:
        call.arguments = tool.validate(open.args if open.approved_args is None else open.approved_args)
    except ToolError as error:
        call.refusal = str(error)
        return
    if open.phase is Phase.APPROVED and await approval_lapsed(run, open, tool):
        await run.emit(Notice(f"What {open.name} would do has changed, so it asks again."))
        call.asks = "approval"
    elif action is Action.CHECK and await needs_approval(run, open, tool, call.arguments):
        call.asks = "approval"
    elif tool.external and not open.answers:
        call.asks = "input"
    elif tool.external and (denial := open.answers[-1].denial) is not None:
        call.refusal = _denial(open, denial)
    if call.asks and holds_key(open.args):
        call.asks, call.refusal = None, KEY_IN_ARGUMENTS


def _denial(open: OpenCall, reason: str | None) -> str:
    verdict = "The user denied this call, so it did not run."
    if open.started_at is not None:
        verdict = (
            "This call was interrupted and its outcome is unknown: it may have taken effect. "
            "The user chose not to run it again."
        )
    return f"{verdict} Reason: {reason}" if reason else verdict


def _batches(calls: list[_Prepared]) -> Iterator[list[_Prepared]]:
    for harmless, neighbours in groupby(calls, lambda call: call.harmless):
        batch = list(neighbours)
        yield from [batch] if harmless else ([call] for call in batch)


async def _together(waiting: list[Coroutine[Any, Any, None]]) -> None:
    """Run coroutines side by side. The first error cancels the rest and is raised as it is."""
    if len(waiting) < 2:
        for only in waiting:
            await only
        return
    queue = iter(waiting)

    async def worker() -> None:
        for coroutine in queue:
            await coroutine

    try:
        async with asyncio.TaskGroup() as group:
            for _ in waiting[:MAX_CONCURRENT_CALLS]:
                group.create_task(worker())
    except BaseExceptionGroup as errors:
        raise errors.exceptions[0] from None
    finally:
        for unstarted in queue:
            unstarted.close()


async def _finish(run: AgentRun, call: _Prepared) -> None:
    open, tool, began = call.open, call.tool, time.monotonic()
    if call.refusal or tool is None:
        result = to_failure(ToolError(call.refusal))
        return await run.journal.append(_finished(run, open, result, began, None))
    attempt = Attempt(run, open, idempotent=tool.idempotent)
    try:
        result = await _execute(run, attempt, open, tool, call.arguments)
    except _NeedsApproval as stop:
        return await ask(run, open, tool, "approval", stop.changed)
    except Paused:
        return await run.journal.append(attempt.pause_record())
    except RunInterrupt as stop:
        raise stop.error from stop.error.__cause__
    try:
        run.save_data()
    finally:
        await run.journal.append(_finished(run, open, result, began, attempt))


def _finished(
    run: AgentRun, open: OpenCall, result: ToolResult, began: float, attempt: Attempt | None
) -> CallFinished:
    handoff = result.handoff if isinstance(result, HandoffResult) else None
    if handoff and run.state.handoff not in (None, handoff):
        taken = (
            f"The conversation was already handed to {run.state.handoff}, so this hand-off did not happen."
        )
        handoff, result = None, to_failure(ToolError(taken))
    message = result.to_message(open.call)
    notes = paging_hint(open.id) if result.full else ""
    if open.args != open.call["args"]:
        notes += f"{CHANGED_ARGUMENTS} {clip(msgspec.json.encode(open.args).decode(), 2000)}]"
    if notes:
        message = replace(message, content=message.content + notes)
    if attempt and attempt.completed:
        inner = [one for fold in attempt.completed if isinstance(fold, State) for one in fold.messages]
        message = replace(message, citations=tuple(cited(result.full or result.content, inner)))
    usage, excused = (attempt.usage, attempt.excused) if attempt else (open.usage, 0)
    seconds = round(time.monotonic() - began, 4)
    record = CallFinished(message, seconds, result.full, usage, excused, handoff, no_effect=result.no_effect)
    return run.finished_record(record, result)


async def _execute(
    run: AgentRun, attempt: Attempt, open: OpenCall, tool: Tool, arguments: Arguments
) -> ToolResult:
    run.before_step()
    context = run.context(open.id, open.key)
    context.approved = open.was_approved

    async def start(args: Arguments, arguments: Arguments) -> ToolResult:
        attempt.is_cut_off = False  # A hook may try again.
        await run.journal.append(CallStarted(open.id, tool.name, args, sorted(tool.effects)))
        result = await attempt.perform(_run_tool(run, open, tool, arguments, context))
        if isinstance(result, TimedOut):
            await attempt.cut_off()
        return result

    approved = open.approved_args
    if not run.hooks:
        return await start(open.args if approved is None else approved, arguments)
    clipped: list[tuple[str, str]] = []

    async def proceed(call: ToolCall) -> ToolResult:
        args = call["args"] if approved is None else approved
        try:
            checked = tool.validate(args)
        except ToolError as error:
            return to_failure(error)
        if approved is None and args != open.args:
            args = as_json(args)
            if args != open.ran_with and await needs_approval(run, open, tool, checked):
                if holds_key(args):
                    return to_failure(ToolError(KEY_IN_ARGUMENTS))
                raise _NeedsApproval(args)
        result = await start(args, checked)
        if result.full is not None:  # A hook that masks a result must see all that would be stored of it.
            clipped.append((result.full, result.content))
            result.content, result.full = result.full, None
        return result

    await run.journal.append()  # A hook may be slow.
    call: ToolCall = {"id": open.id, "name": tool.name, "args": deepcopy(open.args)}
    result = await wrap([hook.around_tool for hook in run.hooks], context, proceed)(call)
    if result is None:
        return to_failure(
            ToolError("An around_tool hook returned nothing. It must return the result of proceed().")
        )
    if clipped and isinstance(result, ToolResult) and result.content is clipped[-1][0]:
        result.full, result.content = clipped[-1]
    return to_result(result, tool.max_result_chars)


async def _run_tool(
    run: AgentRun, open: OpenCall, tool: Tool, arguments: Arguments, context: RunContext
) -> ToolResult:
    if tool.external:
        return to_result(run.values.load(open.answers[-1].value, "an answer"), tool.max_result_chars)
    work: Awaitable[ToolResult] = tool.run(arguments, context)
    # A plain function cannot be stopped, so it is better to wait and keep its result.
    return await (run.in_time(work) if tool.stoppable else work)
