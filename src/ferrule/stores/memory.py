"""Journals that last as long as the process."""

from __future__ import annotations

from collections.abc import Awaitable, Generator, Sequence

from ferrule.journal.records import AnyRecord
from ferrule.journal.store import CHILD_MARK, SessionInfo, busy, moved, status_of, title_of


class MemoryStore:
    durable = False

    def __init__(self) -> None:
        self._journals: dict[str, list[AnyRecord]] = {}
        self._claims: dict[str, _Claim] = {}

    async def claim(self, session: str) -> _Claim:
        claim = _Claim(self, session)
        if self._claims.setdefault(session, claim) is not claim:  # Atomic, also between threads.
            raise busy(session)
        return claim

    async def read(self, session: str, start: int = 0) -> list[AnyRecord]:
        return self._journals.get(session, [])[start:]

    async def sessions(
        self, prefix: str = "", *, status: str | None = None, limit: int | None = None, nested: bool = False
    ) -> list[SessionInfo]:
        found = [
            SessionInfo(name, title_of(log[0]), status_of(log[-1]), len(log), log[0].at, log[-1].at)
            for name, log in self._journals.copy().items()
            if name.startswith(prefix)
            and status in (None, status_of(log[-1]))
            and (nested or CHILD_MARK not in name)
        ]
        return sorted(found, key=lambda info: -info.updated)[:limit]


class _Done:
    """A wait that is already over, at less cost than a future."""

    def __await__(self) -> Generator[None, None, None]:
        yield from ()


_DONE = _Done()


class _Claim:
    __slots__ = ("_session", "_store")

    def __init__(self, store: MemoryStore, session: str) -> None:
        self._store = store
        self._session = session

    def append(self, position: int, records: Sequence[AnyRecord]) -> Awaitable[None]:
        log = self._store._journals.get(self._session, [])
        if len(log) != position:
            raise moved(self._session, position, len(log))
        log.extend(records)
        self._store._journals[self._session] = log
        return _DONE

    async def delete(self) -> None:
        self._store._journals.pop(self._session, None)

    async def release(self) -> None:
        if self._store._claims.get(self._session) is self:
            del self._store._claims[self._session]
