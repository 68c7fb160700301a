"""Calls of users' functions, with one change of thread for a whole stretch of them.

Going from the event loop to the caller's thread and back costs several times what a step does. While a run has
nothing to wait for but plain functions, its coroutine therefore moves to that thread and calls them directly.

Parallel functions are called there too, one after another, for as long as they are quick. Once one is found to keep
the others waiting, the loop takes the run back and starts them on threads of their own.

The thread that reads a blocking stream is the caller's as well, so there the coroutine and the reader take turns.
"""

import asyncio
import contextvars
import sys
import threading
import types
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterator
from typing import Any

from ferrule.events import Emit, Event, ignore
from ferrule.runtime.blocking import on_callers_thread
from ferrule.runtime.threads import in_thread

_PATIENCE_SECONDS = 0.001
"""How long parallel functions wait behind another before the loop looks."""

_TO_LOOP, _TO_READER = "loop", "reader"


class Turns(Event, frozen=True):
    """Sent to a blocking stream's reader, which runs a stretch by iterating over its `events`."""

    events: Iterator[Event]


@types.coroutine
def _suspend(to: str) -> Generator[str, None, None]:
    yield to


@types.coroutine
def _go_on(coroutine: Coroutine[Any, Any, None]) -> Generator[Any, None, None]:
    yield from coroutine.__await__()


class Stretch:
    def __init__(self, reader: Emit = ignore) -> None:
        """`reader` is the sink of a blocking stream that understands `Turns`."""
        self.away = False
        """Whether the run is off the event loop now."""
        self._reader = reader
        self._unread: deque[Event] = deque()
        # Held while our code runs on the other thread. The loop takes the run back by clearing `away` under it.
        self._lock = threading.Lock()
        self._others_wait = self._watched = self._recalled = False
        self._rest: Coroutine[Any, Any, None] | None = None

    async def run(self, steps: Callable[[], Awaitable[None]]) -> bool:
        """False if `steps` has not ended: then await `finish`. It may wait for nothing before `come_back`."""
        self._loop, self._context = asyncio.get_running_loop(), contextvars.copy_context()
        self._taken_back = self._loop.create_future()
        self.away, self._recalled, self._rest = True, False, None
        turns = self._turns(steps)
        try:
            await self._reader(Turns(turns))
            # After a reader nothing is left of them, and this only tells us so.
            self._left: asyncio.Future[Any] = on_callers_thread(list, turns)
            await asyncio.wait([self._left, self._taken_back], return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._recalled = True  # Or quick functions could keep winning the lock from a cancellation.
            with self._lock:
                self.away = False
        return self._left.done() and self._left.exception() is None and self._rest is None

    async def finish(self) -> None:
        await self._left
        if self._rest is not None:
            await _go_on(self._rest)

    def _turns(self, steps: Callable[[], Awaitable[None]]) -> Iterator[Event]:
        coroutine, to = None, _TO_READER
        while to == _TO_READER:
            with self._lock:
                if not self.away:
                    return
                coroutine = coroutine or self._failing_on_loop(steps)
                try:
                    to = coroutine.send(None)
                except StopIteration:
                    to, coroutine = _TO_LOOP, None
            while self.away and self._unread:
                yield self._unread.popleft()
        self._rest = coroutine

    async def _failing_on_loop(self, steps: Callable[[], Awaitable[None]]) -> None:
        try:
            await steps()
        except (KeyboardInterrupt, GeneratorExit):
            raise
        except BaseException:
            await self.come_back()  # There the nodes beside a failed one can still start.
            raise

    async def come_back(self) -> None:
        if self.away:
            await _suspend(_TO_LOOP)

    async def emit(self, event: Event) -> None:
        if self.away:
            self._unread.append(event)
        else:
            await self._reader(event)

    async def let_read(self) -> None:
        if self.away and self._unread:
            await _suspend(_TO_READER)

    async def call(self, alone: bool, function: Callable[..., Any], *args: Any) -> Any:
        """On the caller's thread if it is `alone`. Otherwise on any, without holding up those beside it."""
        if not self.away:
            return await (on_callers_thread if alone else in_thread)(function, *args)
        await self.let_read()
        if self._recalled:
            await _suspend(_TO_LOOP)
        if not alone and not self._watched:
            self._watched = True
            self._loop.call_soon_threadsafe(self._watch)
        self._others_wait = not alone
        self._lock.release()
        try:
            return self._context.copy().run(function, *args)
        finally:
            self._lock.acquire()
            self._others_wait = False
            if not self.away and not isinstance(sys.exception(), KeyboardInterrupt):
                await _suspend(_TO_LOOP)  # For good, if the run was cancelled.

    def _watch(self) -> None:
        self._loop.call_later(_PATIENCE_SECONDS, self._take_back_if_others_wait)

    def _take_back_if_others_wait(self) -> None:
        if not self._lock.acquire(blocking=False):
            self._watch()
            return
        self._watched = False
        if self.away and self._others_wait:
            self.away = False
            self._taken_back.set_result(None)
        self._lock.release()
