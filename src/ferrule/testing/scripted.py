"""A model that says what a test tells it to."""

from __future__ import annotations

import inspect
import itertools
import re
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

from msgspec.structs import replace

from ferrule.events import Emit, TextDelta
from ferrule.journal.view import tokens
from ferrule.messages import AIMessage, ToolCall
from ferrule.models.base import ChatModel
from ferrule.protocols import Request
from ferrule.usage import NO_USAGE, Usage

Reply: TypeAlias = str | ToolCall | list[ToolCall] | AIMessage | Exception | Callable[[Request], Any]


def call(name: str, /, **args: Any) -> ToolCall:
    """A tool call for a script. It gets its id, `call_1` and onward, when it is played."""
    return {"id": "", "name": name, "args": args}


class ScriptedModel(ChatModel):
    """Gives `replies` in order, and keeps what it was asked in `requests`.

    A reply is text, a `call(...)`, a list of calls, an `AIMessage`, an exception to raise, or a function of
    the request that returns one of these. One function in place of the list answers every request.
    """

    id = "scripted"

    def __init__(self, replies: Iterable[Reply] | Reply, *, context_window: int | None = None) -> None:
        script = [replies] if isinstance(replies, str | dict | AIMessage | Exception) else replies
        self._replies = itertools.repeat(script) if callable(script) else iter(script)
        self._ids = itertools.count(1)
        self.context_window = context_window
        self.requests: list[Request] = []

    async def generate(self, request: Request, emit: Emit) -> AIMessage:
        self.requests.append(request)
        step: Any = next(self._replies, None)
        if step is None:
            raise AssertionError(f"The script has no reply left for request {len(self.requests)}.")
        step = step(request) if callable(step) else step
        step = await step if inspect.isawaitable(step) else step
        if isinstance(step, Exception):
            raise step
        reply = _as_message(step)
        calls = [{**made, "id": made["id"] or f"call_{next(self._ids)}"} for made in reply.tool_calls]
        usage = reply.usage
        if usage is NO_USAGE:
            usage = Usage(sum(map(tokens, request.messages)), tokens(reply), billed=0.0)
        if request.stream:
            for word in re.findall(r"\s*\S+|\s+", reply.content):
                await emit(TextDelta(word))
        return replace(reply, tool_calls=calls, usage=usage)


def _as_message(reply: str | ToolCall | list[ToolCall] | AIMessage) -> AIMessage:
    if isinstance(reply, AIMessage):
        return reply
    if isinstance(reply, str):
        return AIMessage(reply)
    return AIMessage("", reply if isinstance(reply, list) else [reply])
