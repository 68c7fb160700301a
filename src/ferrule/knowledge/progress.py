"""A line now and then about work that takes long. Quick work says nothing."""

import time

from ferrule.events import Emit, Notice

FIRST_SECONDS = 2
LONGEST_PAUSE_SECONDS = 30


class Progress:
    def __init__(self, emit: Emit) -> None:
        self._emit = emit
        self._pause = FIRST_SECONDS
        self._next = time.monotonic() + self._pause

    async def say(self, text: str) -> None:
        if time.monotonic() >= self._next:
            self._pause = min(self._pause * 2, LONGEST_PAUSE_SECONDS)
            self._next = time.monotonic() + self._pause
            await self._emit(Notice(text))

    async def count(self, what: str, done: int, total: int, since: float) -> None:
        left = (time.monotonic() - since) / max(done, 1) * (total - done)
        estimate = f", about {left / 60:,.0f} min left" if left > 60 else ""
        await self.say(f"{what} {done:,} of {total:,}{estimate}.")
