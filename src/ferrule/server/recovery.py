"""Picking up the runs that a crash or a shutdown left unfinished."""

from __future__ import annotations

import asyncio
import contextvars
from typing import TYPE_CHECKING

from ferrule.errors import SessionBusy, StoreError
from ferrule.journal.queries import read_recent
from ferrule.journal.store import status_of
from ferrule.server.problems import Problem, log_error, logger
from ferrule.server.recent import Recent
from ferrule.server.summary import find_start

if TYPE_CHECKING:
    from ferrule.server.runs import Runs

SWEEP_SECONDS = 15
SWEPT_SESSIONS = 5000


class Recovery:
    def __init__(self, runs: Runs) -> None:
        self._runs = runs
        self._passed_over: Recent[int] = Recent(SWEPT_SESSIONS)
        """How many records each session had when it was found to be someone else's, or to be stuck."""
        self._sweeper: asyncio.Task[None] | None = None

    def start(self) -> None:
        """Begin looking for interrupted runs, unless that has begun."""
        is_sweeping = self._sweeper and not self._sweeper.done()
        if not (is_sweeping or self._runs.closing or self._runs.runner.recovers):
            self._sweeper = asyncio.create_task(self._sweep(), context=contextvars.Context())

    def stop(self) -> None:
        if self._sweeper:
            self._sweeper.cancel()

    async def take_over(self, session: str) -> bool:
        """Go on with an interrupted run, if it is this server's. Returns whether anyone is going on with it."""
        runs = self._runs
        if session in runs.active or (not runs.runner.recovers and await self.is_held(session)):
            return True
        records = await read_recent(runs.store, session)
        if (start := find_start(records)) is None or status_of(records[-1]) != "unfinished":
            return False
        # A fork holds a copy of the note, and waits to be asked.
        ours = (start.note.get("deployment"), start.note.get("session")) == (runs.deployment, session)
        if runs.runner.recovers:
            return ours or await self.is_held(session)
        if ours and start.name in runs.targets[start.kind] and self._may_try(session, len(records)):
            try:
                await runs.launch(runs.resume_job(session, start), len(records))
            except (SessionBusy, Problem):
                return True  # Someone was quicker, or there is no room yet.
            except StoreError:
                raise
            except Exception as error:
                log_error("Cannot pick up", session, error)
            else:
                logger.info("Picked up session %r.", session)
                return True
        self._passed_over.keep(session, len(records))
        return False

    async def is_held(self, session: str) -> bool:
        try:
            await (await self._runs.store.claim(session)).release()
        except SessionBusy:
            return True
        return False

    def _may_try(self, session: str, position: int) -> bool:
        """Not again where the last try got nowhere, unless the store was at fault."""
        last = self._runs.live(session)
        stuck = last and last.error and not isinstance(last.error, StoreError) and last.position == position
        return not stuck and self._passed_over.get(session) != position

    async def _sweep(self) -> None:
        limit = None
        while True:
            try:
                for info in await self._runs.store.sessions(status="unfinished", limit=limit):
                    if self._may_try(info.id, info.records):
                        await self._take_over_in_turn(info.id)
                limit = SWEPT_SESSIONS  # From now on it is only for those of a peer that died.
            except StoreError as error:
                logger.warning("Cannot look for interrupted runs: %s", error)
            await asyncio.sleep(SWEEP_SECONDS)

    async def _take_over_in_turn(self, session: str) -> None:
        active = self._runs.active
        while session not in active and len(active) >= self._runs.limits.runs:
            await asyncio.wait([each.task for each in active.values()], return_when=asyncio.FIRST_COMPLETED)
        try:
            await self.take_over(session)
        except StoreError as error:  # One corrupt session must not hold the others back.
            log_error("Cannot pick up", session, error)
