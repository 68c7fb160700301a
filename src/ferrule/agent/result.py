"""What an agent's run returns."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Literal, NamedTuple

import msgspec
from msgspec import UNSET
from typing_extensions import TypeVar

from ferrule.agent.bookmarks import fold_before
from ferrule.agent.output import OutputSchema
from ferrule.citations import cited, cited_ids
from ferrule.errors import OutputError
from ferrule.journal.records import Pending
from ferrule.journal.state import State
from ferrule.journal.store import Store
from ferrule.messages import AIMessage, AnyMessage, Citation, ToolCall
from ferrule.runtime.blocking import run_blocking
from ferrule.usage import Usage

Output = TypeVar("Output", covariant=True, default=Any)


class _Unread(NamedTuple):
    read: Callable[[], list[AnyMessage]]
    later: list[AnyMessage]


@dataclass(frozen=True)
class RunResult(Generic[Output]):
    status: Literal["completed", "paused"]
    content: str
    """The answer's text. While paused, whatever the model said along with its calls."""
    output: Output
    """The validated value, when there is an output schema. It is None until there is an answer."""
    pending: list[Pending]
    session: str | None
    """None for an unnamed run that completed in the memory store, which keeps nothing of it."""
    usage: Usage
    """Of this run from its start, with the runs nested in it."""
    truncated: bool
    """The answer stopped at the model's output limit."""
    refused: bool
    """The model or the provider's filter declined to answer."""
    messages: list[AnyMessage] = field(repr=False)
    """The session's whole history. In a long session, the older part is read from the store on first use."""
    new_messages: list[AnyMessage] = field(repr=False)
    """The part of `messages` that this run added, from its prompt on."""

    @classmethod
    def from_state(
        cls,
        state: State,
        store: Store,
        session: str | None,
        schema: OutputSchema | None,
        value: Any = UNSET,
        held: AIMessage | None = None,
    ) -> RunResult[Any]:
        """`value` spares validating the answer again, and `held` is an answer that is not yet stored."""
        reply = held or state.reply or AIMessage()
        history = [*state.messages, *(call.result for call in state.calls.values() if call.result)]
        history += [held] if held else []
        result: RunResult[Any] = RunResult(
            status="paused" if state.steps else "completed",
            content=reply.content,
            output=stored_output(state, schema) if value is UNSET else value,
            pending=state.pending,
            session=session,
            usage=Usage.sum([state.usage, held.usage]) if held else state.usage,
            truncated=reply.finish == "length" and not state.calls,
            refused=reply.finish == "refusal",
            messages=history,
            new_messages=history[state.run_index :],
        )
        if (mark := state.opened_at) and session:
            fields = vars(result)
            del fields["messages"]
            fields["_unread"] = _Unread(
                lambda: run_blocking(fold_before(mark, store, session)).messages, history
            )
        return result

    if not TYPE_CHECKING:  # Or type checkers would accept any misspelt field.

        def __getattr__(self, name: str) -> Any:
            if name == "messages" and (unread := vars(self).get("_unread")):
                return vars(self).setdefault(name, [*unread.read(), *unread.later])
            return object.__getattribute__(self, name)

    def __getstate__(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @property
    def citations(self) -> list[Citation]:
        """The passages that the answer cites, of those that a search really returned."""
        unread: _Unread | None = vars(self).get("_unread")
        if unread and len(found := cited(self.content, unread.later)) == len(cited_ids(self.content)):
            return found
        return cited(self.content, self.messages)

    @property
    def tool_calls(self) -> list[ToolCall]:
        """The calls that the model made in this run."""
        replies = (message for message in self.new_messages if isinstance(message, AIMessage))
        return [call for reply in replies for call in reply.tool_calls]


def stored_output(state: State, schema: OutputSchema | None) -> Any:
    """The value that was delivered with the answer, with its type."""
    if state.answer is None or state.delivered is None:
        return None
    if (changed := state.delivered.output) is not UNSET:
        value, problems = schema.parse(msgspec.json.encode(changed).decode()) if schema else (changed, [])
        return changed if problems else value
    value, problems = schema.parse((state.reply or state.answer).content) if schema else (None, [])
    if problems:
        raise OutputError(
            f"The stored answer does not fit this output schema: {'; '.join(problems)}. "
            "Use the schema of the agent that ran it.",
            reply=state.answer,
        )
    return value
