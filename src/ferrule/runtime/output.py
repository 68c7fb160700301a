"""A stream of any length, kept as its head and its tail."""

import codecs
from dataclasses import dataclass

from ferrule.runtime.protected import redact
from ferrule.text.rendering import as_shown
from ferrule.text.safe import storable

KEPT_BYTES = 512 * 1024
"""Of each end. Far more than is shown, so that a filter has text to search and keys are redacted whole."""


@dataclass(frozen=True, slots=True)
class Captured:
    """`omitted` bytes were dropped from the middle of `data`."""

    data: bytes = b""
    omitted: int = 0

    def as_shown(self) -> "Captured":
        return Captured(_as_shown(self.data), self.omitted)

    def text(self, limit: int) -> str:
        """At most `limit` characters, safe to store and send. A byte that is not UTF-8 shows as U+FFFD."""
        text = redact(self.data.decode(errors="surrogateescape"))
        if len(text) <= limit and not self.omitted:
            return storable(text)
        half = min(limit - len(_omission(len(self.data) + self.omitted)), len(text)) // 2
        head, tail = text[:half], text[len(text) - half :]
        hidden = len(text[half : len(text) - half].encode(errors="surrogateescape"))
        return storable(head + _omission(hidden + self.omitted) + tail)


def _as_shown(data: bytes) -> bytes:
    return as_shown(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def _omission(count: int) -> str:
    return f"\n[... {count:,} bytes omitted ...]\n"


class Output:
    """What a process wrote to one stream and nobody has taken yet. The caller does the locking."""

    def __init__(self) -> None:
        self._data = bytearray()
        self._omitted = 0

    def add(self, chunk: bytes) -> None:
        self._data += chunk
        if len(self._data) > 4 * KEPT_BYTES:  # Trimming seldom keeps the cost in step with the stream.
            self._trim()

    def _trim(self) -> None:
        if len(self._data) > 2 * KEPT_BYTES and b"\r" in self._data and b"\0" not in self._data:
            # Progress bars go first, or they would push out a warning between them.
            end = self._data.rfind(b"\r")
            self._data[:end] = _as_shown(bytes(self._data[:end]))
        if len(self._data) > 2 * KEPT_BYTES:
            self._omitted += len(self._data) - 2 * KEPT_BYTES
            del self._data[KEPT_BYTES:-KEPT_BYTES]

    def tail(self, limit: int) -> str:
        """The last `limit` characters, which stay here."""
        return storable(redact(self._data[-KEPT_BYTES:].decode(errors="replace")).strip()[-limit:])

    def take(self, *, final: bool, whole_lines: bool = False) -> Captured:
        """Unless this is `final`, an unfinished character, or line, stays for the next time."""
        self._trim()
        end = len(self._data)
        if not final and whole_lines:
            end = self._data.rfind(b"\n") + 1
        elif not final:
            decoder = codecs.getincrementaldecoder("utf-8")("replace")
            decoder.decode(self._data[-3:])
            end -= len(decoder.getstate()[0])
        taken = Captured(bytes(self._data[:end]), self._omitted)
        del self._data[:end]
        self._omitted = 0
        return taken
