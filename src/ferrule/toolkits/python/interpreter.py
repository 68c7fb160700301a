"""One session's Python process, seen from our side."""

import asyncio
import functools
import socket
import threading
from pathlib import Path
from typing import Any, Literal

import msgspec

from ferrule.runtime.output import Captured
from ferrule.runtime.process import Process
from ferrule.runtime.protected import redact
from ferrule.runtime.threads import in_thread
from ferrule.sandbox.result import CommandResult, report
from ferrule.sandbox.workspace import Workspace
from ferrule.text.safe import clip, one_line, storable

MAX_VALUE_CHARS = 12_000
_MAX_REPLY_BYTES = 2_000_000
# The worker interrupts itself at the time limit, which keeps its variables. It is killed this much later.
_GRACE_SECONDS = 2
_START_SECONDS = 30
_LOST = "Its variables are gone; the next call starts afresh."


class Reply(msgspec.Struct):
    value: str | None = None
    error: str | None = None
    traceback: str = ""
    exit_code: int = 0
    limit: Literal["time", "memory"] | None = None
    left_running: bool = False
    """The interrupted code has threads or processes, which only the interpreter's end will stop."""


@functools.cache
def worker_source() -> str:
    return Path(__file__).with_name("worker.py").read_text(encoding="utf-8")


class Interpreter:
    """Starts on first use, and again after it has died. It belongs to no event loop."""

    def __init__(
        self, workspace: Workspace, python: Path, timeout: float, memory_mb: int, session: str | None
    ) -> None:
        self._session = session
        self._withheld: set[tuple[Path, int]] = set()
        self._workspace = workspace
        self._python = python
        self._timeout = timeout
        self._memory_mb = memory_mb
        self._process: Process | None = None
        self._channel: socket.socket
        self._turn = threading.Lock()
        self.users = 0
        """Calls that are running or waiting. The pool counts them."""

    async def call(self, request: dict[str, Any]) -> CommandResult:
        # Callers may be on different event loops, which an asyncio lock cannot serve.
        while not self._turn.acquire(blocking=False):
            await asyncio.sleep(0.01)
        try:
            # A running sandbox hides only the files that were there when it started.
            withheld = await in_thread(self._withheld_now)
            if withheld - self._withheld:
                await self.stop()
            self._withheld = withheld
            return await self._call(request)
        finally:
            self._turn.release()

    def _withheld_now(self) -> set[tuple[Path, int]]:
        paths = self._workspace.withheld() if self._workspace.sandboxed else []
        return {(path, path.stat().st_ino) for path in paths}

    async def _call(self, request: dict[str, Any]) -> CommandResult:
        process, is_new = self._process, not self.running
        notes = ["[Python was restarted, so earlier variables are gone]"] if process and is_new else []
        if process is None or is_new:
            process = self._start()
        try:
            if is_new:
                await process.started()
                # An empty call, so that a slow start does not count against the code's time.
                await self._exchange({"code": "", "timeout": _START_SECONDS})
            reply = await self._exchange({**request, "timeout": self._timeout})
            if reply.left_running:
                raise TimeoutError
        except TimeoutError:
            await self.stop()
            error = f"The code timed out after {self._timeout:g} s and Python was killed. {_LOST}"
            return report(process.take(), error=error)
        except (OSError, EOFError, msgspec.DecodeError):
            await process.finish(_GRACE_SECONDS)
            await self.stop()
            error = f"Python ended unexpectedly, with exit code {process.exit_code}. {_LOST}"
            return report(process.take(), error=error, exit_code=process.exit_code)
        except BaseException:
            await self.stop()
            raise
        return self._report(reply, process, notes)

    def _start(self) -> Process:
        self.request_stop()
        self._channel, far_end = socket.socketpair()
        self._channel.setblocking(False)
        fd = far_end.detach()
        argv = [str(self._python), "-B", "-u", "-c", worker_source(), str(fd), str(self._memory_mb * 2**20)]
        self._process = self._workspace.start(argv, self._session, give_fds=[fd])
        return self._process

    async def _exchange(self, request: dict[str, Any]) -> Reply:
        loop = asyncio.get_running_loop()
        line = bytearray()
        async with asyncio.timeout(request["timeout"] + _GRACE_SECONDS):
            await loop.sock_sendall(self._channel, msgspec.json.encode(request) + b"\n")
            while not line.endswith(b"\n"):
                chunk = await loop.sock_recv(self._channel, 65536)
                if not chunk or len(line) > _MAX_REPLY_BYTES:
                    raise EOFError
                line += chunk
        return msgspec.json.decode(line, type=Reply)

    def _report(self, reply: Reply, process: Process, notes: list[str]) -> CommandResult:
        out, err = process.take()
        err = Captured(err.data + reply.traceback.encode(), err.omitted)
        if reply.value is not None:
            notes.append(clip(redact(storable(reply.value)), MAX_VALUE_CHARS))
        error = reply.error and one_line(redact(reply.error), 500)
        if reply.limit == "time":
            error = f"The code timed out after {self._timeout:g} s and was interrupted. Variables are kept."
        elif reply.limit == "memory":
            error = f"MemoryError: the code needs more than the limit of {self._memory_mb:,} MB."
        elif reply.exit_code and not error:
            error = f"The code exited with status {reply.exit_code}."
        code = None if reply.limit == "time" else reply.exit_code
        return report((out, err), note="\n".join(notes), error=error, exit_code=code)

    @property
    def running(self) -> bool:
        """False from the moment it is asked to stop, which closes the channel."""
        return self._process is not None and self._process.running and self._channel.fileno() >= 0

    def request_stop(self) -> None:
        if self._process is not None:
            self._process.request_stop()
            self._channel.close()

    async def stop(self) -> None:
        self.request_stop()
        if self._process is not None:
            await self._process.stop()
