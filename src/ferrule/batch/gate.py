"""Whether a job may send another request: it has not stopped, its budget holds, and the rate allows it."""

import asyncio
import contextlib
import time
from collections import Counter
from typing import Any

from ferrule.batch.options import BatchOptions
from ferrule.batch.output import Output
from ferrule.batch.pace import Pace
from ferrule.errors import ConfigError, FerruleError, LimitReached
from ferrule.events import Event, Nested, Notice
from ferrule.hooks import Hook
from ferrule.journal.records import Compacted, ModelReplied
from ferrule.journal.store import CHILD_MARK
from ferrule.runtime.threads import in_thread


class Stopped(FerruleError):
    """Ends a row's run before its next request, to be resumed by a later command."""


class RequestGate(Hook):
    def __init__(self, output: Output, options: BatchOptions, pace: Pace) -> None:
        self.waited: Counter[str] = Counter()
        """Microseconds by session. Waiting for a turn is no part of a row's own time."""
        self.output, self.pace = output, pace
        self.stopped_by: Exception | None = None
        self._max_tokens, self._max_cost = options.get("max_tokens"), options.get("max_cost")
        self._stopping = asyncio.Event()

    async def around_model(self, request: Any, context: Any, proceed: Any) -> Any:
        began = time.monotonic_ns()
        await self.admit()
        self.waited[context.session.partition(CHILD_MARK)[0]] += (time.monotonic_ns() - began) // 1000
        return await proceed(request)

    async def admit(self) -> None:
        self._check()
        await self.pace.turn()
        self._check()

    def _check(self) -> None:
        spent = self.output.spending or self.output.state
        tokens, cost = self._max_tokens, self._max_cost
        if tokens and spent.tokens >= tokens:
            used = f"The batch used {spent.tokens:,} tokens of a budget of {tokens:,}."
            self.stop(LimitReached(f"{used} Raise the budget to go on.", limit="tokens"))
        elif cost and spent.cost is None:
            self.stop(ConfigError("The model's price is unknown. Set a budget of tokens instead of cost."))
        elif cost and spent.cost and spent.cost >= cost:
            used = f"The batch cost ${spent.cost:.4f} of a budget of ${cost:g}."
            self.stop(LimitReached(f"{used} Raise the budget to go on.", limit="cost"))
        if self.stopped_by is not None:
            raise Stopped("The batch stopped.")

    def stop(self, error: Exception) -> None:
        """Requests under way are paid for, so they are left to finish."""
        self.stopped_by = self.stopped_by or error
        self._stopping.set()

    async def pause(self, seconds: float) -> None:
        """Sleep for this long, or until the job stops."""
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(self._stopping.wait(), seconds)


class Meter:
    """Gets the events of one try at a row, and tells the gate what was spent and what was refused."""

    def __init__(self, gate: RequestGate) -> None:
        self._gate = gate
        self.sent = time.monotonic()
        """When the latest request went out."""
        self.replied = False

    async def __call__(self, event: Event) -> None:
        while isinstance(event, Nested):
            event = event.event
        if isinstance(event, Notice) and event.status:
            if event.status == 429:
                self._gate.pace.slow_down(self.sent)
            await self._gate.pace.turn()  # The model's own retry is a request too.
            self.sent = time.monotonic()
        elif isinstance(event, ModelReplied):
            await in_thread(self._gate.output.spend, event.message.usage)
            self.sent, self.replied = time.monotonic(), True
        elif isinstance(event, Compacted) and event.usage:
            await in_thread(self._gate.output.spend, event.usage)
