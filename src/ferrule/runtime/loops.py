"""Event loops on background threads, started on first use and rebuilt after `fork`."""

import asyncio
import atexit
import contextlib
import os
import selectors
import threading
from collections.abc import Iterator
from contextvars import ContextVar

_EXIT_SECONDS = 3

_started: list["LoopThread"] = []
_starting = threading.Lock()
# Collecting a loop inherited through fork would unregister the parent's sockets from their shared poller.
_inherited: list[asyncio.AbstractEventLoop] = []


class LoopThread:
    """One persistent event loop. At exit its tasks are cancelled and its async generators closed."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._loop: asyncio.AbstractEventLoop | None = None

    @property
    def loop(self) -> asyncio.AbstractEventLoop:
        if self._loop is None:
            with _starting:
                if self._loop is None:
                    loop = asyncio.new_event_loop()
                    threading.Thread(target=_serve, args=(loop,), name=self._name, daemon=True).start()
                    self._loop = loop
                    _started.append(self)
        return self._loop


_this_thread = threading.local()


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    _this_thread.serves_loop = True
    asyncio.set_event_loop(loop)
    while True:
        # asyncio lets these two escape from a task, after it has handed them to whoever waits.
        with contextlib.suppress(KeyboardInterrupt, SystemExit):
            loop.run_forever()


def on_loop_thread() -> bool:
    return getattr(_this_thread, "serves_loop", False)


depth: ContextVar[int] = ContextVar("ferrule_loop_depth", default=0)
_by_depth: dict[int, LoopThread] = {}


def free_loop(skip: int = 0) -> tuple[asyncio.AbstractEventLoop, int]:
    """A background loop that this thread may wait for, and its depth.

    An async tool that makes a blocking call stalls its own loop, so that call needs the next one.
    """
    level = depth.get() + on_loop_thread() + skip
    thread = _by_depth.get(level) or _by_depth.setdefault(level, LoopThread(f"ferrule-loop-{level}"))
    return thread.loop, level


@contextlib.contextmanager
def guarding_own_loop() -> Iterator[None]:
    """Keep this thread's loop, if it has one, sound while code on a background loop can reach its objects.

    A tool that uses a notebook's HTTP session makes that loop watch a socket, and then fails and closes it. The loop
    would believe that it watches the next socket with that number, so a later connection would hang.
    """
    loop = asyncio._get_running_loop()
    selector = getattr(loop, "_selector", None)
    if not isinstance(selector, selectors.BaseSelector):
        yield
        return
    watched = set(selector.get_map())
    try:
        yield
    finally:
        if asyncio._get_running_loop() is loop:
            for number in selector.get_map().keys() - watched:
                key = selector.unregister(number)
                with contextlib.suppress(OSError):  # It is closed.
                    selector.register(key.fileobj, key.events, key.data)


async def _wind_down() -> None:
    tasks = asyncio.all_tasks() - {asyncio.current_task()}
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
    await asyncio.get_running_loop().shutdown_asyncgens()


@atexit.register
def _stop_all() -> None:
    for thread in list(_started):
        with contextlib.suppress(TimeoutError):
            asyncio.run_coroutine_threadsafe(_wind_down(), thread.loop).result(_EXIT_SECONDS)


def _forget_after_fork() -> None:
    global _starting
    _starting = threading.Lock()
    _this_thread.serves_loop = False
    for thread in _started:
        _inherited.append(thread.loop)
        thread._loop = None
    _started.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)
