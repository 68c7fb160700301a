"""A run's time in this process: its task, how far it has written, and its latest live events."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Sequence
from itertools import islice
from typing import NamedTuple

from ferrule.events import Event, Nested, PartialOutput, TextDelta
from ferrule.journal.journal import Journal
from ferrule.journal.records import AnyRecord, Record, RunEnded
from ferrule.journal.store import busy, new_id
from ferrule.run.spec import SERVED_IDLE_SECONDS, Host
from ferrule.server.wire import to_json
from ferrule.text.safe import storable

MAX_LIVE_BYTES = 512 * 1024
_OVERHEAD_BYTES = 200


class LiveRun(Host):
    task: asyncio.Task[None]
    idle_seconds = SERVED_IDLE_SECONDS
    is_suspending = True
    """Unless a user asked for it, a cancel means that the process is going down."""

    def __init__(self, session: str, position: int, user: str | None) -> None:
        self.session, self.user = session, user
        self.id = new_id()[:8]
        self.is_claimed = False
        self.begun = False
        """It has emitted something, so an error from now on is the run's and not the request's."""
        self.done = False
        self.error: Exception | None = None
        self.backlog = Backlog()
        self.changed = asyncio.Event()
        """Set and replaced at each change, so take it before looking."""
        self._position = position
        self._journal: Journal | None = None

    def claimed(self, journal: Journal, records: Sequence[AnyRecord]) -> None:
        if (
            len(records) != self._position
        ):  # Whoever made the job looked at the session first, and must again.
            raise busy(self.session)
        self._journal, self.is_claimed = journal, True
        self.notify()

    @property
    def position(self) -> int:
        """How many records are stored or on their way."""
        return self._journal.sent if self._journal else self._position

    @property
    def ending(self) -> bool:
        """Its end is written or on its way, and the session is about to be free."""
        return self._journal is not None and isinstance(self._journal.last, RunEnded)

    def retire(self) -> None:
        self._position, self._journal, self.done = self.position, None, True

    async def emit(self, event: Event) -> None:
        """Never waits for a reader."""
        if not isinstance(event, Record):
            self.backlog.add(event, self.position)
        self.begun = True
        self.notify()

    def notify(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()


class Live(NamedTuple):
    """An event that is not in the session's journal."""

    number: int
    position: int
    """How many records come before it."""
    data: str
    text: str | None
    """Set where it is a piece of the run's own reply."""
    event: Event | None
    """Set where it is text or a partial output, which front ends translate."""


class Backlog:
    """The latest live events, numbered from 1."""

    def __init__(self) -> None:
        self.size = 0
        self.dropped: Live | None = None
        """The latest event that had to make room."""
        self._events: deque[Live] = deque()
        self._count = 0

    def add(self, event: Event, position: int) -> None:
        self._count += 1
        text = storable(event.text) if isinstance(event, TextDelta) else None
        inner = event.event if isinstance(event, Nested) else event
        shown = event if isinstance(inner, TextDelta | PartialOutput) else None
        self._events.append(live := Live(self._count, position, to_json(event), text, shown))
        self.size += len(live.data) + _OVERHEAD_BYTES
        while self.size > MAX_LIVE_BYTES and len(self._events) > 1:
            dropped = self._events.popleft()
            self.size -= len(dropped.data) + _OVERHEAD_BYTES
            self.dropped = dropped._replace(data="", text=None, event=None)

    def after(self, number: int) -> list[Live]:
        return list(islice(reversed(self._events), max(self._count - number, 0)))[::-1]
