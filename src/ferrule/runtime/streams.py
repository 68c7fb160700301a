"""A coroutine that emits events, read as an iterator through a bounded queue."""

import asyncio
import weakref
from collections import deque
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, Generic, Self, TypeVar, cast

from ferrule.errors import FerruleError
from ferrule.events import AnyEvent, Emit, Event
from ferrule.runtime.blocking import MAX_UNREAD_EVENTS, WaitingThread

T = TypeVar("T")

_NO_RESULT = "This stream has no result, because it was not read to the end. Loop over it first."


class Stream(Generic[T]):
    """Iterate for the events, then read `result`. Leaving early cancels the run."""

    def __init__(self, start: Callable[[Emit], Coroutine[Any, Any, T]]) -> None:
        self._start = start
        self._caller: WaitingThread[T] | None = None

    def __iter__(self) -> Iterator[AnyEvent]:
        if self._caller is None:
            self._caller = WaitingThread(self._start)
        yield from cast("Iterator[AnyEvent]", self._caller.events())
        if not self._caller.cancelled:
            self._caller.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        if self._caller is not None:
            self._caller.cancel()

    @property
    def result(self) -> T:
        if self._caller is None or self._caller.cancelled:
            raise FerruleError(_NO_RESULT)
        return self._caller.result()


class _Channel:
    """The queue between a task and its reader. It is apart from the reader, which may be dropped."""

    def __init__(self) -> None:
        self.events: deque[Event] = deque()
        self.filled = asyncio.Event()
        self.drained = asyncio.Event()
        self.closed = False

    async def emit(self, event: Event) -> None:
        self.events.append(event)
        self.filled.set()
        if len(self.events) >= MAX_UNREAD_EVENTS and not self.closed:
            self.drained.clear()
            await self.drained.wait()

    def end(self, task: asyncio.Task[Any]) -> None:
        if not task.cancelled():
            task.exception()  # Marks it as seen, for a reader that has left.
        self.filled.set()


_abandoned: set[asyncio.Task[Any]] = set()


def _abandon(task: asyncio.Task[Any], channel: _Channel) -> None:
    if not channel.closed and not task.done() and not task.get_loop().is_closed():
        channel.closed = True
        _abandoned.add(task)
        task.add_done_callback(_abandoned.discard)
        task.get_loop().call_soon_threadsafe(task.cancel)


async def wait_for_abandoned() -> bool:
    """Let runs whose `async for` was left by `break` finish their clean-up. False if there were none."""
    loop, current = asyncio.get_running_loop(), asyncio.current_task()
    tasks = [task for task in list(_abandoned) if task.get_loop() is loop and task is not current]
    if tasks:
        await asyncio.wait(tasks)
    return bool(tasks)


class AsyncStream(Generic[T]):
    """`Stream` for `async for`. Under `async with`, leaving also waits for the run's clean-up."""

    def __init__(self, start: Callable[[Emit], Coroutine[Any, Any, T]]) -> None:
        self._start = start
        self._channel = _Channel()
        self._task: asyncio.Task[T] | None = None

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> AnyEvent:
        channel = self._channel
        if self._task is None:
            self._task = asyncio.create_task(self._start(channel.emit))
            self._task.add_done_callback(channel.end)
            weakref.finalize(self, _abandon, self._task, channel).atexit = False
        while not channel.events:
            if self._task.done():
                if not channel.closed:
                    self._task.result()
                raise StopAsyncIteration
            channel.drained.set()
            channel.filled.clear()
            try:
                await channel.filled.wait()
            except asyncio.CancelledError:
                await self.aclose()
                raise
        return cast("AnyEvent", channel.events.popleft())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        if self._task is not None and not self._task.done():
            _abandon(self._task, self._channel)
            await asyncio.wait([self._task])

    @property
    def result(self) -> T:
        if self._task is None or not self._task.done() or self._task.cancelled():
            raise FerruleError(_NO_RESULT)
        return self._task.result()
