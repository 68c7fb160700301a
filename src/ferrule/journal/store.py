"""What a store must do, and one writer's hold on one session."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Iterable, Iterator, Sequence
from typing import Protocol, runtime_checkable

from msgspec import Struct

from ferrule.errors import ConfigError, SessionBusy, StoreError
from ferrule.events import Emit, ignore
from ferrule.journal.graph_records import GraphStarted, NodeDecided, NodeFinished, NodePaused, NodeStarted
from ferrule.journal.records import AnyRecord, Rewound, RunEnded, RunStarted
from ferrule.runtime.streams import wait_for_abandoned
from ferrule.text.safe import one_line

MAX_SESSION_NAME = 200
CHILD_MARK = "~"
"""A nested run's session is named `parent~N`, after the position of the parent's record that began it."""


class SessionInfo(Struct, frozen=True):
    id: str
    title: str
    status: str
    """How its last run ended, or "unfinished" when that run is going on or was killed."""
    records: int
    created: float
    updated: float


class Claim(Protocol):
    """The sole right to write one session. A dead process's claim must not stand in the way."""

    def append(self, position: int, records: Sequence[AnyRecord]) -> Awaitable[None]:
        """Add all the records or none, if the session holds exactly `position` records.

        Calling queues the write; writes land in the order of the calls, also when a wait is cancelled.
        The wait ends when the records are durable.
        """
        ...

    async def delete(self) -> None: ...

    async def release(self) -> None:
        """Give the session up, after any queued writes."""
        ...


@runtime_checkable
class Store(Protocol):
    durable: bool
    """False where sessions end with the process. Such a store keeps no finished, unnamed session."""

    async def claim(self, session: str) -> Claim:
        """Raises `SessionBusy` at once if someone else holds the session."""
        ...

    async def read(self, session: str, start: int = 0) -> list[AnyRecord]:
        """The records from position `start` on; none for an unknown session."""
        ...

    async def sessions(
        self, prefix: str = "", *, status: str | None = None, limit: int | None = None, nested: bool = False
    ) -> list[SessionInfo]:
        """Those whose name starts with `prefix` and, if one is given, that have `status`; the latest first.

        Nested runs' sessions are left out unless `nested` is set.
        """
        ...


def busy(session: str) -> SessionBusy:
    return SessionBusy(
        f"Session {session!r} is in use by another run. Wait for it to end, or use another name."
    )


def moved(session: str, expected: int, found: int) -> StoreError:
    return StoreError(
        f"Session {session!r} has {found} records where this run expected {expected}, so nothing was written. "
        "Resume it to go on from what is stored."
    )


def title_of(first: AnyRecord) -> str:
    if isinstance(first, RunStarted) and first.messages:
        return one_line(first.messages[-1].content)
    return one_line(f"{first.kind} {first.name}") if isinstance(first, GraphStarted) else ""


def status_of(last: AnyRecord) -> str:
    if isinstance(last, RunEnded):
        return last.status
    return "rewound" if isinstance(last, Rewound) else "unfinished"


def new_id() -> str:
    return os.urandom(8).hex()


def check_session_name(session: object) -> str:
    if not isinstance(session, str) or not 0 < len(session) <= MAX_SESSION_NAME or not session.isprintable():
        raise ConfigError(
            f"{one_line(repr(session))} cannot name a session. Use 1 to {MAX_SESSION_NAME} printable characters."
        )
    if CHILD_MARK in session:
        raise ConfigError(
            f"{session!r} cannot name a session: {CHILD_MARK!r} marks nested runs. Leave it out."
        )
    return session


def child_session(session: str, position: int) -> str:
    return f"{session}{CHILD_MARK}{position}"


def live_records(records: Sequence[AnyRecord]) -> Iterator[tuple[int, AnyRecord]]:
    """The records that no rewind has taken back, with their positions."""
    kept = []
    position = len(records) - 1
    while position >= 0:
        record = records[position]
        if isinstance(record, Rewound):
            position = min(record.to, position)
        else:
            kept.append((position, record))
        position -= 1
    return reversed(kept)


def latest_start(records: Sequence[AnyRecord]) -> RunStarted | GraphStarted | None:
    starts = [record for _, record in live_records(records) if isinstance(record, RunStarted | GraphStarted)]
    return starts[-1] if starts else None


def paused_nodes(records: Iterable[AnyRecord]) -> list[NodePaused]:
    """The pauses of a graph's latest run that nothing has answered or overtaken."""
    paused: dict[str, NodePaused] = {}
    for record in records:
        if isinstance(record, GraphStarted):
            paused.clear()
        elif isinstance(record, NodePaused):
            paused[record.task] = record
        elif isinstance(record, NodeStarted | NodeDecided | NodeFinished):
            paused.pop(record.task, None)
    return [*paused.values()]


async def mark_cancelled(store: Store, session: str, *statuses: str) -> bool:
    """End a session's run if it has one of these statuses. Raises `SessionBusy` while someone holds it."""
    claim = await store.claim(session)
    try:
        records = await store.read(session)
        if is_open := bool(records) and status_of(records[-1]) in statuses:
            await claim.append(len(records), [RunEnded("cancelled")])
        return is_open
    finally:
        await claim.release()


class Fold(Protocol):
    def load(self, records: Sequence[AnyRecord]) -> None: ...
    def apply(self, record: AnyRecord, position: int) -> None: ...


class Journal:
    """A claimed session. Every record is folded, stored and then emitted."""

    __slots__ = ("_claim", "_emit", "_fold", "_staged", "position", "session", "store")

    def __init__(self, store: Store, session: str, claim: Claim, fold: Fold, emit: Emit) -> None:
        self.store = store
        self.session = session
        self.position = 0
        self._claim = claim
        self._fold = fold
        self._emit = emit
        self._staged: list[AnyRecord] = []

    @classmethod
    async def open(
        cls, store: Store, session: str, fold: Fold, emit: Emit = ignore, *, new: bool = False
    ) -> Journal:
        """Claim the session and load it into `fold`. The caller must `close` it, or use `async with`."""
        try:
            claim = await store.claim(session)
        except SessionBusy:
            if not await wait_for_abandoned():
                raise
            claim = await store.claim(session)
        journal = cls(store, session, claim, fold, emit)
        if not new:
            try:
                records = await store.read(session)
                fold.load(records)
            except BaseException:
                await claim.release()
                raise
            journal.position = len(records)
        return journal

    def stage(self, record: AnyRecord) -> None:
        """Fold a record now and store it with the next `append`, which must come before any slow work."""
        self._fold.apply(record, self.position)
        self._staged.append(record)
        self.position += 1

    async def append(self, *records: AnyRecord) -> None:
        """Store the staged records and these, all or none."""
        batch = [*self._staged, *records]
        if not batch:
            return
        # No await before the position moves on, so that concurrent calls cannot claim the same one.
        written = self._claim.append(self.position - len(self._staged), batch)
        for record in records:
            self.stage(record)
        self._staged = []
        await written
        if self._emit is not ignore:
            for record in batch:
                await self._emit(record)

    async def delete(self, *, children: bool = True) -> None:
        """Remove the session and, unless it is known to have none, its nested runs."""
        for child in await self.store.sessions(self.session + CHILD_MARK, nested=True) if children else ():
            claim = await self.store.claim(child.id)
            try:
                await claim.delete()
            finally:
                await claim.release()
        await self._claim.delete()

    async def close(self) -> None:
        await self._claim.release()

    async def __aenter__(self) -> Journal:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.close()
