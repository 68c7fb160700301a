"""Notes in a database. Everything here blocks.

A notebook is a name together with an owner, which is "" where it belongs to no one user. A note also knows its
author, so that erasing a user reaches what they wrote in a shared notebook.
"""

import os
import time
from collections.abc import Iterable
from typing import NamedTuple

from msgspec import Struct

from ferrule.knowledge.database import Schema
from ferrule.knowledge.opening import open_database

APPLICATION_ID = 0x4645524E  # "FERN"

_TABLE = """CREATE TABLE ferrule_notes (
    id {serial}, owner text NOT NULL, notebook text NOT NULL, author text, text text NOT NULL,
    created float8 NOT NULL, embedder text, vector {bytes});
    CREATE INDEX ferrule_notes_notebook ON ferrule_notes (owner, notebook);
    CREATE INDEX ferrule_notes_author ON ferrule_notes (author)"""
_SQLITE_STEPS = [
    """CREATE TABLE notes (
    id {serial}, notebook TEXT NOT NULL, text TEXT NOT NULL, created REAL NOT NULL, UNIQUE (notebook, text))""",
    f"""{_TABLE};
    UPDATE sqlite_sequence SET name = 'ferrule_notes' WHERE name = 'notes';
    INSERT INTO ferrule_notes (id, owner, notebook, text, created) SELECT id, '', notebook, text, created FROM notes;
    DROP TABLE notes""",
]
_IN_NOTEBOOK = "FROM ferrule_notes WHERE owner = ? AND notebook = ?"


class Note(Struct, frozen=True):
    id: int
    notebook: str
    text: str
    created: float
    """Seconds since 1970."""


class Notebook(NamedTuple):
    owner: str
    name: str


class Notebooks:
    def __init__(self, location: str | os.PathLike[str]) -> None:
        steps = [_TABLE] if str(location).startswith("postgres") and "://" in str(location) else _SQLITE_STEPS
        self.database = open_database(location, Schema("notes", APPLICATION_ID, steps))

    def add(self, notebook: Notebook, author: str | None, text: str, room: int) -> tuple[int | None, bool]:
        """The note's number, and whether it is new. No number if the notebook has `room` notes already."""
        with self.database.transaction(write=True) as sql:
            if found := sql.run(f"SELECT id {_IN_NOTEBOOK} AND text = ?", *notebook, text):
                return found[0][0], False
            if sql.run(f"SELECT count(*) {_IN_NOTEBOOK}", *notebook)[0][0] >= room:
                return None, False
            sql.run(
                "INSERT INTO ferrule_notes (owner, notebook, author, text, created) VALUES (?, ?, ?, ?, ?)",
                *(*notebook, author, text, time.time()),
            )
            return sql.run(f"SELECT max(id) {_IN_NOTEBOOK}", *notebook)[0][0], True

    def notes(self, notebook: Notebook) -> list[Note]:
        """Newest first."""
        return self._select(_IN_NOTEBOOK, *notebook)

    def notes_by(self, author: str) -> list[Note]:
        return self._select("FROM ferrule_notes WHERE author = ?", author)

    def _select(self, where: str, *values: str) -> list[Note]:
        if not self.database.exists():
            return []
        with self.database.transaction() as sql:
            rows = sql.run(f"SELECT id, notebook, text, created {where} ORDER BY id DESC", *values)
        return [Note(*row) for row in rows]

    def remove(self, notebook: Notebook, id: int) -> str | None:
        """The text that it had."""
        with self.database.transaction(write=True) as sql:
            found = sql.run(f"SELECT text {_IN_NOTEBOOK} AND id = ?", *notebook, id)
            sql.run(f"DELETE {_IN_NOTEBOOK} AND id = ?", *notebook, id)
        return found[0][0] if found else None

    def erase(self, notes: Iterable[Note]) -> None:
        if self.database.exists():
            with self.database.transaction(write=True) as sql:
                sql.many("DELETE FROM ferrule_notes WHERE id = ?", ([note.id] for note in notes))

    def vectors(self, notebook: Notebook, embedder: str) -> dict[int, bytes]:
        with self.database.transaction() as sql:
            return dict(sql.run(f"SELECT id, vector {_IN_NOTEBOOK} AND embedder = ?", *notebook, embedder))

    def store_vectors(self, embedder: str, vectors: dict[int, bytes]) -> None:
        with self.database.transaction(write=True) as sql:
            rows = ((embedder, vector, id) for id, vector in vectors.items())
            sql.many("UPDATE ferrule_notes SET embedder = ?, vector = ? WHERE id = ?", rows)
