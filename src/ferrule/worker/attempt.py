"""One worker's try at finishing a session.

While Temporal may try again, the journal must go on saying "unfinished". So the attempt stands in for the
store, holds back the loop's own word of a failure or a cancel, and writes it only when it is final.
"""

from __future__ import annotations

import asyncio
import contextlib
import logging
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from ferrule.errors import FerruleError, LimitReached, ModelError, SessionBusy, SessionNotFound, StoreError
from ferrule.journal.graph_records import GraphStarted, NodeFailed, NodeStarted
from ferrule.journal.records import AnyRecord, CallStarted, RunEnded, Status
from ferrule.journal.store import Claim, Store, status_of
from ferrule.protocols import Model
from ferrule.text.safe import one_line, storable
from ferrule.worker.targets import Target
from ferrule.workflow import Workflow, node_types

logger = logging.getLogger("ferrule.worker")


class HandedBack(StoreError):
    def __init__(self) -> None:
        super().__init__("The worker is stopping, so another goes on with this run.")


def is_passing(error: BaseException) -> bool:
    if isinstance(error, ModelError):
        return error.retryable
    # A record that cannot be encoded or decoded will be the same next time.
    lasting = isinstance(error, SessionNotFound) or isinstance(
        error.__context__, TypeError | ValueError | RecursionError
    )
    return isinstance(error, StoreError) and not lasting


class Attempt:
    durable = True

    def __init__(self, target: Target, session: str, *, last: bool, may_start: Callable[[], bool]) -> None:
        self.session = session
        self.may_start = may_start
        self.cancel_is_final = False
        self.length = 0
        self._target, self._last = target, last
        self._store: Store = target.store
        self.sessions = target.store.sessions
        self._claim: Claim
        self._records: list[AnyRecord] = []

    async def run(self, deps: Any, model: Model | None) -> bool:
        """False if there was nothing to do."""
        self._claim = await self._store.claim(self.session)
        try:
            self._records = await self._store.read(self.session)
            self.length = len(self._records)
            if not self._records:
                raise SessionNotFound(
                    f"{self._store!r} has no such session. Its submitter has another store, or died while submitting."
                )
            if status_of(self._records[-1]) != "unfinished":
                return False
            await self._advance(deps, model)
            return True
        finally:
            await self._claim.release()

    async def _advance(self, deps: Any, model: Model | None) -> None:
        began = time.monotonic()
        spec: Any = self._target.resume_spec(self.session, deps=deps)
        spec.store = self
        try:
            if isinstance(self._target, Workflow):
                spec.model = model
                _refuse_to_repeat(self._target, self._records)
            result = await self._target.advance(spec)
        except asyncio.CancelledError:
            if self.cancel_is_final:
                await self._end("cancelled", "", began)
            raise
        except Exception as error:
            if not isinstance(error, LimitReached) and (self._last or not is_passing(error)):
                await self._end("failed", describe(error), began)
            raise
        logger.info("Session %r %s.", self.session, result.status)

    async def _end(self, status: Status, detail: str, began: float) -> None:
        with contextlib.suppress(SessionBusy):  # Whoever took over has the last word.
            await self._claim.append(
                self.length, [RunEnded(status, detail, round(time.monotonic() - began, 4))]
            )

    async def claim(self, session: str) -> Claim:
        if session == self.session:
            return _Watched(self, self._claim, lent=True)
        return _Watched(self, await self._store.claim(session), lent=False)

    async def read(self, session: str, start: int = 0) -> list[AnyRecord]:
        if session == self.session and self.length == len(self._records):
            return self._records[start:]
        return await self._store.read(session, start)


class _Watched:
    def __init__(self, attempt: Attempt, claim: Claim, *, lent: bool) -> None:
        self._attempt, self._claim, self._lent = attempt, claim, lent
        self.delete = claim.delete

    def append(self, position: int, records: Sequence[AnyRecord]) -> Awaitable[None]:
        last = records[-1]
        if isinstance(last, CallStarted | NodeStarted) and not self._attempt.may_start():
            raise HandedBack
        if isinstance(last, RunEnded) and last.status in ("failed", "cancelled") and self._lent:
            raise StoreError("This end is not final yet.")  # The loop goes on to raise its own error.
        written = self._claim.append(position, records)
        if self._lent:
            self._attempt.length = position + len(records)
        return written

    async def release(self) -> None:
        if not self._lent:
            await self._claim.release()


def _refuse_to_repeat(workflow: Workflow, records: Sequence[AnyRecord]) -> None:
    """Resuming runs a failed node again. Unless it is idempotent, only a person may ask for that."""
    for record in reversed(records):
        if isinstance(record, RunEnded | GraphStarted):
            return
        if isinstance(record, NodeFailed) and (node := workflow.nodes.get(record.node)):
            kind = node_types().get(node.type)
            if kind and not kind.idempotent:
                raise FerruleError(f"Node {record.node!r} failed: {record.error}")


def describe(error: BaseException) -> str:
    text = str(error) if isinstance(error, FerruleError) else f"{type(error).__name__}: {error}"
    return storable(one_line(text, 2000))
