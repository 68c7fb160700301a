"""Each workspace's checkpoints are in a folder of their own, in the user's data folder."""

import contextlib
import hashlib
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from ferrule.runtime.paths import data_folder

if sys.platform != "win32":  # No command runs there.
    import fcntl


def stores_folder() -> Path:
    return data_folder() / "checkpoints"


def folder_for(root: str) -> Path:
    return stores_folder() / hashlib.sha256(os.fsencode(root)).hexdigest()[:24]


@contextlib.contextmanager
def locked(folder: Path, *, wait: bool = True) -> Iterator[None]:
    """Create the folder, and lock it against other threads and processes.

    The holder may remove the folder, so whoever waited for the lock checks that it is still the same one.
    """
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
            unlock_and_close(fd)


def unlock_and_close(fd: int) -> None:
    fcntl.flock(fd, fcntl.LOCK_UN)  # Closing alone leaves it locked if a forked child has the descriptor too.
    os.close(fd)
