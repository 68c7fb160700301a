"""One workspace's copies, and the changes that each checkpoint saw, in a SQLite file in the user's data folder."""

import contextlib
import hashlib
import io
import os
import shutil
import sqlite3
import stat
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, NamedTuple

import msgspec

from ferrule.runtime.paths import data_folder
from ferrule.sandbox.git import git_folder_of
from ferrule.toolkits.checkpoints.scanning import (
    FOLDER,
    REBUILDABLE,
    State,
    Status,
    Unlocked,
    has_tracked_files,
    readable,
    scan,
    unsaved,
)

if sys.platform != "win32":  # No command runs there.
    import fcntl

HEARTBEAT_SECONDS = 0.05
DATABASE = "copies-v1.db"
_PART_BYTES = 1 << 20
_REMEMBERED_WORKSPACES = 8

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
    path: str
    since: float
    """It happened between this scan and the one at `seen`."""
    seen: float
    touched: float
    """The file's own change time, or 0 for a deletion."""
    same_inode: bool
    before: State | None
    after: State | None


class Checkpoint(NamedTuple):
    background: bool
    sure: bool
    """It was a sandboxed command that we saw to its end, so its changes are its own."""
    ended: float
    """The last moment at which its command can have run."""
    changes: list[Change]


class _Entry(NamedTuple):
    status: Status
    content: str
    settled: bool
    """False if a further write might leave `status` as it is, because clocks tick slowly."""

    @property
    def state(self) -> State:
        return State(self.status[0], self.content)


@dataclass
class _Index:
    """The last scan, which memory keeps for as long as no other process has scanned."""

    scanned: float = 0.0
    entries: dict[str, _Entry] = field(default_factory=dict)


_indexes: dict[Path, _Index] = {}


def stores_folder() -> Path:
    return data_folder() / "checkpoints"


def folder_for(root: str) -> Path:
    return stores_folder() / hashlib.sha256(os.fsencode(root)).hexdigest()[:24]


@contextlib.contextmanager
def locked(folder: Path, *, wait: bool = True) -> Iterator[None]:
    """Against other threads and processes. The holder may remove the folder."""
    while True:
        for each in (folder.parent.parent, folder.parent, folder):
            each.mkdir(0o700, parents=True, exist_ok=True)
        try:
            fd = os.open(folder, os.O_RDONLY)
        except FileNotFoundError:
            continue
        try:
            fcntl.flock(fd, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
            if folder.exists() and os.path.samestat(os.fstat(fd), folder.stat()):
                yield
                return
        finally:
            let_go(fd)


def let_go(fd: int) -> None:
    fcntl.flock(fd, fcntl.LOCK_UN)  # Closing would not do: a fork may hold a copy.
    os.close(fd)


def is_running(heartbeat: Path) -> bool:
    """Whether the process that opened a checkpoint still holds it."""
    try:
        with heartbeat.open() as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


@contextlib.contextmanager
def open_store(root: str) -> Iterator["Store"]:
    """One transaction, under the workspace's lock."""
    folder = folder_for(root)
    with locked(folder):
        os.close(os.open(folder / DATABASE, os.O_CREAT | os.O_WRONLY, 0o600))
        try:
            with contextlib.closing(sqlite3.connect(folder / DATABASE)) as db, db:
                if not db.execute("PRAGMA user_version").fetchone()[0]:
                    db.executescript(_SCHEMA)
                yield Store(root, folder, db)
                is_held = db.execute("SELECT 1 FROM checkpoints").fetchone()
        except BaseException as error:
            _indexes.pop(folder, None)
            if isinstance(error, sqlite3.Error):
                raise OSError(f"{folder} cannot be used: {error}") from error
            raise
        if not is_held:
            _indexes.pop(folder, None)
            shutil.rmtree(folder)


class Store:
    def __init__(self, root: str, folder: Path, db: sqlite3.Connection) -> None:
        self.root, self.folder, self._db = root, folder, db

    def heartbeat(self, checkpoint: str) -> Path:
        """A file that is locked and touched while the command runs. After a kill, it says when that was."""
        return self.folder / f"{checkpoint}.running"

    def begin(self, checkpoint: str, session: str, *, background: bool, sure: bool) -> int:
        """Returns the descriptor of the heartbeat, to touch while the command runs and then to `let_go`."""
        self._db.execute("INSERT INTO checkpoints VALUES (?, ?, ?, 1, 9e99)", (checkpoint, background, sure))
        self.hold([checkpoint], session)
        heartbeat = os.open(self.heartbeat(checkpoint), os.O_CREAT | os.O_WRONLY, 0o600)
        fcntl.flock(heartbeat, fcntl.LOCK_EX)
        return heartbeat

    def end(self, checkpoint: str) -> None:
        self._db.execute("UPDATE checkpoints SET open = 0, ended = ? WHERE id = ?", (time.time(), checkpoint))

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

    def shrink(self, size: int) -> None:
        """Drop the oldest checkpoints until the file has at most `size` bytes. The latest one stays."""
        closed = self._db.execute("SELECT id FROM checkpoints WHERE NOT open ORDER BY rowid").fetchall()
        used = "(page_count - freelist_count) * page_size"
        pragmas = "pragma_page_count, pragma_freelist_count, pragma_page_size"
        for (checkpoint,) in closed[:-1]:
            if self._db.execute(f"SELECT {used} FROM {pragmas}").fetchone()[0] <= size:
                break
            self._drop([checkpoint])

    def _drop(self, checkpoints: list[str]) -> None:
        contents: set[str] = set()
        for checkpoint in checkpoints:
            key = (checkpoint,)
            contents.update(*self._db.execute("SELECT old, new FROM changes WHERE checkpoint = ?", key))
            self._db.execute("DELETE FROM changes WHERE checkpoint = ?", key)
            self._db.execute("DELETE FROM holders WHERE checkpoint = ?", key)
            self._db.execute("DELETE FROM checkpoints WHERE id = ?", key)
        self._forget(contents)

    def _forget(self, contents: set[str]) -> None:
        """Delete the copies among these that nothing needs."""
        if contents:
            contents = contents - {entry.content for entry in self._index().entries.values()}
            unused = "NOT EXISTS (SELECT 1 FROM changes WHERE old = :it OR new = :it)"
            query = f"DELETE FROM copies WHERE content = :it AND {unused}"
            self._db.executemany(query, [{"it": content} for content in contents])

    def checkpoint(self, id: str) -> Checkpoint | None:
        """None once it has been cleaned up."""
        row = self._db.execute(
            "SELECT background, sure, ended FROM checkpoints WHERE id = ?", (id,)
        ).fetchone()
        rows = self._db.execute("SELECT * FROM changes WHERE checkpoint = ? ORDER BY rowid", (id,))
        changes = [
            Change(
                os.fsdecode(path),
                since,
                seen,
                touched,
                same,
                old and State(was, old),
                new and State(now, new),
            )
            for _, path, since, seen, touched, same, was, old, now, new in rows
        ]
        return Checkpoint(row[0], row[1], row[2], changes) if row else None

    def read(self, content: str) -> Iterator[bytes]:
        rows = self._db.execute("SELECT data FROM copies WHERE content = ? ORDER BY part", (content,))
        return (data for (data,) in rows)

    def left_out(self) -> list[str]:
        return [path for path, entry in self._index().entries.items() if entry.content == REBUILDABLE]

    def departures(self, since: float) -> Iterator[tuple[int, str, float]]:
        """Each rebuildable folder that has left its path, oldest first: its inode, that path and when."""
        rows = self._db.execute("SELECT name, value FROM facts WHERE value >= ? ORDER BY value", (since,))
        for name, last_seen in rows.fetchall():
            if name.startswith(b"left "):
                _, inode, path = os.fsdecode(name).split(" ", 2)
                yield int(inode), os.path.join(self.root, path), last_seen

    def last_use(self, path: str) -> float:
        """When a scan last found that someone else had changed this `.git`, or this `.git/index`."""
        return self._fact(f"used {path}")

    def _fact(self, name: str) -> float:
        row = self._db.execute("SELECT value FROM facts WHERE name = ?", (os.fsencode(name),)).fetchone()
        return float(row[0]) if row else 0.0

    def _note(self, name: str, value: float) -> None:
        self._db.execute("INSERT OR REPLACE INTO facts VALUES (?, ?)", (os.fsencode(name), value))

    def _index(self) -> _Index:
        scanned, index = self._fact("scanned"), _indexes.pop(self.folder, None)
        if index is None or index.scanned != scanned:
            decode = msgspec.json.Decoder(_Entry).decode
            rows = self._db.execute("SELECT path, entry FROM files")
            index = _Index(scanned, {os.fsdecode(path): decode(entry) for path, entry in rows})
        _indexes[self.folder] = index
        for old in list(_indexes)[:-_REMEMBERED_WORKSPACES]:
            _indexes.pop(old, None)
        return index

    def _is_work(self, folder: str) -> bool:
        """The first answer stands. Otherwise a folder's files would seem to come or go with a mark or a `git add`."""
        entries, path = self._index().entries, os.path.relpath(folder, self.root)
        if (known := entries.get(path)) and known.content == REBUILDABLE:
            return False
        inside = (entry for name, entry in entries.items() if name.startswith(path + os.sep)) if known else ()
        return any(entry.content != FOLDER for entry in inside) or has_tracked_files(folder)

    def update(self, budget: int, *, after_restore: bool = False) -> list[str]:
        """Scan, copy what is new, and charge the differences to the commands that are running.

        Returns the files that did not fit in `budget` bytes.
        """
        index, now = self._index(), time.time()
        entries = index.entries
        fresh: dict[str, _Entry | None] = {}
        with Unlocked() as unlocked:
            result = scan(self.root, unlocked, self._is_work)
            too_large = dict.fromkeys(result.beyond(budget))
            for path, status in result.found.items():
                known = entries.get(path)
                if stat.S_ISDIR(status[0]):
                    content = REBUILDABLE if path in result.rebuildable else FOLDER
                elif known and known.settled and known.status == status:
                    too_large.pop(path, None)
                    continue
                else:
                    copied = None if path in too_large else self._copy(path, status)
                    content = copied or unsaved(status[1], status[2])
                if (entry := _Entry(status, content, _is_settled(status, content, now))) != known:
                    fresh[path] = entry
        fresh.update(dict.fromkeys(entries.keys() - result.found.keys()))
        if index.scanned and not after_restore:
            changes = (_change(path, entries.get(path), fresh[path], index.scanned, now) for path in fresh)
            self._charge([change for change in changes if change], now)
            for path, new in fresh.items():
                old = entries.get(path)
                if old and old.content == REBUILDABLE and not (new and new.status[4] == old.status[4]):
                    self._note(f"left {old.status[4]} {path}", index.scanned)
        replaced = {entries.pop(path).content for path in fresh if path in entries}
        entries.update({path: entry for path, entry in fresh.items() if entry})
        gone = [(os.fsencode(path),) for path, entry in fresh.items() if not entry]
        self._db.executemany("DELETE FROM files WHERE path = ?", gone)
        rows = [(os.fsencode(path), msgspec.json.encode(entry)) for path, entry in fresh.items() if entry]
        self._db.executemany("INSERT OR REPLACE INTO files VALUES (?, ?)", rows)
        index.scanned = now
        self._note("scanned", now)
        self._forget(replaced - {FOLDER})
        return list(too_large)

    def _charge(self, changes: list[Change], now: float) -> None:
        running = self._db.execute("SELECT id, background FROM checkpoints WHERE open").fetchall()
        killed = [id for id, _ in running if not is_running(self.heartbeat(id))]
        # Beside a background job, a change is far more likely the work of the command in the foreground.
        foreground = [id for id, background in running if not background]
        for checkpoint in foreground or [id for id, _ in running]:
            rows = (
                (checkpoint, os.fsencode(c.path), *c[1:5], *(c.before or (0, None)), *(c.after or (0, None)))
                for c in changes
            )
            self._db.executemany("INSERT INTO changes VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)
        ended = now if set(foreground) - set(killed) else 0.0
        for checkpoint in killed:
            heartbeat = self.heartbeat(checkpoint)
            last = heartbeat.stat().st_mtime + 2 * HEARTBEAT_SECONDS if heartbeat.exists() else 0.0
            self._db.execute(
                "UPDATE checkpoints SET open = 0, sure = 0, ended = ? WHERE id = ?", (last, checkpoint)
            )
            ended = max(ended, last)
        for stale in self.folder.glob("*.running"):
            if stale.stem not in dict(running):
                stale.unlink()
        if ended != now:
            others = (c.path for c in changes if c.touched > ended and c.after and c.after.content != FOLDER)
            for used in {_part_of_git(path) for path in others} - {None}:
                self._note(f"used {used}", now)

    def _copy(self, path: str, status: Status) -> str | None:
        """The content's hash. None if it cannot be read, or changes meanwhile."""
        try:
            with _open(os.path.join(self.root, path), status) as file:
                head = file.read(min(status[1], _PART_BYTES) + 1)
                if len(head) == status[1] <= _PART_BYTES:
                    content = hashlib.sha256(head).hexdigest()
                    self._db.execute("INSERT OR IGNORE INTO copies VALUES (?, 0, ?)", (content, head))
                    return content
                return self._copy_in_parts(file)
        except OSError:
            return None

    def _copy_in_parts(self, file: IO[bytes]) -> str | None:
        file.seek(0)
        content: str = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
        if self._db.execute("SELECT 1 FROM copies WHERE content = ?", (content,)).fetchone():
            return content
        size, again = file.tell(), hashlib.sha256()
        file.seek(0)
        try:
            for start in range(0, size, _PART_BYTES):
                again.update(data := file.read(min(_PART_BYTES, size - start)))
                self._db.execute("INSERT INTO copies VALUES (?, ?, ?)", (content, start // _PART_BYTES, data))
        finally:
            if again.hexdigest() != content:
                self._db.execute("DELETE FROM copies WHERE content = ?", (content,))
        return content if again.hexdigest() == content else None


def _open(path: str, status: Status) -> IO[bytes]:
    if stat.S_ISLNK(status[0]):
        return io.BytesIO(os.fsencode(os.readlink(path)))
    with contextlib.nullcontext() if status[0] & stat.S_IRUSR else readable(path):
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    # A running job could have swapped a folder on the way for a link, to have a private file copied.
    if os.fstat(fd).st_ino != status[4]:
        os.close(fd)
        raise FileNotFoundError(path)
    return io.FileIO(fd)


def _is_settled(status: Status, content: str, now: float) -> bool:
    if content in (FOLDER, REBUILDABLE):
        return True
    tick = 0.02 if status[3] % 10**9 else 2  # Some file systems keep whole seconds.
    return " " not in content and status[3] / 1e9 < now - tick


def _change(path: str, old: _Entry | None, new: _Entry | None, since: float, now: float) -> Change | None:
    if old and new and (old.state == new.state or (" " in old.content and old.status == new.status)):
        return None
    same_inode = bool(old and new and old.status[4] == new.status[4])
    touched = new.status[3] / 1e9 if new else 0.0
    return Change(
        path, since, now, touched, same_inode, old.state if old else None, new.state if new else None
    )


def _part_of_git(path: str) -> str | None:
    folder = git_folder_of(path)
    return path if folder and path == f"{folder}/index" else folder
