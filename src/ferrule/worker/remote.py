"""The submitter's side."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ferrule.errors import ConfigError, FerruleError, SessionBusy, SessionNotFound
from ferrule.events import Emit, ignore
from ferrule.journal.queries import read_recent, session_info
from ferrule.journal.records import RunEnded, encode_record
from ferrule.journal.store import (
    Store,
    busy,
    check_session_name,
    latest_start,
    mark_cancelled,
    new_id,
    status_of,
)
from ferrule.run.advance import begin, read_result
from ferrule.run.ends import error_of
from ferrule.run.spec import RunSpec
from ferrule.runtime.blocking import run_blocking
from ferrule.sessions import Sessions
from ferrule.worker.definition import Ticket
from ferrule.worker.link import CANCELLED, TASK_QUEUE, Link
from ferrule.worker.targets import Target, patience, route, shared

POLL_SECONDS = 0.2
_LOOK_SECONDS = 5


class Remote:
    """An agent, a graph or a workflow whose runs happen on workers.

    Each blocking method has a twin that starts with `a`.
    The workers' copy is what runs. This one supplies the name, the store and the type of the output.

    Args:
        address: Temporal's, as host:port.
        name: What the workers call it, if that is not its own name.
        attempts: How often a run is tried. A lost worker and a passing error each use up one.
    """

    def __init__(
        self,
        target: Target,
        address: str,
        *,
        task_queue: str = TASK_QUEUE,
        name: str | None = None,
        attempts: int = 100,
    ) -> None:
        if type(attempts) is not int or not 1 <= attempts <= 1_000_000:
            raise ConfigError(f"attempts must be a whole number from 1 to 1,000,000, not {attempts!r}.")
        self.target = target
        self._link = Link(address, task_queue)
        self._queue = self._link.queue(route(target, name))
        self._attempts = attempts

    async def astart(self, input: Any = None, session: str | None = None, **options: Any) -> str:
        """Queue a run and return its session. The arguments are those of the target's own `run`."""
        return await self.submit(self.target.start_spec(input, session, **options))

    async def aresume(self, session: str, decisions: Mapping[str, Any] | None = None, **options: Any) -> str:
        """Store the decisions, and queue the run again. Returns the session."""
        return await self.submit(self.target.resume_spec(session, decisions, **options))

    async def aresult(self, session: str) -> Any:
        """Wait until the session's run stops. Returns or raises what the target's own `run` would."""
        return await self._result(self.target.resume_spec(session))

    async def acancel(self, session: str) -> bool:
        """Stop a queued or running run, and wait for that. False if there is none."""
        return await cancel(self._link, shared(self.target.store), check_session_name(session))

    def start(self, input: Any = None, session: str | None = None, **options: Any) -> str:
        return run_blocking(self.astart(input, session, **options))

    def resume(self, session: str, decisions: Mapping[str, Any] | None = None, **options: Any) -> str:
        return run_blocking(self.aresume(session, decisions, **options))

    def result(self, session: str) -> Any:
        return run_blocking(self.aresult(session))

    def cancel(self, session: str) -> bool:
        return run_blocking(self.acancel(session))

    async def advance(self, spec: RunSpec, emit: Emit = ignore) -> Any:
        """Stands in for the target's own `advance`. It emits records only, and the run outlives this wait."""
        store = spec.store
        info = await session_info(store, spec.session) if spec.session and emit is not ignore else None
        seen = info.records if info else 0
        session = await self.submit(spec)
        reading = RunSpec(store=store, session=session, options={**spec.options, "checkpoint": None})
        if emit is ignore:
            return await self._result(reading)
        result = asyncio.create_task(self._result(reading))
        try:
            while True:
                stopped, _ = await asyncio.wait([result], timeout=POLL_SECONDS)
                for record in await store.read(session, seen):
                    seen += 1
                    await emit(record)
                if stopped:
                    return result.result()
        finally:
            result.cancel()

    async def submit(self, spec: RunSpec) -> str:
        """Queue what the target's `start_spec` or `resume_spec` describes."""
        if spec.deps is not None or spec.model is not None:
            raise ConfigError(
                "deps= and model= are never stored, so they cannot reach a worker. Set them there."
            )
        if spec.options.get("max_steps") or _has_settings(spec.options.get("config") or {}):
            raise ConfigError(
                "Of a config, only thread_id and checkpoint_id reach a worker. Compile the rest in."
            )
        return await self.enqueue(spec)

    async def enqueue(self, spec: RunSpec) -> str:
        """`submit` without its checks. Any deps serve only this side's guardrails."""
        store, session = shared(spec.store), spec.session or new_id()
        ticket = Ticket(session, self._queue, self._attempts, patience(store))
        try:
            async with begin(self.target, replace(spec, session=session)) as run:
                journal = run.journal
                was_unfinished = run.was_unfinished
                if run.starts and was_unfinished and await self._link.is_open(session):
                    raise busy(session)
                for record in journal.staged:
                    encode_record(record)  # It raises for one that cannot be stored.
                # Temporal first. No worker can look before the claim is released, and one that finds
                # nothing new does nothing. So a crash here leaves either a queued run or no run.
                if journal.staged or was_unfinished:
                    await self._link.wake(ticket)
        except SessionBusy:
            start = latest_start(await read_recent(store, session))
            if start is None or start.run != spec.run_id:
                raise
            await self._link.wake(ticket)  # A retried start. Whoever holds the session may be dead.
        return session

    async def _result(self, spec: RunSpec) -> Any:
        """Temporal says when to look. It needs a worker even to close an execution, so we also look unasked."""
        store, session = shared(spec.store), spec.session or ""
        records = await read_recent(store, session) or await Sessions(store).arecords(session)
        closing = asyncio.create_task(self._link.wait(session))
        try:
            while (status := status_of(records[-1])) not in ("completed", "paused"):
                closed, _ = await asyncio.wait([closing], timeout=_LOOK_SECONDS)
                if added := await store.read(session, len(records)):
                    records = await read_recent(store, session)
                if closed and status_of(records[-1]) == "unfinished":
                    closing.result()
                    if added or await self._link.is_open(session):  # Someone has resumed it already.
                        closing = asyncio.create_task(self._link.wait(session))
                    elif not await store.read(session, len(records)):
                        break
                elif closed or (status != "unfinished" and not added):
                    break
            labelled = closing.result() if closing.done() and not closing.exception() else None
        finally:
            closing.cancel()
        if not isinstance(last := records[-1], RunEnded):
            raise _left_unfinished(session, labelled.type if labelled else None)
        if last.status not in ("completed", "paused"):
            raise error_of(last, session)
        return await read_result(self.target, spec, records)


def _has_settings(config: Mapping[str, Any]) -> bool:
    given = {*config, *(config.get("configurable") or ())}
    return bool(given - {"configurable", "thread_id", "checkpoint_id"})


def _left_unfinished(session: str, label: str | None) -> FerruleError:
    if label == CANCELLED:  # Temporal hears of a cancel before the journal does.
        return error_of(RunEnded("cancelled"), session)
    error = FerruleError(f"Session {session!r} is unfinished, and no worker has it. Resume it.")
    if label == SessionNotFound.__name__:
        error = ConfigError(f"The worker's store has no session {session!r}. Give it this store.")
    error.session = session
    return error


async def cancel(link: Link, store: Store, session: str) -> bool:
    if not await link.terminate(session):
        return False
    deadline = time.monotonic() + 4 * patience(store)
    while True:
        try:
            return await mark_cancelled(store, session, "unfinished")
        except SessionBusy:
            if time.monotonic() > deadline:
                raise
            await asyncio.sleep(POLL_SECONDS)
