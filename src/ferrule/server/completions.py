"""Chat Completions, so that OpenAI's clients and chat front ends can talk to any agent by its name."""

from __future__ import annotations

import re
import time
import zlib
from collections.abc import AsyncIterator
from itertools import takewhile
from typing import Any

from fastapi import APIRouter, Response

from ferrule.agent.prompt import prompt_messages
from ferrule.errors import ConfigError, ContextOverflow, FerruleError
from ferrule.events import TextDelta
from ferrule.journal.graph_state import fold_of
from ferrule.journal.records import ModelReplied
from ferrule.server.caller import Caller, Calling, IdempotencyKey, event_stream, json_response
from ferrule.server.client_tools import client_settings
from ferrule.server.completion_request import ChatRequest
from ferrule.server.follow import Cursor, TextReset, follow
from ferrule.server.problems import Problem
from ferrule.server.runs import RunRef
from ferrule.server.summary import Summary
from ferrule.server.wire import KEEP_ALIVE, sse, to_json

_CALL_ID = re.compile(r"call_([0-9a-f]{16,32})_[0-9a-f]{8}")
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
    """Runs the agent in a new session, which the header X-Ferrule-Session names.

    The results of a client's own tools go on with the session that called them.
    """
    agent = caller.runs.target("agent", body.model)
    if body.n not in (None, 1):
        raise ConfigError("An agent gives one answer. Leave out n, and ask again for another.")
    schema, cursor = body.output_schema(), None
    if answered := await _results_of_calls(caller, body):
        run, cursor, _ = await caller.go_on(*answered, stream=bool(body.stream))
    else:
        tools = [tool.function.model_dump() for tool in body.tools or ()]
        run = await caller.start(
            "agent",
            body.model,
            agent,
            None,
            prompt_messages(body.history(is_customer=caller.is_customer), None),
            options={} if schema is None else {"output_schema": schema},
            settings=client_settings(agent, tools, tool_choice=body.choice(), sampling=body.sampling()),
            stream=bool(body.stream),
        )
    completion = _Completion(caller, body, run, cursor)
    structured = schema is not None or (agent.kind == "agent" and agent.settings["output_schema"] is not None)
    if body.stream:
        counted = bool(body.stream_options and body.stream_options.include_usage)
        response = event_stream(completion.frames(structured, counted))
    else:
        response = await completion.whole(structured)
    response.headers["X-Ferrule-Session"] = caller.shown(run.session)
    return response


def _call_id(session: str, pending_id: str) -> str:
    """It names the session, since a client sends nothing else back."""
    return f"call_{session}_{zlib.crc32(pending_id.encode()):08x}"


async def _results_of_calls(caller: Caller, body: ChatRequest) -> tuple[str, dict[str, Any]] | None:
    """The session and the answers, if the history ends with results for calls that this server sent."""
    results = [*takewhile(lambda message: message.role == "tool", reversed(body.messages))]
    if not (found := results and _CALL_ID.fullmatch(results[0].tool_call_id or "")):
        return None
    stored = caller.stored(found[1])
    asked = {_call_id(found[1], id): id for id in fold_of(await caller.runs.store.read(stored)).asked}
    if not all(result.tool_call_id in asked for result in results):
        return None
    return stored, {asked[result.tool_call_id or ""]: result.read().content for result in results}


class _Completion:
    def __init__(self, caller: Caller, body: ChatRequest, run: RunRef, cursor: Cursor | None) -> None:
        self.caller, self.run, self._cursor = caller, run, cursor
        self._client_tools = {tool.function.name for tool in body.tools or ()}
        self._head = {"id": f"chatcmpl-{run.id}", "created": int(time.time()), "model": body.model}

    async def whole(self, structured: bool) -> Response:
        await self.caller.wait(self.run, self._cursor)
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
        if calls := self._calls(run):
            message = {"role": "assistant", "content": run.content or None, "tool_calls": calls}
            choice |= {"message": message, "finish_reason": "tool_calls"}
        extra = {"usage": _usage(run), "ferrule": _state(run)}
        return json_response({**self._head, "object": "chat.completion", "choices": [choice], **extra})

    async def frames(self, structured: bool, counted: bool) -> AsyncIterator[str]:
        """A structured answer is held back until it is valid, because sent text cannot be taken back."""
        yield self._chunk({"role": "assistant", "content": ""})
        spoken, gap = False, ""
        try:
            async for items in follow(self.caller.runs, self.run, self._cursor):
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
            yield sse(to_json(self.caller.problem(error).body(self.caller.prefix)))
            return
        if calls := self._calls(run):
            yield self._chunk({"tool_calls": [{"index": at, **call} for at, call in enumerate(calls)]})
        elif rest := _ending(run) if structured else _pause_note(run) or ("" if spoken else run.content):
            yield self._chunk({"content": gap + rest})
        yield self._chunk({}, "tool_calls" if calls else _finish(run), ferrule=_state(run))
        if counted:
            yield self._chunk({}, choices=[], usage=_usage(run))
        yield sse("[DONE]")

    def _calls(self, run: Summary) -> list[dict[str, Any]]:
        """Those that the client is to run."""
        return [
            {
                "id": _call_id(run.session, question.id),
                "type": "function",
                "function": {"name": question.name, "arguments": to_json(question.args)},
            }
            for question in run.pending
            if question.reason == "input" and question.name in self._client_tools
        ]

    def _chunk(self, delta: dict[str, Any], finish: str | None = None, **more: Any) -> str:
        choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
        return sse(to_json({**self._head, "object": "chat.completion.chunk", "choices": choices, **more}))

    async def _outcome(self) -> Summary:
        run = await self.caller.read_summary(self.run)
        if run.status in ("completed", "paused"):
            return run
        live = self.caller.runs.live(self.run.session)
        status, code = _FAILURES.get(run.status, (503, "interrupted"))
        if live and isinstance(live.error, ContextOverflow):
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
    return {"session": run.session, "status": run.status, "pending": run.pending, "citations": run.citations}


def _usage(run: Summary) -> dict[str, Any]:
    usage = run.usage
    return {
        "prompt_tokens": usage.input_tokens,
        "completion_tokens": usage.output_tokens,
        "total_tokens": usage.total_tokens,
        "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }
