"""Events and records as clients see them."""

import dataclasses
from typing import Any, get_args

import msgspec

from ferrule.events import Event
from ferrule.journal import codec
from ferrule.journal.graph_records import GraphStarted, NodeFinished, StateUpdated
from ferrule.journal.records import CallFinished
from ferrule.messages import AIMessage, AnyMessage, Media
from ferrule.runtime.protected import redact
from ferrule.text.safe import storable
from ferrule.usage import Usage

_ROLES = {kind.__name__: kind.role for kind in get_args(AnyMessage)}
_PLAIN = {int, float, bool, type(None)}
# Bulky, or the server's own business.
_WITHHELD = {
    "full",
    "old",
    "native",
    "origin",
    "kept",
    "excused",
    "memory",
    "settings",
    "had_deps",
    "checked",
}


def public(value: Any) -> Any:
    """JSON data with every field present, usage priced, and media described instead of sent."""
    if type(value) in _PLAIN:
        return value
    if isinstance(value, str):
        return storable(value)
    if isinstance(value, dict):
        return {str(key): public(item) for key, item in value.items() if item is not msgspec.UNSET}
    if isinstance(value, (list, tuple)):
        return [*map(public, value)]
    if isinstance(value, Usage):
        return value.to_dict()
    if isinstance(value, Media):
        return {"mime": value.mime, "name": value.name, "url": value.url, "size": len(value.data)}
    if isinstance(value, msgspec.Struct):
        shown = {name: getattr(value, name) for name in value.__struct_fields__ if name not in _WITHHELD}
        if isinstance(value, CallFinished):
            del shown["value"]
        if isinstance(value, Event):
            shown = {"type": value.type, **shown}
        elif isinstance(value, AnyMessage):
            shown = {"role": value.role, **shown}
        if isinstance(value, AIMessage):
            shown["tool_calls"] = [{k: v for k, v in c.items() if k != "extra"} for c in value.tool_calls]
        elif isinstance(value, GraphStarted):
            shown["input"] = node_values(value.input)
        elif isinstance(value, StateUpdated):
            shown["update"] = node_values(value.update)
        elif isinstance(value, NodeFinished):
            shown |= {"update": node_values(value.update), "later": list(map(node_values, value.later))}
        return public(shown)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return codec.to_json(value)
    return value


def node_values(values: dict[str, Any]) -> dict[str, Any]:
    """A durable store tags what JSON lacks as {"$": kind, "v": value}. The memory store keeps objects."""
    return {name: _untagged(codec.to_json(value)) for name, value in values.items()}


def _untagged(value: Any) -> Any:
    if isinstance(value, list):
        return [_untagged(item) for item in value]
    if not isinstance(value, dict):
        return value
    if value.keys() != {"$", "v"}:
        return {key: _untagged(item) for key, item in value.items()}
    kind, inner = value["$"], _untagged(value["v"])
    if kind in ("dict", "OrderedDict", "Counter"):
        return {str(key): item for key, item in inner}
    if kind == "AIMessage":
        inner.pop("native", None)
    if kind in _ROLES:
        return {"role": _ROLES[kind], **inner}
    return inner[0] if kind in ("datetime", "deque") else inner


_encode = msgspec.json.Encoder(enc_hook=codec.to_json).encode


def encode(shown: Any) -> str:
    """What `public` has made."""
    return redact(_encode(shown).decode())


def to_json(value: Any) -> str:
    return encode(public(value))


def sse(data: str, id: str = "") -> str:
    """Events have no name, so that one `onmessage` handler gets them all. JSON has no line breaks."""
    return f"id: {id}\ndata: {data}\n\n" if id else f"data: {data}\n\n"


KEEP_ALIVE = ": keep-alive\n\n"
