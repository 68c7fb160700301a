"""What a run returns."""

from dataclasses import dataclass, field
from typing import Any, Literal, Self

from ferrule.journal.records import Pending
from ferrule.journal.state import State
from ferrule.messages import AIMessage, AnyMessage, ToolCall
from ferrule.usage import Usage


@dataclass(frozen=True, slots=True)
class RunResult:
    status: Literal["completed", "paused"]
    content: str
    """The answer's text. While paused, whatever the model said along with its calls."""
    output: Any
    """The validated value, when there is an output schema."""
    pending: list[Pending]
    session: str | None
    """None for an unnamed run that completed in the memory store, which keeps nothing of it."""
    usage: Usage
    """Of this run from its start, with its delegates."""
    truncated: bool
    """The answer stopped at the model's output limit."""
    refused: bool
    """The model or the provider's filter declined to answer."""
    messages: list[AnyMessage] = field(repr=False)
    """The session's whole history."""
    new_messages: list[AnyMessage] = field(repr=False)
    """The part of `messages` that this run added, from its prompt on."""

    @classmethod
    def from_state(cls, state: State, session: str | None, output: Any) -> Self:
        reply = state.messages[-1]
        assert isinstance(reply, AIMessage) and state.status in ("completed", "paused")
        history = [*state.messages, *(call.result for call in state.calls.values() if call.result)]
        return cls(
            status=state.status,
            content=reply.content,
            output=output,
            pending=state.pending,
            session=session,
            usage=state.usage,
            truncated=reply.finish == "length" and state.status == "completed",
            refused=reply.finish == "refusal",
            messages=history,
            new_messages=history[state.run_index :],
        )

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The calls that the model made in this run."""
        replies = (message for message in self.new_messages if isinstance(message, AIMessage))
        return [call for reply in replies for call in reply.tool_calls]
