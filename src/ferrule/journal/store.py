"""What a store must do, and how sessions are named and described."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Iterator, Sequence
from typing import Protocol, get_args, runtime_checkable

from msgspec import Struct

from ferrule.errors import ConfigError, SessionBusy, StoreError
from ferrule.journal.bookmark import Tail
from ferrule.journal.graph_records import GraphStarted
from ferrule.journal.records import AnyRecord, Rewound, RunEnded, RunStarted, Status
from ferrule.messages import HumanMessage
from ferrule.text.safe import one_line

MAX_SESSION_NAME = 200
STARTS = (RunStarted, GraphStarted)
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
    """The sole right to write one session. A dead process's claim must not stand in the way.

    A claim that can be lost, as a lease can, also has `async nested(session)`. That gives a claim on a nested
    run's session which holds exactly as long as this one does. One that has `async overwrite(position, record)`
    lets a worker erase a queued prompt that its guardrail changed or blocked.
    """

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
    if not isinstance(first, GraphStarted):
        return ""
    match first.input.get("messages"):
        case [*_, HumanMessage(content=text) | {"$": "HumanMessage", "v": {"content": str(text)}}]:
            return one_line(text)
    return one_line(f"{first.kind} {first.name}")


STATUSES = (*get_args(Status), "rewound", "unfinished")
MAY_WAIT = ("paused", "failed", "limited", "rewound")
"""The statuses with which a session can have open questions."""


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


def child_session(session: str, position: int, place: str = "") -> str:
    """`place` tells apart the runs nested in one step. It is empty for the first."""
    return f"{session}{CHILD_MARK}{position}" + (f".{place}" if place else "")


async def child_sessions(store: Store, session: str) -> list[tuple[int, str]]:
    """The runs nested directly in a session, each with the position of the record that began it."""
    found = []
    for info in await store.sessions(session + CHILD_MARK, nested=True):
        if CHILD_MARK not in (suffix := info.id[len(session) + 1 :]):
            found.append(([int(part) for part in suffix.split(".")], info.id))
    return [(place[0], name) for place, name in sorted(found)]


def latest_first(records: Sequence[AnyRecord]) -> Iterator[tuple[int, AnyRecord]]:
    """The records that no rewind has taken back, with their positions, from the end."""
    first, held = (records.bookmark.position, records.held) if type(records) is Tail else (0, records)
    position = len(records) - 1
    while position >= first:
        record = held[position - first]
        if type(record) is Rewound:
            position = min(record.to, position)
        else:
            yield position, record
        position -= 1


def live_records(records: Sequence[AnyRecord]) -> Iterator[tuple[int, AnyRecord]]:
    """The same, in order."""
    return reversed([*latest_first(records)])


def records_of_run(records: Sequence[AnyRecord], run: str) -> Sequence[AnyRecord]:
    """The session as it stood before any later run began."""
    later = None
    for position, record in latest_first(records):
        if isinstance(record, STARTS):
            if record.run == run:
                return records if later is None else records[:later]
            later = position
    return records


def latest_start(records: Sequence[AnyRecord]) -> RunStarted | GraphStarted | None:
    return next((record for _, record in latest_first(records) if isinstance(record, STARTS)), None)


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
