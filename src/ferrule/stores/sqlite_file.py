"""One SQLite file: opening it safely, and running queued work on it without holding up other tasks."""

from __future__ import annotations

import asyncio
import os
import sqlite3
import threading
import time
import weakref
from collections import deque
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from ferrule.errors import StoreError
from ferrule.runtime.threads import on_store_thread, settle
from ferrule.stores.landmarks import HEAD, IS_LANDMARK

T = TypeVar("T")

APPLICATION_ID = 0x4645524C  # "FERL"
LOCK_WAIT_SECONDS = 30

OWNER = "substr(name, 1, instr(name, ':'))"
IS_OUTERMOST = "instr(name, '~') = 0"
_BOOKMARKS = (
    "TABLE bookmarks (session INTEGER PRIMARY KEY, position INTEGER NOT NULL, bookmark TEXT NOT NULL)"
)

# A released migration never changes: add another.
_MIGRATIONS = (
    (
        """CREATE TABLE sessions (
        id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE, title TEXT NOT NULL, status TEXT NOT NULL,
        length INTEGER NOT NULL, created REAL NOT NULL, updated REAL NOT NULL)""",
        """CREATE TABLE records (
        session INTEGER NOT NULL, position INTEGER NOT NULL, record TEXT NOT NULL,
        PRIMARY KEY (session, position))""",
    ),
    (
        f"CREATE {_BOOKMARKS}",
        f"CREATE INDEX latest ON sessions (status, updated) WHERE {IS_OUTERMOST}",
        f"CREATE INDEX owners ON sessions ({OWNER}, status, updated) WHERE {IS_OUTERMOST} AND instr(name, ':')",
        f"CREATE INDEX landmarks ON records (session, {HEAD}) WHERE {IS_LANDMARK}",
    ),
)
SCHEMA_VERSION = len(_MIGRATIONS)

_ADVICE = {
    "SQLITE_FULL": "The disk is full. Free some space, then resume; what was stored before is intact.",
    "SQLITE_IOERR": "The disk may be full or failing. Check it, then resume; what was stored before is intact.",
    "SQLITE_NOTADB": "It is not a SQLite file, or it is corrupt. Choose another path, or restore a backup.",
    "SQLITE_CORRUPT": "The file is corrupt. Restore a backup, or try the sqlite3 shell's .recover on a copy.",
    "SQLITE_BUSY": f"Another program kept it locked for {LOCK_WAIT_SECONDS} s. Close that program and try again.",
}


def store_error(path: str, error: Exception) -> StoreError:
    code = "_".join(getattr(error, "sqlite_errorname", "").split("_")[:2])
    advice = _ADVICE.get(code, "Check the path, its permissions and the free space.")
    return StoreError(f"Cannot use the store {path}: {getattr(error, 'strerror', None) or error}. {advice}")


class _Work(NamedTuple):
    function: Callable[[sqlite3.Connection], Any]
    writes: bool
    future: asyncio.Future[Any]


class SqliteFile:
    """Work runs in the order given. Writes that wait together share one transaction, and so one fsync."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._connection: sqlite3.Connection | None = None
        self._is_snapshot = False
        self._reset()
        _files.add(self)

    def _reset(self) -> None:
        self._queue: deque[_Work] = deque()
        self._queue_lock = threading.Lock()
        self._draining = False
        self._in_use = threading.Lock()

    def submit(
        self, function: Callable[[sqlite3.Connection], T], *, writes: bool = False
    ) -> asyncio.Future[T]:
        """A write that raises `StoreError` must do so before it changes anything."""
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        work = _Work(function, writes, future)
        with self._queue_lock:
            self._queue.append(work)
            idle, self._draining = not self._draining, True
        if idle:
            on_store_thread(self._drain)
        return future

    def ready(self) -> asyncio.Future[None]:
        """Ends when the file is open and all earlier work is done."""
        return self.submit(lambda connection: None)

    def _drain(self) -> None:
        while True:
            with self._queue_lock:
                if not self._queue:
                    self._draining = False
                    return
                batch = [self._queue.popleft()]
                while batch[0].writes and self._queue and self._queue[0].writes:
                    batch.append(self._queue.popleft())
            with self._in_use:
                outcomes = self._run(batch)
            for work, outcome in zip(batch, outcomes, strict=True):
                settle(work.future, *outcome)

    def _run(self, batch: list[_Work]) -> list[tuple[Any, Exception | None]]:
        outcomes: list[tuple[Any, Exception | None]] = []
        try:
            self._connection = connection = self._connection or self._open()
            with connection:
                if batch[0].writes:
                    connection.execute("BEGIN IMMEDIATE")
                for work in batch:
                    try:
                        outcomes.append((work.function(connection), None))
                    except StoreError as refusal:
                        outcomes.append((None, refusal))
        except Exception as error:
            self._disconnect()
            failure = error if isinstance(error, StoreError) else store_error(self.path, error)
            return [(None, StoreError(str(failure))) for _ in batch]
        if self._is_snapshot:  # Whoever can write to the folder may change the file before the next read.
            self._disconnect()
        return outcomes

    @property
    def is_read_only(self) -> bool:
        """Its folder takes no new files, as on a read-only mount."""
        return os.path.exists(self.path) and not os.access(os.path.dirname(self.path), os.W_OK)

    def _open(self) -> sqlite3.Connection:
        has_log, has_index = (os.path.exists(self.path + suffix) for suffix in ("-wal", "-shm"))
        self._is_snapshot = self.is_read_only and not (has_log and has_index)
        return self._open_snapshot(has_log) if self._is_snapshot else self._open_shared()

    def _open_snapshot(self, has_log: bool) -> sqlite3.Connection:
        """Even to read, SQLite would create the log and its index. Without locks it needs neither on disk."""
        options = (
            "mode=ro&vfs=" + ("win32-none" if os.name == "nt" else "unix-none") if has_log else "immutable=1"
        )
        connection = sqlite3.connect(
            f"{Path(self.path).as_uri()}?{options}", uri=True, isolation_level=None, check_same_thread=False
        )
        try:
            connection.execute("PRAGMA locking_mode = EXCLUSIVE")
            if not (version := self._version(connection)):
                raise StoreError(f"{self.path} is empty and its folder is read-only. Check the path.")
            if version < SCHEMA_VERSION:
                _do_without_upgrade(connection)
        except BaseException:
            connection.close()
            raise
        return connection

    def _open_shared(self) -> sqlite3.Connection:
        with _creating:
            if not os.path.exists(self.path):
                os.close(os.open(self.path, os.O_WRONLY | os.O_CREAT, 0o600))  # Conversations are private.
        connection = sqlite3.connect(
            self.path, timeout=LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False
        )
        try:
            # Checked before any write, so that a file that is not ours stays exactly as it is.
            if (version := self._version(connection)) < SCHEMA_VERSION:
                if version and (self.is_read_only or not os.access(self.path, os.W_OK)):
                    _do_without_upgrade(connection)
                else:
                    self._upgrade(connection)
            connection.execute("PRAGMA synchronous = FULL")  # A call's start must outlast a power cut.
            connection.execute("PRAGMA secure_delete = ON")
            # Overwriting the log is cheaper to sync than growing it, so it wraps at 1 MB instead of 4.
            connection.execute("PRAGMA wal_autocheckpoint = 250")
        except BaseException:
            connection.close()
            raise
        return connection

    def _upgrade(self, connection: sqlite3.Connection) -> None:
        _switch_to_wal(connection)
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            for migration in _MIGRATIONS[
                self._version(connection) :
            ]:  # Another process may have been quicker.
                for statement in migration:
                    connection.execute(statement)
            connection.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            connection.execute(f"PRAGMA user_version = {SCHEMA_VERSION}")

    def _version(self, connection: sqlite3.Connection) -> int:
        """0 for an empty file."""
        owner, version, tables = connection.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if owner != APPLICATION_ID and (owner or tables):
            raise StoreError(f"{self.path} is another program's database. Give Ferrule a file of its own.")
        if owner and version > SCHEMA_VERSION:
            raise StoreError(
                f"{self.path} has format {version}, written by a newer Ferrule; "
                f"this one reads up to format {SCHEMA_VERSION}. Upgrade Ferrule to open it."
            )
        return int(version) if tables else 0

    def _disconnect(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            connection.close()

    def close(self) -> None:
        """Fold the write-ahead log into the file. The next use opens it again."""
        with self._in_use:
            self._disconnect()

    def __del__(self) -> None:
        self._disconnect()


def _do_without_upgrade(connection: sqlite3.Connection) -> None:
    """For a file that cannot be written. Queries need the tables, and only go faster with the indexes."""
    connection.execute("PRAGMA temp_store = MEMORY")
    connection.execute(f"CREATE TEMP {_BOOKMARKS}")


def _is_busy(error: Exception) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith("SQLITE_BUSY")


def _switch_to_wal(connection: sqlite3.Connection) -> None:
    """This one statement does not wait for locks, so processes that start together take turns here."""
    deadline = time.monotonic() + LOCK_WAIT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
        except sqlite3.OperationalError as error:
            if not _is_busy(error) or time.monotonic() > deadline:
                raise
            time.sleep(0.01)
        else:
            return


_creating = threading.Lock()
_files: weakref.WeakSet[SqliteFile] = weakref.WeakSet()
_forking: list[SqliteFile] = []


def _close_before_fork() -> None:
    """A child that inherits a connection believes that it holds the parent's locks, which corrupts files."""
    for file in sorted(_files, key=id):
        file._in_use.acquire()
        _forking.append(file)
        file._disconnect()


def _resume_in_parent() -> None:
    while _forking:
        _forking.pop()._in_use.release()


def _restart_in_child() -> None:
    while _forking:
        _forking.pop()._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_close_before_fork, after_in_parent=_resume_in_parent, after_in_child=_restart_in_child
    )
