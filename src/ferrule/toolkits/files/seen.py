"""What each session last saw of each file, so that someone else's change is not overwritten."""

import os
import threading
from collections import OrderedDict
from functools import partial
from typing import IO, TypeAlias

from ferrule.toolkits.files.disk import digest, size_of
from ferrule.tools.context import RunContext

MAX_SESSIONS = 1000
MAX_FILES = 1000
MAX_HASHED_BYTES = 16 << 20

Version: TypeAlias = str | tuple[int, int, int] | None
"""None means that the file does not exist."""


def version_of(file: IO[bytes] | None) -> Version:
    """A hash, since file times are too coarse to show every write. A large file is judged by its times instead."""
    if file is None:
        return None
    if size_of(file) <= MAX_HASHED_BYTES:
        return digest(file)
    status = os.fstat(file.fileno())
    return status.st_ino, status.st_size, status.st_mtime_ns


class SeenFiles:
    def __init__(self) -> None:
        self._versions: OrderedDict[str, Version] = OrderedDict()

    def note(self, path: str, version: Version) -> None:
        with _lock:
            self._versions.pop(path, None)
            if version is not None:
                self._versions[path] = version
            if len(self._versions) > MAX_FILES:
                self._versions.popitem(last=False)

    def knows(self, path: str) -> bool:
        return path in self._versions

    def is_stale(self, path: str, version: Version) -> bool:
        return version is not None and self._versions.get(path, version) != version


_sessions: OrderedDict[str, SeenFiles] = OrderedDict()
_lock = threading.Lock()


def seen_by(context: RunContext, outside_runs: SeenFiles) -> SeenFiles:
    session = context.session
    if session is None:
        return outside_runs
    with _lock:
        known = _sessions.pop(session, None)
        seen = _sessions[session] = known or SeenFiles()
        if len(_sessions) > MAX_SESSIONS:
            _sessions.popitem(last=False)
    # Asked on every call: a paused session is discarded by a later run than the one that began it.
    context.on_discard(partial(_forget, session))
    return seen


def _forget(session: str) -> None:
    with _lock:
        _sessions.pop(session, None)


def _unlock_after_fork() -> None:
    global _lock
    _lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_unlock_after_fork)
