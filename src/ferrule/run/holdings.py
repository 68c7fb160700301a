"""What tools hold in this process for a session that outlasts its run, such as background jobs and interpreters.

It is given up when the session is deleted. A server or a worker also gives it up once the session has been idle.
"""

from __future__ import annotations

import asyncio
import inspect
import os
import threading
from collections.abc import Collection, Hashable, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

from ferrule.errors import warn
from ferrule.journal.store import CHILD_MARK
from ferrule.tools.context import Cleanup

MAX_SESSIONS = 1024


@dataclass
class _Holding:
    cleanups: dict[Hashable, Cleanup] = field(default_factory=dict)
    is_in_use: bool = False
    expiry: asyncio.TimerHandle | None = None

    def cancel_expiry(self) -> None:
        if self.expiry is not None:
            self.expiry.cancel()
        self.expiry = None


_held: dict[str, _Holding] = {}
"""The session that was used longest ago comes first."""
_lock = threading.Lock()
_releasing: set[asyncio.Task[None]] = set()


def mark_in_use(session: str) -> None:
    with _lock:
        if holding := _held.get(session):
            holding.is_in_use = True
            holding.cancel_expiry()


async def keep(session: str, cleanups: Iterable[Cleanup], idle_seconds: float | None) -> None:
    """At the end of a run whose session may have another."""
    with _lock:
        holding = _held.pop(session, None) or _Holding()
        holding.cleanups.update({_identity(cleanup): cleanup for cleanup in cleanups})
        if not holding.cleanups:
            return
        _held[session], holding.is_in_use = holding, False
        holding.cancel_expiry()
        if idle_seconds is not None:
            holding.expiry = asyncio.get_running_loop().call_later(idle_seconds, _expire, session, holding)
        idle = (name for name, one in _held.items() if not one.is_in_use)
        oldest = next(idle) if len(_held) > MAX_SESSIONS else None
    if oldest is not None:
        await release(oldest)


async def release(session: str, more: Collection[Cleanup] = ()) -> None:
    with _lock:
        if holding := _held.pop(session, None):
            holding.cancel_expiry()
    if holding or more:
        await _clean_up([*(holding.cleanups.values() if holding else ()), *more])


async def release_with_nested(session: str) -> None:
    with _lock:
        names = [name for name in _held if name == session or name.startswith(session + CHILD_MARK)]
    for name in names:
        await release(name)


def expiring_sessions() -> list[str]:
    """A server's or a worker's idle sessions, the longest idle first. What they hold may go to make room."""
    with _lock:
        return [name for name, holding in _held.items() if holding.expiry is not None]


def _expire(session: str, holding: _Holding) -> None:
    with _lock:
        if _held.get(session) is not holding or holding.is_in_use:
            return
        del _held[session]
    task = asyncio.create_task(_clean_up(holding.cleanups.values()))
    _releasing.add(task)
    task.add_done_callback(_releasing.discard)


async def _clean_up(cleanups: Iterable[Cleanup]) -> None:
    for cleanup in cleanups:
        try:
            if inspect.isawaitable(outcome := cleanup()):
                await outcome
        except Exception as failure:
            warn("A clean-up failed", failure)


def _identity(cleanup: Cleanup) -> Hashable:
    """Tools ask for the same clean-up on every call, and a long session should hold it once."""
    key = (cleanup.func, cleanup.args, *cleanup.keywords.items()) if isinstance(cleanup, partial) else cleanup
    with suppress(TypeError):
        hash(key)
        return key
    return id(cleanup)


def _forget_after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    _held.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_after_fork)
