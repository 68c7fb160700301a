"""A server's result as a `ToolResult`, and ours as a server's."""

from __future__ import annotations

import base64
from collections.abc import Iterable
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

import msgspec

from ferrule.messages import MAX_MEDIA_BYTES, Media
from ferrule.text.values import to_text
from ferrule.tools.result import ToolResult

if TYPE_CHECKING:
    from mcp.types import CallToolResult, ReadResourceResult

MAX_ATTACHMENTS = 20
# Anything else would make a provider refuse every later request of the session.
_SENDABLE = {"image/png", "image/jpeg", "image/gif", "image/webp", "application/pdf"}


def read_blocks(blocks: Iterable[Any]) -> tuple[list[str], list[Media]]:
    texts: list[str] = []
    media: list[Media] = []
    for block in blocks:
        if block.type == "text":
            texts.append(block.text)
        elif block.type == "resource_link":
            texts.append(f"[Link: {block.name} {block.uri}] {block.description or ''}".rstrip())
        elif block.type != "resource":
            texts.append(_attach(block.data, block.mime_type, media))
        elif hasattr(block.resource, "text"):
            texts.append(f"[{block.resource.uri}]\n{block.resource.text}")
        else:
            texts.append(_attach(block.resource.blob, block.resource.mime_type or "", media))
    return texts, media


def read_contents(result: ReadResourceResult, note: str) -> ToolResult:
    texts, media = read_blocks(SimpleNamespace(type="resource", resource=part) for part in result.contents)
    return ToolResult(content="\n".join([*texts, f"[{note}]"] if note else texts), media=tuple(media))


def read_result(result: CallToolResult, note: str) -> ToolResult:
    texts, media = read_blocks(result.content)
    structured = result.structured_content
    if structured is not None and not _repeats(structured, texts):
        texts.append(to_text(structured))
    text = "\n".join([*texts, f"[{note}]"] if note else texts)
    if result.is_error:
        text = text.removeprefix("Error: ")  # The message for the model says so again.
        return ToolResult(False, error=text or "the server reported a failure", media=tuple(media))
    return ToolResult(content=text, media=tuple(media), value=text if structured is None else structured)


def _attach(encoded: str, mime: str, media: list[Media]) -> str:
    try:
        data = base64.b64decode(encoded)
    except ValueError:
        return f"[Left out: {mime} data that is not valid base64]"
    mime = mime.lower().replace("image/jpg", "image/jpeg")
    if mime.startswith("text/") or mime.endswith(("json", "xml")):
        return to_text(data)
    size = len(data) + sum(len(item.data) for item in media)
    if mime not in _SENDABLE or not data or size > MAX_MEDIA_BYTES or len(media) >= MAX_ATTACHMENTS:
        return f"[Left out: {len(data):,} bytes of {mime or 'binary data'}]"
    media.append(Media(mime, data))
    return f"[Attached: {mime}]"


def _repeats(structured: Any, texts: list[str]) -> bool:
    """Servers are told to send structured content as text too, and SDKs wrap a plain value in one key."""
    forms = [structured]
    if isinstance(structured, dict) and structured.keys() in ({"result"}, {"content"}):
        forms += structured.values()
    for text in texts:
        try:
            if text in forms or msgspec.json.decode(text) in forms:
                return True
        except (ValueError, RecursionError):
            continue
    return False


def write_result(result: ToolResult) -> CallToolResult:
    from mcp.types import CallToolResult

    message = result.to_message({"id": "", "name": "", "args": {}})
    blocks: list[dict[str, Any]] = [{"type": "text", "text": message.content}]
    for item in result.media:
        data = base64.b64encode(item.data).decode()
        if item.url:
            blocks.append({"type": "resource_link", "uri": item.url, "name": item.name or item.mime})
        elif item.mime.startswith("image/"):
            blocks.append({"type": "image", "data": data, "mimeType": item.mime})
        else:
            resource = {"uri": f"ferrule:attachment/{len(blocks)}", "mimeType": item.mime, "blob": data}
            blocks.append({"type": "resource", "resource": resource})
    return CallToolResult.model_validate({"content": blocks, "isError": message.is_error})
