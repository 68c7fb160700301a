"""Engines run as child processes, one for each model.

In this process llama.cpp would write to the terminal, take the program down with a failed assertion, and
leave a forked child with threads that no longer exist.
"""

import json
import os
import secrets
import sys
import threading
from functools import cache
from pathlib import Path

from ferrule.errors import ModelError, needs_extra
from ferrule.models.local.metadata import read_metadata, smollm3_template
from ferrule.models.local.weights import cache_folder, locate
from ferrule.runtime.process import Peer
from ferrule.runtime.protected import protect_key
from ferrule.text.safe import one_line

DEFAULT_WINDOW = 8192
MAX_DEFAULT_THREADS = 16
# What Python and the GPU drivers need. The user's keys stay behind.
_PASSED_ON = (
    *("PATH", "PYTHON", "HOME", "USERPROFILE", "APPDATA", "SYSTEMROOT", "TMP", "TEMP", "LD_", "DYLD_"),
    *("GLIBC_", "GGML_", "OMP_", "GOMP_", "CUDA_", "HIP_", "HSA_", "ROCR_", "VK_"),
)
_TUNING = {
    # On a busy machine, a thread that spins for long while it waits takes the core from the one that it waits for.
    "GOMP_SPINCOUNT": "10000",
    # Loading fills gigabytes. In small pages, the faults take longer than the rest of the start.
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
}


class Process:
    """A running engine. It ends when this process does, however that happens, because its input closes."""

    def __init__(self, path: Path, context_window: int | None, threads: int | None) -> None:
        self.path = path
        self.metadata = read_metadata(path)
        wanted = context_window or DEFAULT_WINDOW
        self.context_window = min(wanted, self.metadata.context_length or wanted)
        stat = path.stat()
        self.identity = f"{path} {stat.st_size} {stat.st_mtime_ns} {_engine_version()}"
        self.key = secrets.token_urlsafe(32)
        protect_key(self.key)
        self.prefix_folder = _prefix_folder()
        self.prefixes_seen: set[str] = set()
        self.grammars_proven: set[int] = set()
        passed_on = {name: value for name, value in os.environ.items() if name.upper().startswith(_PASSED_ON)}
        self._child = Peer(
            [sys.executable, "-P", str(Path(__file__).with_name("serve.py"))],
            env=_TUNING | passed_on,
            supervisor=None,
        )
        self.pid = self._child.pid
        self.address = self._start(threads)

    def _start(self, threads: int | None) -> str:
        settings = {
            "path": str(self.path),
            "context_window": self.context_window,
            "threads": threads or _default_threads(),
            "key": self.key,
            "template": self.metadata.template if self.metadata.template == smollm3_template() else "",
            "prefixes": f"{self.prefix_folder}{os.sep}" if self.prefix_folder else "",
        }
        self._child.write(json.dumps(settings).encode() + b"\n")
        address = self._child.read_line().decode().strip()
        if not address:
            self.stop()
            raise ModelError(
                f"The engine could not load {self.path} ({self.last_words()}). Check that the file is whole "
                "and that it fits in memory; a smaller context_window needs less."
            )
        return address

    @property
    def alive(self) -> bool:
        return self._child.running

    def last_words(self) -> str:
        return one_line(self._child.last_words(600), 600) or "it gave no reason"

    def stop(self) -> None:
        self._child.request_stop()
        self._child.join()


@cache
def _engine_version() -> str:
    from importlib.metadata import version

    with needs_extra("local", "The embedded model"):
        return version("xllamacpp")


def _prefix_folder() -> Path | None:
    folder = cache_folder() / "prefixes"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError:
        return None  # A read-only cache costs only speed.
    return folder


def _default_threads() -> int:
    """The physical cores that this process may use: two threads on one core are no faster than one."""
    with needs_extra("local", "The embedded model"):
        import psutil

    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else MAX_DEFAULT_THREADS
    return min(psutil.cpu_count(logical=False) or 1, allowed, MAX_DEFAULT_THREADS)


_files: dict[tuple[str | None, Path], tuple[str, Path]] = {}
_running: dict[tuple[Path, int | None, int | None], Process] = {}
_locks: dict[object, threading.Lock] = {}


def start(id: str | None, context_window: int | None, threads: int | None) -> tuple[str, Process]:
    """The model's full name and its engine, which is started unless it runs already. This blocks."""
    _engine_version()  # Without the engine, a download would be wasted.
    wanted = id, cache_folder()
    with _locks.setdefault(wanted, threading.Lock()):
        if wanted not in _files:
            _files[wanted] = locate(id)
    name, path = _files[wanted]
    settings = path, context_window, threads
    with _locks.setdefault(settings, threading.Lock()):
        if settings not in _running or not _running[settings].alive:
            _running[settings] = Process(*settings)
        return name, _running[settings]


def _forget_after_fork() -> None:
    """The child starts engines of its own."""
    _running.clear()
    _locks.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)
