"""Outcomes by a key, on disk, so that memory stays flat."""

import sqlite3

import msgspec

from ferrule.batch.results import Outcome


class DiskMap:
    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)  # A temporary file that goes at `close`.
        self._db.execute("CREATE TABLE outcomes (key TEXT PRIMARY KEY, line BLOB)")

    def reserve(self, key: str) -> bool:
        """False if the key is there already."""
        return self._db.execute("INSERT OR IGNORE INTO outcomes VALUES (?, NULL)", (key,)).rowcount == 1

    def put(self, key: str, outcome: Outcome) -> None:
        self._db.execute("INSERT OR REPLACE INTO outcomes VALUES (?, ?)", (key, msgspec.json.encode(outcome)))

    def get(self, key: str) -> Outcome | None:
        found = self._db.execute("SELECT line FROM outcomes WHERE key = ?", (key,)).fetchone()
        return msgspec.json.decode(found[0], type=Outcome) if found and found[0] else None

    def close(self) -> None:
        self._db.close()
