"""How fast a job may go: rows at once, which adapts to the provider, and requests a minute."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class Pace:
    def __init__(self, concurrency: int, rate: float | None) -> None:
        self.active = 0
        self.one_at_a_time = False
        """Set after many failures in a row."""
        self._most = concurrency
        self._room = float(concurrency)
        self._last_cut = 0.0
        self._entering = asyncio.Lock()
        self._left = asyncio.Event()
        self._gap = 60 / rate if rate else 0.0
        self._sending = asyncio.Lock()
        self._last_sent = float("-inf")

    @property
    def concurrency(self) -> int:
        return 1 if self.one_at_a_time else int(self._room)

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        async with self._entering:
            while self.active >= self.concurrency:
                self._left.clear()
                await self._left.wait()
            self.active += 1
        try:
            yield
        finally:
            self.active -= 1
            self._left.set()

    def slow_down(self, sent: float) -> None:
        """Halve the concurrency after a 429, unless that request was sent before the last halving."""
        if sent >= self._last_cut:
            self._room, self._last_cut = max(self._room / 2, 1), time.monotonic()

    def speed_up(self) -> None:
        self._room = min(self._room + 1 / self._room, self._most)

    async def turn(self) -> None:
        """Requests are evenly spaced, since providers count them over spans shorter than a minute too."""
        if self._gap:
            async with self._sending:
                due = max(self._last_sent + self._gap, time.monotonic())
                await asyncio.sleep(due - time.monotonic())
                self._last_sent = due
