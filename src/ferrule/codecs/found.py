"""Tools that a search found. The tool list opens the prompt, so adding to it would void the provider's whole cache.

They are introduced at the search's result instead. Claude and Responses have a form for that. Other hosts are sent
the definitions as part of the result, and the model calls those tools through one that never changes.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import msgspec

from ferrule.codecs.calls import failed_call, read_call
from ferrule.codecs.schemas import tool_schema
from ferrule.codecs.wire import Json, encode
from ferrule.messages import AIMessage, AnyMessage, Instructions, SystemMessage, ToolCall, ToolMessage
from ferrule.protocols import Request, ToolSpec

if TYPE_CHECKING:
    from ferrule.codecs.base import Codec

CALL_FOUND = "call_found_tool"
_SHORT_HISTORY_CHARS = 4000
"""Until then a change of the tool list costs little, and models call a listed tool most reliably."""

Found = Mapping[str, tuple[ToolSpec, ...]]
"""By the id of the search's call."""


class FoundResult(ToolMessage, frozen=True):
    """The result of a search, with the tools that it is the first to bring."""

    tools: tuple[ToolSpec, ...] = ()


class Introduction(Instructions, frozen=True):
    """Follows the results of a turn in which a search brought `tools`, since nothing may stand between them."""

    tools: tuple[ToolSpec, ...] = ()


@dataclass(frozen=True, eq=False)
class _Spec:
    name: str
    description: str
    parameters: Json


_CALLER = _Spec(
    CALL_FOUND,
    "Call a tool whose definition came in the result of a search, and which is not in your list of tools.",
    {
        "type": "object",
        "properties": {
            "name": {"type": "string"},
            "arguments": {
                "type": "object",
                "description": "As the tool's parameters describe them.",
                "additionalProperties": True,
            },
        },
        "required": ["name", "arguments"],
    },
)


def with_found_tools(codec: Codec, request: Request) -> Request:
    """The request as it is sent. A tool whose search is no longer in the history stays in the list."""
    begin = 0 if codec.introduces_tools else _end_of_short_history(request.messages)
    if begin is None or any(tool.name == CALL_FOUND for tool in request.tools):
        return request
    searches = request.found_tools or {}
    results = {one.tool_call_id for one in request.messages[begin:] if isinstance(one, ToolMessage)}
    forced = request.tool_choice or codec.target.tool_choice
    found: dict[str, tuple[ToolSpec, ...]] = {}
    listed: list[ToolSpec] = []
    for tool in request.tools:
        if (search := searches.get(tool.name, "")) in results and tool.name != forced:
            found[search] = (*found.get(search, ()), tool)
        else:
            listed.append(tool)
    if not listed:
        return request
    # A codec knows a message by its identity, so those that stand in for others are kept from request to request.
    earlier = request.memo.get((codec, "found"), {})
    made: dict[tuple[int, type], AnyMessage] = {}
    request.memo[codec, "found"] = made
    messages = []
    for original, stand_in in (_introduced if codec.introduces_tools else _described)(
        request.messages, found
    ):
        if stand_in is not original:
            key = id(original), type(stand_in)
            stand_in = made[key] = earlier[key] if earlier.get(key) == stand_in else stand_in
        messages.append(stand_in)
    return replace(request, messages=messages, tools=listed if codec.introduces_tools else [*listed, _CALLER])


def _end_of_short_history(messages: Sequence[AnyMessage]) -> int | None:
    size = 0
    for at, message in enumerate(messages):
        size += 0 if isinstance(message, SystemMessage) else 100 + len(message.content)
        if size > _SHORT_HISTORY_CHARS:
            return at
    return None


def _introduced(messages: Sequence[AnyMessage], found: Found) -> Iterator[tuple[AnyMessage, AnyMessage]]:
    """Each message, and what is sent for it."""
    waiting: list[tuple[AnyMessage, AnyMessage]] = []
    for message in messages:
        if not isinstance(message, ToolMessage):
            yield from waiting
            waiting.clear()
        elif tools := found.get(message.tool_call_id):
            yield message, FoundResult(message.content, message.tool_call_id, message.name, tools=tools)
            waiting.append(
                (message, Introduction(f"[{message.name} returned {message.content}]", tools=tools))
            )
            continue
        yield message, message
    yield from waiting


def _described(messages: Sequence[AnyMessage], found: Found) -> Iterator[tuple[AnyMessage, AnyMessage]]:
    """Each message, and what is sent for it."""
    unlisted: set[str] = set()
    for message in messages:
        sent = message
        if isinstance(message, ToolMessage) and (tools := found.get(message.tool_call_id)):
            unlisted.update(tool.name for tool in tools)
            lines = [message.content, f"Call these through {CALL_FOUND}:", *map(_definition, tools)]
            sent = msgspec.structs.replace(message, content="\n".join(lines))
        elif isinstance(message, ToolMessage) and message.name in unlisted:
            sent = msgspec.structs.replace(message, name=CALL_FOUND)
        elif isinstance(message, AIMessage) and any(call["name"] in unlisted for call in message.tool_calls):
            calls = [_wrapped(call) if call["name"] in unlisted else call for call in message.tool_calls]
            sent = msgspec.structs.replace(message, tool_calls=calls)
        yield message, sent


def _definition(tool: ToolSpec) -> str:
    schema = tool_schema(tool.parameters)
    return encode({"name": tool.name, "description": tool.description, "parameters": schema}).decode()


def _wrapped(call: ToolCall) -> ToolCall:
    return {**call, "name": CALL_FOUND, "args": {"name": call["name"], "arguments": call["args"]}}


def unwrapped(reply: AIMessage, request: Request) -> AIMessage:
    """The reply as if the model had called each tool directly, which is what approvals and the journal must see."""
    is_wrapped = any(call["name"] == CALL_FOUND for call in reply.tool_calls)
    if not is_wrapped or any(tool.name == CALL_FOUND for tool in request.tools):
        return reply
    calls = [_unwrapped(call) if call["name"] == CALL_FOUND else call for call in reply.tool_calls]
    return msgspec.structs.replace(reply, tool_calls=calls)


def _unwrapped(call: ToolCall) -> ToolCall:
    args: dict[str, Any] = dict(call["args"])
    name = args.pop("name", None)
    if not isinstance(name, str) or not name:
        return failed_call(call["id"], CALL_FOUND, "Give the tool's `name`, and its `arguments`.") | call
    # Some models put the arguments beside the name.
    return call | read_call(call["id"], name, args.get("arguments", args))
