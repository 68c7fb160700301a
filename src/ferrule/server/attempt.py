"""A run's time in this process: its task, its latest live events, and its view of the store."""

from __future__ import annotations

import asyncio
from collections import deque
from collections.abc import Awaitable, Sequence
from itertools import islice
from typing import NamedTuple

from ferrule.errors import StoreError
from ferrule.events import Event, TextDelta
from ferrule.journal.records import AnyRecord, Record, RunEnded
from ferrule.journal.store import Claim, Store, busy, new_id
from ferrule.server.wire import to_json
from ferrule.text.safe import storable

MAX_LIVE_BYTES = 512 * 1024
_OVERHEAD_BYTES = 200


class Attempt:
    task: asyncio.Task[None]

    def __init__(self, session: str, position: int) -> None:
        self.session = session
        self.id = new_id()[:8]
        self.position = position
        """How many records are stored or on their way."""
        self.claimed = False
        self.begun = False
        """It has emitted something, so an error from now on is the run's and not the request's."""
        self.ending = False
        """Its end is written or on its way, and the session is about to be free."""
        self.done = False
        self.cancelled = False
        """By a user."""
        self.error: Exception | None = None
        self.backlog = Backlog()
        self.changed = asyncio.Event()
        """Set and replaced at each change, so take it before looking."""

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
        self._events.append(live := Live(self._count, position, to_json(event), text))
        self.size += len(live.data) + _OVERHEAD_BYTES
        while self.size > MAX_LIVE_BYTES and len(self._events) > 1:
            dropped = self._events.popleft()
            self.size -= len(dropped.data) + _OVERHEAD_BYTES
            self.dropped = dropped._replace(data="", text=None)

    def after(self, number: int) -> list[Live]:
        return list(islice(reversed(self._events), max(self._count - number, 0)))[::-1]


class WatchedStore:
    """What the run gets as its store. It tells the attempt of each write, and a cancel from an interruption."""

    def __init__(self, store: Store, attempt: Attempt) -> None:
        self._store, self._attempt = store, attempt
        self.durable, self.read, self.sessions = store.durable, store.read, store.sessions
        self.lease_seconds = getattr(store, "lease_seconds", None)  # Workers' heartbeats are set by it.

    async def claim(self, session: str) -> Claim:
        claim, attempt = await self._store.claim(session), self._attempt
        if session != attempt.session:
            return claim
        try:
            # Whoever made the job looked at the session first. If it has moved on, they must look again.
            known = min(attempt.position, 1)
            if len(await self.read(session, attempt.position - known)) != known:
                raise busy(session)
        except BaseException:
            await claim.release()
            raise
        attempt.claimed = True
        attempt.notify()
        return _WatchedClaim(claim, attempt)


class _WatchedClaim:
    def __init__(self, claim: Claim, attempt: Attempt) -> None:
        self._claim, self._attempt = claim, attempt
        self.delete, self.release = claim.delete, claim.release

    def append(self, position: int, records: Sequence[AnyRecord]) -> Awaitable[None]:
        last = records[-1]
        if isinstance(last, RunEnded) and last.status == "cancelled" and not self._attempt.cancelled:
            # The process is going down. With no end in its journal, the run is picked up again.
            raise StoreError("The run was interrupted, not cancelled.")
        written = self._claim.append(position, records)
        self._attempt.position = position + len(records)
        self._attempt.ending = isinstance(last, RunEnded)
        return written
