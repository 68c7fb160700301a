"""The one way to run a child process: commands, searches and the embedded model's engine.

`subprocess` alone leaves a child's own children behind, and the child too when this program is killed. So a
child runs under a supervisor: `keeper.py`, or the first process of a bubblewrap sandbox. The supervisor holds
one end of a socket, the lifeline. When our end closes, because we stop the child or because we died, it ends
everything under it. When its end closes, everything has gone, so we never wait for a pipe that some
grandchild holds. Windows has no supervisor: there a child is killed, and its children are its own business.

Each process has a thread, which starts it and reads its output. So it belongs to no event loop, and
bubblewrap's `--die-with-parent`, which follows the starting thread, does not fire early.
"""

import asyncio
import atexit
import concurrent.futures
import io
import os
import selectors
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from typing import Protocol

from ferrule.errors import ToolError
from ferrule.runtime.output import Captured, Output
from ferrule.runtime.threads import in_thread

_STOP_SECONDS = 4  # Then the supervisor itself is killed.
_ASK_SECONDS = 30
_PIPE_BYTES = 1024 * 1024

# Past any virtual environment, whose files a command may have changed.
BARE_PYTHON = (os.path.realpath(sys.executable), "-I", "-S")
KEEPER = os.path.join(os.path.dirname(__file__), "keeper.py")


@dataclass
class Launch:
    """A command on its way to being started."""

    argv: Sequence[str]
    lifeline: int
    fds: list[int]
    """The child inherits these, and they are closed here."""
    cleanup: ExitStack = field(default_factory=ExitStack)
    """Unwound once the process has ended."""


class Supervisor(Protocol):
    def __call__(self, launch: Launch, /) -> list[str]:
        """The command line that runs `launch.argv` and honours its lifeline."""


def under_keeper(launch: Launch) -> list[str]:
    return [*BARE_PYTHON, KEEPER, str(launch.lifeline), *launch.argv]


def while_we_live(argv: Sequence[str]) -> list[str]:
    """A command line for a library to start, when it can pass no lifeline. The keeper then watches our pid."""
    return [*BARE_PYTHON, KEEPER, f"parent={os.getpid()}", *argv] if os.name == "posix" else [*argv]


def ask(
    argv: Sequence[str], *, env: Mapping[str, str], cwd: str | None = None, fds: Sequence[int] = ()
) -> subprocess.CompletedProcess[bytes]:
    """Put a quick question to a program such as git. One that cannot answer has code 127."""
    try:
        return subprocess.run(
            argv, input=b"", capture_output=True, pass_fds=fds, cwd=cwd, env=env, timeout=_ASK_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return subprocess.CompletedProcess(argv, 127, b"", os.fsencode(str(error)))


class Process:
    """A command with closed stdin, a session of its own and bounded output. `argv[0]` is a full path.

    `give_fds` pass to the child and are closed here. `supervisor=None` is for a `Peer` that starts no other
    program and exits when its input closes.
    """

    def __init__(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str],
        cwd: str | None = None,
        supervisor: Supervisor | None = under_keeper,
        give_fds: Sequence[int] = (),
    ) -> None:
        self.exit_code: int | None = None
        """128 + N after signal N."""
        self._child: subprocess.Popen[bytes] | None = None
        self._supervisor = supervisor if os.name == "posix" else None
        self._outputs = (Output(), Output())
        self._pipes: dict[int, Output] = {}
        self._lock = threading.Lock()
        self._kill_at = float("inf")
        self._started = _pending()
        self._ended = _pending()
        self._lifeline = None
        launch = Launch(argv, -1, [*give_fds])
        if self._supervisor is not None:
            self._lifeline, far_end = socket.socketpair()
            launch.lifeline = far_end.detach()
            launch.fds.append(launch.lifeline)
        _live.add(self)
        threading.Thread(
            target=self._run, args=(launch, env, cwd), name="ferrule-process", daemon=True
        ).start()

    def _run(self, launch: Launch, env: Mapping[str, str], cwd: str | None) -> None:
        try:
            with launch.cleanup, self._spawn(launch, env, cwd) as child:
                self._child = child
                self._started.set_result(None)
                if self._lifeline is None:
                    self._watch_alone(child)
                else:
                    self._watch(child, self._lifeline)
            self.exit_code = child.returncode if child.returncode >= 0 else 128 - child.returncode
        except Exception as error:
            if not self._started.done():
                self._started.set_exception(ToolError(f"The process could not be started: {error}"))
        finally:
            self._let_go()
            _live.discard(self)
            self._ended.set_result(None)

    def _stdio(self, launch: Launch, to_close: ExitStack) -> tuple[int, int]:
        return subprocess.DEVNULL, subprocess.PIPE

    def _spawn(self, launch: Launch, env: Mapping[str, str], cwd: str | None) -> subprocess.Popen[bytes]:
        with ExitStack() as to_close:
            to_close.callback(_close_all, launch.fds)  # The supervisor may add to the list.
            stdin, stdout = self._stdio(launch, to_close)
            return subprocess.Popen(
                launch.argv if self._supervisor is None else self._supervisor(launch),
                stdin=stdin,
                stdout=stdout,
                stderr=subprocess.PIPE,
                bufsize=0,
                cwd=cwd,
                env=env,
                pass_fds=launch.fds,
                # No terminal to read from or type into, and Ctrl-C stops a turn without ending a server.
                start_new_session=True,
                creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
            )

    def _watch(self, child: subprocess.Popen[bytes], lifeline: socket.socket) -> None:
        with selectors.PollSelector() as selector:
            selector.register(lifeline, selectors.EVENT_READ)
            with self._lock:
                for pipe, output in zip((child.stdout, child.stderr), self._outputs, strict=True):
                    if pipe is not None:
                        os.set_blocking(pipe.fileno(), False)
                        selector.register(pipe, selectors.EVENT_READ)
                        self._pipes[pipe.fileno()] = output
            while child.poll() is None:
                if time.monotonic() > self._kill_at:
                    with suppress(OSError):
                        os.killpg(child.pid, signal.SIGKILL)
                for key, _ in selector.select(0.25):
                    if key.fileobj is lifeline:
                        child.wait()
                        continue
                    with self._lock:
                        if not self._read(key.fd):
                            selector.unregister(key.fileobj)
        with self._lock:
            for fd in self._pipes:
                self._read(fd)
            self._pipes.clear()

    def _watch_alone(self, child: subprocess.Popen[bytes]) -> None:
        """Without a supervisor. Windows cannot poll a pipe, so this reads only stderr, and blocks on it."""
        assert child.stderr and not child.stdout
        if self._kill_at != float("inf"):
            child.kill()
        while chunk := child.stderr.read(_PIPE_BYTES):
            with self._lock:
                self._outputs[1].add(chunk)

    def _read(self, fd: int) -> bool:
        """One read takes all that a pipe can hold. False at the stream's end."""
        try:
            chunk = os.read(fd, _PIPE_BYTES)
        except BlockingIOError:
            return True
        self._pipes[fd].add(chunk)
        return bool(chunk)

    def _let_go(self) -> None:
        """Close what keeps the child alive."""
        if self._lifeline is not None:
            self._lifeline.close()

    @property
    def pid(self) -> int:
        """The supervisor's, if there is one. This waits for the start."""
        self._started.result()
        assert self._child
        return self._child.pid

    @property
    def running(self) -> bool:
        """False in a forked child, to which the process does not belong."""
        return self in _live

    def take(self, *, whole_lines: bool = False) -> tuple[Captured, Captured]:
        """The stdout and stderr written since the last time."""
        with self._lock:
            for fd in self._pipes:
                self._read(fd)
            out, err = (each.take(final=not self.running, whole_lines=whole_lines) for each in self._outputs)
        return out, err

    async def started(self) -> None:
        """Raises a `ToolError` if it could not start."""
        await asyncio.wrap_future(self._started)

    def request_stop(self) -> None:
        # No lock, because the garbage collector may call this from anywhere.
        if self.running:
            self._kill_at = min(self._kill_at, time.monotonic() + _STOP_SECONDS)
            with suppress(OSError):
                if self._lifeline is not None:
                    self._lifeline.shutdown(socket.SHUT_WR)  # Closing would not do: a fork may hold a copy.
                elif self._child is not None:
                    self._child.kill()

    def join(self, timeout: float | None = None) -> bool:
        """Block until the process has ended. False after `timeout` seconds."""
        return not (self.running and concurrent.futures.wait([self._ended], timeout).not_done)

    async def wait(self, timeout: float | None = None) -> bool:
        """Wait for the end, without stopping anything. False after `timeout` seconds."""
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                if self.running:
                    await asyncio.wrap_future(self._ended)
                return True
        return False

    async def stop(self) -> None:
        """End the command and all that it started, and wait until they have gone."""
        self.request_stop()
        await self.wait()

    async def finish(self, timeout: float) -> bool:
        """Wait for the end. A timeout, which gives False, and cancellation both stop the command."""
        try:
            await self.started()
            return await self.wait(timeout)
        finally:
            await self.stop()


class LineTooLong(ValueError):
    """A peer wrote more than the reader's limit without ending the line."""


class Peer(Process):
    """A process that we talk to, in lines, over its stdin and stdout. Its stderr is kept for `last_words`.

    `write` and `read_line` block; `send` and `lines` are the same for an event loop. The child is held back
    while nobody reads. As an async context manager, it has started on entry and has gone on exit.
    """

    def __init__(
        self,
        argv: Sequence[str],
        *,
        env: Mapping[str, str],
        cwd: str | None = None,
        supervisor: Supervisor | None = under_keeper,
        max_line: int = 64 << 20,
    ) -> None:
        self._max_line = max_line
        self._unread = bytearray()
        self._scanned = 0
        """So much of `_unread` is known to hold no line end."""
        self._reading, self._writing = threading.Lock(), threading.Lock()
        self._errors = Output()
        (child_in, ours_in), (ours_out, child_out) = os.pipe(), os.pipe()
        self._far_ends = child_in, child_out
        self._stdin, self._stdout = io.FileIO(ours_in, "w"), io.FileIO(ours_out)
        super().__init__(argv, env=env, cwd=cwd, supervisor=supervisor)

    def __del__(self) -> None:
        # Not at the process's end, since its last lines may still be unread.
        self._stdout.close()

    def _stdio(self, launch: Launch, to_close: ExitStack) -> tuple[int, int]:
        to_close.callback(_close_all, self._far_ends)
        launch.cleanup.callback(self.close_input)
        return self._far_ends

    def _let_go(self) -> None:
        super()._let_go()
        self._stdin.close()

    def write(self, data: bytes) -> None:
        """Raises `BrokenPipeError` if the process has gone or its input is closed."""
        with self._writing:
            if self._stdin.closed:
                raise BrokenPipeError("the process no longer reads its input")
            rest = memoryview(data)
            while rest:
                rest = rest[self._stdin.write(rest) :]

    def close_input(self) -> None:
        """The usual way to say that nothing more will come. It waits for a write that is under way."""
        with self._writing:
            self._stdin.close()

    def read_line(self) -> bytes:
        """The next line with its end, or b"" after the last. Raises `LineTooLong`."""
        self._fill()
        return self._pop_line()

    def _fill(self) -> None:
        """Read until a line is whole. It stays in the buffer, so that a cancelled reader loses nothing."""
        with self._reading:
            while self._unread.find(b"\n", self._scanned) < 0 and len(self._unread) <= self._max_line:
                self._scanned = len(self._unread)
                if not (chunk := self._stdout.read(1 << 16)):
                    return
                self._unread += chunk

    def _pop_line(self) -> bytes:
        end = self._unread.find(b"\n", self._scanned) + 1 or len(self._unread)
        if end > self._max_line:
            raise LineTooLong(f"a line of its output is over {self._max_line:,} bytes")
        line = bytes(self._unread[:end])
        del self._unread[:end]
        self._scanned = 0
        return line

    async def send(self, data: bytes, *, last: bool = False) -> None:
        """With `last`, the input is closed afterwards."""
        await in_thread(self.write, data)
        if last:
            await in_thread(self.close_input)

    async def lines(self) -> AsyncIterator[bytes]:
        """For one reader at a time. Raises `LineTooLong`."""
        while True:
            if self._reading.locked() or self._unread.find(b"\n", self._scanned) < 0:
                await in_thread(self._fill)
            if not (line := self._pop_line()):
                return
            yield line

    def last_words(self, limit: int = 2000) -> str:
        """The end of what it wrote to stderr, without keys. It is whole once the process has ended."""
        self._errors.add(self.take()[1].data)
        return self._errors.tail(limit)

    async def __aenter__(self) -> "Peer":
        try:
            await self.started()
        except BaseException:
            await self.stop()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()


def _close_all(fds: Sequence[int]) -> None:
    for fd in fds:
        os.close(fd)


def _pending() -> concurrent.futures.Future[None]:
    future: concurrent.futures.Future[None] = concurrent.futures.Future()
    future.set_running_or_notify_cancel()  # A waiter that is cancelled can then not cancel it.
    return future


_live: set[Process] = set()


@atexit.register
def _stop_all() -> None:
    processes = list(_live)
    for process in processes:
        process.request_stop()
    concurrent.futures.wait([process._ended for process in processes], _STOP_SECONDS + 1)


def _forget_after_fork() -> None:
    """A child must neither stop its parent's processes nor, by holding their lifelines, keep them alive."""
    for process in _live:
        process._let_go()
    _inherited.extend(_live)  # Collecting one would warn that its process still runs.
    _live.clear()


_inherited: list[Process] = []

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)
