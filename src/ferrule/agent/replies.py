"""Asking the model for its next reply, and judging a final one."""

from __future__ import annotations

import time
from typing import Any

from msgspec.structs import replace

from ferrule.agent import compaction
from ferrule.agent.run import Run
from ferrule.errors import ConfigError, ContextOverflow, ModelError, OutputError
from ferrule.events import Event, TextDelta
from ferrule.journal.records import ModelReplied, ReplyRejected
from ferrule.journal.store import new_id
from ferrule.messages import AIMessage, ToolCall
from ferrule.protocols import Request
from ferrule.text.safe import one_line

MAX_OVERFLOWS = 8
_REJECTED = (400, 413, 415, 422)


async def ask_model(run: Run) -> None:
    state = run.state
    room = compaction.room(run)
    if room and state.view_tokens > room * compaction.FULL:
        await compaction.shorten(run, room * compaction.SHORTENED)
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
        except ModelError as error:
            if error.status in _REJECTED and run.spec.session and not run.spec.run_id and not state.usages:
                error.args = (
                    f"{error} If the prompt is at fault, rewind the session: it stays there until then.",
                )
            raise
    if not isinstance(reply, AIMessage):
        raise ConfigError(f"A model or hook returned a {type(reply).__name__}. It must return an AIMessage.")
    if reply.tool_calls:
        reply = _with_unique_ids(reply, state.call_ids)
    # One write then holds the reply and what follows from it: a call's start, or the run's end.
    run.journal.stage(ModelReplied(reply, round(time.monotonic() - began, 4)))


async def _generate(run: Run) -> AIMessage:
    view = run.state.view
    request = Request(
        [run.system, *view] if run.system else list(view),
        run.offered_tools().tools,
        run.spec.stream,
        # With tools ruled out, the provider can be made to follow the schema.
        "none" if run.state.spent.rejections and run.tools.tools else None,
        run.output.schema if run.output else None,
        run.memo,
    )
    streamed = False

    def emit(event: Event) -> Any:
        nonlocal streamed
        streamed = streamed or type(event) is TextDelta
        return run.emit(event)

    def generate(request: Request) -> Any:
        run.sent_tools = request.tools
        return run.config.model.generate(request, emit)

    reply = await run.generate(request, generate)
    if request.stream and not streamed and isinstance(reply, AIMessage) and reply.content:
        await run.emit(TextDelta(reply.content))  # A cached reply, or a model that cannot stream.
    return reply


def _with_unique_ids(reply: AIMessage, taken: set[str]) -> AIMessage:
    """Results and decisions find their call by id, and some hosts number every reply's calls from zero."""
    seen: set[str] = set()
    calls: list[ToolCall] = []
    for call in reply.tool_calls:
        id = call.get("id", "")
        if not id or id in taken or id in seen or "/" in id or "#" in id:
            call = {**call, "id": f"call_{new_id()}"}
        seen.add(call["id"])
        calls.append(call)
    return replace(reply, tool_calls=calls)


async def accept_answer(run: Run, answer: AIMessage) -> tuple[bool, Any]:
    """Whether the answer stands, and its validated value. One that does not goes back to the model."""
    if run.output is None:
        return True, None
    if answer.finish == "refusal":
        value, problems = None, [f"the model refused ({one_line(answer.content, 200) or 'no reason given'})"]
    elif answer.finish == "length":
        value, problems = None, ["the answer was cut off at the output limit, so it must be shorter"]
    else:
        value, problems = run.output.parse(answer.content)
    if not problems:
        return True, value
    tries = run.state.spent.rejections + 1
    listed = "; ".join(problems)
    if run.state.status != "completed":
        await run.journal.append(
            ReplyRejected(
                f"That answer does not fit the JSON Schema: {listed}. Reply with the corrected JSON only."
            )
        )
        if answer.finish != "refusal" and tries <= run.root.budget.output_retries:
            return False, None
    raise OutputError(
        f"No answer fitted the output schema in {tries} {'try' if tries == 1 else 'tries'}: {listed}. "
        "Simplify the schema, or use a stronger model.",
        reply=answer,
    )
