"""Reading a run as it happens: its records from the store, and between them the live events of this process.

A reader keeps a cursor and no queue, so a slow one costs nothing. The cursor is also the event's id. It counts
the reply's text that was sent, which lets any process make up the rest from the stored reply.
"""

from __future__ import annotations

import asyncio
import contextlib
import re
import time
import zlib
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from typing import NamedTuple

from ferrule.events import Event, TextDelta
from ferrule.journal.records import AnyRecord, ModelReplied
from ferrule.journal.store import STARTS, status_of
from ferrule.server.live import LiveRun
from ferrule.server.problems import Problem
from ferrule.server.runs import RunRef, Runs
from ferrule.server.wire import to_json
from ferrule.text.safe import storable

POLL_SECONDS = 0.2
_PROBE_SECONDS = 2
_ID = re.compile(r"(\d{1,12})(?:\.(\d{1,12})\.([0-9a-f]{1,8})\.([0-9a-f]{0,8})\.(\d{1,12}))?", re.ASCII)


class TextReset(Event, frozen=True, tag="text_reset"):
    """The text of this reply so far no longer counts, as when it is written anew after a crash."""

    type = "text_reset"


class Item(NamedTuple):
    id: str
    data: str
    event: Event | None
    """None for a live event other than text or a partial output."""


@dataclass
class Cursor:
    position: int = 0
    characters: int = 0
    checksum: int = 0
    live: str = ""
    number: int = 0
    """Of the last live event of that live run."""

    @classmethod
    def parse(cls, id: str) -> Cursor:
        if not (match := _ID.fullmatch(id.strip())):
            raise Problem(422, "invalid_request", "Last-Event-ID must be the id of an event, or a number.")
        if match[2] is None:
            return cls(int(match[1]))
        return cls(int(match[1]), int(match[2]), int(match[3], 16), match[4], int(match[5]))

    def _id(self) -> str:
        return f"{self.position}.{self.characters}.{self.checksum:x}.{self.live}.{self.number}"

    def _text(self, text: str, data: str = "") -> Item:
        self.characters += len(text)
        self.checksum = zlib.crc32(text.encode(), self.checksum)
        return Item(self._id(), data or to_json(TextDelta(text)), TextDelta(text))

    def _reset(self) -> Item:
        self.characters = self.checksum = 0
        return Item(self._id(), to_json(TextReset()), TextReset())

    def events(self, live: LiveRun) -> Iterator[Item]:
        """The live events before the next record."""
        number = self.number if self.live == live.id else 0
        dropped = live.backlog.dropped
        if dropped and dropped.number > number and dropped.position >= self.position:
            return  # Text with a hole in it would mislead. The next record makes up for it.
        for entry in live.backlog.after(number):
            if entry.position > self.position:
                return
            if entry.position < self.position:
                continue
            if self.live != live.id:
                self.live, self.number = live.id, entry.number - 1
                if self.characters:
                    yield self._reset()
            self.number = entry.number
            yield (
                Item(self._id(), entry.data, entry.event)
                if entry.text is None
                else self._text(entry.text, entry.data)
            )

    def record(self, record: AnyRecord, live: LiveRun | None) -> Iterator[Item]:
        if live:
            yield from self.events(live)
        if isinstance(record, ModelReplied):
            text = storable(record.message.content)
            if len(text) < self.characters or zlib.crc32(text[: self.characters].encode()) != self.checksum:
                yield self._reset()
            if rest := text[self.characters :]:
                yield self._text(rest)
        elif self.characters:
            yield self._reset()
        self.position, self.characters, self.checksum = self.position + 1, 0, 0
        yield Item(str(self.position), to_json(record), record)


async def follow(runs: Runs, run: RunRef, cursor: Cursor | None = None) -> AsyncIterator[list[Item]]:
    """From the cursor, or the run's start, until the run stops or the server does. An empty list marks a silence."""
    session, cursor = run.session, cursor or Cursor(run.position)
    seen = await runs.store.read(session, max(cursor.position - 1, 0))
    last = seen[0] if seen and cursor.position else None
    spoke = probed = time.monotonic()
    live = None
    while True:
        live = runs.live(session) or live
        # Both before the read, so that nothing slips in between it and the wait.
        changed = live.changed if live and not live.done else None
        closed = runs.closed
        items: list[Item] = []
        if not live or not changed or live.position > cursor.position:
            for record in await runs.store.read(session, cursor.position):
                if isinstance(record, STARTS) and cursor.position > run.position and record.run != run.id:
                    closed = True
                    break
                items += cursor.record(record, live)
                last = record
        items += cursor.events(live) if live and not closed else ()
        now = time.monotonic()
        if items or now - spoke >= runs.limits.keep_alive_seconds:
            spoke = now
            yield items
        if closed:
            return
        if changed:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(runs.limits.keep_alive_seconds - (time.monotonic() - spoke)):
                    await changed.wait()
        elif last is None or status_of(last) != "unfinished":
            if session not in runs.active:
                return
        elif items or now - probed < _PROBE_SECONDS:
            await asyncio.sleep(POLL_SECONDS)
        else:
            probed = now
            goes_on = await runs.recovery.take_over(session)
            if not goes_on and not await runs.store.read(session, cursor.position):
                return
