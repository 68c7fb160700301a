"""A model whose replies are validated values."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from msgspec.structs import replace

from ferrule.errors import OutputError
from ferrule.events import Emit, ignore
from ferrule.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage, to_messages
from ferrule.protocols import Request
from ferrule.runtime.blocking import run_blocking

if TYPE_CHECKING:
    from ferrule.models.base import Messages

T = TypeVar("T")

MAX_TRIES = 3


class StructuredModel(Generic[T]):
    """What `ChatModel.with_structured_output` returns."""

    def __init__(self, ask: Callable[[Request, Emit], Awaitable[AIMessage]], schema: Any) -> None:
        from ferrule.agent.output import OutputSchema  # The agent's package imports the models.

        self._ask, self._output = ask, OutputSchema(schema)

    async def ainvoke(self, messages: Messages) -> T:
        """A reply that does not fit goes back with what is wrong. Raises `OutputError` after the third."""
        history = self._instructed(to_messages(messages))
        for _ in range(MAX_TRIES):
            request = Request(history, tool_choice="none", output_schema=self._output.schema)
            reply = await self._ask(request, ignore)
            if reply.finish == "refusal":
                raise OutputError("The model refused to answer. Reword the prompt.", reply=reply)
            value: T
            value, problems = self._output.parse(reply.content)
            if not problems:
                return value
            if reply.finish == "length":
                raise OutputError("The answer was cut off. Raise the model's max_tokens.", reply=reply)
            wrong = "; ".join(problems)
            feedback = HumanMessage(
                f"That answer does not fit the schema: {wrong}. Reply with only the JSON."
            )
            history = [*history, replace(reply, tool_calls=[]), feedback]
        raise OutputError(
            f"No answer fitted the schema in {MAX_TRIES} tries: {wrong}. Simplify it, or use another model.",
            reply=reply,
        )

    def invoke(self, messages: Messages) -> T:
        return run_blocking(self.ainvoke(messages))

    def _instructed(self, history: list[AnyMessage]) -> list[AnyMessage]:
        """Not every host can be held to a schema, so the system message states it too."""
        instruction = self._output.instruction
        if history and isinstance(first := history[0], SystemMessage):
            return [replace(first, content=f"{first.content}\n\n{instruction}"), *history[1:]]
        return [SystemMessage(instruction), *history]
