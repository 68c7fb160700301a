"""What every reader shares: one reply, from bytes that may be split anywhere."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from ferrule.codecs.failures import Failure, ended_early, read_failure
from ferrule.codecs.framing import EventFramer, Framer
from ferrule.codecs.wire import Json, encode
from ferrule.events import Event, Notice, ReasoningDelta, TextDelta
from ferrule.messages import AIMessage, Finish, ProviderCall, Source, ToolCall
from ferrule.protocols import Request
from ferrule.text.safe import one_line
from ferrule.usage import Usage

if TYPE_CHECKING:
    from ferrule.codecs.base import Codec

MAX_REPLY_BYTES = 256 * 1024 * 1024


class Pause(NamedTuple):
    """How to ask for the rest of a reply that the host stopped midway."""

    fields: Json
    """Added to the request."""
    resend: bool = False
    """The reply so far goes at the end of the history."""


class Reader(ABC):
    """One reply. `feed` it bytes, `take_events` as they come, then `finish`. Errors raise `Failure`."""

    framer: ClassVar[Callable[[], Framer]] = EventFramer
    document_starts: ClassVar[tuple[bytes, ...]] = (b"{", b"[", b"<")
    """How a reply that is no stream begins."""

    def __init__(self, codec: Codec, request: Request) -> None:
        self.codec = codec
        self.request = request
        self.was_seen = False
        """Some events have been taken."""
        self.progress = 0
        """Counts the stream's events, without those that only keep the connection open."""
        self.pause: Pause | None = None
        self.done = False
        """The stream's end mark has come."""
        self.stop: Finish | None = None
        self.text: list[str] = []
        self.reasoning: list[str] = []
        self._events: list[Event] = []
        self._provider_calls: list[ProviderCall] = []
        self._sources: dict[str, Source] = {}
        self._size = 0
        self._pieces: list[bytes] = []
        self._is_document = False
        self._framer: Framer | None = None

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
            self._is_document = piece.startswith(self.document_starts)
            self._framer = type(self).framer() if piece and not self._is_document else None
        if self._framer is None:
            self._pieces.append(piece)
        else:
            self._read(self.read_event, self._framer.feed(piece))

    def _read(self, read: Callable[[bytes], None], payloads: Iterator[bytes]) -> None:
        for data in payloads:
            self.progress += 1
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
            try:
                self._read(self.read_event, self._framer.close())
            except Failure:
                if not self.done:  # What follows the end mark is no part of the reply.
                    raise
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

    def provider_called(self, name: str, args: Json) -> None:
        self._provider_calls.append(ProviderCall(name, args))
        self._events.append(Notice(f"The provider ran {name}: {one_line(encode(args).decode(), 200)}"))

    def cite(self, url: str | None, title: str | None) -> None:
        if url and url not in self._sources:
            self._sources[url] = Source(url, title or "")

    def usage(
        self,
        inputs: int | None,
        outputs: int | None,
        cached: int | None,
        written: int | None,
        reasoning: int | None,
        *,
        model: str | None = None,
        billed: float | None = None,
    ) -> Usage:
        target = self.codec.target
        # The name of an Azure deployment says nothing of its price.
        priced = model if model and target.provider == "azure" else target.model
        counts = int(inputs or 0), int(outputs or 0), int(cached or 0), int(written or 0), int(reasoning or 0)
        billed = billed if target.quirks.reports_cost else None
        return Usage(*counts, f"{target.provider}:{priced}", billed)

    def build(self, calls: list[ToolCall], usage: Usage, native: Json) -> AIMessage:
        if self.stop == "refusal":
            calls = []
        echoes = bool(native)
        for call in calls:
            if tool := self.codec.tools_by_wire_name(self.request).get(call["name"]):
                call["name"] = tool.name
            echoes = echoes or "extra" in call
        if self._sources:
            self._events.append(Notice(f"Sources: {' '.join(self._sources)}"))
        return AIMessage(
            "".join(self.text),
            calls,
            "".join(self.reasoning),
            self.stop or "stop",
            usage,
            {self.codec.name: {"origin": self.codec.origin, **native}} if echoes else {},
            tuple(self._provider_calls),
            tuple(self._sources.values()),
        )


def _unreadable(data: bytes) -> Failure:
    said = read_failure(data[:2000]).message[:200]
    # A document that starts well was probably cut short. Anything else is some other service's page.
    return Failure(f"the reply is not what this protocol sends: {said}", retryable=data.startswith(b"{"))


def layout_of(slots: list[Json]) -> Json:
    """The `native` entry for a reply's slots, or nothing where text and then calls says it all.

    A slot is {"item": opaque}, {"text": length, "fields": opaque} or {"call": True}.
    """
    plain = all(
        "call" in slot or (number == 0 and slot.keys() == {"text"}) for number, slot in enumerate(slots)
    )
    return {} if plain else {"layout": slots}


def join_replies(codec: Codec, first: AIMessage, rest: AIMessage) -> AIMessage:
    """One reply from the part before a pause and the part after it."""
    slots: list[Json] = []
    for part in (first, rest):
        plain = [{"text": len(part.content)}, *({"call": True} for _ in part.tool_calls)]
        slots += part.native.get(codec.name, {}).get("layout", plain)
    return AIMessage(
        first.content + rest.content,
        first.tool_calls + rest.tool_calls,
        first.reasoning + rest.reasoning,
        rest.finish,
        Usage.sum([first.usage, rest.usage]),
        {codec.name: {"origin": codec.origin, "layout": slots}},
        first.provider_calls + rest.provider_calls,
        tuple(dict.fromkeys(first.sources + rest.sources)),
    )
