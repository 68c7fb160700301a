"""What a session's commands share: a /tmp with a home folder in it, a loopback interface and a proxy."""

import atexit
import os
import shutil
import socket
import stat
import sys
import tempfile
import threading
import time
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from ferrule.runtime.hosts import Site, is_local
from ferrule.sandbox.loopback import Loopback, listening_ports
from ferrule.sandbox.proxy import Proxy

MAX_IDLE = 64
HOME = "sandbox-home"
_PREFIX = "ferrule-sandbox-"
_UNCLAIMED_SECONDS = 60

if sys.platform != "win32":  # No command runs there.
    import fcntl


class SessionSandbox:
    """Each part is created when a command first needs it, on that command's thread."""

    def __init__(self, sites: Sequence[Site]) -> None:
        self.proxy = Proxy(sites)
        self.users = 0
        """Commands that are running."""
        self._lock = threading.Lock()
        self._folder: Path | None = None
        self._loopback: Loopback | None = None
        self._forwarded: set[int] = set()
        self._proxy_port = 0
        self._claims: list[int] = []

    @contextmanager
    def in_use(self) -> Iterator[None]:
        with self._lock:
            self.users += 1
        try:
            yield
        finally:
            with self._lock:
                self.users -= 1

    def folder(self, crates: Path | None) -> Path:
        """Commands can write only to `tmp` in it. A new home folder gets a link to `crates`."""
        with self._lock:
            if self._folder is None or not (self._folder / "tmp").is_dir():
                _remove_abandoned()
                self._folder = Path(os.path.realpath(tempfile.mkdtemp(prefix=_PREFIX)))
                self._claims.append(_claim(self._folder))
                (self._folder / "tmp" / HOME).mkdir(parents=True)
                if crates and os.path.isdir(crates):
                    (cargo := self._folder / "tmp" / HOME / ".cargo").mkdir()
                    (cargo / "registry").symlink_to(crates)
            return self._folder

    def enter_loopback(self, bubblewrap: str, nsenter: str) -> list[str]:
        """On Linux: the start of a command line that runs in the session's network."""
        with self._lock:
            if self._loopback is None:
                self._loopback = Loopback(bubblewrap, nsenter)
                self.proxy.serve(self._loopback.proxy_listener)
            for site in filter(lambda site: is_local(site.host), self.proxy.sites):
                if ports := ({site.port} if site.port else listening_ports()) - self._forwarded:
                    self._forwarded |= ports
                    for listener in self._loopback.listen(sorted(ports)):
                        self.proxy.forward(listener, site.host)
            return self._loopback.enter

    def proxy_port(self) -> int:
        """On macOS, which has no network namespaces: the proxy's port on the machine's own loopback."""
        with self._lock:
            if not self._proxy_port:
                listener = socket.create_server(("127.0.0.1", 0))
                self._proxy_port = listener.getsockname()[1]
                self.proxy.serve(listener)
            return self._proxy_port

    def close(self) -> None:
        with self._lock:
            folder, loopback, self._folder, self._loopback = self._folder, self._loopback, None, None
            self._forwarded, self._proxy_port = set(), 0
        self.proxy.close()
        if loopback is not None:
            loopback.close()
        if folder is not None:
            _remove(folder)
        while self._claims:
            os.close(self._claims.pop())


def _claim(folder: Path) -> int:
    """A lock that lasts as long as this process, however that ends."""
    fd = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        os.close(fd)
        raise
    return fd


@cache
def _remove_abandoned() -> None:
    """Remove the folders that killed processes left. Each process does this once."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        with suppress(OSError):
            status = folder.lstat()
            if status.st_uid == os.getuid() and status.st_mtime < time.time() - _UNCLAIMED_SECONDS:
                os.close(_claim(folder))
                _remove(folder)


def _remove(folder: Path) -> None:
    for parent, folders, _ in os.walk(folder):  # Go's module cache is read-only.
        for path in (os.path.join(parent, name) for name in folders):
            with suppress(OSError):
                if not os.path.islink(path):
                    os.chmod(path, stat.S_IRWXU)
    shutil.rmtree(folder, ignore_errors=True)


_all: dict[Hashable, SessionSandbox] = {}
"""The one used longest ago comes first."""
_lock = threading.Lock()


def session_sandbox(key: Hashable, sites: Sequence[Site]) -> SessionSandbox:
    with _lock:
        shared = _all[key] = _all.pop(key) if key in _all else SessionSandbox(sites)
        for old in [each for each in _all if not _all[each].users][:-MAX_IDLE]:
            threading.Thread(target=_all.pop(old).close, name="ferrule-clean-up").start()
        return shared


def end_session_sandbox(key: Hashable) -> None:
    with _lock:
        shared = _all.pop(key, None)
    if shared is not None:
        shared.close()


@atexit.register
def _end_all() -> None:
    for key in list(_all):
        end_session_sandbox(key)


def _forget_after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    _inherited.extend(_all.values())
    _all.clear()


_inherited: list[SessionSandbox] = []

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)
