"""The events of a stream, from bytes that may be split anywhere."""

from collections.abc import Iterator
from typing import Protocol

from ferrule.codecs.failures import Failure, ended_early, read_failure
from ferrule.errors import needs_extra

MAX_NOISE_BYTES = 1024 * 1024
"""How much may come between two events that is no event."""
MAX_EVENT_LINES = 200_000

_OTHER_FIELDS = (b":", b"id:", b"retry:")


class Framer(Protocol):
    def feed(self, piece: bytes) -> Iterator[bytes]:
        """The JSON of each event that `piece` completes. An error in the stream is raised."""
        ...

    def close(self) -> Iterator[bytes]:
        """What is left when the stream ends."""
        ...


class LineFramer:
    """One JSON document a line, as Ollama sends them."""

    def __init__(self) -> None:
        self._partial: list[bytes] = []
        self._after_return = False

    def _lines(self, piece: bytes) -> list[bytes]:
        if self._after_return and piece.startswith(b"\n"):
            piece = piece[1:]
        self._after_return = piece.endswith(b"\r")
        lines = piece.splitlines()
        rest = lines.pop() if lines and not piece.endswith((b"\n", b"\r")) else b""
        if lines and self._partial:
            lines[0] = b"".join([*self._partial, lines[0]])
            self._partial.clear()
        if rest:
            self._partial.append(rest)
        return lines

    def feed(self, piece: bytes) -> Iterator[bytes]:
        return filter(None, map(bytes.strip, self._lines(piece)))

    def close(self) -> Iterator[bytes]:
        """The last event, where the host left out the line breaks after it."""
        self._after_return = False
        return self.feed(b"\n\n")


class EventFramer(LineFramer):
    """Server-sent events."""

    def __init__(self) -> None:
        super().__init__()
        self._data: list[bytes] = []
        self._is_error = False
        self._stray: list[bytes] = []
        self._noise = 0

    def feed(self, piece: bytes) -> Iterator[bytes]:
        data = self._data
        for line in self._lines(piece):
            if line.startswith(b"data:"):
                data.append(line[5:])
                continue
            self._noise += len(line) + 1
            if not line:
                payload = b"\n".join(data).strip()
                data.clear()
                if self._is_error:
                    raise read_failure(payload)
                if payload:
                    self._noise = 0
                    self._stray.clear()
                    yield payload
            elif line.startswith(b"event:"):
                self._is_error = line[6:].strip() == b"error"
            elif not line.startswith(_OTHER_FIELDS):
                self._stray.append(line.removeprefix(b"error:"))
        if self._noise > MAX_NOISE_BYTES or len(data) > MAX_EVENT_LINES:
            raise Failure("the reply is a long run of lines that are no events", retryable=False)

    def close(self) -> Iterator[bytes]:
        stray = list(self._stray)
        yield from super().close()
        # Some hosts break off a stream with a bare error document.
        if stray := self._stray or stray:
            raise read_failure(b"\n".join(stray))


class AwsFramer:
    """AWS's binary event stream. Each event comes out as `{"its type": its payload}`."""

    def __init__(self) -> None:
        with needs_extra("bedrock", "A stream from Bedrock"):
            from botocore.eventstream import EventStreamBuffer  # type: ignore[import-untyped]
        self._buffer = EventStreamBuffer()

    def feed(self, piece: bytes) -> Iterator[bytes]:
        from botocore.eventstream import ParserError

        self._buffer.add_data(piece)
        try:
            messages = list(self._buffer)
        except ParserError as error:
            raise Failure(f"the stream is damaged ({error})", retryable=True) from None
        for message in messages:
            headers = message.headers
            if kind := headers.get(":exception-type") or headers.get(":error-code"):
                said = message.payload or headers.get(":error-message", "")
                raise read_failure(said, headers={"x-amzn-errortype": kind})
            if ":event-type" not in headers:
                raise ended_early()
            yield b'{"%b":%b}' % (headers[":event-type"].encode(), message.payload)

    def close(self) -> Iterator[bytes]:
        return iter(())
