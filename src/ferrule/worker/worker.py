"""The worker's side."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections.abc import Callable, Coroutine, Iterable, Mapping, Sequence
from datetime import timedelta
from typing import Any

import temporalio.worker
from temporalio import activity
from temporalio.client import Client
from temporalio.exceptions import ApplicationError

from ferrule.errors import ConfigError, FerruleError, ModelError, SessionNotFound, StoreError
from ferrule.journal.journal import Journal
from ferrule.journal.queries import read_recent
from ferrule.journal.records import AnyRecord
from ferrule.journal.store import latest_start, status_of
from ferrule.models import resolve_model
from ferrule.protocols import Model
from ferrule.run.ends import describe
from ferrule.run.spec import SERVED_IDLE_SECONDS, Host, Suspended
from ferrule.runtime.blocking import call_user_function
from ferrule.runtime.loops import LoopThread
from ferrule.runtime.threads import settle
from ferrule.text.safe import printable
from ferrule.worker.definition import ACTIVITY, SessionWorkflow, Ticket
from ferrule.worker.link import TASK_QUEUE, Link
from ferrule.worker.targets import Target, patience, route, shared

MAX_CONCURRENCY = 10_000
MAX_GRACE_SECONDS = 86_400
_BEATS_PER_TIMEOUT = 8
_UNWINDING_SECONDS = 5

# Runs have a loop apart from Temporal's, so that a tool that blocks it does not stop the heartbeats.
_runs = LoopThread("ferrule-runs")


logger = logging.getLogger("ferrule.worker")


class _NothingToDo(Suspended):
    """The session's run has stopped already."""


class _Try(Host):
    """One try at finishing a session. While Temporal may try again, the journal goes on saying "unfinished"."""

    owes_end = True
    idle_seconds = SERVED_IDLE_SECONDS

    def __init__(self, *, is_last: bool, last_start: Callable[[], float]) -> None:
        self._is_last, self._last_start = is_last, last_start

    def claimed(self, journal: Journal, records: Sequence[AnyRecord]) -> None:
        if not records:
            raise SessionNotFound(
                f"{journal.store!r} has no such session. Its submitter has another store, or died while submitting."
            )
        if status_of(records[-1]) != "unfinished":
            raise _NothingToDo

    def may_start(self) -> bool:
        return time.monotonic() < self._last_start()

    def step_failed(self) -> None:
        self._is_last = True

    def will_retry(self, error: BaseException) -> bool:
        if isinstance(error, ModelError):
            return error.retryable and not self._is_last
        # A record that cannot be encoded or decoded will be the same next time.
        is_lasting = isinstance(error.__context__, TypeError | ValueError | RecursionError)
        return isinstance(error, StoreError) and not (
            is_lasting or isinstance(error, SessionNotFound) or self._is_last
        )


class Worker:
    """Takes the runs of these agents, graphs and workflows, each under its name or its key in a mapping.

    Args:
        address: Temporal's, as host:port.
        concurrency: The most runs at once, for each agent or workflow.
        grace_seconds: How long runs may go on after `stop`. In its second half no call starts.
        deps: Given to every run's tools.
        deps_for: From the id of a run's user to its deps. Sync or async.
        model: Takes the place of the model of every workflow's Agent nodes.
    """

    def __init__(
        self,
        targets: Target | Iterable[Target] | Mapping[str, Target],
        address: str,
        *,
        task_queue: str = TASK_QUEUE,
        concurrency: int = 100,
        grace_seconds: float = 20,
        deps: Any = None,
        deps_for: Callable[[Any], Any] | None = None,
        model: Model | str | None = None,
    ) -> None:
        if type(concurrency) is not int or not 1 <= concurrency <= MAX_CONCURRENCY:
            raise ConfigError(f"concurrency must be a whole number from 1 to {MAX_CONCURRENCY:,}.")
        if not isinstance(grace_seconds, int | float) or not 0 <= grace_seconds <= MAX_GRACE_SECONDS:
            raise ConfigError(f"grace_seconds must be a number from 0 to {MAX_GRACE_SECONDS:,}.")
        self._link = Link(address, task_queue)
        self._concurrency, self._grace_seconds, self._deps = concurrency, grace_seconds, deps
        if deps is not None and deps_for is not None:
            raise ConfigError("Pass deps= or deps_for=, not both.")
        self._deps_for = deps_for
        self._model = None if model is None else resolve_model(model)
        self._stopping = asyncio.Event()
        self._last_start = math.inf
        self.queues: dict[str, Target] = {}
        named: Iterable[tuple[str | None, Target]]
        if isinstance(targets, Mapping):
            named = targets.items()
        else:
            named = [(None, one) for one in (targets if isinstance(targets, Iterable) else [targets])]
        for name, target in named:
            if (queue := self._link.queue(route(target, name))) in self.queues:
                raise ConfigError(f"Two would share the queue {queue!r}. Give each a name of its own.")
            shared(target.store)
            self.queues[queue] = target
        if not self.queues:
            raise ConfigError("A worker needs an agent or a workflow to run.")

    async def run(self) -> None:
        """Until `stop` is called and the runs have drained."""
        for store in {target.store for target in self.queues.values()}:
            await store.sessions(limit=1)  # A worker that cannot read its store would use up attempts.
        client = await self._link.client()
        pollers = [self._poller(client, queue, target) for queue, target in self.queues.items()]
        polling = [asyncio.create_task(poller.run()) for poller in pollers]
        stopping = asyncio.create_task(self._stopping.wait())
        logger.info("Taking runs from %s at %s.", printable(", ".join(self.queues)), self._link.address)
        try:
            await asyncio.wait([stopping, *polling], return_when=asyncio.FIRST_COMPLETED)
        finally:
            stopping.cancel()
            logger.info("Stopping. Runs under way have %g s to finish.", self._grace_seconds)
            self._last_start = time.monotonic() + self._grace_seconds / 2
            await asyncio.gather(*(poller.shutdown() for poller in pollers))
        for failure in await asyncio.gather(*polling, return_exceptions=True):
            if failure:
                raise self._link.error(failure.__cause__ or failure)

    def stop(self) -> None:
        """Take no more runs. Call it on the event loop of `run`."""
        self._stopping.set()

    def _poller(self, client: Client, queue: str, target: Target) -> temporalio.worker.Worker:
        @activity.defn(name=ACTIVITY)
        async def advance(ticket: Ticket) -> bool:
            return await self._advance(target, ticket)

        return temporalio.worker.Worker(
            client,
            task_queue=queue,
            workflows=[SessionWorkflow],
            activities=[advance],
            workflow_runner=temporalio.worker.UnsandboxedWorkflowRunner(),
            max_concurrent_activities=self._concurrency,
            # Replaying a history this short costs less than waiting long for the worker that has it cached.
            sticky_queue_schedule_to_start_timeout=timedelta(seconds=3),
            max_heartbeat_throttle_interval=timedelta(seconds=patience(target.store) / _BEATS_PER_TIMEOUT),
            graceful_shutdown_timeout=timedelta(seconds=self._grace_seconds),
        )

    async def _advance(self, target: Target, ticket: Ticket) -> bool:
        """False if there was nothing to do."""
        host = _Try(is_last=activity.info().attempt >= ticket.attempts, last_start=lambda: self._last_start)
        ended, cancel = _on_runs_loop(self._finish(target, ticket.session, host))
        try:
            while not (await asyncio.wait([ended], timeout=ticket.heartbeat_seconds / _BEATS_PER_TIMEOUT))[0]:
                activity.heartbeat()
        except asyncio.CancelledError:
            why = activity.cancellation_details()
            host.is_suspending = not (why and why.cancel_requested)
            cancel()
            await asyncio.wait([ended], timeout=_UNWINDING_SECONDS)
            late = ended.result().exception() if ended.done() and not ended.result().cancelled() else None
            logger.info(
                "Session %r was stopped on this worker.%s", ticket.session, f" {_shown(late)}" if late else ""
            )
            if why and why.worker_shutdown:
                raise _label(Suspended(), retry=True) from None
            raise
        task = ended.result()
        error = FerruleError("A tool cancelled its own run.") if task.cancelled() else task.exception()
        if error is None or isinstance(error, _NothingToDo):
            return error is None
        retry = isinstance(error, Suspended) or host.will_retry(error)
        logger.warning(
            "Session %r %s: %s", ticket.session, "will be tried again" if retry else "stopped", _shown(error)
        )
        raise _label(error, retry=retry)

    async def _finish(self, target: Target, session: str, host: Host) -> None:
        spec = target.resume_spec(session, None, self._deps)
        spec.host, spec.model = host, self._model
        if self._deps_for and (start := latest_start(await read_recent(target.store, session))):
            spec.deps = await call_user_function(self._deps_for, start.user)
        logger.info("Session %r %s.", session, (await target.advance(spec)).status)


def _on_runs_loop(
    work: Coroutine[Any, Any, None],
) -> tuple[asyncio.Future[asyncio.Task[None]], Callable[[], object]]:
    """Returns a future of its ended task, and a function that cancels it."""
    ended: asyncio.Future[asyncio.Task[None]] = asyncio.get_running_loop().create_future()
    started: list[asyncio.Task[None]] = []

    def start() -> None:
        started.append(asyncio.create_task(work))
        started[0].add_done_callback(lambda task: settle(ended, task))

    _runs.loop.call_soon_threadsafe(start)
    return ended, lambda: _runs.loop.call_soon_threadsafe(lambda: started[0].cancel())


def _label(error: BaseException, *, retry: bool) -> ApplicationError:
    """What Temporal learns of an error. The message stays out, since it may quote the conversation."""
    return ApplicationError(
        "See the journal or the worker's log.", type=type(error).__name__, non_retryable=not retry
    )


def _shown(error: BaseException) -> str:
    handed_on = "The worker is stopping, so another goes on with this run."
    return handed_on if isinstance(error, Suspended) else printable(describe(error))
