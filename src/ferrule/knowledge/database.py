"""Transactions on a SQLite file or on Postgres, in one dialect, for the index and for notes. They block.

Each transaction has a connection of its own, so any thread or process may share the data.
"""

import hashlib
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from ferrule.errors import ConfigError, StoreError, needs_extra
from ferrule.runtime.protected import protect_file
from ferrule.stores.sqlite_file import store_error

LOCK_WAIT_SECONDS = 60
AT_ONCE = 500
"""How many values to put in one `IN (...)`."""


class Schema(NamedTuple):
    name: str
    """What it holds, as in "Give the notes a file of their own"."""
    application_id: int
    steps: Sequence[str]
    """The statements that lead to each format from the one before. {serial}, {bytes}, {vector} and {compact}
    stand for what the two databases spell differently."""


class Sql(Protocol):
    """Values are written as ?."""

    has_pgvector: bool

    def run(self, statement: str, *values: Any) -> list[Any]: ...
    def each(self, statement: str, *values: Any) -> Iterable[Any]: ...
    def many(self, statement: str, rows: Iterable[Sequence[Any]]) -> None: ...


class Database(Protocol):
    def exists(self) -> bool: ...

    def transaction(self, *, write: bool = False) -> AbstractContextManager[Sql]:
        """Writers take turns. A reader sees one moment."""

    def claim(self, name: str) -> AbstractContextManager[bool]:
        """Whether this caller alone holds `name`. It never waits, and a killed holder lets go."""


def open_database(location: str | os.PathLike[str], schema: Schema) -> Database:
    if not isinstance(location, str | os.PathLike) or not (text := os.fspath(location)):
        raise ConfigError(f"Give the {schema.name} the path of a SQLite file, or a postgresql:// URL.")
    if text.startswith(("postgresql://", "postgres://")):
        with needs_extra("postgres", f"Keeping the {schema.name} on Postgres"):
            from ferrule.knowledge.postgres import Postgres
        return Postgres(text, schema)
    if "://" in text.removeprefix("sqlite:///") or text == ":memory:":  # Not quoted: it may hold a password.
        raise ConfigError(f"Give the {schema.name} the path of a SQLite file, or a postgresql:// URL.")
    return SqliteFile(Path(text.removeprefix("sqlite:///")).expanduser().absolute(), schema)


def marks(values: Sequence[object]) -> str:
    return ", ".join("?" * len(values))


def in_groups(values: Sequence[Any], size: int = AT_ONCE) -> Iterator[Sequence[Any]]:
    return (values[start : start + size] for start in range(0, len(values), size))


def check_format(where: str, schema: Schema, version: int) -> None:
    if version > len(schema.steps):
        raise StoreError(f"{where} holds {schema.name} in format {version}, which is newer. Upgrade Ferrule.")


class SqliteFile:
    def __init__(self, path: Path, schema: Schema) -> None:
        self.path = path
        self._schema = schema
        protect_file(str(path))

    def exists(self) -> bool:
        return self.path.exists()

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[Sql]:
        try:
            if not self.exists():
                self.path.parent.mkdir(parents=True, exist_ok=True)
                with suppress(FileExistsError):
                    self.path.touch(0o600, exist_ok=False)
            db = sqlite3.connect(self.path, timeout=LOCK_WAIT_SECONDS, isolation_level=None)
            with closing(db), db:
                db.execute("PRAGMA secure_delete = ON")
                is_behind = self._version(db) < len(self._schema.steps)
                db.execute("BEGIN IMMEDIATE" if write or is_behind else "BEGIN")
                if is_behind:
                    self._upgrade(db)
                yield _Sqlite(db)
        except (OSError, sqlite3.Error) as error:
            raise store_error(str(self.path), error) from error

    def _version(self, db: sqlite3.Connection) -> int:
        owner, version, tables = db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
        ).fetchone()
        if owner != self._schema.application_id and (owner or tables):
            raise StoreError(
                f"{self.path} is a database of something else. Give the {self._schema.name} another file."
            )
        check_format(str(self.path), self._schema, version)
        return int(version)

    def _upgrade(self, db: sqlite3.Connection) -> None:
        # AUTOINCREMENT, so that a number that was deleted never comes to mean something else.
        words = {"serial": "INTEGER PRIMARY KEY AUTOINCREMENT", "bytes": "BLOB", "vector": "BLOB"}
        for step in self._schema.steps[self._version(db) :]:
            for statement in step.format(**words, compact="WITHOUT ROWID").split(";"):
                db.execute(statement)
        db.execute(f"PRAGMA application_id = {self._schema.application_id}")
        db.execute(f"PRAGMA user_version = {len(self._schema.steps)}")

    @contextmanager
    def claim(self, name: str) -> Iterator[bool]:
        import filelock

        from ferrule.models.local.weights import cache_folder

        digest = hashlib.sha256(os.fsencode(f"{self.path.resolve()}\0{name}")).hexdigest()[:24]
        lock = filelock.FileLock(cache_folder() / "locks" / digest, thread_local=False)
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            yield False
            return
        except OSError:
            pass  # A claim only saves doing work twice, so a read-only cache may go without.
        try:
            yield True
        finally:
            lock.release()


class _Sqlite:
    has_pgvector = False

    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def run(self, statement: str, *values: Any) -> list[Any]:
        return self._db.execute(statement, values).fetchall()

    def each(self, statement: str, *values: Any) -> Iterable[Any]:
        return self._db.execute(statement, values)

    def many(self, statement: str, rows: Iterable[Sequence[Any]]) -> None:
        self._db.executemany(statement, rows)
