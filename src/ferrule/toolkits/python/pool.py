"""A toolkit's interpreters, one for each session and bounded in number."""

import os
import threading
import weakref
from collections.abc import Callable
from functools import partial
from typing import Any

from ferrule.errors import ToolError
from ferrule.sandbox.result import CommandResult
from ferrule.toolkits.python.interpreter import Interpreter
from ferrule.tools.context import RunContext

MAX_INTERPRETERS = 64
# A stopped interpreter is small, and is remembered so that its session can be told what it lost.
_MAX_REMEMBERED = 1024


class Pool:
    def __init__(self, new: Callable[[str | None], Interpreter]) -> None:
        self._new = new
        self._reset()
        _all.add(self)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._interpreters: dict[str | None, Interpreter] = {}
        """The one used longest ago comes first."""

    async def call(self, request: dict[str, Any], context: RunContext) -> CommandResult:
        interpreter = self._enter(context.session)
        try:
            context.on_discard(partial(self._discard, context.session))
            return await interpreter.call(request)
        finally:
            with self._lock:
                interpreter.users -= 1

    def _enter(self, session: str | None) -> Interpreter:
        """While it has users, an interpreter is not stopped to make room."""
        with self._lock:
            interpreter = self._interpreters.get(session) or self._new(session)
            if not interpreter.running and not interpreter.users:
                self._make_room()
            self._interpreters.pop(session, None)
            self._interpreters[session] = interpreter
            interpreter.users += 1
        return interpreter

    def _make_room(self) -> None:
        active = [each for each in self._interpreters.values() if each.running or each.users]
        if len(active) >= MAX_INTERPRETERS:
            idle = next((each for each in active if not each.users), None)
            if idle is None:
                raise ToolError(f"All {MAX_INTERPRETERS} Python processes are busy. Try again shortly.")
            idle.request_stop()
        stopped = [key for key, each in self._interpreters.items() if not (each.running or each.users)]
        for session in stopped[:-_MAX_REMEMBERED]:
            self._interpreters.pop(session).request_stop()

    async def _discard(self, session: str | None) -> None:
        with self._lock:
            interpreter = self._interpreters.pop(session, None)
        if interpreter is not None:
            await interpreter.stop()

    def request_stop(self) -> None:
        for interpreter in list(self._interpreters.values()):
            interpreter.request_stop()


_all: weakref.WeakSet[Pool] = weakref.WeakSet()


def _forget_after_fork() -> None:
    for pool in _all:
        pool.request_stop()  # In a child this only closes its copies of the channels.
        pool._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)
