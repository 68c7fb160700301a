"""Answers that no longer fit their row. They were paid for, so they are kept, and used when a row asks the same."""

import os
import sqlite3
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

from ferrule.batch.results import Outcome

_TABLES = """
CREATE TABLE IF NOT EXISTS answers (id INTEGER PRIMARY KEY, line BLOB NOT NULL);
CREATE TEMP TABLE fitting (key TEXT, id INTEGER, PRIMARY KEY (key, id)) WITHOUT ROWID;
CREATE TEMP TABLE taken (id INTEGER PRIMARY KEY);
"""


class ReplacedAnswers:
    """An answer is stored here before it leaves the output, and removed only once it is back there.

    Each is a line of the results format. `key_of` names the request of a row in the job at hand.
    """

    def __init__(self, path: str, job: str, key_of: Callable[[Mapping[str, Any]], str | None]) -> None:
        self._path, self._job, self._key_of = path, job, key_of
        self._db: sqlite3.Connection | None = None
        self._has_fitting = False
        if os.path.exists(path):
            for id, line in self._open().execute("SELECT id, line FROM answers"):
                self._offer(id, msgspec.json.decode(line, type=Outcome))

    def _open(self) -> sqlite3.Connection:
        if self._db is None:
            self._db = sqlite3.connect(self._path, check_same_thread=False)
            self._db.executescript(_TABLES)
        return self._db

    def _offer(self, id: int | None, outcome: Outcome) -> None:
        if outcome.job == self._job and (key := self._key_of(outcome.input)):
            self._open().execute("INSERT INTO fitting VALUES (?, ?)", (key, id))
            self._has_fitting = True

    def keep(self, outcome: Outcome) -> None:
        added = self._open().execute("INSERT INTO answers (line) VALUES (?)", (msgspec.json.encode(outcome),))
        self._offer(added.lastrowid, outcome)

    def take(self, row: Mapping[str, Any]) -> Outcome | None:
        """Each answer is given out once."""
        if not self._has_fitting:
            return None
        db, key = self._open(), self._key_of(row)
        query = (
            "SELECT id, line FROM fitting JOIN answers USING (id) WHERE key = ? ORDER BY fitting.id LIMIT 1"
        )
        for id, line in db.execute(query, (key,)).fetchall():
            db.execute("DELETE FROM fitting WHERE key = ? AND id = ?", (key, id))
            db.execute("INSERT INTO taken VALUES (?)", (id,))
            return msgspec.json.decode(line, type=Outcome)
        return None

    def save(self) -> None:
        if self._db is not None:
            self._db.commit()

    def forget_taken(self) -> None:
        if self._db is not None:
            self._db.execute("DELETE FROM answers WHERE id IN (SELECT id FROM taken)")
            self._db.commit()

    def close(self) -> None:
        if self._db is not None:
            self._db.rollback()
            is_empty = not self._db.execute("SELECT 1 FROM answers LIMIT 1").fetchall()
            self._db.close()
            if is_empty:
                os.remove(self._path)
