"""Calling a model by hand, without an agent."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, TypeVar, overload

from ferrule.events import Emit, ignore
from ferrule.messages import AIMessage, MessageLike, to_messages
from ferrule.models.structured import StructuredModel
from ferrule.protocols import Model, Request
from ferrule.run.attempt import open_attempt
from ferrule.runtime.blocking import run_blocking
from ferrule.runtime.streams import AsyncStream, Stream
from ferrule.tools.toolkit import Tools, ToolSet

T = TypeVar("T")
Messages = MessageLike | Iterable[MessageLike]


class ChatModel(ABC):
    """The base of the built-in models. A subclass writes `generate` and gets the rest."""

    id: str = ""
    context_window: int | None = None
    """In tokens. Where it is None, a long conversation is shortened once the provider refuses it."""

    @abstractmethod
    async def generate(self, request: Request, emit: Emit) -> AIMessage: ...

    def bind_tools(self, tools: Tools, *, tool_choice: str | None = None) -> ChatModel:
        """The same model, offering `tools` on every request. It returns calls and runs none."""
        return _BoundModel(self, ToolSet(tools), tool_choice)

    @overload
    def with_structured_output(self, schema: type[T]) -> StructuredModel[T]: ...
    @overload
    def with_structured_output(self, schema: Mapping[str, Any]) -> StructuredModel[Any]: ...
    def with_structured_output(self, schema: Any) -> StructuredModel[Any]:
        """An object whose `invoke` and `ainvoke` return a value of `schema`: a class, or a JSON Schema."""
        return StructuredModel(self._ask, schema)

    async def ainvoke(self, messages: Messages) -> AIMessage:
        return await self._ask(Request(to_messages(messages)), ignore)

    def invoke(self, messages: Messages) -> AIMessage:
        return run_blocking(self.ainvoke(messages))

    def stream(self, messages: Messages) -> Stream[AIMessage]:
        request = Request(to_messages(messages), stream=True)
        return Stream(lambda emit: self._ask(request, emit))

    def astream(self, messages: Messages) -> AsyncStream[AIMessage]:
        request = Request(to_messages(messages), stream=True)
        return AsyncStream(lambda emit: self._ask(request, emit))

    async def _ask(self, request: Request, emit: Emit) -> AIMessage:
        """Inside a tool or a node, the request counts in that run's usage and budget, and streams through it."""
        attempt = open_attempt()
        return await (attempt.generate(self, request, emit) if attempt else self.generate(request, emit))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.id!r})"


class _BoundModel(ChatModel):
    def __init__(self, model: Model, tools: ToolSet, tool_choice: str | None) -> None:
        self.id = getattr(model, "id", "")
        self._model = model
        self._tools = tools
        self._tool_choice = tool_choice

    async def generate(self, request: Request, emit: Emit) -> AIMessage:
        if not request.tools:
            tools = (await self._tools.load()).tools
            choice = request.tool_choice or self._tool_choice
            request = replace(request, tools=tools, tool_choice=choice)
        return await self._model.generate(request, emit)
