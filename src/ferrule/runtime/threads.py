"""Blocking functions, run off the event loop."""

import asyncio
import contextlib
import contextvars
import os
import threading
from collections.abc import Callable, Iterator
from queue import SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")

MAX_THREADS = 512
_BRIEF_SECONDS = 0.0005


class ThreadCall:
    """A function for another thread to run, and the future that gets its outcome."""

    __slots__ = ("_args", "_context", "_function", "_outcome", "_waiter", "future")

    def __init__(self, function: Callable[..., Any], args: tuple[Any, ...]) -> None:
        self._function = function
        self._args = args
        self._context = contextvars.copy_context()
        self.future: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self._waiter: list[threading.Lock] = []
        """Whichever thread pops it decides: the outcome is handed over directly, or through the loop."""

    def start(self, send: Callable[["ThreadCall"], None]) -> asyncio.Future[Any]:
        """Have `send` pass it to its thread, and give it half a millisecond to end before the loop goes on.

        Most of users' functions take less, and waking a loop from another thread costs more than they do.
        """
        ended = threading.Lock()
        ended.acquire()
        self._waiter.append(ended)
        send(self)
        try:
            ended.acquire(timeout=_BRIEF_SECONDS)
        finally:
            if not self._take_waiter():
                complete(self.future, *self._outcome)
        return self.future

    def _take_waiter(self) -> "threading.Lock | None":
        try:
            return self._waiter.pop()
        except IndexError:
            return None

    def run(self) -> None:
        if self.future.cancelled():
            return
        self._outcome: tuple[Any, BaseException | None]
        try:
            self._outcome = (self._context.run(self._function, *self._args), None)
        except BaseException as error:
            if isinstance(error, KeyboardInterrupt) and threading.current_thread() is threading.main_thread():
                raise
            self._outcome = (None, error)
        if ended := self._take_waiter():
            ended.release()
        else:
            settle(self.future, *self._outcome)

    def abandon(self) -> None:
        """For a thread that will run no more functions."""
        with contextlib.suppress(RuntimeError):
            self.future.get_loop().call_soon_threadsafe(self.future.cancel)


def settle(future: asyncio.Future[Any], value: Any = None, error: BaseException | None = None) -> None:
    """Complete `future` from any thread, unless its waiter or its loop has gone."""
    with contextlib.suppress(RuntimeError):
        future.get_loop().call_soon_threadsafe(complete, future, value, error)


def complete(future: asyncio.Future[Any], value: Any, error: BaseException | None) -> None:
    """The same, on the future's own loop."""
    if future.done():
        return
    if error is None:
        future.set_result(value)
    else:
        # A future refuses StopIteration, which would leave its waiter hanging.
        future.set_exception(RuntimeError(repr(error)) if isinstance(error, StopIteration) else error)


class _Pool:
    """Daemon threads, added on demand.

    The standard executor stops at a few threads, which starves concurrent runs, and joins them at exit,
    which hangs on a tool that timed out.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._jobs: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._lock = threading.Lock()
        self._threads = 0
        self._unfinished = 0
        self._waiting = 0

    def submit(self, job: Callable[[], None]) -> None:
        self._jobs.put(job)
        self._count(unfinished=1)

    def _count(self, *, unfinished: int = 0, waiting: int = 0) -> None:
        with self._lock:
            self._unfinished += unfinished
            self._waiting += waiting
            grow = self._threads < min(self._unfinished, MAX_THREADS + self._waiting)
            self._threads += grow
        if grow:
            threading.Thread(target=self._work, name=self._name, daemon=True).start()

    def _work(self) -> None:
        _this_thread.pool = self
        while True:
            self._jobs.get()()
            self._count(unfinished=-1)


_this_thread = threading.local()
_pool, _store_pool = _Pool("ferrule-worker"), _Pool("ferrule-store")


def in_thread(function: Callable[..., T], *args: Any) -> asyncio.Future[T]:
    """Run `function` on a worker thread. Cancelling stops the wait; a function that has begun goes on."""
    job = ThreadCall(function, args)
    _pool.submit(job.run)
    return job.future


def in_thread_soon(function: Callable[..., T], *args: Any) -> asyncio.Future[T]:
    """`in_thread` for a function that may well be quick. The future may be done already."""
    return ThreadCall(function, args).start(_submit)


def _submit(call: ThreadCall) -> None:
    _pool.submit(call.run)


def on_store_thread(function: Callable[[], None]) -> None:
    """Run `function`, which must not raise. Tools wait for the store, so it never waits for their threads."""
    _store_pool.submit(function)


@contextlib.contextmanager
def waiting() -> Iterator[None]:
    """A worker that waits for a nested run does not count against the limit, or that run could get no thread."""
    if (pool := getattr(_this_thread, "pool", None)) is not None:
        pool._count(waiting=1)
    try:
        yield
    finally:
        if pool is not None:
            pool._count(waiting=-1)


def _forget_after_fork() -> None:
    global _pool, _store_pool
    _pool, _store_pool = _Pool("ferrule-worker"), _Pool("ferrule-store")


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)
