"""The contents of a workspace's files, each stored once under its SHA-256."""

import contextlib
import hashlib
import io
import os
import sqlite3
import stat
from collections.abc import Iterable, Iterator
from typing import IO

from ferrule.toolkits.checkpoints.scanning import Status, readable

_PART_BYTES = 1 << 20


class Copies:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._db = db

    def add(self, path: str, status: Status) -> str | None:
        """Returns the content's hash, or None if the file cannot be read or changes meanwhile."""
        try:
            with _open(path, status) as file:
                head = file.read(min(status.size, _PART_BYTES) + 1)
                if len(head) == status.size <= _PART_BYTES:
                    content = hashlib.sha256(head).hexdigest()
                    self._db.execute("INSERT OR IGNORE INTO copies VALUES (?, 0, ?)", (content, head))
                    return content
                return self._add_in_parts(file)
        except OSError:
            return None

    def _add_in_parts(self, file: IO[bytes]) -> str | None:
        file.seek(0)
        content: str = hashlib.file_digest(file, "sha256").hexdigest()  # type: ignore[call-overload]
        if self._db.execute("SELECT 1 FROM copies WHERE content = ?", (content,)).fetchone():
            return content
        size, copied = file.tell(), hashlib.sha256()
        file.seek(0)
        try:
            for start in range(0, size, _PART_BYTES):
                copied.update(data := file.read(min(_PART_BYTES, size - start)))
                self._db.execute("INSERT INTO copies VALUES (?, ?, ?)", (content, start // _PART_BYTES, data))
        finally:
            if copied.hexdigest() != content:
                self._db.execute("DELETE FROM copies WHERE content = ?", (content,))
        return content if copied.hexdigest() == content else None

    def read(self, content: str) -> Iterator[bytes]:
        rows = self._db.execute("SELECT data FROM copies WHERE content = ? ORDER BY part", (content,))
        return (data for (data,) in rows)

    def delete(self, contents: Iterable[str]) -> None:
        """Delete these, except any that a checkpoint's changes refer to."""
        unused = "NOT EXISTS (SELECT 1 FROM changes WHERE old = :it OR new = :it)"
        query = f"DELETE FROM copies WHERE content = :it AND {unused}"
        self._db.executemany(query, [{"it": content} for content in contents])


def _open(path: str, status: Status) -> IO[bytes]:
    if stat.S_ISLNK(status.mode):
        return io.BytesIO(os.fsencode(os.readlink(path)))
    with contextlib.nullcontext() if status.mode & stat.S_IRUSR else readable(path):
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    # A running job could have swapped a folder on the way for a link, to have a private file copied.
    if os.fstat(fd).st_ino != status.inode:
        os.close(fd)
        raise FileNotFoundError(path)
    return io.FileIO(fd)
