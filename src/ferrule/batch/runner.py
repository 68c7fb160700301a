"""Running the rows. Each has its own session, so whatever a kill interrupts is resumed and not repeated."""

import asyncio
import dataclasses
import importlib
import itertools
import random
import time
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace
from pydantic_core import to_jsonable_python

from ferrule.agent import Agent
from ferrule.agent.result import RunResult
from ferrule.batch.fingerprint import digest, split_job
from ferrule.batch.gate import Meter, RequestGate, Stopped
from ferrule.batch.options import Progress, count_row
from ferrule.batch.pace import Pace
from ferrule.batch.plan import BatchPlan
from ferrule.batch.request import RowRequest
from ferrule.batch.results import BLOCKED, Outcome, failed_if_no_answer
from ferrule.batch.trace import calls_of, seconds_of
from ferrule.errors import (
    Blocked,
    ConfigError,
    ContextOverflow,
    EmptyReplies,
    FerruleError,
    ModelError,
    StoreError,
)
from ferrule.events import Emit
from ferrule.journal.records import AnyRecord, CallStarted, ModelReplied
from ferrule.journal.state import State
from ferrule.journal.store import child_sessions, live_records
from ferrule.models import Fallback, Local
from ferrule.models.hosted import HostedModel
from ferrule.run.spec import RunSpec
from ferrule.runtime.threads import in_thread
from ferrule.text.safe import storable
from ferrule.usage import NO_USAGE, Usage

DEFAULT_CONCURRENCY = 8
MAX_FAILURES_IN_A_ROW = 20
RATE_LIMIT_WAITS = (0.5, 1, 2, 4, 8, 15, 30, 60, 60, 60, 60)
WORKER_ATTEMPTS = 5
MAX_PAUSES = 200


class Runner:
    def __init__(self, agent: Agent, plan: BatchPlan) -> None:
        self._agent, self._plan = agent, plan
        self._output, self._options, self._progress = plan.output, plan.options, plan.progress
        address = plan.options.get("temporal")
        # The embedded model answers one request at a time, so more rows would only wait there.
        usual = 1 if isinstance(agent.model, Local) and not address else DEFAULT_CONCURRENCY
        self._pace = Pace(plan.options.get("concurrency") or usual, plan.options.get("rate"))
        self._gate = RequestGate(plan.output, plan.options, self._pace)
        if address:
            self._advance = _on_workers(
                agent, address, plan.options.get("task_queue"), plan.setup.worker_name
            )
        else:
            self._advance = agent.replace(hooks=[*agent.settings["hooks"], self._gate]).advance
        self._failures_in_a_row = 0
        self._possible_outages: list[tuple[Outcome, Usage, Exception]] = []
        """Failures that are recorded only once another row shows that the provider is up."""
        self._ready: deque[bytes] = deque()
        self._reading = asyncio.Lock()

    async def run(self) -> Progress:
        if self._progress.planned and isinstance(self._agent.model, HostedModel | Fallback):
            await in_thread(_load_libraries)
        self._began = time.monotonic()
        self._report()
        try:
            async with asyncio.TaskGroup() as group:
                for _ in range(min(self._pace.concurrency, self._progress.planned)):
                    group.create_task(self._work())
        except BaseExceptionGroup as errors:
            raise errors.exceptions[0] from None
        if self._possible_outages and not self._progress.completed:
            self._gate.stop(self._possible_outages[-1][2])
        if self._gate.stopped_by is not None:
            self._report()
            raise self._gate.stopped_by
        await self._record_possible_outages()
        return self._report()

    async def _work(self) -> None:
        while self._gate.stopped_by is None:
            async with self._reading:
                if not self._ready:
                    self._ready.extend(await in_thread(self._plan.queue.readlines, 1 << 16))
            if not self._ready:
                return
            await self._run_row(*msgspec.json.decode(self._ready.popleft()))

    def _new_session(self, number: int, row: dict[str, Any]) -> str:
        state, job = self._output.state, self._plan.job
        first, rest = split_job(job)
        return f"batch-{state.id}-{number}-{digest([first if rest == state.settings else job, sorted(row.items())])}"

    async def _spec(self, request: RowRequest, session: str) -> RunSpec:
        deps = await self._plan.requests.deps(request, self._agent)
        spec = self._agent.start_spec(
            request.messages(), session, deps=deps, user=request.user, state=request.state
        )
        spec.run_id, spec.origin = session, self._plan.setup.origin
        return spec

    async def _run_row(self, number: int, row: dict[str, Any], session: str | None) -> None:
        session = session or self._new_session(number, row)
        blank = Outcome(number, row, None, None, None, "failed", session=session, job=self._plan.job)
        try:
            request = self._plan.requests.of(row)
            spec = await self._spec(request, session)
        except ConfigError as error:
            return await self._record(replace(blank, error=storable(str(error)), session=None), NO_USAGE)
        completed_before = self._progress.completed
        for tries in itertools.count():
            async with self._pace.slot():
                try:
                    result = await self._attempt(spec, request.state)
                except Exception as error:
                    limited = isinstance(error, ModelError) and error.status == 429 and error.retryable
                    if not limited or tries == len(RATE_LIMIT_WAITS):
                        # A row that is refused for minutes while others pass is itself too large.
                        alone = limited and self._progress.completed > completed_before
                        if _fails_every_row(error) and not alone:
                            return self._gate.stop(error)
                        return await self._failed(blank, error)
                else:
                    return await self._answered(blank, result)
            self._report()
            await self._gate.pause(RATE_LIMIT_WAITS[tries] * random.uniform(0.75, 1))
        return None

    async def _attempt(self, spec: RunSpec, state: Mapping[str, Any]) -> RunResult:
        if self._gate.stopped_by is not None:
            raise Stopped
        if self._options.get("temporal"):
            await self._gate.admit()  # The gate is a hook, and hooks cannot be sent to a worker.
        meter = Meter(self._gate)
        try:
            result = await self._advance(spec, meter)
            if self._options.get("retry_failed") and not meter.replied and _is_no_answer(result):
                await self._take_back_answer(spec.session or "")
                result = await self._advance(spec, meter)
            result = await self._decided(spec, state, result, meter)
        except ModelError as error:
            if error.status == 429:
                self._pace.slow_down(meter.sent)
            raise
        return result

    async def _decided(
        self, spec: RunSpec, state: Mapping[str, Any], result: RunResult, meter: Meter
    ) -> RunResult:
        """Goes on for as long as the job can answer the run's questions by itself."""
        decide = self._plan.setup.decide
        for _ in range(MAX_PAUSES):
            answers = {question.id: decide(question, state) for question in result.pending} if decide else {}
            if not answers or None in answers.values():
                break
            result = await self._advance(
                self._agent.resume_spec(spec.session or "", answers, spec.deps), meter
            )
        return result

    async def _take_back_answer(self, session: str) -> None:
        """Rewind only the last reply, so that no tool call is repeated."""
        records = live_records(await self._agent.store.read(session))
        replies = [position for position, record in records if isinstance(record, ModelReplied)]
        await self._agent.sessions.arewind(session, max(replies, default=None), files=False)

    async def _traced(self, outcome: Outcome, records: Sequence[AnyRecord]) -> Outcome:
        session = outcome.session or ""
        seconds = max(seconds_of(records) - self._gate.waited.pop(session, 0) / 1e6, 0)
        store, has_acted = self._agent.store, any(isinstance(record, CallStarted) for record in records)
        children = await child_sessions(store, session) if has_acted else []
        calls = await calls_of(store, records, [name for _, name in children])
        return replace(outcome, seconds=round(seconds, 3), calls=calls)

    async def _answered(self, blank: Outcome, result: RunResult) -> None:
        self._pace.speed_up()
        status, error = str(result.status), None
        if result.status == "paused":
            calls = ", ".join(f"{call.name} ({call.reason.replace('_', ' ')})" for call in result.pending)
            error = f"Session {blank.session} waits for a decision on {calls}."
        elif result.refused:
            status, error = "failed", "The model refused to answer."
        answer = {"content": result.content, "output": to_jsonable_python(result.output, fallback=repr)}
        outcome = replace(blank, **answer, error=error, status=status, truncated=result.truncated)
        records = await self._agent.store.read(blank.session or "")
        outcome = await self._traced(failed_if_no_answer(outcome), records)
        await self._record(outcome, result.usage)
        await self._record_possible_outages()
        if outcome.status == "failed" and not self._progress.completed:
            self._note_failure(outcome, counts=True)  # The output limit may be too low for every row.
        else:
            self._failures_in_a_row, self._pace.one_at_a_time = 0, False

    async def _failed(self, blank: Outcome, error: Exception) -> None:
        state, records = State(), await self._agent.store.read(blank.session or "")
        state.load(records)
        text = str(error) if isinstance(error, FerruleError) else f"{type(error).__name__}: {error}"
        text = BLOCKED * isinstance(error, Blocked) + text
        last_try = getattr(getattr(error, "reply", None), "content", None)
        outcome = await self._traced(replace(blank, content=last_try, error=storable(text)), records)
        if _may_be_an_outage(error):
            self._possible_outages.append((outcome, state.usage, error))
        else:
            await self._record(outcome, state.usage)
        # Until a row has completed, even a bad request may be a mistake in the set-up.
        if not isinstance(error, Blocked):  # That is the agent working as it should.
            self._note_failure(outcome, counts=not _is_the_rows_fault(error) or not self._progress.completed)

    def _note_failure(self, outcome: Outcome, *, counts: bool) -> None:
        self._failures_in_a_row += counts
        self._pace.one_at_a_time = self._failures_in_a_row >= MAX_FAILURES_IN_A_ROW
        # Failures often come back faster than answers, so wait for the rows that are under way.
        if self._pace.one_at_a_time and self._pace.active == 1:
            count = f"{self._failures_in_a_row} rows in a row failed, so the batch stopped."
            self._gate.stop(FerruleError(f"{count} The last error: {outcome.error}"))

    async def _record_possible_outages(self) -> None:
        while self._possible_outages:
            await self._record(*self._possible_outages.pop()[:2])

    async def _record(self, outcome: Outcome, usage: Usage) -> None:
        count_row(self._progress, await in_thread(self._output.add, outcome, usage))
        self._progress.finished += 1
        self._report()

    def _report(self) -> Progress:
        progress = dataclasses.replace(
            self._progress,
            tokens=self._output.state.tokens,
            cost=self._output.state.cost,
            seconds=time.monotonic() - self._began,
            concurrency=self._pace.concurrency,
        )
        if on_progress := self._options.get("on_progress"):
            on_progress(progress)
        return progress


def _on_workers(
    agent: Agent, address: str, queue: str | None, name: str | None
) -> Callable[[RunSpec, Emit], Awaitable[RunResult]]:
    from ferrule.worker import Remote
    from ferrule.worker.link import TASK_QUEUE
    from ferrule.worker.targets import shared

    shared(agent.store)
    return Remote(agent, address, task_queue=queue or TASK_QUEUE, name=name, attempts=WORKER_ATTEMPTS).advance


def _is_no_answer(result: RunResult) -> bool:
    is_empty = result.output is None and not result.content.strip()
    return result.status == "completed" and (result.refused or result.truncated or is_empty)


def _may_be_an_outage(error: Exception) -> bool:
    """A lost connection, or a status that says that the server is down or overloaded."""
    if not isinstance(error, ModelError) or isinstance(error, ContextOverflow | EmptyReplies):
        return False
    return error.status in (502, 503, 504, 529) or (error.status is None and error.retryable)


def _is_the_rows_fault(error: Exception) -> bool:
    """A bad request, an empty reply, or anything that is no failure of the provider."""
    if not isinstance(error, ModelError) or isinstance(error, ContextOverflow):
        return True
    return error.status in (None, 400, 422) and not _may_be_an_outage(error)


def _fails_every_row(error: Exception) -> bool:
    """A bad key, no credit, an unknown model, a mistake in the set-up, or a store that cannot be written."""
    if isinstance(error, ModelError):
        return error.status in (401, 402, 404, 429)
    return isinstance(error, ConfigError | StoreError | Stopped)


def _load_libraries() -> None:
    """Otherwise the imports would count as the first rows' time, and an evaluation's first variant would look slow."""
    for module in ("ferrule.models.exchange", "genai_prices.data"):
        importlib.import_module(module)
