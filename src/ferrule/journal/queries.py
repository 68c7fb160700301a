"""Questions to a store that cost what their answer does, however much is stored.

Ferrule's stores answer them from indexes. For a store of the user's own, they are answered by reading everything.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Protocol, TypeGuard

from ferrule.journal.bookmark import Tail
from ferrule.journal.records import AnyRecord, Rewound, RunStarted
from ferrule.journal.store import STARTS, SessionInfo, Store, live_records


class IndexedStore(Store, Protocol):
    async def info(self, session: str) -> SessionInfo | None: ...

    async def read_between(self, session: str, start: int, stop: int) -> list[AnyRecord]: ...

    async def read_from_bookmark(self, session: str) -> tuple[str | None, list[AnyRecord]]:
        """The bookmark and the records from its position on, or None and all of them."""
        ...

    async def set_bookmark(self, session: str, position: int, bookmark: str) -> None:
        """It replaces the session's last one, and is deleted with the session."""
        ...

    async def may_have_run(self, session: str, run: str) -> bool:
        """False only if no agent's run in the session has this id."""
        ...

    async def rewinds(self, session: str) -> list[tuple[int, Rewound]]:
        """With their positions, in order."""
        ...

    async def may_be_users(self, user: str) -> list[str]:
        """Every outermost session with a run for this user, and perhaps some others."""
        ...


def is_indexed(store: Store) -> TypeGuard[IndexedStore]:
    return hasattr(store, "read_from_bookmark")


async def read_recent(store: Store, session: str, run: str | None = None) -> Sequence[AnyRecord]:
    """Enough to fold the latest run, or the one with this id if there is one. It may be a `Tail`."""
    if not is_indexed(store):
        return await store.read(session)
    bookmark, records = await store.read_from_bookmark(session)
    if bookmark is None:
        return records
    if (tail := Tail.of(bookmark, records)) is None:
        return await store.read(session)
    starts = (record.run for _, record in live_records(tail) if isinstance(record, RunStarted))
    is_earlier = run is not None and run not in starts and await store.may_have_run(session, run)
    return await store.read(session) if is_earlier else tail


async def session_info(store: Store, session: str) -> SessionInfo | None:
    if is_indexed(store):
        return await store.info(session)
    return next((info for info in await store.sessions(session, nested=True) if info.id == session), None)


async def read_between(store: Store, session: str, start: int, stop: int) -> list[AnyRecord]:
    if is_indexed(store):
        return await store.read_between(session, start, stop)
    return (await store.read(session, start))[: stop - start]


async def taken_back(store: Store, session: str) -> list[range]:
    """The positions of the records that rewinds have taken back, with those rewinds themselves."""
    if is_indexed(store):
        rewinds = await store.rewinds(session)
    else:
        rewinds = [(at, one) for at, one in enumerate(await store.read(session)) if isinstance(one, Rewound)]
    spans: list[range] = []
    for position, rewind in reversed(rewinds):
        if not spans or position < spans[-1].start:
            spans.append(range(min(rewind.to, position), position + 1))
    return spans


async def sessions_of(store: Store, user: str) -> list[str]:
    names = await store.may_be_users(user) if is_indexed(store) else [i.id for i in await store.sessions()]
    found = []
    for name in names:
        starts = (one for one in await store.read(name) if isinstance(one, STARTS))
        found += [name] if any(start.user == user for start in starts) else []
    return found
