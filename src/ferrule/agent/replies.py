"""Asking the model for its next reply, and judging a final one."""

from __future__ import annotations

import time
from collections.abc import Awaitable
from typing import Any

import msgspec
from msgspec.structs import replace

from ferrule.agent import compaction
from ferrule.agent.guardrails import WITHHELD, check_answer
from ferrule.agent.instructions import repeat_if_cut, restore_if_dropped
from ferrule.agent.output import GrowingOutput, as_json
from ferrule.agent.run import AgentRun
from ferrule.agent.teams import left_off
from ferrule.errors import ConfigError, ContextOverflow, ModelError, OutputError, Retry
from ferrule.events import Event, PartialOutput, TextDelta
from ferrule.journal.records import Configured, ModelReplied, ModelUsed, ReplyRejected
from ferrule.journal.store import new_id
from ferrule.messages import AIMessage, SystemMessage, ToolCall
from ferrule.protocols import Request, model_name
from ferrule.text.safe import one_line, storable
from ferrule.tools.toolkit import ToolSet

MAX_OVERFLOWS = 8
_CUT_OFF = (
    "The model used its whole output limit before it answered. Raise max_tokens, or lower reasoning_effort."
)
_EMPTY = "The model gave an empty reply. Try again, or use another model."


async def ask_model(run: AgentRun) -> None:
    state = run.state
    if run.hooks or run.config.instruction_functions:
        await run.journal.append()  # The user's code may be slow.
    await run.write_system_message()
    room = compaction.room(run)
    if room and compaction.sent_tokens(run) > room * compaction.FULL:
        await run.journal.append()
        await compaction.shorten(run, room * compaction.SHORTENED, still_fits=True)
    began = time.monotonic()
    for tries_left in range(MAX_OVERFLOWS, -1, -1):
        try:
            reply = await _generate(run)
            break
        except ContextOverflow as overflow:
            run.window = state.view_tokens
            if not tries_left or not await compaction.shorten(run, run.window * compaction.SHORTENED):
                raise ContextOverflow(
                    "The prompt, instructions, tools and latest calls alone do not fit the window. Shorten them, "
                    f"or use a model with a larger window. ({overflow})",
                    status=overflow.status,
                ) from overflow
    if not isinstance(reply, AIMessage):
        raise ConfigError(f"A model or hook returned a {type(reply).__name__}. It must return an AIMessage.")
    run.save_data()
    seconds = round(time.monotonic() - began, 4)
    if not (reply.tool_calls or reply.content.strip() or run.output) and reply.finish != "refusal":
        run.journal.stage(ModelUsed(reply.usage))  # It stays out of the history, so that resuming asks again.
        raise ModelError(_CUT_OFF if reply.finish == "length" else _EMPTY)
    if not reply.tool_calls:
        await judge_answer(run, ModelReplied(reply, seconds), reply)
        return
    reply = _with_unique_ids(
        reply, state.call_ids, are_all_known=not state.skipped or "is_replay" in run.spec.options
    )
    # One write then holds the reply and its first call's start. What is said beside calls is no answer to check.
    run.journal.stage(ModelReplied(replace(reply, content="") if run.checks_output else reply, seconds))


async def _generate(run: AgentRun) -> AIMessage:
    state, output, settings = run.state, run.output, run.settings
    if late := state.instructed if state.instructed and state.instructed.late else None:
        repeat_if_cut(run, late)
    view = [run.unstored.get(id(message), message) for message in state.view] if run.unstored else state.view
    tools = run.offered_tools().tools
    # With tools ruled out, the provider can be made to follow the schema.
    is_ruled_out = run.misfit or settings.get("tool_choice") == "none"
    request = Request(
        [run.system, *view] if run.system else list(view),
        tools,
        bool(run.spec.stream),
        "none" if is_ruled_out and tools else None if state.spent.steps else settings.get("tool_choice"),
        output.schema if output else None,
        run.memo,
        settings.get("sampling"),
    )
    if state.agent is not None:
        request.cache_before = left_off(run)
    growing = GrowingOutput() if output and request.stream else None
    streamed = False
    pieces: list[str] = []
    run.unfinished = () if run.checks_output else pieces

    async def emit_with_output(event: TextDelta, growing: GrowingOutput) -> None:
        await run.emit(event)
        if growing.add(event.text):
            await run.emit(PartialOutput(growing.value))

    def emit(event: Event) -> Awaitable[None]:
        nonlocal streamed
        if type(event) is TextDelta:
            streamed = True
            pieces.append(event.text)
            if growing:
                return emit_with_output(event, growing)
        return run.emit(event)

    async def send(request: Request) -> AIMessage:
        request = restore_if_dropped(run, late, request) if late else request
        _note_what_is_sent(run, request)
        await run.journal.append()
        reply = await run.config.model.generate(request, emit)
        pieces.clear()  # What a hook now refuses was no unfinished reply.
        return reply

    reply = await run.generate(request, send)
    if request.stream and not streamed and isinstance(reply, AIMessage) and reply.content:
        await emit(TextDelta(reply.content))  # A cached reply, or a model that cannot stream.
    return reply


def told(request: Request, known: ToolSet | None = None) -> tuple[str, list[dict[str, Any]]]:
    """A request's system text and tool definitions. Those of the `known` tools are not built again."""
    first = request.messages[0] if request.messages else None
    system = first.content if isinstance(first, SystemMessage) else ""
    if known is not None and request.tools is known.tools:
        return system, known.definitions
    return system, [
        {"name": t.name, "description": t.description, "parameters": t.parameters} for t in request.tools
    ]


def _note_what_is_sent(run: AgentRun, request: Request) -> None:
    """After the hooks, and only when it differs from what the session's model was last told."""
    system, tools = told(request, run.tools)
    run.sent_tools, model, last = request.tools, model_name(run.config.model), run.state.configured
    if not last or (last.model, last.system, last.tools) != (model, system, tools):
        run.journal.stage(Configured(model, system, tools))


def _with_unique_ids(reply: AIMessage, taken: set[str], *, are_all_known: bool) -> AIMessage:
    """Results and decisions find their call by id, and some hosts number every reply's calls from zero."""
    seen: set[str] = set()
    calls: list[ToolCall] = []
    for call in reply.tool_calls:
        id = call.get("id", "")
        # Before a bookmark lie ids that we have not read.
        if not (id and are_all_known) or id in taken or id in seen or "/" in id or "#" in id:
            call = {**call, "id": f"call_{new_id()}"}
        seen.add(call["id"])
        calls.append(call)
    return replace(reply, tool_calls=calls)


async def judge_answer(run: AgentRun, record: ModelReplied | None, answer: AIMessage) -> None:
    """Hold an answer that stands, and send one that does not back to the model. With no `record`, it is stored."""
    value, problems = _parse(run, answer)
    run.misfit = bool(problems)
    if problems:
        listed = "; ".join(problems)
        feedback = f"That answer does not fit the JSON Schema: {listed}. Reply with the corrected JSON only."
        failure = f"fitted the output schema in {{}}: {listed}. Simplify the schema, or use a stronger model."
        return await _reject(run, record, answer, feedback, failure)
    run.held, run.value = record, value
    if not run.checks_output:
        return None
    try:
        await apply_checks(run, answer)
    except Retry as retry:
        run.held, run.value = None, msgspec.UNSET
        await _reject(run, record, answer, storable(str(retry)), f"passed the output check in {{}}: {retry}")
    except BaseException:
        if record:
            run.journal.stage(ModelUsed(answer.usage))
        run.held, run.value = None, msgspec.UNSET
        raise


def _parse(run: AgentRun, answer: AIMessage) -> tuple[Any, list[str]]:
    if (output := run.output) is None:
        return None, []
    if answer.finish == "refusal":
        reason = "" if run.checks_output else one_line(answer.content, 200)
        return None, [f"the model refused ({reason or 'no reason given'})"]
    if answer.finish == "length":
        return None, ["the answer was cut off at the output limit, so it must be shorter"]
    return output.parse(answer.content)


async def apply_checks(run: AgentRun, answer: AIMessage) -> None:
    """Only what the checks saw is kept: not the model's reasoning, and no prose around a structured answer."""
    if run.output is None:
        content = storable(await check_answer(run, answer.content))
    else:
        run.value = await check_answer(run, run.value)
        run.changed_value = as_json(run.value)
        content = msgspec.json.encode(run.changed_value).decode()
    if run.held:
        run.held = replace(run.held, message=replace(answer, content=content, reasoning="", native={}))
    else:
        run.changed_content = content
    run.checked = (content, as_json(run.value))


async def _reject(
    run: AgentRun, record: ModelReplied | None, answer: AIMessage, feedback: str, failure: str
) -> None:
    if record and run.checks_output:
        withheld = AIMessage(WITHHELD, usage=answer.usage)
        run.unstored[id(withheld)], record = answer, replace(record, message=withheld)
    tries = run.state.spent.rejections + 1
    await run.journal.append(*([record] if record else []), ReplyRejected(feedback))
    if answer.finish == "refusal" or tries > run.budget.output_retries:
        count = f"{tries} {'try' if tries == 1 else 'tries'}"
        raise OutputError(
            f"No answer {failure.replace('{}', count, 1)}", reply=None if run.checks_output else answer
        )
