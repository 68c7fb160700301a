"""What every codec shares: a request encoded a message at a time, and a reply read from bytes."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple
from weakref import WeakKeyDictionary

from msgspec import Raw

from ferrule.codecs.failures import Failure, ended_early, read_failure
from ferrule.codecs.quirks import Quirks
from ferrule.codecs.sse import EventFramer
from ferrule.codecs.wire import Json, encode, merge, wire_name
from ferrule.errors import ConfigError, suggest
from ferrule.events import Event, ReasoningDelta, TextDelta
from ferrule.messages import AIMessage, AnyMessage, Finish, SystemMessage, ToolCall, ToolMessage
from ferrule.protocols import Request, ToolSpec
from ferrule.usage import Usage

MAX_REPLY_BYTES = 256 * 1024 * 1024

NOTHING = "(empty)"
"""Stands in for text where a provider refuses to have none."""
CHOICES = ("auto", "none", "required")

Encoded = tuple[AnyMessage, list[Raw]]


class Target(NamedTuple):
    """The model that a codec writes for, and its settings."""

    model: str
    provider: str = ""
    host: str = ""
    quirks: Quirks = Quirks()
    temperature: float | None = None
    max_tokens: int | None = None
    tool_choice: str | None = None
    reasoning_effort: str | None = None
    cache: bool = True
    extra_body: Json | None = None

    @property
    def origin(self) -> str:
        """Signed or encrypted reasoning is valid only for the model and the host that wrote it."""
        return f"{self.provider}:{self.model}@{self.host}"


# Optional parts of a request, each with the words in which hosts refuse it.
_OPTIONAL = {
    "format": r"response_?format|json_?schema|json mode|output[_ .](config.)?format|mime type|text\.format",
    "echo": r"signature|encrypted.content|reasoning_(content|details)|['\"]reasoning['\"]|'rs_",
    "include": r"encrypted content is not supported",
    "summary": r"reasoning\.summary",
    "stream_options": r"stream_options",
    "max_tokens": r"max_completion_tokens",
    "cache": r"cache_control",
}


class Codec(ABC):
    name: ClassVar[str]
    """The key of its entry in `AIMessage.native`."""
    reader: ClassVar[type[Reader]]
    _tools: ClassVar[WeakKeyDictionary[ToolSpec, Raw]]

    def __init_subclass__(cls) -> None:
        cls._tools = WeakKeyDictionary()

    def __init__(self, target: Target, refused: frozenset[str] = frozenset()) -> None:
        self.target = target
        self.origin = target.origin
        self.refused = refused

    @abstractmethod
    def body(self, request: Request) -> Json: ...

    @abstractmethod
    def message(self, message: AnyMessage) -> Sequence[Any]:
        """The items, blocks or parts of one message."""

    @abstractmethod
    def tool(self, tool: ToolSpec) -> Json: ...

    def encode(self, request: Request) -> bytes:
        body = self.body(request)
        try:
            return encode(merge(body, self.target.extra_body) if self.target.extra_body else body)
        except TypeError as error:
            raise ConfigError(f"The request is not JSON ({error}). Check extra_body=.") from error

    def without_refused(self, failure: Failure) -> Codec | None:
        """A codec that leaves out the optional part that `failure` objects to, if it names one."""
        if failure.status not in (400, 422) or failure.kind != "other":
            return None
        named = {part for part, words in _OPTIONAL.items() if failure.mentions(words)}
        return type(self)(self.target, self.refused | named) if named - self.refused else None

    def messages(self, request: Request) -> list[Encoded]:
        """Each message with its encoding. An entry holds its message, so no other can take that id."""
        known: dict[int, Encoded] = request.memo.get(self, {})
        encoded = [
            known.get(id(message)) or (message, [Raw(encode(item)) for item in self.message(message)])
            for message in request.messages
        ]
        request.memo[self] = {id(entry[0]): entry for entry in encoded}
        return encoded

    def tools(self, request: Request) -> list[Raw]:
        sent, encoded = request.memo.get((self, "tools"), ((), []))
        if (tools := tuple(request.tools)) is not sent:
            encoded = [self._encoded_tool(tool) for tool in tools]
            request.memo[self, "tools"] = tools, encoded
        return list(encoded)

    def _encoded_tool(self, tool: ToolSpec) -> Raw:
        try:
            return self._tools.get(tool) or self._tools.setdefault(tool, Raw(encode(self.tool(tool))))
        except TypeError:  # A caller's own description of a tool need not be hashable.
            return Raw(encode(self.tool(tool)))

    def tool_choice(self, request: Request) -> str | None:
        """One of `CHOICES`, the name of an offered tool, or None."""
        choice = request.tool_choice or self.target.tool_choice
        if not choice or not request.tools:
            return None
        if choice not in CHOICES and choice not in (names := [tool.name for tool in request.tools]):
            raise ConfigError(f"tool_choice {choice!r} names no tool. {suggest(choice, [*CHOICES, *names])}")
        # A setting that forced a call after every result would never let a run end.
        answered = bool(request.messages) and isinstance(request.messages[-1], ToolMessage)
        return None if answered and not request.tool_choice and choice != "none" else choice

    def output_schema(self, request: Request) -> Json | None:
        schema = request.enforced_schema
        return schema if schema and schema.get("type") == "object" and "format" not in self.refused else None

    def native(self, message: AIMessage) -> Json:
        """What this very model asked to have sent back with `message`."""
        native = message.native.get(self.name)
        valid = isinstance(native, dict) and native.get("origin") == self.origin
        return native if native and valid and "echo" not in self.refused else {}

    def arrange(self, message: AIMessage) -> Iterator[tuple[str, Any, Json]]:
        """A reply in its first order, as ("item", item, {}), ("text", text, fields) or ("call", call, extra).

        Text and calls come from the message, not from its layout, because the loop or a hook may change them.
        """
        native = self.native(message)
        layout = native.get("layout", [])
        text, calls = message.content, iter(message.tool_calls)
        intact = sum(slot.get("text", 0) for slot in layout) == len(text)
        start = 0
        for slot in layout:
            if "item" in slot:
                yield "item", slot["item"], {}
            elif "text" in slot:
                end = start + slot["text"] if intact else len(text)
                yield "text", text[start:end], slot.get("fields", {})
                start = end
            elif call := next(calls, None):
                yield "call", call, call.get("extra", {})
        if text[start:]:
            yield "text", text[start:], {}
        for call in calls:
            yield "call", call, call.get("extra", {}) if native else {}


class Reader(ABC):
    """One reply. `feed` it bytes, `take_events` as they come, then `finish`. Errors raise `Failure`."""

    def __init__(self, codec: Codec, request: Request) -> None:
        self.codec = codec
        self.request = request
        self.was_seen = False
        """Some events have been taken."""
        self.done = False
        """The stream's end mark has come."""
        self.stop: Finish | None = None
        self.text: list[str] = []
        self.reasoning: list[str] = []
        self._events: list[Event] = []
        self._size = 0
        self._pieces: list[bytes] = []
        self._is_document = False
        self._framer: EventFramer | None = None

    @abstractmethod
    def read_event(self, data: bytes) -> None: ...

    @abstractmethod
    def read_document(self, data: bytes) -> None: ...

    @abstractmethod
    def reply(self) -> AIMessage: ...

    def feed(self, piece: bytes) -> None:
        self._size += len(piece)
        if self._size > MAX_REPLY_BYTES:
            raise Failure(f"the reply is over the limit of {MAX_REPLY_BYTES >> 20} MB", retryable=False)
        if self._framer is None and not self._is_document:
            # The body tells a stream from a document. Content types lie, and some hosts ignore `stream`.
            piece = piece.lstrip(b" \t\r\n\xef\xbb\xbf")
            self._is_document = piece.startswith((b"{", b"[", b"<"))
            self._framer = EventFramer() if piece and not self._is_document else None
        if self._framer is None:
            self._pieces.append(piece)
        else:
            self._read(self.read_event, self._framer.feed(piece))

    def _read(self, read: Callable[[bytes], None], payloads: Iterator[bytes]) -> None:
        for data in payloads:
            if data == b"[DONE]":
                self.done = True
            elif not self.done:
                try:
                    read(data)
                except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
                    if self._is_document or b"\n" not in data:
                        raise _unreadable(data) from error
                    # A host that leaves out the blank lines between events.
                    self._read(read, filter(None, map(bytes.strip, data.split(b"\n"))))

    def finish(self) -> AIMessage:
        if self._is_document:
            self._read(self.read_document, iter([b"".join(self._pieces)]))
        elif self._framer is not None:
            self._read(self.read_event, self._framer.close())
            if self._framer.stray and not self.done:
                raise read_failure(b"\n".join(self._framer.stray))
        if not (self._is_document or self.stop or self.done):
            raise ended_early()
        try:
            return self.reply()
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise Failure(f"the reply does not follow the protocol ({error!r})", retryable=False) from error

    def take_events(self) -> list[Event]:
        events, self._events = self._events, []
        self.was_seen |= bool(events)
        return events

    def say(self, text: str) -> None:
        if text:
            self.text.append(text)
            self._events.append(TextDelta(text))

    def think(self, text: str) -> None:
        if text:
            self.reasoning.append(text)
            self._events.append(ReasoningDelta(text))

    def usage(self, *counts: int | None, model: str | None = None, billed: float | None = None) -> Usage:
        """From input, output, cached, cache-write and reasoning tokens."""
        target = self.codec.target
        # The name of an Azure deployment says nothing of its price.
        priced = model if model and target.provider == "azure" else target.model
        inputs, outputs, cached, written, reasoning = (int(count or 0) for count in counts)
        billed = billed if target.quirks.reports_cost else None
        return Usage(inputs, outputs, cached, written, reasoning, f"{target.provider}:{priced}", billed)

    def build(self, calls: list[ToolCall], usage: Usage, native: Json) -> AIMessage:
        if self.stop == "refusal":
            calls = []
        if calls:
            names = {wire_name(tool.name): tool.name for tool in self.request.tools}
            for call in calls:
                call["name"] = names.get(call["name"], call["name"])
        echoes = native or any("extra" in call for call in calls)
        return AIMessage(
            "".join(self.text),
            calls,
            "".join(self.reasoning),
            self.stop or "stop",
            usage,
            {self.codec.name: {"origin": self.codec.origin, **native}} if echoes else {},
        )


def _unreadable(data: bytes) -> Failure:
    said = read_failure(data[:2000]).message[:200]
    # A document that starts well was probably cut short. Anything else is some other service's page.
    return Failure(f"the reply is not what this protocol sends: {said}", retryable=data.startswith(b"{"))


def system_of(request: Request) -> str:
    """For protocols that take the instructions apart from the history."""
    return "\n\n".join(message.content for message in request.messages if isinstance(message, SystemMessage))


def layout_of(slots: list[Json]) -> Json:
    """The `native` entry for a reply's slots, or nothing where text and then calls says it all.

    A slot is {"item": opaque}, {"text": length, "fields": opaque} or {"call": True}.
    """
    plain = all(
        "call" in slot or (number == 0 and slot.keys() == {"text"}) for number, slot in enumerate(slots)
    )
    return {} if plain else {"layout": slots}
