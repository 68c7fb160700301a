"""The calls of one reply: prepared, then run, then finished. Every call ends in a result or a question.

Neighbouring read-only calls run together. Every other call runs alone, in the model's order, and so
nothing that comes after a waiting call can overtake it.
"""

from __future__ import annotations

import asyncio
import inspect
import time
from collections.abc import Awaitable, Coroutine, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

import msgspec
from msgspec.structs import replace

from ferrule.agent.paging import paging_hint
from ferrule.agent.run import Run
from ferrule.errors import FerruleError, ToolError, suggest
from ferrule.events import Notice
from ferrule.hooks import wrap
from ferrule.journal.records import ApprovalAsked, CallFinished, CallStarted, Pending, Reason
from ferrule.journal.state import OpenCall
from ferrule.messages import ToolCall
from ferrule.run.decisions import missing_tool
from ferrule.runtime.blocking import on_callers_thread
from ferrule.runtime.protected import redact
from ferrule.text.safe import clip, storable
from ferrule.tools.approval import NamedRule
from ferrule.tools.base import Arguments, RunInterrupt, Tool
from ferrule.tools.context import RunContext
from ferrule.tools.result import MAX_RESULT_CHARS, ToolResult, to_failure, to_result
from ferrule.usage import Usage

MAX_CONCURRENT_CALLS = 32
CHANGED_ARGUMENTS = "\n[The user changed the arguments to"


@dataclass
class TeamResult(ToolResult):
    """The result of a delegation or a hand-off."""

    usage: Usage | None = field(default=None, kw_only=True)
    excused: int = field(default=0, kw_only=True)
    handoff: str | None = field(default=None, kw_only=True)


class DelegateStopped(RunInterrupt):
    """A delegate has questions, or an error that ends the outer run too. Either way it can be resumed."""

    def __init__(
        self, pending: list[Pending], usage: Usage | None, error: FerruleError | None = None
    ) -> None:
        self.pending, self.usage, self.error = pending, usage, error


@dataclass(slots=True)
class _Prepared:
    open: OpenCall
    tool: Tool | None
    arguments: Arguments
    refusal: str | None = None
    """The result of a call that will not run."""
    waits_for: Reason | None = None

    @property
    def harmless(self) -> bool:
        return bool(self.refusal or (self.tool and self.tool.read_only))


async def settle_calls(run: Run) -> None:
    """Take the open turn as far as it can go. If calls remain afterwards, the run is paused."""
    tools = run.offered_tools().by_name
    calls = [await _prepare(run, call, tools) for call in run.state.calls.values() if call.result is None]
    blocked = False
    for batch in _batches(calls):
        ready = [call for call in batch if not call.waits_for and (call.refusal or not blocked)]
        await _together([_finish(run, call) for call in ready])
        for call in batch:
            if call.waits_for:
                await _ask(run, call, call.waits_for)
        blocked = blocked or any(call.open.result is None for call in batch)


async def _prepare(run: Run, open: OpenCall, tools: Mapping[str, Tool]) -> _Prepared:
    name, decision, started = open.call["name"], open.decision, open.started_at is not None
    call = _Prepared(open, tools.get(name), open.args)
    if decision and not decision.approved:
        verdict = (
            "This call was interrupted and its outcome is unknown: it may have taken effect. "
            "The user chose not to run it again."
            if started
            else "The user denied this call, so it did not run."
        )
        call.refusal = f"{verdict} Reason: {decision.reason}" if decision.reason else verdict
    elif call.tool is None and (decision or (open.pending and not started)):
        raise missing_tool(name)
    elif started and not decision and not (call.tool and call.tool.idempotent):
        call.waits_for = "unknown_outcome"
    elif call.tool is None:
        call.refusal = f"There is no tool named {name!r}. {suggest(name, tools)}"
    elif "error" in open.call:
        call.refusal = open.call["error"]
    else:
        try:
            call.arguments = call.tool.validate(open.args)
        except ToolError as error:
            call.refusal = str(error)
        else:
            if decision and await _approval_lapsed(open, call.tool):
                await run.emit(Notice(f"What {name} would do has changed, so it asks again."))
                call.waits_for = "approval"
            elif not started and not decision and await _needs_approval(run, call, call.tool):
                sent = msgspec.json.encode(open.args).decode()
                if redact(sent) == sent:
                    call.waits_for = "approval"
                else:
                    call.refusal = (
                        "The arguments hold an API key, which cannot be stored while the call waits."
                    )
    return call


async def _needs_approval(run: Run, call: _Prepared, tool: Tool) -> bool:
    if call.open.pending:  # A question once asked stands, even if the agent that resumes has a laxer policy.
        return True
    rules = run.approval_rules()
    if not callable(tool.approval) and all(isinstance(rule, NamedRule) for rule in rules):
        return tool.needs_approval(call.arguments, *rules)
    await run.journal.append()  # The user's own code may be slow, and may need the caller's thread.
    return await on_callers_thread(tool.needs_approval, call.arguments, *rules)


async def _approval_lapsed(open: OpenCall, tool: Tool) -> bool:
    """An approval is for what was shown.

    This is checked before any call of the turn starts, so that edits approved together do not void each other.
    """
    shown = open.shown
    if shown is None or shown.reason != "approval" or not shown.preview:
        return False
    return await _preview(tool, shown.args) != shown.preview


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


async def _ask(run: Run, call: _Prepared, reason: Reason) -> None:
    open = call.open
    await run.journal.append()  # A preview may be slow.
    question = Pending(
        open.question_id, open.call["name"], open.args, reason, await _preview(call.tool, open.args)
    )
    if open.pending != [question]:
        await run.journal.append(ApprovalAsked(open.call["id"], [question]))


async def _preview(tool: Tool | None, args: dict[str, Any]) -> str:
    if tool is None or tool.preview is None:
        return ""
    try:
        text = await on_callers_thread(tool.preview, tool.validate(args))
        text = await text if inspect.isawaitable(text) else text
    except Exception as error:
        text = f"(No preview: {error})"
    return clip(redact(storable(str(text))), MAX_RESULT_CHARS)


async def _finish(run: Run, call: _Prepared) -> None:
    open, began = call.open, time.monotonic()
    id = open.call["id"]
    if call.refusal or call.tool is None:
        result = to_failure(ToolError(call.refusal))
    else:
        try:
            result = await _execute(run, open, call.tool, call.arguments)
        except DelegateStopped as stop:
            if stop.error is not None:
                raise stop.error from None
            pending = [replace(question, id=f"{id}/{question.id}") for question in stop.pending]
            await run.journal.append(ApprovalAsked(id, pending, stop.usage))
            return
    message = result.to_message(open.call)
    notes = paging_hint(id) if result.full else ""
    if open.args != open.call["args"]:
        notes += f"{CHANGED_ARGUMENTS} {clip(msgspec.json.encode(open.args).decode(), 2000)}]"
    if notes:
        message = replace(message, content=message.content + notes)
    finished = CallFinished(message, round(time.monotonic() - began, 4), result.full)
    if isinstance(result, TeamResult):
        finished = replace(finished, usage=result.usage, excused=result.excused, handoff=result.handoff)
    await run.journal.append(finished)


async def _execute(run: Run, open: OpenCall, tool: Tool, arguments: Arguments) -> ToolResult:
    run.check_time()
    id = open.call["id"]
    context = run.context(id, open.key)
    await run.journal.append(CallStarted(id, tool.name, open.args, sorted(tool.effects)))

    if not run.hooks:
        return await _run_tool(run, tool, arguments, context)

    async def proceed(call: ToolCall) -> ToolResult:
        try:
            checked = tool.validate(call["args"])  # A hook may have changed them.
        except ToolError as error:
            return to_failure(error)
        return await _run_tool(run, tool, checked, context)

    call: ToolCall = {"id": id, "name": tool.name, "args": dict(open.args)}
    hooked = await wrap([hook.around_tool for hook in run.hooks], context, proceed)(call)
    return to_result(hooked, tool.max_result_chars)


def _run_tool(run: Run, tool: Tool, arguments: Arguments, context: RunContext) -> Awaitable[ToolResult]:
    work = tool.run(arguments, context)
    # A plain function cannot be stopped, so it is better to wait and keep its result.
    return run.in_time(work) if tool.stoppable else work
