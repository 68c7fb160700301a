"""Journals that last as long as the process."""

from __future__ import annotations

from collections.abc import Awaitable, Generator, Sequence
from typing import NamedTuple

from ferrule.journal.records import AnyRecord, Rewound, RunStarted
from ferrule.journal.store import CHILD_MARK, SessionInfo, busy, moved, status_of, title_of


class _Marked(NamedTuple):
    bookmark: str
    position: int
    runs: set[str]
    """The ids of those before it."""


class MemoryStore:
    durable = False

    def __init__(self) -> None:
        self._journals: dict[str, list[AnyRecord]] = {}
        self._claims: dict[str, _Claim] = {}
        self._marked: dict[str, _Marked] = {}

    async def claim(self, session: str) -> _Claim:
        claim = _Claim(self, session)
        if self._claims.setdefault(session, claim) is not claim:  # Atomic, also between threads.
            raise busy(session)
        return claim

    async def read(self, session: str, start: int = 0) -> list[AnyRecord]:
        return self._journals.get(session, [])[start:]

    async def read_between(self, session: str, start: int, stop: int) -> list[AnyRecord]:
        return self._journals.get(session, [])[start:stop]

    async def read_from_bookmark(self, session: str) -> tuple[str | None, list[AnyRecord]]:
        marked = self._marked.get(session)
        bookmark, start = (marked.bookmark, marked.position) if marked else (None, 0)
        return bookmark, await self.read(session, start)

    async def set_bookmark(self, session: str, position: int, bookmark: str) -> None:
        last = self._marked.get(session) or _Marked("", 0, set())
        passed = self._journals[session][last.position : position]
        last.runs.update(record.run for record in passed if isinstance(record, RunStarted))
        self._marked[session] = _Marked(bookmark, position, last.runs)

    async def may_have_run(self, session: str, run: str) -> bool:
        marked = self._marked.get(session) or _Marked("", 0, set())
        later = await self.read(session, marked.position)
        return run in marked.runs or any(isinstance(one, RunStarted) and one.run == run for one in later)

    async def rewinds(self, session: str) -> list[tuple[int, Rewound]]:
        return [(at, one) for at, one in enumerate(await self.read(session)) if isinstance(one, Rewound)]

    async def may_be_users(self, user: str) -> list[str]:
        return [info.id for info in await self.sessions()]

    async def info(self, session: str) -> SessionInfo | None:
        return _info(session, log) if (log := self._journals.get(session)) else None

    async def sessions(
        self, prefix: str = "", *, status: str | None = None, limit: int | None = None, nested: bool = False
    ) -> list[SessionInfo]:
        found = [
            (name, log)
            for name, log in self._journals.copy().items()
            if name.startswith(prefix)
            and status in (None, status_of(log[-1]))
            and (nested or CHILD_MARK not in name)
        ]
        return [_info(name, log) for name, log in sorted(found, key=lambda one: -one[1][-1].at)[:limit]]


def _info(name: str, log: list[AnyRecord]) -> SessionInfo:
    return SessionInfo(name, title_of(log[0]), status_of(log[-1]), len(log), log[0].at, log[-1].at)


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

    async def overwrite(self, position: int, record: AnyRecord) -> None:
        self._store._journals[self._session][position] = record

    async def delete(self) -> None:
        self._store._journals.pop(self._session, None)
        self._store._marked.pop(self._session, None)

    async def release(self) -> None:
        if self._store._claims.get(self._session) is self:
            del self._store._claims[self._session]
