"""One workspace's database: its checkpoints, the changes that each saw, and the sessions that hold them."""

import contextlib
import os
import shutil
import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from ferrule.toolkits.checkpoints.copies import Copies
from ferrule.toolkits.checkpoints.folders import folder_for, locked
from ferrule.toolkits.checkpoints.last_scan import Entry, LastScan, forget_last_scan, load_last_scan
from ferrule.toolkits.checkpoints.scanning import FOLDER, REBUILDABLE, State

DATABASE = "copies-v1.db"

_SCHEMA = """
PRAGMA page_size = 16384;
PRAGMA auto_vacuum = FULL;
BEGIN;
CREATE TABLE copies (content TEXT, part INT, data BLOB, PRIMARY KEY (content, part));
CREATE TABLE files (path BLOB PRIMARY KEY, entry BLOB) WITHOUT ROWID;
CREATE TABLE facts (name BLOB PRIMARY KEY, value);
CREATE TABLE checkpoints (id TEXT PRIMARY KEY, background INT, sure INT, open INT, ended REAL);
CREATE TABLE holders (checkpoint TEXT, session TEXT, PRIMARY KEY (checkpoint, session));
CREATE TABLE changes (
    checkpoint TEXT, path BLOB, since REAL, seen REAL, touched REAL, same_inode INT,
    old_mode INT, old TEXT, new_mode INT, new TEXT
);
CREATE INDEX changes_by_checkpoint ON changes (checkpoint);
CREATE INDEX changes_by_old ON changes (old);
CREATE INDEX changes_by_new ON changes (new);
PRAGMA user_version = 1;
COMMIT;
"""


class Change(NamedTuple):
    """A difference between two scans, at a path relative to the workspace."""

    path: str
    since: float
    """The time of the earlier scan."""
    seen: float
    """The time of the later one."""
    touched: float
    """The file's own change time, or 0 for a deletion."""
    same_inode: bool
    before: State | None
    after: State | None


class Checkpoint(NamedTuple):
    background: bool
    sure: bool
    """Its command ran in the sandbox and in the foreground, and was not killed. So nothing of it ran past `ended`."""
    ended: float
    changes: list[Change]


class Departure(NamedTuple):
    """A dependency folder that was deleted or renamed. If it was renamed, its inode finds it again."""

    inode: int
    path: str
    last_seen: float


@contextlib.contextmanager
def open_store(root: str) -> Iterator["Store"]:
    """One transaction, under the workspace's lock. A store that is left with no checkpoint is removed."""
    folder = folder_for(root)
    with locked(folder):
        os.close(os.open(folder / DATABASE, os.O_CREAT | os.O_WRONLY, 0o600))
        try:
            with contextlib.closing(sqlite3.connect(folder / DATABASE)) as db, db:
                if not db.execute("PRAGMA user_version").fetchone()[0]:
                    db.executescript(_SCHEMA)
                yield Store(root, folder, db)
                is_needed = db.execute("SELECT 1 FROM checkpoints").fetchone()
        except BaseException as error:
            forget_last_scan(folder)  # The transaction was rolled back, and memory may be ahead of it.
            if isinstance(error, sqlite3.Error):
                raise OSError(f"{folder} cannot be used: {error}") from error
            raise
        if not is_needed:
            forget_last_scan(folder)
            shutil.rmtree(folder)


class Store:
    def __init__(self, root: str, folder: Path, db: sqlite3.Connection) -> None:
        self.root, self.folder, self._db = root, folder, db
        self.copies = Copies(db)

    def read(self, content: str) -> Iterator[bytes]:
        """The copy with this hash, in parts. There are none if it has been cleaned up."""
        return self.copies.read(content)

    @property
    def last_scan(self) -> LastScan:
        return load_last_scan(self._db, self.folder)

    def save_scan(self, at: float, differences: Mapping[str, Entry | None]) -> None:
        last = self.last_scan
        replaced = {last.entries[path].content for path in differences if path in last.entries}
        last.save(self._db, at, differences)
        self._delete_unused(replaced - {FOLDER})

    def left_out(self) -> list[str]:
        """The full paths of the dependency folders and caches."""
        entries = self.last_scan.entries.items()
        return [os.path.join(self.root, path) for path, entry in entries if entry.content == REBUILDABLE]

    def begin(self, checkpoint: str, session: str, *, background: bool, sure: bool) -> None:
        self._db.execute("INSERT INTO checkpoints VALUES (?, ?, ?, 1, 9e99)", (checkpoint, background, sure))
        self.hold([checkpoint], session)

    def end(self, checkpoint: str, at: float, *, was_killed: bool = False) -> None:
        query = "UPDATE checkpoints SET open = 0, ended = ?, sure = sure AND NOT ? WHERE id = ?"
        self._db.execute(query, (at, was_killed, checkpoint))

    def open_checkpoints(self) -> dict[str, bool]:
        """Those that have begun and not ended, each with whether its command is a background job."""
        return dict(self._db.execute("SELECT id, background FROM checkpoints WHERE open"))

    def add_changes(self, checkpoint: str, changes: Iterable[Change]) -> None:
        nothing = (0, None)
        rows = (
            (checkpoint, os.fsencode(path), *facts, *(before or nothing), *(after or nothing))
            for path, *facts, before, after in changes
        )
        self._db.executemany("INSERT INTO changes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def checkpoint(self, id: str) -> Checkpoint | None:
        """None once it has been cleaned up."""
        query = "SELECT background, sure, ended FROM checkpoints WHERE id = ?"
        if not (row := self._db.execute(query, (id,)).fetchone()):
            return None
        rows = self._db.execute("SELECT * FROM changes WHERE checkpoint = ? ORDER BY rowid", (id,))
        changes = []
        for _, path, since, seen, touched, same_inode, old_mode, old, new_mode, new in rows:
            before, after = old and State(old_mode, old), new and State(new_mode, new)
            changes.append(Change(os.fsdecode(path), since, seen, touched, same_inode, before, after))
        background, sure, ended = row
        return Checkpoint(background, sure, ended, changes)

    def hold(self, checkpoints: Iterable[str], session: str) -> None:
        self._db.executemany(
            "INSERT OR IGNORE INTO holders SELECT id, ? FROM checkpoints WHERE id = ?",
            [(session, checkpoint) for checkpoint in checkpoints],
        )

    def release(self, checkpoints: Iterable[str], session: str) -> None:
        rows = [(checkpoint, session) for checkpoint in checkpoints]
        self._db.executemany("DELETE FROM holders WHERE checkpoint = ? AND session = ?", rows)
        free = self._db.execute("SELECT id FROM checkpoints EXCEPT SELECT checkpoint FROM holders")
        self._drop([checkpoint for (checkpoint,) in free])

    def shrink_by(self, size: int) -> None:
        """Drop the oldest checkpoints until `size` bytes are free. The latest one stays."""
        wanted = self._used_bytes() - size
        closed = self._db.execute("SELECT id FROM checkpoints WHERE NOT open ORDER BY rowid").fetchall()
        for (checkpoint,) in closed[:-1]:
            if self._used_bytes() <= wanted:
                break
            self._drop([checkpoint])

    def _used_bytes(self) -> int:
        pragmas = "pragma_page_count, pragma_freelist_count, pragma_page_size"
        query = f"SELECT (page_count - freelist_count) * page_size FROM {pragmas}"
        return int(self._db.execute(query).fetchone()[0])

    def _drop(self, checkpoints: list[str]) -> None:
        contents: set[str] = set()
        for checkpoint in checkpoints:
            key = (checkpoint,)
            contents.update(*self._db.execute("SELECT old, new FROM changes WHERE checkpoint = ?", key))
            self._db.execute("DELETE FROM changes WHERE checkpoint = ?", key)
            self._db.execute("DELETE FROM holders WHERE checkpoint = ?", key)
            self._db.execute("DELETE FROM checkpoints WHERE id = ?", key)
        self._delete_unused(contents)

    def _delete_unused(self, contents: set[str]) -> None:
        """The copies of the files that are in the workspace now stay, for the next command."""
        if contents:
            self.copies.delete(contents - {entry.content for entry in self.last_scan.entries.values()})

    def note_departure(self, inode: int, path: str, last_seen: float) -> None:
        self._note(f"left {inode} {path}", last_seen)

    def departures(self, since: float) -> Iterator[Departure]:
        """The oldest first, with full paths."""
        rows = self._db.execute("SELECT name, value FROM facts WHERE value >= ? ORDER BY value", (since,))
        for name, last_seen in rows.fetchall():
            if name.startswith(b"left "):
                _, inode, path = os.fsdecode(name).split(" ", 2)
                yield Departure(int(inode), os.path.join(self.root, path), last_seen)

    def note_use(self, path: str, at: float) -> None:
        """Somebody other than a command has changed this `.git`, or this `.git/index`."""
        self._note(f"used {path}", at)

    def last_use(self, path: str) -> float:
        query = "SELECT value FROM facts WHERE name = ?"
        row = self._db.execute(query, (os.fsencode(f"used {path}"),)).fetchone()
        return float(row[0]) if row else 0.0

    def _note(self, name: str, value: float) -> None:
        self._db.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", (os.fsencode(name), value))
