"""A conversation as a graph's state."""

import os
from collections.abc import Mapping
from typing import Annotated, Any, Final, Literal, TypedDict

from msgspec import Struct
from msgspec.structs import replace

from ferrule.errors import ConfigError
from ferrule.graph.control import END
from ferrule.messages import AIMessage, AnyMessage, to_message

REMOVE_ALL_MESSAGES: Final = "__remove_all__"


class RemoveMessage(Struct, frozen=True):
    """Makes `add_messages` drop the message with this id."""

    id: str


def with_ids(values: Any) -> list[Any]:
    """One message or several, in any form, as messages that each have an id."""
    is_pair = isinstance(values, tuple) and len(values) == 2 and isinstance(values[0], str)
    many = values if isinstance(values, list | tuple) and not is_pair else [] if values is None else [values]
    messages = (value if isinstance(value, RemoveMessage) else to_message(value) for value in many)
    return [message if message.id else replace(message, id=os.urandom(8).hex()) for message in messages]


def added_by(update: Mapping[str, Any]) -> list[AnyMessage]:
    return [message for message in with_ids(update.get("messages")) if not isinstance(message, RemoveMessage)]


def add_messages(left: Any, right: Any) -> list[AnyMessage]:
    """A reducer that appends messages. One with the id of an earlier message takes its place."""
    try:
        merged = {message.id: message for message in left}
    except (AttributeError, TypeError):
        merged = {None: None}
    if None in merged:
        merged = {message.id: message for message in with_ids(left)}
    for message in with_ids(right):
        if not isinstance(message, RemoveMessage):
            merged[message.id] = message
        elif message.id == REMOVE_ALL_MESSAGES:
            merged.clear()
        elif merged.pop(message.id, None) is None:
            raise ConfigError(f"No message has the id {message.id!r}. Remove one that is in the state.")
    return list(merged.values())


class MessagesState(TypedDict):
    messages: Annotated[list[AnyMessage], add_messages]


def messages_of(state: Any, key: str, user: str) -> list[AnyMessage]:
    """From a state of any kind, or a bare list."""
    found = state if isinstance(state, list) else None
    found = found or (state.get(key) if isinstance(state, Mapping) else getattr(state, key, None))
    if not found:
        raise ConfigError(
            f"{user} found no messages in the state under {key!r}. "
            f'Build the graph on MessagesState, and pass {{"{key}": [...]}}.'
        )
    return [to_message(value) for value in found] if isinstance(found, list) else with_ids(found)


def tools_condition(state: Any, messages_key: str = "messages") -> Literal["tools", "__end__"]:
    """A router: to the node named "tools" when the last message makes calls, and otherwise to the end."""
    last = messages_of(state, messages_key, "tools_condition")[-1]
    return "tools" if isinstance(last, AIMessage) and last.tool_calls else END
