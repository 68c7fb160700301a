"""Journals in one SQLite file, shared safely by many processes and threads."""

from __future__ import annotations

import asyncio
import contextlib
import os
import sqlite3
from collections.abc import Sequence

from ferrule.errors import StoreError
from ferrule.journal.records import AnyRecord, decode_record, encode_record
from ferrule.journal.store import CHILD_MARK, SessionInfo, busy, moved, status_of, title_of
from ferrule.runtime.protected import protect_file, redact
from ferrule.stores import locks
from ferrule.stores.sqlite_file import SqliteFile, store_error

# Neither of the first two changes anything unless the session has the length that the writer expects.
_CREATE = (
    "INSERT OR IGNORE INTO sessions (status, length, updated, name, title, created) VALUES (?, ?, ?, ?, ?, ?)"
)
_EXTEND = "UPDATE sessions SET status = ?, length = ?, updated = ? WHERE name = ? AND length = ?"
_ADD_RECORD = "INSERT INTO records SELECT id, ?, ? FROM sessions WHERE name = ?"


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

    async def read(self, session: str, start: int = 0) -> list[AnyRecord]:
        def read(connection: sqlite3.Connection) -> list[AnyRecord]:
            rows = connection.execute(
                "SELECT length, CAST(record AS BLOB) FROM sessions JOIN records ON session = id "
                "WHERE name = ? AND position >= ? ORDER BY position",
                (session, start),
            ).fetchall()
            if rows and start + len(rows) != rows[0][0]:
                raise StoreError(f"Session {session!r} in {self.path} is corrupt: records are missing.")
            return [decode_record(row[1]) for row in rows]

        return await self._file.submit(read) if os.path.exists(self.path) else []

    async def sessions(
        self, prefix: str = "", *, status: str | None = None, limit: int | None = None, nested: bool = False
    ) -> list[SessionInfo]:
        def select(connection: sqlite3.Connection) -> list[SessionInfo]:
            rows = connection.execute(
                "SELECT name, title, status, length, created, updated FROM sessions "
                "WHERE name >= ? AND name < ? AND status = coalesce(?, status) AND (? OR NOT instr(name, ?)) "
                "ORDER BY updated DESC LIMIT ?",
                (prefix, prefix + "\U0010ffff", status, nested, CHILD_MARK, -1 if limit is None else limit),
            )
            return [SessionInfo(*row) for row in rows]

        return await self._file.submit(select) if os.path.exists(self.path) else []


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

    async def delete(self) -> None:
        def remove(connection: sqlite3.Connection) -> None:
            name = (self._session,)
            connection.execute(
                "DELETE FROM records WHERE session = (SELECT id FROM sessions WHERE name = ?)", name
            )
            connection.execute("DELETE FROM sessions WHERE name = ?", name)

        await self._file.submit(remove, writes=True)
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
