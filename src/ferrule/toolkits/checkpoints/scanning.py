"""Everything in a workspace, by what `stat` says of it."""

import contextlib
import os
import stat
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import msgspec

from ferrule.runtime.paths import data_folder
from ferrule.runtime.protected import protected_files
from ferrule.sandbox.git import has_tracked_files
from ferrule.sandbox.rebuildable import CACHES, is_rebuildable

MAX_ENTRIES = 500_000

FOLDER = "folder"
REBUILDABLE = "rebuildable"
UNSAVED = "unsaved"


class Status(msgspec.Struct, frozen=True, array_like=True, gc=False):
    """What `stat` says of a path. If it is the same as before, so is the content."""

    mode: int
    size: int
    modified_ns: int
    changed_ns: int
    inode: int


class State(NamedTuple):
    """What is at a path. None stands for nothing."""

    mode: int
    content: str
    """The SHA-256 of a file or of a link's target; else `FOLDER`, `REBUILDABLE` or a text from `unsaved`."""


def unsaved(size: int, modified_ns: int) -> str:
    """Stands for a content of which there is no copy."""
    return f"{UNSAVED} {size} {modified_ns}"


class TooManyFiles(OSError):
    def __str__(self) -> str:
        return f"it holds over {MAX_ENTRIES:,} files"


@contextlib.contextmanager
def readable(path: str) -> Iterator[None]:
    """Make a file readable while it is being opened. Any longer, and a scan of its hard links would see that mode."""
    with Unlocked() as unlocked:
        unlocked.open_up(path, os.R_OK)
        yield


class Unlocked:
    """Lends the owner rights that a `chmod` took away. On exit, each path in `modes` gets that mode."""

    def __init__(self) -> None:
        self.modes: dict[str, int] = {}

    def open_up(self, path: str, rights: int) -> None:
        if not os.access(path, rights) and not os.path.islink(path):
            with contextlib.suppress(OSError):
                mode = os.lstat(path).st_mode
                os.chmod(path, stat.S_IMODE(mode) | rights << 6)
                self.modes.setdefault(path, mode)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for path in sorted(self.modes, reverse=True):
            with contextlib.suppress(OSError):
                if stat.S_IFMT(os.lstat(path).st_mode) == stat.S_IFMT(self.modes[path]):
                    os.chmod(path, stat.S_IMODE(self.modes[path]))


@dataclass
class Scan:
    found: dict[str, Status] = field(default_factory=dict)
    """By path from the root. Pipes, sockets and devices have no content, and are left out."""
    rebuildable: set[str] = field(default_factory=set)
    """Folders that were not entered."""

    def too_large(self, budget: int) -> list[str]:
        """The largest files, without which the rest take at most `budget` bytes."""
        excess = sum(status.size for status in self.found.values()) - budget
        largest = []
        for path in sorted(self.found, key=lambda path: -self.found[path].size) if excess > 0 else ():
            largest.append(path)
            if (excess := excess - self.found[path].size) <= 0:
                break
        return largest


def scan(root: str, unlocked: Unlocked, holds_work: Callable[[str], bool] = has_tracked_files) -> Scan:
    """Links are never followed. Ferrule's own data is left out: restoring a journal would undo the rewind.

    A folder that looks rebuildable is entered after all if `holds_work` says so.
    """
    result = Scan()
    found, start = result.found, len(os.path.join(root, ""))
    data = os.path.realpath(data_folder())
    ours = {data, os.path.join(data, "checkpoints"), *protected_files()}
    pending = [root]
    while pending:
        folder = pending.pop()
        entries = [] if folder != root and is_rebuildable(folder) else _entries(folder, unlocked)
        if folder != root and is_rebuildable(folder, [entry.name for entry in entries]):
            if os.path.basename(folder) in CACHES or not holds_work(folder):
                result.rebuildable.add(folder[start:])
                continue
            entries = _entries(folder, unlocked)
        for entry in entries:
            try:
                status = entry.stat(follow_symlinks=False)
            except OSError:
                continue
            mode, path = status.st_mode, entry.path
            if path in ours:
                continue
            if stat.S_ISREG(mode) or stat.S_ISLNK(mode):
                times = status.st_mtime_ns, status.st_ctime_ns
                found[path[start:]] = Status(mode, status.st_size, *times, status.st_ino)
            elif stat.S_ISDIR(mode):
                found[path[start:]] = Status(mode, 0, 0, status.st_ctime_ns, status.st_ino)
                pending.append(path)
        if len(found) > MAX_ENTRIES:
            raise TooManyFiles
    return result


def _entries(folder: str, unlocked: Unlocked) -> list[os.DirEntry[str]]:
    unlocked.open_up(folder, os.R_OK | os.X_OK)
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except OSError:
        return []
