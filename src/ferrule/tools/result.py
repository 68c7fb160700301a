"""The one shape in which every call ends, and the one serialiser that leads to it."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from ferrule.errors import FerruleError, ToolError
from ferrule.messages import Media, ToolCall, ToolMessage, take_media
from ferrule.runtime.protected import redact
from ferrule.text.safe import clip, storable
from ferrule.text.values import to_text

MAX_RESULT_CHARS = 30_000
MAX_STORED_CHARS = 4_000_000


@dataclass
class ToolResult:
    """A tool may return one itself, to fail while keeping its output or to attach media."""

    success: bool = True
    content: str = ""
    error: str | None = None
    media: tuple[Media, ...] = field(default=(), kw_only=True, repr=False)
    value: Any = field(default=None, kw_only=True, repr=False, compare=False)
    """What the function returned, before it became text."""
    full: str | None = field(default=None, kw_only=True, repr=False, compare=False)
    """The whole content, when `content` had to be clipped."""
    no_effect: bool = field(default=False, kw_only=True, repr=False, compare=False)
    """The call changed nothing, so a rewind does not list it in `not_undone`."""

    def __post_init__(self) -> None:
        self.success = self.success and not self.error
        self.media = (self.media,) if isinstance(self.media, Media) else tuple(self.media)

    if TYPE_CHECKING:  # A tool is looked up by name, so a checker cannot know its subclass's fields.

        def __getattr__(self, name: str) -> Any: ...

    def to_message(self, call: ToolCall) -> ToolMessage:
        if self.success:
            text = self.content or "(no output)"
        else:
            text = f"Error: {self.error or 'the call failed'}" + (f"\n{self.content}" if self.content else "")
        return ToolMessage(text, call["id"], call["name"], not self.success, self.media)


@dataclass
class KeepingResult(ToolResult):
    kept: Any = field(default=None, kw_only=True, repr=False)
    """JSON data that is stored with the result for the tool's later calls, and never shown."""


class TimedOut(ToolResult):
    """The failure of a call that used up its `timeout`."""


class Refused(ToolError):
    """Raised by a tool that has not changed anything yet. Its result has `no_effect`."""


def to_result(value: Any, limit: int = MAX_RESULT_CHARS) -> ToolResult:
    """Any return value as a result of at most `limit` characters that is safe to store and send."""
    if isinstance(value, ToolResult):
        result = value
    elif isinstance(value, Media):
        result = ToolResult(content=f"Attached: {value.name or value.mime}", media=(value,), value=value)
    else:
        result = ToolResult(content=value, value=value)
    result.content, inner = take_media(result.content)
    result.media += inner
    text = redact(storable(to_text(result.content)))
    if len(text) > limit:
        result.full = clip(text, MAX_STORED_CHARS)
    result.content = clip(text, limit)
    if result.error is not None:
        result.error = clip(redact(storable(str(result.error))), limit)
    return result


def to_failure(error: BaseException, limit: int = MAX_RESULT_CHARS) -> ToolResult:
    return to_result(ToolResult(False, error=_describe(error), no_effect=isinstance(error, Refused)), limit)


def _describe(error: BaseException) -> str:
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(map(_describe, error.exceptions))
    try:
        text = str(error)
    except Exception:
        text = ""
    return text if isinstance(error, FerruleError) else f"{type(error).__name__}: {text}".removesuffix(": ")
