"""The runs of one server: starting, resuming, cancelling and shutting down."""

from __future__ import annotations

import asyncio
import contextvars
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from ferrule.errors import FerruleError, SessionBusy, suggest
from ferrule.journal.queries import read_recent, session_info
from ferrule.journal.records import AnyRecord
from ferrule.journal.store import SessionInfo, Store, busy, mark_cancelled, status_of
from ferrule.runtime.blocking import call_user_function
from ferrule.server.jobs import Job, Kind, Runner
from ferrule.server.live import LiveRun
from ferrule.server.problems import Problem, log_error, logger, no_session, to_problem
from ferrule.server.recent import Recent
from ferrule.server.recovery import Recovery
from ferrule.server.settings import Limits
from ferrule.server.summary import Start, Summary, find_start, start_of, summarise
from ferrule.server.users import DepsFor, is_customers, user_prefix
from ferrule.sessions import Sessions

KEPT_RUNS = 64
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
        deps: Any = None,
        deps_for: DepsFor | None = None,
    ) -> None:
        self.targets, self.store, self.runner, self.limits = targets, store, runner, limits
        self._deps, self._deps_for = deps, deps_for
        self.origins: dict[str, dict[str, Any]] = {}
        """By agent: what `ferrule resume` needs to build it."""
        self.active: dict[str, LiveRun] = {}
        self.closing = self.closed = False
        self.deployment = deployment
        self.recovery = Recovery(self)
        self._ended: Recent[LiveRun] = Recent(KEPT_RUNS)
        self._unserved: Recent[Any] = Recent(KEPT_WORKFLOWS)
        """What runs a session whose start names nothing that is served, such as a workflow that was handed in."""

    def live(self, session: str) -> LiveRun | None:
        return self.active.get(session) or self._ended.get(session)

    def is_running(self, session: str, status: str) -> bool:
        """A resumed run's journal still shows its last end, until it has something to write."""
        live = self.active.get(session)
        return live is not None and (status == "unfinished" or (live.is_claimed and not live.ending))

    async def active_sessions(self, prefix: str) -> list[SessionInfo]:
        """The latest first, without a list of every session: the store may hold very many."""
        infos = [i for i in await self.store.sessions(prefix, status="unfinished") if i.id in self.active]
        # Those that were resumed a moment ago still have the status of their last end.
        for name in self.active.keys() - {info.id for info in infos}:
            if name.startswith(prefix) and (info := await session_info(self.store, name)):
                infos.append(info)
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

    async def recent(self, session: str, run: str | None = None) -> Sequence[AnyRecord]:
        """Enough records for the run with this id, or for the latest."""
        if not (records := await read_recent(self.store, session, run)):
            raise no_session(session)
        return records

    def target_of(self, session: str, start: Start) -> Any:
        """What began this run, if this server has it."""
        target = self._unserved.get(session) or self.targets[start.kind].get(start.name)
        return target if target and target.kind == start.runnable_kind else None

    def summary(self, session: str, records: Sequence[AnyRecord], run: str | None = None) -> Summary:
        """Of the run with this id, or of the latest, with what this process knows beyond the journal."""
        start = start_of(session, records, run)
        summary = summarise(session, records, start, self.target_of(session, start), self.store)
        if self.target_of(session, start) in self.targets["agent"].values():
            summary.kind = "agent"
        live = self.live(session)
        if summary.records == len(records) and self.is_running(session, summary.status):
            summary.status, summary.error = "running", None
        if live and live.error and live.position == summary.records and not summary.error:
            summary.error = to_problem(live.error).message()
        return summary

    async def start(self, job: Job, request: str | None = None) -> int:
        """Returns the position of the run's first record.

        `request` is a digest of what was asked. With it, a run that already has the job's id is the answer.
        """
        served = self.targets[job.kind].get(job.name) is job.target
        note = {"version": 1, "kind": job.kind, "name": job.name, "session": job.session, "request": request}
        note["deployment"] = self.deployment if served else None
        job.origin = {**(self.origins.get(job.name, {}) if job.kind == "agent" else {}), "server": note}
        for _ in range(_TRIES_BESIDE_A_TWIN):
            records = await read_recent(self.store, job.session, job.run_id if request else None)
            if twin := find_start(records, job.run_id):
                if twin.note.get("request") != request:
                    message = "This Idempotency-Key was used for another request. Use a new key."
                    raise Problem(422, "idempotency_key_reused", message)
                return twin.position
            if (latest := find_start(records)) and latest.runnable_kind != job.target.kind:
                message = f"Session {job.session!r} belongs to the {latest.runnable_kind} {latest.name!r}. Use another."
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
        name = name or start.name
        kind = "agent" if start.runnable_kind == "graph" and name in self.targets["agent"] else start.kind
        target = target or self._unserved.get(session) or self.target(kind, name)
        if target is not self.target_of(session, start) and target.kind == start.runnable_kind:
            self._unserved.keep(session, target)
        return Job(kind=kind, name=name, target=target, session=session, user=start.record.user)

    async def cancel(self, session: str) -> None:
        live = self.active.get(session)
        if live and (live.begun or live.is_claimed):
            if live.is_suspending:
                live.is_suspending = False
                live.task.cancel()
            await asyncio.wait([live.task])
        await self.runner.cancel(session, self.store)
        if status_of((await self.recent(session))[-1]) not in ("paused", "unfinished"):
            return
        try:
            await mark_cancelled(self.store, session, "paused", "unfinished")
        except SessionBusy:
            message = f"Another process is running session {session!r}. Cancel it there."
            raise Problem(409, "session_busy", message) from None

    async def erase(self, user: str) -> int:
        """Returns how many sessions the user had."""
        sessions = Sessions(self.store)
        names = {
            *await sessions.aof_user(user),
            *(info.id for info in await self.store.sessions(user_prefix(user))),
        }
        for name in names:
            await self.cancel(name)
            await self.settle(name)
            await sessions.adelete(name)
            self.forget(name)
        for target in (target for group in self.targets.values() for target in group.values()):
            for toolkit in target.toolkits():
                await toolkit.erase_user(user)
        return len(names)

    async def settle(self, session: str) -> None:
        """A client that has seen a run's end may come back before the run has let go of the session."""
        if (live := self.active.get(session)) and live.ending:
            await asyncio.wait([live.task])

    async def launch(self, job: Job, position: int) -> LiveRun:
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
        is_users_own = is_customers(job.session)
        if (
            is_users_own
            and sum(live.user == job.user for live in self.active.values()) >= self.limits.runs_per_user
        ):
            message = f"This user has {self.limits.runs_per_user} runs under way, the limit. Try again soon."
            raise Problem(429, "too_many_runs", message, {"Retry-After": "1"})
        live = LiveRun(job.session, position, job.user)
        job.host = self.active[job.session] = live
        # A context of its own, since the run outlives the request.
        live.task = asyncio.create_task(self._drive(job, live), context=contextvars.Context())
        # A resumed run may write nothing until its model has answered, so that is not waited for.
        may_be_silent = job.input is None and not job.decisions
        live.task.add_done_callback(lambda _: self._retire(live, may_be_silent))
        while not (live.begun or live.done or (live.is_claimed and may_be_silent)):
            await live.changed.wait()
        if live.error and not live.begun:
            raise live.error
        return live

    async def _drive(self, job: Job, live: LiveRun) -> None:
        try:
            job.deps = await call_user_function(self._deps_for, job.user) if self._deps_for else self._deps
            await self.runner.advance(job, self.store, live.emit)
        except Exception as error:
            live.error = error
            if live.begun or not isinstance(error, FerruleError):
                log_error("A run stopped in", job.session, error)

    def _retire(self, live: LiveRun, may_be_silent: bool) -> None:
        """A refused request is not kept: its error is its caller's, and not that of the session's run."""
        live.retire()
        del self.active[live.session]
        if live.begun or (live.is_claimed and may_be_silent):
            self._ended.keep(live.session, live)
        live.notify()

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
            if tasks := [live.task for live in self.active.values()]:
                logger.info("Waiting up to %g s for runs: %d.", self.limits.grace_seconds, len(tasks))
                await asyncio.wait(tasks, timeout=self.limits.grace_seconds)
        finally:
            if tasks := [live.task for live in self.active.values()]:
                logger.info("Leaving runs for the next start: %d.", len(tasks))
                for task in tasks:
                    task.cancel()
                await asyncio.wait(tasks, timeout=_UNWINDING_SECONDS)
            self.closed = True
            for live in self.active.values():
                live.notify()
