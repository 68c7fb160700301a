"""The runs of one server: starting, resuming, cancelling and shutting down."""

from __future__ import annotations

import asyncio
import contextvars
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ferrule.errors import FerruleError, SessionBusy, suggest
from ferrule.journal.records import AnyRecord
from ferrule.journal.store import SessionInfo, Store, busy, mark_cancelled, status_of
from ferrule.server.attempt import Attempt, WatchedStore
from ferrule.server.jobs import Job, Kind, Runner
from ferrule.server.problems import Problem, log_error, logger, no_session, to_problem
from ferrule.server.recent import Recent
from ferrule.server.recovery import Recovery
from ferrule.server.settings import Limits
from ferrule.server.summary import Start, Summary, find_start, start_of, summarise

KEPT_ATTEMPTS = 64
KEPT_WORKFLOWS = 256
_TRIES_BESIDE_A_TWIN = 100
_UNWINDING_SECONDS = 3


class RunRef(NamedTuple):
    """Where a run is in the store."""

    session: str
    id: str
    position: int
    """Of its first record."""


class Runs:
    """Sessions go by their names in the store here."""

    def __init__(
        self,
        targets: Mapping[Kind, Mapping[str, Any]],
        store: Store,
        runner: Runner,
        limits: Limits,
        deployment: str,
    ) -> None:
        self.targets, self.store, self.runner, self.limits = targets, store, runner, limits
        self.origins: dict[str, dict[str, Any]] = {}
        """By agent: what `ferrule resume` needs to build it."""
        self.active: dict[str, Attempt] = {}
        self.closing = self.closed = False
        self.deployment = deployment
        self.recovery = Recovery(self)
        self._ended: Recent[Attempt] = Recent(KEPT_ATTEMPTS)
        self._unserved: Recent[Any] = Recent(KEPT_WORKFLOWS)
        """Workflows that were handed in as objects, so that they can be resumed."""

    def attempt(self, session: str) -> Attempt | None:
        return self.active.get(session) or self._ended.get(session)

    def is_running(self, session: str, status: str) -> bool:
        """A resumed run's journal still shows its last end, until it has something to write."""
        attempt = self.active.get(session)
        return attempt is not None and (status == "unfinished" or (attempt.claimed and not attempt.ending))

    async def active_sessions(self, prefix: str) -> list[SessionInfo]:
        """The latest first, without a list of every session: the store may hold very many."""
        infos = [i for i in await self.store.sessions(prefix, status="unfinished") if i.id in self.active]
        # Those that were resumed a moment ago still have the status of their last end.
        for name in self.active.keys() - {info.id for info in infos}:
            if name.startswith(prefix):
                infos += [info for info in await self.store.sessions(name) if info.id == name]
        return sorted(infos, key=lambda info: info.updated, reverse=True)

    def forget(self, session: str) -> None:
        self._ended.pop(session, None)
        self._unserved.pop(session, None)

    def target(self, kind: Kind, name: str) -> Any:
        if name not in self.targets[kind]:
            message = f"This server has no {kind} {name!r}. {suggest(name, self.targets[kind])}"
            raise Problem(404, "model_not_found" if kind == "agent" else "workflow_not_found", message)
        return self.targets[kind][name]

    async def records(self, session: str) -> list[AnyRecord]:
        if not (records := await self.store.read(session)):
            raise no_session(session)
        return records

    def summary(self, session: str, records: Sequence[AnyRecord], run: str | None = None) -> Summary:
        """Of the run with this id, or of the latest, with what this process knows beyond the journal."""
        start = start_of(session, records, run)
        summary = summarise(session, records, start, self.targets[start.kind].get(start.name))
        attempt = self.attempt(session)
        if summary.records == len(records) and self.is_running(session, summary.status):
            summary.status, summary.error = "running", None
        if attempt and attempt.error and attempt.position == summary.records and not summary.error:
            summary.error = to_problem(attempt.error).message()
        return summary

    async def start(self, job: Job, request: str | None = None) -> int:
        """Returns the position of the run's first record.

        `request` is a digest of what was asked. With it, a run that already has the job's id is the answer.
        """
        served = self.targets[job.kind].get(job.name) is job.target
        note = {"version": 1, "name": job.name, "session": job.session, "request": request}
        note["deployment"] = self.deployment if served else None
        job.origin = {**(self.origins.get(job.name, {}) if job.kind == "agent" else {}), "server": note}
        for _ in range(_TRIES_BESIDE_A_TWIN):
            records = await self.store.read(job.session)
            if twin := find_start(records, job.run_id):
                if twin.note.get("request") != request:
                    message = "This Idempotency-Key was used for another request. Use a new key."
                    raise Problem(422, "idempotency_key_reused", message)
                return twin.position
            if (latest := find_start(records)) and latest.kind != job.kind:
                message = (
                    f"Session {job.session!r} belongs to the {latest.kind} {latest.name!r}. Use another."
                )
                raise Problem(409, "session_in_use", message)
            try:
                await self.launch(job, len(records))
            except SessionBusy:
                if request is None:
                    raise
                await asyncio.sleep(0.02)  # The holder may be this request's twin, about to write its start.
            else:
                self._unserved.pop(job.session, None)
                if not served:
                    self._unserved.keep(job.session, job.target)
                return len(records)
        raise busy(job.session)

    def resume_job(self, session: str, start: Start, name: str | None = None, target: Any = None) -> Job:
        target = target or self._unserved.get(session) or self.target(start.kind, name or start.name)
        return Job(kind=start.kind, name=name or start.name, target=target, session=session)

    async def cancel(self, session: str) -> None:
        attempt = self.active.get(session)
        if attempt and (attempt.begun or attempt.claimed):
            if not attempt.cancelled:
                attempt.cancelled = True
                attempt.task.cancel()
            await asyncio.wait([attempt.task])
        await self.runner.cancel(session, self.store)
        if status_of((await self.records(session))[-1]) not in ("paused", "unfinished"):
            return
        try:
            await mark_cancelled(self.store, session, "paused", "unfinished")
        except SessionBusy:
            message = f"Another process is running session {session!r}. Cancel it there."
            raise Problem(409, "session_busy", message) from None

    async def settle(self, session: str) -> None:
        """A client that has seen a run's end may come back before the run has let go of the session."""
        if (attempt := self.active.get(session)) and attempt.ending:
            await asyncio.wait([attempt.task])

    async def launch(self, job: Job, position: int) -> Attempt:
        """Returns once the run is under way. An error before that is raised here.

        `position` is how many records the caller saw. If there are more by now, the session counts as busy.
        """
        await self.settle(job.session)
        if self.closing:
            raise Problem(
                503, "shutting_down", "The server is shutting down. Try again.", {"Retry-After": "1"}
            )
        if job.session in self.active:
            raise busy(job.session)
        if len(self.active) >= self.limits.runs:
            message = f"The server has {self.limits.runs} runs under way, its limit. Try again soon."
            raise Problem(429, "too_many_runs", message, {"Retry-After": "1"})
        attempt = self.active[job.session] = Attempt(job.session, position)
        # A context of its own, since the run outlives the request.
        attempt.task = asyncio.create_task(self._drive(job, attempt), context=contextvars.Context())
        # A resumed run may write nothing until its model has answered, so that is not waited for.
        may_be_silent = job.input is None and not job.decisions
        attempt.task.add_done_callback(lambda _: self._retire(attempt, may_be_silent))
        while not (attempt.begun or attempt.done or (attempt.claimed and may_be_silent)):
            await attempt.changed.wait()
        if attempt.error and not attempt.begun:
            raise attempt.error
        return attempt

    async def _drive(self, job: Job, attempt: Attempt) -> None:
        try:
            await self.runner.advance(job, WatchedStore(self.store, attempt), attempt.emit)
        except Exception as error:
            attempt.error = error
            if attempt.begun or not isinstance(error, FerruleError):
                log_error("A run stopped in", job.session, error)

    def _retire(self, attempt: Attempt, may_be_silent: bool) -> None:
        """A refused request is not kept: its error is its caller's, and not that of the session's run."""
        attempt.done = True
        del self.active[attempt.session]
        if attempt.begun or (attempt.claimed and may_be_silent):
            self._ended.keep(attempt.session, attempt)
        attempt.notify()

    def open(self) -> None:
        self.closing = self.closed = False
        self.recovery.start()

    async def close(self) -> None:
        """Let runs finish within the grace, and leave the rest in the journal for the next start."""
        if self.closing:
            return
        self.closing = True
        self.recovery.stop()
        try:
            if tasks := [attempt.task for attempt in self.active.values()]:
                logger.info("Waiting up to %g s for runs: %d.", self.limits.grace_seconds, len(tasks))
                await asyncio.wait(tasks, timeout=self.limits.grace_seconds)
        finally:
            if tasks := [attempt.task for attempt in self.active.values()]:
                logger.info("Leaving runs for the next start: %d.", len(tasks))
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks, timeout=_UNWINDING_SECONDS)
            self.closed = True
            for attempt in self.active.values():
                attempt.notify()
