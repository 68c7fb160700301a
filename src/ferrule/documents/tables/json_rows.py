"""Rows from JSON Lines, and from a JSON array of any length."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import IO, Any

from ferrule.errors import ConfigError

_CHUNK_CHARS = 1 << 16
_SPACE = re.compile(r"\s*")

Blame = Callable[[int, str], ConfigError]
"""Makes the error for a line's number and a message."""


def object_lines(lines: Iterable[tuple[int, str]], blame: Blame) -> Iterator[dict[str, Any]]:
    for number, line in lines:
        if line.strip():
            try:
                row = json.loads(line)
            except (ValueError, RecursionError) as error:
                row = error
            if not isinstance(row, dict):
                why = f" ({row.msg} at column {row.colno})" if isinstance(row, json.JSONDecodeError) else ""
                advice = "Put one whole object on each line, or all of them in one array."
                raise blame(number, f"this is no JSON object{why}. {advice}")
            yield row


class ObjectArray:
    """Holds one object at a time, also where the whole array is on one line."""

    def __init__(self, text: IO[str], max_chars: int, blame: Blame) -> None:
        self._text, self._max_chars, self._blame = text, max_chars, blame
        self._buffer, self._at, self._lines_before = "", 0, 0
        self._decode = json.JSONDecoder().raw_decode

    def __iter__(self) -> Iterator[dict[str, Any]]:
        self._peek()
        self._at += 1
        while self._peek() != "]":
            yield self._object()
            if self._peek() not in (",", "]"):
                raise self._error(
                    self._at, "a comma or the closing ] is missing. Check that the file is whole."
                )
            self._at += self._peek() == ","
        self._at += 1
        if self._peek() not in ("", "\x1a"):
            raise self._error(self._at, "there is more after the array's closing ]. Keep one array.")

    def _error(self, at: int, message: str) -> ConfigError:
        return self._blame(self._lines_before + self._buffer.count("\n", 0, at) + 1, message)

    def _read_more(self) -> bool:
        """The amount doubles, so that a long object is not parsed again for each chunk."""
        more = self._text.read(max(_CHUNK_CHARS, len(self._buffer) - self._at))
        if more:
            self._lines_before += self._buffer.count("\n", 0, self._at)
            self._buffer, self._at = self._buffer[self._at :] + more, 0
        return bool(more)

    def _peek(self) -> str:
        """The next character that is not a space, or nothing at the end."""
        while True:
            space = _SPACE.match(self._buffer, self._at)
            self._at = space.end() if space else self._at
            if self._at < len(self._buffer) or not self._read_more():
                return self._buffer[self._at : self._at + 1]

    def _object(self) -> dict[str, Any]:
        if self._peek() != "{":
            raise self._error(self._at, 'an object should start here. Write each row as {"text": "..."}.')
        while True:
            try:
                row, self._at = self._decode(self._buffer, self._at)
                return dict(row)
            except json.JSONDecodeError as error:
                if len(self._buffer) - self._at > self._max_chars or not self._read_more():
                    limit = f"Correct it, and keep each row under {self._max_chars:,} characters."
                    raise self._error(error.pos, f"this is not valid JSON ({error.msg}). {limit}") from None
            except (ValueError, RecursionError):
                raise self._error(
                    self._at, "the row is nested too deeply, or has too long a number."
                ) from None
