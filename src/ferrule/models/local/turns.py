"""Messages and tools as a chat template takes them, in few tokens: reading the prompt is most of a reply's time."""

import json
from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from ferrule.codecs.turns import with_user_turns
from ferrule.messages import AIMessage, AnyMessage, ToolMessage, is_from_user
from ferrule.models.local.engine import Turns
from ferrule.protocols import Request, ToolSpec
from ferrule.tools.base import Tool
from ferrule.tools.schema import Schema, map_schema

# Without this, a small model gives up at the first error.
_AFTER_FAILURE = "\nIf another function can find the right value, call it."
_EMPTY_RESULTS = ("", "[]", "{}")
# The grammar enforces these, so the model need not read them.
_UNREAD = ("$schema", "title", "minLength", "maxLength")


def to_turns(request: Request) -> Turns:
    return [_turn(message) for message in with_user_turns(request).messages]


def since_user_spoke(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    return [*takewhile(lambda message: not is_from_user(message), reversed(messages))][::-1]


def has_failed(result: ToolMessage) -> bool:
    return result.is_error or result.content.strip() in _EMPTY_RESULTS


def only_reads(tool: ToolSpec) -> bool:
    return isinstance(tool, Tool) and tool.read_only


def _turn(message: AnyMessage) -> dict[str, Any]:
    turn: dict[str, Any] = {"role": message.role, "content": message.content}
    if isinstance(message, ToolMessage):
        turn["tool_call_id"] = message.tool_call_id
        if has_failed(message):
            turn["content"] += _AFTER_FAILURE
    elif isinstance(message, AIMessage) and message.tool_calls:
        turn["tool_calls"] = [
            {
                "id": call["id"],
                "type": "function",
                "function": {"name": call["name"], "arguments": json.dumps(call["args"], ensure_ascii=False)},
            }
            for call in message.tool_calls
        ]
    return turn


def definition(name: str, description: str, parameters: Schema) -> dict[str, Any]:
    function = {"name": name, "description": description, "parameters": map_schema(parameters, _shortened)}
    return {"type": "function", "function": function}


def _shortened(node: Schema) -> Schema:
    if node.get("additionalProperties") is False:
        del node["additionalProperties"]
    for name, field in node.get("properties", {}).items():
        if isinstance(field, dict) and name not in node.get("required", ()):
            node["properties"][name] = _without_null(field)
    return {key: node[key] for key in sorted(node, key=lambda key: key != "type") if key not in _UNREAD}


def _without_null(field: Schema) -> Schema:
    """An optional field can be left out instead."""
    match field.get("anyOf"):
        case [dict(kind), {"type": "null"}]:
            field = kind | {key: value for key, value in field.items() if key != "anyOf"}
    return {key: value for key, value in field.items() if (key, value) != ("default", None)}
