"""A function of Ferrule's that runs in child processes, where it may hang or crash without harm to the program.

The module defines `answer(request)`. Requests go in as MessagePack, and answers come back as lines of JSON.
"""

import os
import signal
import sys
import threading
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any, TypeVar
from weakref import WeakSet

import msgspec

from ferrule.runtime.process import LineTooLong, Peer

T = TypeVar("T")

IDLE_SECONDS = 300
MAX_ANSWER_BYTES = 256 << 20

_PASSED_ON = ("LANG", "LC_ALL", "LC_CTYPE", "LD_LIBRARY_PATH", "SYSTEMROOT", "TMPDIR", "TEMP")
_PROGRAM = (
    "import sys; sys.path += sys.argv[2:]; from ferrule.runtime.service import serve; serve(sys.argv[1])"
)


class ServiceFailed(Exception):
    """The child gave no answer. The message is a phrase, such as "took over 60 s"."""


class Service:
    """Children start when needed, up to `processes`, and end when they have been idle for a while."""

    def __init__(self, module: str, processes: int, env: Mapping[str, str] | None = None) -> None:
        self._module = module
        self._processes = processes
        self._env = env or {}
        self._reset()
        _services.add(self)

    def _reset(self) -> None:
        self._turn = threading.Semaphore(self._processes)
        self._idle: list[tuple[Peer, _Stopper]] = []

    def ask(self, request: Any, kind: type[T], seconds: float) -> T:
        """This blocks."""
        data = msgspec.msgpack.encode(request)
        with self._turn:
            child = self._take()
            deadline = _Stopper(child, seconds)
            line = b""
            try:
                with suppress(BrokenPipeError):
                    child.write(b"%d %d\n" % (len(data), seconds))
                    child.write(data)
                    line = child.read_line()
            except LineTooLong:
                raise ServiceFailed(f"gave over {MAX_ANSWER_BYTES >> 20} MB") from None
            finally:
                deadline.cancel()
                if line.endswith(b"\n"):
                    self._idle.append((child, _Stopper(child, IDLE_SECONDS)))
                else:
                    child.request_stop()
        if line.endswith(b"\n"):
            return msgspec.json.decode(line, type=kind)
        child.join()
        if deadline.fired:
            raise ServiceFailed(f"took over {seconds:g} s")
        last_line = child.last_words(300).strip().rpartition("\n")[2]
        raise ServiceFailed(f"crashed ({last_line or f'exit code {child.exit_code}'})")

    def _take(self) -> Peer:
        with suppress(IndexError):
            while True:
                child, retirement = self._idle.pop()
                retirement.cancel()
                retirement.join()
                if child.running and not retirement.fired:
                    return child
        # Isolated mode, so that a module written into the working directory is never imported.
        return Peer(
            [sys.executable, "-I", "-c", _PROGRAM, self._module, *import_folders()],
            env={**{name: os.environ[name] for name in _PASSED_ON if name in os.environ}, **self._env},
            supervisor=None,
            max_line=MAX_ANSWER_BYTES,
        )


class _Stopper(threading.Timer):
    def __init__(self, child: Peer, seconds: float) -> None:
        super().__init__(seconds, self._stop_child, [child])
        self.fired = False
        self.daemon = True
        self.start()

    def _stop_child(self, child: Peer) -> None:
        self.fired = True
        child.request_stop()


def import_folders() -> list[str]:
    """Where a child finds its imports when isolated mode hides them, as with a user install."""
    specs = map(find_spec, ("ferrule", "msgspec"))
    return [os.path.dirname(os.path.dirname(spec.origin)) for spec in specs if spec and spec.origin]


def serve(module: str) -> None:
    """The child's side. It ends when its input closes."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Whatever a library prints must not pass for an answer.
    answer = import_module(module).answer
    alarm = getattr(signal, "alarm", lambda seconds: 0)
    while header := sys.stdin.buffer.readline():
        size, seconds = map(int, header.split())
        alarm(seconds + 5)  # Ends a hang even if the parent has died.
        answers.write(
            msgspec.json.encode(answer(msgspec.msgpack.decode(sys.stdin.buffer.read(size)))) + b"\n"
        )
        answers.flush()
        alarm(0)


def _forget_after_fork() -> None:
    for service in _services:
        service._reset()


_services: WeakSet[Service] = WeakSet()

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)
