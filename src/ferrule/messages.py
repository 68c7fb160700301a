"""The messages of a conversation, the same for every provider. They are stored as they stand here."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar, Literal, NotRequired, TypeAlias, TypedDict, TypeGuard

import msgspec
from msgspec import Struct

from ferrule.errors import ConfigError
from ferrule.text.safe import printable
from ferrule.usage import NO_USAGE, Usage

__all__ = [
    "AIMessage",
    "AnyMessage",
    "Citation",
    "HumanMessage",
    "Media",
    "ProviderCall",
    "Source",
    "SystemMessage",
    "ToolCall",
    "ToolMessage",
    "Usage",
]

MAX_MEDIA_BYTES = 32 * 1024 * 1024
MAX_MEDIA_DEPTH = 20
_SIGNATURES = {
    b"\x89PNG": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF8": "image/gif",
    b"%PDF": "application/pdf",
}


def mime_of(data: bytes) -> str | None:
    """The type of a PNG, JPEG, GIF, WebP or PDF file, from its first bytes."""
    if data[:4] == b"RIFF" and data[8:12] == b"WEBP":
        return "image/webp"
    return next((mime for start, mime in _SIGNATURES.items() if data.startswith(start)), None)


class Media(Struct, frozen=True, omit_defaults=True):
    """An image or a PDF, as bytes or as a URL that the provider fetches."""

    mime: str
    data: bytes = b""
    url: str = ""
    name: str = ""

    @classmethod
    def from_path(cls, path: str | os.PathLike[str]) -> Media:
        """Read a PNG, JPEG, GIF, WebP or PDF file. Its content tells the type, whatever its name."""
        try:
            with open(path, "rb") as file:
                data = file.read(MAX_MEDIA_BYTES + 1)
        except OSError as error:
            raise ConfigError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
        if len(data) > MAX_MEDIA_BYTES:
            raise ConfigError(f"{path} is over the limit of {MAX_MEDIA_BYTES >> 20} MB. Send a smaller file.")
        if (mime := mime_of(data)) is None:
            raise ConfigError(f"{path} is not a PNG, JPEG, GIF, WebP or PDF file. Convert it to one.")
        return cls(mime, data, name=os.path.basename(path))

    def __repr__(self) -> str:
        return f"Media({self.mime!r}, {self.url or f'{len(self.data)} bytes'})"


def take_media(value: Any) -> tuple[Any, tuple[Media, ...]]:
    """`value` with a label in place of each `Media` inside it, and those files. With none, `value` itself."""
    if type(value) is str:
        return value, ()
    found: list[Media] = []

    def label(item: Any, depth: int) -> Any:
        if isinstance(item, Media):
            found.append(item)
            return f"[attachment {len(found)}: {item.name or item.mime}]"
        if isinstance(item, str | int | float | bytes | type) or item is None or depth > MAX_MEDIA_DEPTH:
            return item
        if id(item) in inside:
            return item
        count = len(found)
        inside.add(id(item))
        if isinstance(item, list | tuple | set | frozenset):
            labelled: Any = [label(part, depth + 1) for part in item]
        else:
            labelled = {key: label(part, depth + 1) for key, part in _fields_of(item).items()}
        inside.discard(id(item))
        return labelled if len(found) > count else item

    inside: set[int] = set()
    return label(value, 0), tuple(found)


def _fields_of(item: Any) -> Mapping[Any, Any]:
    if isinstance(item, dict):
        return item
    if isinstance(item, Struct):
        return msgspec.structs.asdict(item)
    kind = type(item)
    names = getattr(kind, "__dataclass_fields__", None) or getattr(kind, "__pydantic_fields__", ())
    return {name: getattr(item, name, None) for name in names}


class ToolCall(TypedDict):
    id: str
    name: str
    args: dict[str, Any]
    error: NotRequired[str]
    """Why the arguments could not be read (cut off, or not JSON). Such a call never runs."""
    extra: NotRequired[dict[str, Any]]
    """Fields of the call that only its provider understands, to be sent back unchanged."""


class ProviderCall(Struct, frozen=True, omit_defaults=True):
    """A call of a tool that the provider ran itself, such as its web search."""

    name: str
    args: dict[str, Any] = {}


class Source(Struct, frozen=True, omit_defaults=True):
    """A web page that a provider's own tool found, and that the reply rests on."""

    url: str
    title: str = ""


# gc=False: these hold no cycles, and tracking them slows the opening of a long session.
class Citation(Struct, frozen=True, omit_defaults=True):
    """A passage of a document."""

    id: str
    path: str
    page: int | None
    """Counted from 1: a PDF's page, a slide or a sheet. None in a file that has no pages."""
    text: str
    section: str = ""
    """The headings above it, as in "Travel > Hotels"."""

    @property
    def source(self) -> str:
        """As in "docs/travel.pdf, page 3"."""
        suffix = self.path.rpartition(".")[2].lower()
        unit = "slide" if suffix.startswith("pp") else "sheet" if suffix.startswith(("xl", "ods")) else "page"
        return self.path if self.page is None else f"{self.path}, {unit} {self.page}"


class _Message(
    Struct, frozen=True, omit_defaults=True, repr_omit_defaults=True, kw_only=True, tag_field="role", gc=False
):
    role: ClassVar[str]
    id: str | None = None

    def pretty_print(self) -> None:
        """Print the role, the text and any calls, under a rule."""
        name = getattr(self, "name", None)
        lines = [f" {self.role} ".center(80, "="), name and f"Name: {name}", getattr(self, "content", "")]
        for call in getattr(self, "tool_calls", ()):
            lines.append(f"{call['name']}({msgspec.json.encode(call['args']).decode()})")
        print(printable("\n".join(filter(None, lines))))


class SystemMessage(_Message, frozen=True, tag="system"):
    role: ClassVar[Literal["system"]] = "system"
    content: str
    name: str | None = None


class HumanMessage(_Message, frozen=True, tag="user"):
    role: ClassVar[Literal["user"]] = "user"
    content: str
    media: tuple[Media, ...] = ()
    name: str | None = None
    """Who wrote it, where several share a role. Only hosts that speak Chat Completions are told."""


class Instructions(HumanMessage, frozen=True):
    """Instructions that changed during a conversation. In the system message they would void the prompt cache.

    They are sent to the model but are no part of the history, and nothing that is stored or received decodes to this.
    """


def is_from_user(message: AnyMessage) -> TypeGuard[HumanMessage]:
    return isinstance(message, HumanMessage) and not isinstance(message, Instructions)


Finish: TypeAlias = Literal["stop", "length", "refusal"]


class AIMessage(_Message, frozen=True, tag="assistant"):
    role: ClassVar[Literal["assistant"]] = "assistant"
    content: str = ""
    tool_calls: list[ToolCall] = []
    reasoning: str = ""
    """Readable reasoning, for display. What must be echoed is in `native`."""
    finish: Finish = "stop"
    usage: Usage = NO_USAGE
    native: dict[str, Any] = {}
    """Opaque JSON by the name of the codec that wrote it. Only that codec sends it back."""
    provider_calls: tuple[ProviderCall, ...] = ()
    sources: tuple[Source, ...] = ()
    name: str | None = None


class ToolMessage(_Message, frozen=True, tag="tool"):
    role: ClassVar[Literal["tool"]] = "tool"
    content: str
    tool_call_id: str
    name: str = ""
    is_error: bool = False
    media: tuple[Media, ...] = ()
    citations: tuple[Citation, ...] = ()
    """The passages whose ids are in `content`, of those that runs inside the call found. No model is sent them."""


AnyMessage: TypeAlias = SystemMessage | HumanMessage | AIMessage | ToolMessage
MessageLike: TypeAlias = AnyMessage | str | tuple[str, str] | Mapping[str, Any]

_ROLES = {"human": "user", "ai": "assistant", "developer": "system"}

UNKNOWN_OUTCOME = (
    "Interrupted, outcome unknown: this call may have run, partly run or not run at all. "
    "Check its effects before you repeat it."
)


def to_message(value: MessageLike) -> AnyMessage:
    """A message from a message, plain text, `(role, text)` or a dict with `role` and `content`."""
    if isinstance(value, AnyMessage):
        if not isinstance(value.content, str):
            raise ConfigError(
                "A message's content must be text. Attach files as HumanMessage(text, media=(...))."
            )
        return value
    if isinstance(value, str):
        return HumanMessage(value)
    try:
        fields: dict[str, Any] = (
            {"role": value[0], "content": value[1]} if isinstance(value, tuple) else dict(value)
        )
        fields = {key: item for key, item in fields.items() if item is not None}
        fields["role"] = _ROLES.get(fields["role"], fields["role"])
        if "tool_calls" in fields:
            fields["tool_calls"] = [_flat_call(call) for call in fields["tool_calls"]]
        message: AnyMessage = msgspec.convert(fields, AnyMessage)
    except (LookupError, TypeError, ValueError) as error:
        raise ConfigError(
            f"{repr(value)[:200]} is not a message ({error}). "
            "Pass text, a class from ferrule.messages, or a dict with 'role' and 'content'."
        ) from error
    return message


def _flat_call(call: Mapping[str, Any]) -> Mapping[str, Any]:
    """Histories saved from Chat Completions nest each call under `function`."""
    if "function" not in call:
        return call
    arguments = call["function"].get("arguments") or "{}"
    return {"id": call["id"], "name": call["function"]["name"], "args": msgspec.json.decode(arguments)}


def to_messages(values: MessageLike | Iterable[MessageLike]) -> list[AnyMessage]:
    """A history that providers accept, from one message or many.

    Each call is followed by its result, or by a note that its outcome is unknown.
    A result with no call before it is dropped.
    """
    is_pair = isinstance(values, tuple) and len(values) == 2 and isinstance(values[0], str)
    if is_pair or isinstance(values, str | Mapping) or not isinstance(values, Iterable):
        return [to_message(values)]  # type: ignore[arg-type]
    history: list[AnyMessage] = []
    awaited: dict[str, int] = {}
    for message in map(to_message, values):
        if isinstance(message, ToolMessage):
            if message.tool_call_id in awaited:
                history[awaited.pop(message.tool_call_id)] = message
            continue
        history.append(message)
        if isinstance(message, AIMessage):
            for call in message.tool_calls:
                awaited[call["id"]] = len(history)
                history.append(ToolMessage(UNKNOWN_OUTCOME, call["id"], call["name"], is_error=True))
    return history
