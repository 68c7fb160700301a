"""`database.Database` in a SQLite file."""

import hashlib
import os
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from ferrule.errors import StoreError
from ferrule.knowledge.database import Schema, Sql, check_format
from ferrule.runtime.protected import protect_file
from ferrule.stores.sqlite_file import store_error

LOCK_WAIT_SECONDS = 60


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
