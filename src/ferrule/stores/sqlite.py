"""Journals in one SQLite file, shared safely by many processes and threads."""

from __future__ import annotations

import asyncio
import contextlib
import os
import sqlite3
import sys
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

from ferrule.errors import StoreError
from ferrule.journal.records import AnyRecord, Rewound, decode_record, encode_record
from ferrule.journal.store import STATUSES, SessionInfo, busy, moved, status_of, title_of
from ferrule.runtime.protected import protect_file, redact
from ferrule.stores import landmarks, locks
from ferrule.stores.landmarks import HEAD, IS_LANDMARK
from ferrule.stores.sqlite_file import IS_OUTERMOST, OWNER, SqliteFile, store_error

T = TypeVar("T")

# Neither of the first two changes anything unless the session has the length that the writer expects.
_CREATE = (
    "INSERT OR IGNORE INTO sessions (status, length, updated, name, title, created) VALUES (?, ?, ?, ?, ?, ?)"
)
_EXTEND = "UPDATE sessions SET status = ?, length = ?, updated = ? WHERE name = ? AND length = ?"
_ADD_RECORD = "INSERT INTO records SELECT id, ?, ? FROM sessions WHERE name = ?"
_SET_BOOKMARK = "INSERT OR REPLACE INTO bookmarks SELECT id, ?, ? FROM sessions WHERE name = ?"

_ID = "(SELECT id FROM sessions WHERE name = ?)"
_INFOS = "SELECT name, title, status, length, created, updated FROM sessions WHERE"
_BOOKMARK = f"SELECT bookmark, position FROM bookmarks WHERE session = {_ID}"
_READ = """
    SELECT length, CAST(record AS BLOB) FROM sessions JOIN records ON session = id
    WHERE name = ? AND position >= ? AND position < ? ORDER BY position"""
_LANDMARKS = f"FROM records WHERE session = {_ID} AND {IS_LANDMARK} AND {HEAD} >= ? AND {HEAD} < ?"
_USERS = f"""
    SELECT name FROM sessions WHERE {IS_OUTERMOST}
    AND id IN (SELECT session FROM records WHERE {IS_LANDMARK} AND instr(record, ?)) ORDER BY updated DESC"""


class SqliteStore:
    durable = True

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.path.realpath(os.path.expanduser(path))
        self._lock_path = self.path + "-lock"
        self._file = SqliteFile(self.path)
        self._checked = False
        for suffix in ("", "-wal", "-shm", "-lock"):
            protect_file(self.path + suffix)

    def __repr__(self) -> str:
        return f"SqliteStore({self.path!r})"

    @property
    def is_read_only(self) -> bool:
        """Its sessions can be listed and read, but not claimed."""
        return self._file.is_read_only

    def close(self) -> None:
        """Leave everything in the one file, ready to copy. The store can still be used."""
        self._file.close()

    async def claim(self, session: str) -> _Claim:
        try:
            if not self._checked:
                os.makedirs(os.path.dirname(self.path), exist_ok=True)
                await self._file.ready()  # No lock file beside a file that is not ours.
                self._checked = True
            if not locks.acquire(self._lock_path, session):
                raise busy(session)
        except OSError as error:
            if self.is_read_only:
                raise StoreError(
                    f"The store {self.path} is in a read-only folder, so its sessions can only be read. "
                    "To go on with one, use: ferrule sessions copy"
                ) from error
            raise store_error(self.path, error) from error
        return _Claim(self._file, self._lock_path, session)

    async def _select(self, sql: str, *values: object) -> list[Any]:
        return await self._ask(lambda connection: connection.execute(sql, values).fetchall(), [])

    async def _ask(self, question: Callable[[sqlite3.Connection], T], without_file: T) -> T:
        return await self._file.submit(question) if os.path.exists(self.path) else without_file

    def _records(
        self, connection: sqlite3.Connection, session: str, start: int, stop: int
    ) -> list[AnyRecord]:
        rows = connection.execute(_READ, (session, start, stop)).fetchall()
        if rows and start + len(rows) != min(rows[0][0], stop):
            raise StoreError(f"Session {session!r} in {self.path} is corrupt: records are missing.")
        return [decode_record(row[1]) for row in rows]

    async def read(self, session: str, start: int = 0) -> list[AnyRecord]:
        return await self.read_between(session, start, sys.maxsize)

    async def read_between(self, session: str, start: int, stop: int) -> list[AnyRecord]:
        return await self._ask(lambda connection: self._records(connection, session, start, stop), [])

    async def read_from_bookmark(self, session: str) -> tuple[str | None, list[AnyRecord]]:
        def read(connection: sqlite3.Connection) -> tuple[str | None, list[AnyRecord]]:
            bookmark, start = connection.execute(_BOOKMARK, (session,)).fetchone() or (None, 0)
            return bookmark, self._records(connection, session, start, sys.maxsize)

        return await self._ask(read, (None, []))

    async def set_bookmark(self, session: str, position: int, bookmark: str) -> None:
        values = (position, bookmark, session)
        await self._file.submit(
            lambda connection: connection.execute(_SET_BOOKMARK, values).close(), writes=True
        )

    async def may_have_run(self, session: str, run: str) -> bool:
        return bool(
            await self._select(f"SELECT 1 {_LANDMARKS} LIMIT 1", session, *landmarks.starts_of_run(run))
        )

    async def rewinds(self, session: str) -> list[tuple[int, Rewound]]:
        rows = await self._select(f"SELECT position, record {_LANDMARKS}", session, *landmarks.REWINDS)
        return [(position, cast(Rewound, decode_record(line))) for position, line in sorted(rows)]

    async def may_be_users(self, user: str) -> list[str]:
        return [row[0] for row in await self._select(_USERS, landmarks.user_field(user))]

    async def info(self, session: str) -> SessionInfo | None:
        rows = await self._select(f"{_INFOS} name = ?", session)
        return SessionInfo(*rows[0]) if rows else None

    async def sessions(
        self, prefix: str = "", *, status: str | None = None, limit: int | None = None, nested: bool = False
    ) -> list[SessionInfo]:
        # With every status named, SQLite takes only the latest of each from the index.
        values = [*STATUSES] if status is None else [status]
        where = f"status IN ({', '.join('?' * len(values))})" + ("" if nested else f" AND {IS_OUTERMOST}")
        if landmarks.is_owner(prefix) and not nested:
            where, values = f"{where} AND instr(name, ':') AND {OWNER} = ?", [*values, prefix]
        elif prefix:  # The + has SQLite go by the name, and not by the status.
            where, values = (
                f"+{where} AND name >= ? AND name < ?",
                [*values, *landmarks.starting_with(prefix)],
            )
        sql = f"{_INFOS} {where} ORDER BY updated DESC LIMIT ?"
        return [SessionInfo(*row) for row in await self._select(sql, *values, -1 if limit is None else limit)]


class _Claim:
    def __init__(self, file: SqliteFile, lock_path: str, session: str) -> None:
        self._file = file
        self._lock_path = lock_path
        self._session = session
        self._last_write: asyncio.Future[None] | None = None
        self._released = False

    def append(self, position: int, records: Sequence[AnyRecord]) -> asyncio.Future[None]:
        name, first, last = self._session, records[0], records[-1]
        rows = [(at, encode_record(record), name) for at, record in enumerate(records, position)]
        after = (status_of(last), position + len(rows), last.at, name)
        values: tuple[object, ...]
        if position:
            statement, values = _EXTEND, (*after, position)
        else:
            statement, values = _CREATE, (*after, redact(title_of(first)), first.at)

        def write(connection: sqlite3.Connection) -> None:
            if not connection.execute(statement, values).rowcount:
                found = connection.execute("SELECT length FROM sessions WHERE name = ?", (name,)).fetchone()
                raise moved(name, position, found[0] if found else 0)
            connection.executemany(_ADD_RECORD, rows)

        self._last_write = self._file.submit(write, writes=True)
        return self._last_write

    async def overwrite(self, position: int, record: AnyRecord) -> None:
        name, line = self._session, encode_record(record)

        def write(connection: sqlite3.Connection) -> None:
            connection.execute(
                f"UPDATE records SET record = ? WHERE session = {_ID} AND position = ?",
                (line, name, position),
            )
            if not position:
                connection.execute(
                    "UPDATE sessions SET title = ? WHERE name = ?", (redact(title_of(record)), name)
                )

        await self._erase(write)

    async def delete(self) -> None:
        def remove(connection: sqlite3.Connection) -> None:
            name = (self._session,)
            connection.execute(f"DELETE FROM records WHERE session = {_ID}", name)
            connection.execute(f"DELETE FROM bookmarks WHERE session = {_ID}", name)
            connection.execute("DELETE FROM sessions WHERE name = ?", name)

        await self._erase(remove)

    async def _erase(self, write: Callable[[sqlite3.Connection], None]) -> None:
        await self._file.submit(write, writes=True)
        # secure_delete has zeroed the pages, but the write-ahead log still holds their old copies.
        await self._file.submit(
            lambda connection: connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()
        )

    async def release(self) -> None:
        if self._released:
            return
        self._released = True
        try:
            if self._last_write is not None and (self._last_write.cancelled() or not self._last_write.done()):
                with contextlib.suppress(StoreError):
                    await self._file.ready()
        finally:
            locks.release(self._lock_path, self._session)
