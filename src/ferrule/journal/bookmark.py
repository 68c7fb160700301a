"""Opening a long session without reading all of it.

A bookmark is an agent's fold as it stood before one of its runs began, without the messages. With it, a run needs only
the records from there on. It is a cache: one that is missing, stale or of another version costs one full read.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, overload

import msgspec
from msgspec import Struct

from ferrule.journal.records import AnyRecord, Compacted, Configured, Instructed, Rewound, RunStarted
from ferrule.runtime.protected import redact

VERSION = 1


class Bookmark(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    version: int = VERSION
    position: int
    """Of the run's start."""
    at: float
    """The time of that record, which tells it from another at the same position."""
    skipped: int
    """How many messages come before it."""
    view_length: int
    view_tokens: int
    measured: tuple[int, int] | None
    cut: Compacted | None
    skills: list[str]
    system: list[str]
    configured: Configured | None
    instructed: Instructed | None
    found_tools: dict[str, str] | None
    agent: str | None
    data: dict[str, Any]
    removed: set[str]
    variables: Any
    acted: bool
    has_full_results: bool

    def encode(self) -> str:
        return redact(msgspec.json.encode(self).decode())


class Tail(Sequence[AnyRecord]):
    """A session's records from its bookmark on. Indexes and `len` are those of the whole session."""

    def __init__(self, bookmark: Bookmark, records: list[AnyRecord]) -> None:
        self.bookmark, self.held = bookmark, records

    @classmethod
    def of(cls, stored: str, records: list[AnyRecord]) -> Tail | None:
        """None unless the bookmark still holds for the records that were found at its position."""
        try:
            bookmark = msgspec.json.decode(stored, type=Bookmark)
        except msgspec.DecodeError:
            return None
        if bookmark.version != VERSION or not (records and isinstance(records[0], RunStarted)):
            return None
        is_taken_back = any(isinstance(one, Rewound) and one.to <= bookmark.position for one in records)
        return None if is_taken_back or records[0].at != bookmark.at else cls(bookmark, records)

    def __len__(self) -> int:
        return self.bookmark.position + len(self.held)

    def __iter__(self) -> Iterator[AnyRecord]:
        return iter(self.held)

    def __reversed__(self) -> Iterator[AnyRecord]:
        return reversed(self.held)

    @overload
    def __getitem__(self, index: int) -> AnyRecord: ...

    @overload
    def __getitem__(self, index: slice) -> Tail: ...

    def __getitem__(self, index: int | slice) -> AnyRecord | Tail:
        """The only slice is `[:end]`, the session as it stood earlier."""
        first = self.bookmark.position
        if isinstance(index, slice):
            assert index.start is None and index.stop > first
            return Tail(self.bookmark, self.held[: index.stop - first])
        if 0 <= index < first:
            raise IndexError(f"Record {index} lies before the bookmark.")
        return self.held[index if index < 0 else index - first]
