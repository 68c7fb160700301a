"""What the studio knows of a session beyond its journal: the title it was given, and where it was forked.

A record would not do: one more at the end of a journal changes how its run stands.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from ferrule.errors import StoreError
from ferrule.journal.store import SessionInfo

Key = tuple[str, float]
"""A session's name and the time of its first record, which tell it from any other in any store."""


class Label(NamedTuple):
    title: str = ""
    parent: str | None = None
    cut: int = 0
    """How many of its parent's records a fork began with."""
    forked: float = 0


def key_of(info: SessionInfo) -> Key:
    return info.id, info.created


class Labels:
    """Every method blocks. Several studios may share the file."""

    def __init__(self, folder: Path) -> None:
        self._path = folder / "studio-labels-1.db"

    @contextmanager
    def _opened(self) -> Iterator[sqlite3.Connection]:
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            self._path.touch(0o600)
            with closing(sqlite3.connect(self._path)) as connection, connection:
                connection.execute("PRAGMA secure_delete = ON")
                connection.execute(
                    "CREATE TABLE IF NOT EXISTS labels "
                    "(session, created, title, parent, cut, forked, PRIMARY KEY (session, created))"
                )
                yield connection
        except (OSError, sqlite3.Error) as error:
            raise StoreError(f"Cannot use {self._path}: {error}. Mend or remove that file.") from error

    def read(self) -> dict[Key, Label]:
        if not self._path.exists():
            return {}
        with self._opened() as connection:
            return {row[:2]: Label(*row[2:]) for row in connection.execute("SELECT * FROM labels")}

    def write(self, key: Key, label: Label) -> None:
        with self._opened() as connection:
            connection.execute("REPLACE INTO labels VALUES (?, ?, ?, ?, ?, ?)", (*key, *label))

    def remove(self, key: Key) -> None:
        if self._path.exists():
            with self._opened() as connection:
                connection.execute("DELETE FROM labels WHERE session = ? AND created = ?", key)
