"""Chat Completions, so that OpenAI's clients and chat front ends can talk to any agent by its name."""

from __future__ import annotations

import time
from collections.abc import AsyncIterator
from typing import Any

from fastapi import APIRouter, Response

from ferrule.agent.prompt import prompt_messages
from ferrule.errors import ConfigError, ContextOverflow, FerruleError
from ferrule.events import TextDelta
from ferrule.journal.records import ModelReplied
from ferrule.server.caller import Caller, Calling, IdempotencyKey, event_stream, json_response
from ferrule.server.completion_request import ChatRequest
from ferrule.server.follow import TextReset, follow
from ferrule.server.problems import Problem, to_problem
from ferrule.server.runs import RunRef
from ferrule.server.summary import Summary
from ferrule.server.wire import KEEP_ALIVE, sse, to_json

_FAILURES = {
    "failed": (502, "run_failed"),
    "limited": (422, "limit_reached"),
    "cancelled": (409, "cancelled"),
}

router = APIRouter(prefix="/v1")


def _model(name: str) -> dict[str, Any]:
    return {"id": name, "object": "model", "created": 0, "owned_by": "ferrule"}


@router.get("/models")
async def list_models(caller: Calling) -> dict[str, Any]:
    return {"object": "list", "data": [_model(name) for name in caller.runs.targets["agent"]]}


@router.get("/models/{name}")
async def read_model(name: str, caller: Calling) -> dict[str, Any]:
    caller.runs.target("agent", name)
    return _model(name)


@router.post(
    "/chat/completions",
    response_model=dict[str, Any],
    responses={200: {"content": {"text/event-stream": {}}}},
)
async def complete_chat(
    body: ChatRequest, caller: Calling, idempotency_key: IdempotencyKey = None
) -> Response:
    """Runs the agent in a new session, which the header X-Ferrule-Session names."""
    agent = caller.runs.target("agent", body.model)
    if body.tool_choice not in (None, "auto", "none"):
        raise ConfigError("An agent runs its own tools and never calls a client's. Leave out tool_choice.")
    if body.n not in (None, 1):
        raise ConfigError("An agent gives one answer. Leave out n, and ask again for another.")
    messages = prompt_messages([message.read() for message in body.messages], None)
    schema = body.output_schema()
    run = await caller.start(
        "agent", body.model, agent, None, messages, output_schema=schema, stream=bool(body.stream)
    )
    completion = _Completion(caller, body.model, run)
    structured = schema is not None or agent.settings["output_schema"] is not None
    if body.stream:
        counted = bool(body.stream_options and body.stream_options.include_usage)
        response = event_stream(completion.frames(structured, counted))
    else:
        response = await completion.whole(structured)
    response.headers["X-Ferrule-Session"] = caller.shown(run.session)
    return response


class _Completion:
    def __init__(self, caller: Caller, model: str, run: RunRef) -> None:
        self.caller, self.run = caller, run
        self._head = {"id": f"chatcmpl-{run.id}", "created": int(time.time()), "model": model}

    async def whole(self, structured: bool) -> Response:
        await self.caller.wait(self.run)
        try:
            run = await self._outcome()
        except Problem as problem:
            return problem.response()
        text = _ending(run) if structured else "\n\n".join(filter(None, [run.content, _pause_note(run)]))
        choice = {
            "index": 0,
            "message": {"role": "assistant", "content": text},
            "finish_reason": _finish(run),
        }
        extra = {"usage": _usage(run), "ferrule": _state(run)}
        return json_response({**self._head, "object": "chat.completion", "choices": [choice], **extra})

    async def frames(self, structured: bool, counted: bool) -> AsyncIterator[str]:
        """A structured answer is held back until it is valid, because sent text cannot be taken back."""
        yield self._chunk({"role": "assistant", "content": ""})
        spoken, gap = False, ""
        try:
            async for items in follow(self.caller.runs, self.run):
                frames = []
                for event in () if structured else (item.event for item in items):
                    if isinstance(event, TextDelta):
                        frames.append(self._chunk({"content": gap + event.text}))
                        spoken, gap = True, ""
                    elif spoken and isinstance(event, ModelReplied | TextReset):
                        gap = "\n\n"
                yield "".join(frames) or KEEP_ALIVE
            run = await self._outcome()
        except FerruleError as error:
            yield sse(to_json(to_problem(error).body(self.caller.prefix)))
            return
        if rest := _ending(run) if structured else _pause_note(run):
            yield self._chunk({"content": gap + rest})
        yield self._chunk({}, _finish(run), ferrule=_state(run))
        if counted:
            yield self._chunk({}, choices=[], usage=_usage(run))
        yield sse("[DONE]")

    def _chunk(self, delta: dict[str, str], finish: str | None = None, **more: Any) -> str:
        choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
        return sse(to_json({**self._head, "object": "chat.completion.chunk", "choices": choices, **more}))

    async def _outcome(self) -> Summary:
        run = await self.caller.read_summary(self.run)
        if run.status in ("completed", "paused"):
            return run
        attempt = self.caller.runs.attempt(self.run.session)
        status, code = _FAILURES.get(run.status, (503, "interrupted"))
        if attempt and isinstance(attempt.error, ContextOverflow):
            status, code = 400, "context_length_exceeded"
        why = run.error or f"The run is {run.status}."
        # The client's own retry would be a new run, and would repeat what the tools did.
        raise Problem(status, code, f"{why} (Session {run.session}.)", {"X-Should-Retry": "false"})


def _ending(run: Summary) -> str:
    return _pause_note(run) or to_json(run.output)


def _pause_note(run: Summary) -> str:
    if run.status != "paused":
        return ""
    calls = ", ".join(f"{question.name} ({question.id})" for question in run.pending)
    return f"Paused, waiting for a decision on {calls}. Decide with POST /v1/sessions/{run.session}/resume."


def _finish(run: Summary) -> str:
    return "length" if run.truncated else "content_filter" if run.refused else "stop"


def _state(run: Summary) -> dict[str, Any]:
    return {"session": run.session, "status": run.status, "pending": run.pending}


def _usage(run: Summary) -> dict[str, Any]:
    usage = run.usage
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
