"""What the last scan found at each path. The next scan is compared with it."""

import os
import sqlite3
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec

from ferrule.toolkits.checkpoints.scanning import State, Status

_CACHED_WORKSPACES = 8


class Entry(NamedTuple):
    status: Status
    content: str
    settled: bool
    """False if the file must be read again next time, even if its status is the same."""

    @property
    def state(self) -> State:
        return State(self.status.mode, self.content)


@dataclass
class LastScan:
    at: float
    """0 before the first scan."""
    entries: dict[str, Entry]

    def save(self, db: sqlite3.Connection, at: float, differences: Mapping[str, Entry | None]) -> None:
        """Take in a new scan. None stands for a path that has gone."""
        gone = [path for path, entry in differences.items() if entry is None]
        found = {path: entry for path, entry in differences.items() if entry is not None}
        db.executemany("DELETE FROM files WHERE path = ?", [(os.fsencode(path),) for path in gone])
        rows = [(os.fsencode(path), msgspec.json.encode(entry)) for path, entry in found.items()]
        db.executemany("INSERT OR REPLACE INTO files VALUES (?, ?)", rows)
        db.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", (b"scanned", at))
        for path in gone:
            del self.entries[path]
        self.entries.update(found)
        self.at = at


_cache: dict[Path, LastScan] = {}
"""By the store's folder, the latest used last."""


def load_last_scan(db: sqlite3.Connection, folder: Path) -> LastScan:
    """From memory, unless another process has scanned since."""
    row = db.execute("SELECT value FROM facts WHERE name = ?", (b"scanned",)).fetchone()
    at, last = row[0] if row else 0.0, _cache.pop(folder, None)
    if last is None or last.at != at:
        decode = msgspec.json.Decoder(Entry).decode
        rows = db.execute("SELECT path, entry FROM files")
        last = LastScan(at, {os.fsdecode(path): decode(entry) for path, entry in rows})
    _cache[folder] = last
    for old in list(_cache)[:-_CACHED_WORKSPACES]:
        _cache.pop(old, None)
    return last


def forget_last_scan(folder: Path) -> None:
    _cache.pop(folder, None)
