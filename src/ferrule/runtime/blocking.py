"""Blocking calls: the coroutine runs on the background loop while the caller's thread serves a mailbox.

The mailbox carries events, plain functions that should run on the caller's thread, and the end. Ctrl-C can come
between any two of the caller's instructions, so nothing here relies on the caller having seen what it took.
"""

import asyncio
import contextvars
import inspect
import sys
import threading
from collections.abc import Callable, Coroutine, Iterator
from queue import Empty, SimpleQueue
from typing import Any, Generic, TypeVar

from ferrule.events import Emit, Event
from ferrule.runtime import loops, threads
from ferrule.runtime.threads import ThreadCall, in_thread_soon

T = TypeVar("T")

MAX_UNREAD_EVENTS = 1024
_LOOK_SECONDS = 0.5
_MAX_OFFERS = 8

_caller: contextvars.ContextVar["WaitingThread[Any] | None"] = contextvars.ContextVar(
    "ferrule_caller", default=None
)
_occupied: contextvars.ContextVar[tuple["WaitingThread[Any]", ...]] = contextvars.ContextVar(
    "ferrule_occupied", default=()
)
"""The callers whose threads wait for the code at hand, and so cannot read its events until it ends."""


class WaitingThread(Generic[T]):
    """One coroutine on the background loop, as seen from the thread that waits for it."""

    def __init__(self, start: Callable[[Emit], Coroutine[Any, Any, T]]) -> None:
        self._mailbox: SimpleQueue[Event | ThreadCall | None] = SimpleQueue()
        self._start: Callable[[Emit], Coroutine[Any, Any, T]] | None = start
        self._task: asyncio.Task[T] | None = None
        self._outcome: tuple[Any, BaseException | None] | None = None
        self._has_left = False
        self._home: dict[str, asyncio.AbstractEventLoop | None] = {}
        """The loop that took the coroutine, or None if it was cancelled first. `setdefault` settles the race."""
        self._loop_thread = self._offers = 0

    def _offer(self) -> None:
        loop, level = loops.free_loop(skip=self._offers)
        self._offers += 1
        loop.call_soon_threadsafe(self._begin, loop, level)

    def _take(self) -> Event | ThreadCall | None:
        """A loop that has not begun may be stalled by a tool that waits for this very call, so try the next.

        The timeout also lets a Ctrl-C through that came just before the wait.
        """
        while True:
            if not self._home and self._offers < _MAX_OFFERS:
                self._offer()
            try:
                return self._mailbox.get(timeout=_LOOK_SECONDS)
            except Empty:
                if self._outcome is not None and self._mailbox.empty():
                    return None

    def _begin(self, loop: asyncio.AbstractEventLoop, level: int) -> None:
        if self._home.setdefault("loop", loop) is not loop or self._start is None:
            return
        loops.depth.set(level)
        _caller.set(self)
        self._loop_thread = threading.get_ident()
        self._task, self._start = loop.create_task(self._start(self._emit)), None
        self._task.add_done_callback(self._end)

    def _end(self, task: asyncio.Task[T]) -> None:
        """The task's context refers to this object, so keeping the task would keep its result until a collection."""
        error = asyncio.CancelledError() if task.cancelled() else task.exception()
        self._task, self._outcome = None, (None if error else task.result(), error)
        self._mailbox.put(None)

    async def _emit(self, event: Event) -> None:
        self._mailbox.put(event)
        if self._mailbox.qsize() >= MAX_UNREAD_EVENTS or self._has_left:
            cannot_wait = self._has_left or self in _occupied.get()
            await (asyncio.sleep(0) if cannot_wait else self._post(ThreadCall(_caught_up, ())))

    def _post(self, call: ThreadCall) -> asyncio.Future[Any]:
        self._mailbox.put(call)
        return call.future

    def events(self) -> Iterator[Event]:
        """Start the coroutine, and serve the mailbox to its end. Ctrl-C, or leaving early, cancels it."""
        try:
            with threads.waiting(), loops.guarding_own_loop():
                while not self._has_left and (item := self._take()) is not None:
                    if isinstance(item, Event):
                        yield item
                    else:
                        item.run()
        finally:
            self.cancel()

    def cancel(self) -> None:
        """Cancel the coroutine and wait for its clean-up. A second Ctrl-C abandons the wait."""
        had_left, self._has_left = self._has_left, True
        if had_left or self._outcome is not None or (loop := self._home.setdefault("loop", None)) is None:
            return
        loop.call_soon_threadsafe(lambda: self._task and self._task.cancel())
        # The garbage collector may close a stream where waiting would never end.
        if sys.is_finalizing() or self._loop_thread == threading.get_ident():
            return
        while self._outcome is None:
            if isinstance(item := self._take(), ThreadCall):
                item.abandon()

    def result(self, *, last_time: bool = False) -> T:
        """A context that outlives the call, such as a pooled connection's, still refers to this object."""
        assert self._outcome is not None
        value, error = self._outcome
        if last_time:
            self._outcome = (None, None)
        if error is not None:
            raise error
        return value  # type: ignore[no-any-return]

    @property
    def cancelled(self) -> bool:
        return self._outcome is None or isinstance(self._outcome[1], asyncio.CancelledError)


def _caught_up() -> None:
    """The reader runs this once it has taken every earlier event."""


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """Wait for `coroutine` from any thread, also under a running event loop."""
    caller = WaitingThread(lambda _: coroutine)
    for _ in caller.events():
        pass
    return caller.result(last_time=True)


def is_blocking_call() -> bool:
    """Whether the running task is the one that a thread waits for."""
    caller = _caller.get()
    return caller is not None and caller._task is asyncio.current_task()


def on_callers_thread(function: Callable[..., T], *args: Any) -> asyncio.Future[T]:
    """Run `function` on the thread that is blocked on this run, or on a worker when there is none."""
    caller = _caller.get()
    if caller is None or caller._has_left or caller._home["loop"] is not asyncio.get_running_loop():
        return in_thread_soon(function, *args)
    token = _occupied.set((*_occupied.get(), caller))
    call = ThreadCall(function, args)
    _occupied.reset(token)
    return call.start(caller._mailbox.put)


async def call_user_function(function: Callable[..., Any], *args: Any) -> Any:
    """Sync or async. A plain one may be slow, and may need the caller's thread."""
    is_async = inspect.iscoroutinefunction(function)
    value = function(*args) if is_async else await on_callers_thread(function, *args)
    return await value if inspect.isawaitable(value) else value
