"""A run's time in this process: its task, its latest live events, and its view of the store."""

from __future__ import annotations

import asyncio
import contextlib
from collections import deque
from collections.abc import Awaitable, Sequence
from itertools import islice
from typing import NamedTuple

from ferrule.errors import StoreError
from ferrule.events import Event, TextDelta
from ferrule.journal.records import AnyRecord, Record, RunEnded
from ferrule.journal.store import Claim, SessionInfo, Store, busy, new_id
from ferrule.server.wire import to_json
from ferrule.text.safe import storable

MAX_LIVE_BYTES = 512 * 1024
_OVERHEAD_BYTES = 200


class Live(NamedTuple):
    """An event that is not in the session's journal."""

    number: int
    position: int
    """How many records come before it."""
    data: str
    text: str | None
    """Set where it is a piece of the run's own reply."""


class Attempt:
    """It stands in for the store, to learn positions and to tell a user's cancel from an interruption."""

    task: asyncio.Task[None]

    def __init__(self, store: Store, session: str, position: int) -> None:
        self.durable = store.durable
        self.session = session
        self.id = new_id()[:8]
        self.position = position
        """How many records are stored or on their way."""
        self.claimed = self.begun = self.done = False
        self.ending = False
        """Its end is written or on its way, and the session is about to be free."""
        self.cancelled = False
        """By a user."""
        self.error: Exception | None = None
        self.size = 0
        self.dropped: Live | None = None
        """The latest event that had to make room."""
        self.changed = asyncio.Event()
        """Set and replaced at each change, so take it before looking."""
        self._store = store
        self._live: deque[Live] = deque()
        self._count = 0

    async def emit(self, event: Event) -> None:
        """Never waits for a reader."""
        if not isinstance(event, Record):
            self._count += 1
            text = storable(event.text) if isinstance(event, TextDelta) else None
            self._live.append(Live(self._count, self.position, to_json(event), text))
            self.size += len(self._live[-1].data) + _OVERHEAD_BYTES
            while self.size > MAX_LIVE_BYTES and len(self._live) > 1:
                dropped = self._live.popleft()
                self.size -= len(dropped.data) + _OVERHEAD_BYTES
                self.dropped = dropped._replace(data="", text=None)
        self.begun = True
        self.notify()

    def notify(self) -> None:
        self.changed.set()
        self.changed = asyncio.Event()

    def after(self, number: int) -> list[Live]:
        return list(islice(reversed(self._live), max(self._count - number, 0)))[::-1]

    async def claim(self, session: str) -> Claim:
        claim = await self._store.claim(session)
        if session != self.session:
            return claim
        try:
            # Whoever made the job looked at the session first. If it has moved on, they must look again.
            known = min(self.position, 1)
            if len(await self._store.read(session, self.position - known)) != known:
                raise busy(session)
        except BaseException:
            await claim.release()
            raise
        self.claimed = True
        self.notify()
        return _Claim(claim, self)

    async def read(self, session: str, start: int = 0) -> list[AnyRecord]:
        return await self._store.read(session, start)

    async def sessions(
        self, prefix: str = "", *, limit: int | None = None, nested: bool = False
    ) -> list[SessionInfo]:
        return await self._store.sessions(prefix, limit=limit, nested=nested)


class _Claim:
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


async def wait(event: asyncio.Event, seconds: float) -> None:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
