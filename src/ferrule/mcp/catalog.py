"""A server's resources and prompts, as plain values."""

import base64
from dataclasses import dataclass
from typing import Any

from ferrule.errors import ToolError
from ferrule.mcp.results import read_blocks
from ferrule.messages import AIMessage, HumanMessage


@dataclass(frozen=True)
class Resource:
    uri: str
    """That of a template has {placeholders} to fill in."""
    name: str
    description: str = ""
    mime: str = ""
    is_template: bool = False


@dataclass(frozen=True)
class Content:
    """One part of a resource. It has either text or data."""

    uri: str
    mime: str = ""
    text: str = ""
    data: bytes = b""


@dataclass(frozen=True)
class Prompt:
    name: str
    description: str
    arguments: dict[str, str]
    """The description of each."""
    required: tuple[str, ...]


def to_resource(entry: Any) -> Resource:
    template = getattr(entry, "uri_template", None)
    uri = template or str(entry.uri)
    return Resource(uri, entry.name, entry.description or "", entry.mime_type or "", bool(template))


def to_content(part: Any) -> Content:
    try:
        data = base64.b64decode(getattr(part, "blob", ""))
    except ValueError:
        raise ToolError("The MCP server sent data that is not valid base64.") from None
    return Content(str(part.uri), part.mime_type or "", getattr(part, "text", ""), data)


def to_prompt(entry: Any) -> Prompt:
    arguments = entry.arguments or []
    return Prompt(
        entry.name,
        entry.description or "",
        {argument.name: argument.description or "" for argument in arguments},
        tuple(argument.name for argument in arguments if argument.required),
    )


def to_message(entry: Any) -> HumanMessage | AIMessage:
    texts, media = read_blocks([entry.content])
    text = "\n".join(texts)
    return HumanMessage(text, tuple(media)) if entry.role == "user" else AIMessage(text)
