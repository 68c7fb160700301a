"""The scheduler. What happens next follows from the fold alone, so a resumed run needs no code of its own."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

from msgspec.structs import replace

from ferrule.errors import ConfigError, FerruleError, LimitReached
from ferrule.events import Emit, Event, ignore
from ferrule.graph.codec import to_json
from ferrule.graph.plan import Answers, Ending, Flow, GraphSpec, Outcome, Paused, Plan
from ferrule.graph.progress import Progress, Task
from ferrule.graph.stretch import Stretch
from ferrule.graph.visit import Visit
from ferrule.journal import graph_records as g
from ferrule.journal.store import Journal, new_id
from ferrule.run.lifecycle import Lifecycle, starts_run
from ferrule.runtime.protected import redact
from ferrule.stores.memory import MemoryStore
from ferrule.text.safe import clip, storable

_MAX_ERROR_CHARS = 4000
_STEPS_BETWEEN_YIELDS = 64


async def advance(plan: Plan, flow: Flow, spec: GraphSpec, emit: Emit) -> Ending:
    """Claim the session, start or resume a run, and take it to its end, a pause or an error."""
    progress = Progress(plan, flow, durable=spec.store.durable)
    sink = emit if emit is ignore else partial(_unless_kept, emit)
    journal = await Journal.open(
        spec.store, spec.session or new_id(), progress, sink, new=spec.session is None
    )
    async with Scheduler(spec, journal, progress, emit) as run:
        await run.begin()
        await run.drive()
        await run.end("paused" if progress.open else "completed")
        status: Any = progress.status
        return Ending(status, progress.pending, journal.session if run.is_kept else None, progress.usage)


async def _unless_kept(emit: Emit, event: Event) -> None:
    """`once` may hold the reader's own thread while it writes, so it must not wait for the reader."""
    if type(event) is not g.NodeKept:
        await emit(event)


class Scheduler(Lifecycle):
    def __init__(self, spec: GraphSpec, journal: Journal, progress: Progress, emit: Emit) -> None:
        super().__init__(journal, progress, named=spec.session is not None)
        self.spec, self.progress, self.emit = spec, progress, emit
        self.plan, self.flow = progress.plan, progress.flow
        self.loop = asyncio.get_running_loop()
        self.decisions: Answers = {}
        self.stretch = spec.stretch or Stretch()
        # Only then is writing to the journal sure never to wait.
        self._may_stretch = type(spec.store) is MemoryStore and (emit is ignore or spec.stretch is not None)
        self._max_steps = spec.max_steps or self.plan.max_steps
        self._answered_tasks: set[str] = set()

    async def begin(self) -> None:
        spec, plan, progress, session = self.spec, self.plan, self.progress, self.journal.session
        if starts_run(progress, session, spec.run_id, has_input=spec.input is not None):
            input = progress.dump_update(spec.input or {}, "the input")
            run = spec.run_id or new_id()
            await self.journal.append(
                g.GraphStarted(run, plan.kind, plan.name, plan.shape, input, spec.origin)
            )
            return
        if progress.run and progress.run.shape != plan.shape:
            raise ConfigError(
                f"The {plan.kind}'s nodes or edges have changed since the run in session {session!r} began. "
                "Resume with the earlier version, or start a new run."
            )
        self.decisions = spec.decisions(progress.pending) if callable(spec.decisions) else spec.decisions
        if decided := progress.decision_records(self.decisions):
            await self.journal.append(*decided)
        self._answered_tasks = {id.partition("/")[0] for id in self.decisions if "/" in id}

    async def drive(self) -> None:
        progress, stretch = self.progress, self.stretch
        while True:
            if self.flow.due(idle=not progress.open):
                await self._route()
            elif not progress.fresh:
                return
            elif self._may_stretch and self._next_is_plain():
                if not await stretch.run(self._plain_steps):
                    await (self._side_by_side(stretch.finish) if progress.fresh else stretch.finish())
            elif len(progress.fresh) > 1:
                await self._side_by_side()
            else:
                await self._attempt(self._next(), alone=True)
                # Async nodes that never wait would keep the loop to themselves.
                if not progress.steps % _STEPS_BETWEEN_YIELDS:
                    await asyncio.sleep(0)

    def _next_is_plain(self) -> bool:
        fresh, nodes = self.progress.fresh, self.plan.nodes
        if len(fresh) == 1:
            return nodes[fresh[0].node].plain
        # A workflow goes on from each node as it ends, and a reader hears of it. Neither may wait for a slow one.
        in_lockstep = self.plan.kind == "graph" and self.emit is ignore
        return in_lockstep and bool(fresh) and all(nodes[task.node].plain for task in fresh)

    async def _plain_steps(self) -> None:
        progress, stretch = self.progress, self.stretch
        while stretch.away and self._next_is_plain():
            while stretch.away and progress.fresh:
                task = self._next()
                await self._attempt(task, alone=not progress.fresh)
                await stretch.let_read()
            while stretch.away and self.flow.due(idle=not progress.open):
                await self._route()

    async def _side_by_side(self, begun: Callable[[], Awaitable[None]] | None = None) -> None:
        """After an error nothing more starts, but what has started may finish, so that its outcome is known."""
        running: set[asyncio.Task[None]] = set()
        errors: list[BaseException] = []
        wake = asyncio.Event()

        async def work(attempt: Callable[[], Awaitable[None]]) -> None:
            try:
                await attempt()
            except BaseException as error:
                errors.append(error)
            finally:
                running.discard(asyncio.current_task())
                wake.set()

        limit = self.spec.config.get("max_concurrency") or self.plan.max_concurrency
        if begun:
            running.add(asyncio.create_task(work(begun)))
        try:
            while True:
                while self.progress.fresh and not errors and len(running) < limit:
                    running.add(asyncio.create_task(work(partial(self._attempt, self._next(), alone=False))))
                if not running:
                    break
                await wake.wait()
                wake.clear()
                while running and not errors and self.flow.due(idle=False):
                    await self._route()
                    await self.journal.append()
        finally:
            if unfinished := list(running):
                for worker in unfinished:
                    worker.cancel()
                await asyncio.wait(unfinished)
        if errors:
            raise errors[0]

    async def _route(self) -> None:
        route = await self.flow.route(self)
        self.journal.stage(g.Routed(self.progress.name_tasks(route), route.waiting, route.skipped))

    def _next(self) -> Task:
        task = self.progress.fresh[0]
        if self._max_steps and self.progress.steps > self._max_steps:
            raise LimitReached(
                f"The graph took {self._max_steps:,} steps, its max_steps, with {task.node!r} next."
            )
        return self.progress.fresh.popleft()

    async def _attempt(self, task: Task, *, alone: bool) -> None:
        node, journal = self.plan.nodes[task.node], self.journal
        if task.pending and task.name not in self._answered_tasks:
            return
        if task.verdict is False:
            await journal.append(g.NodeFinished(task.name, task.node, {}, denied=True))
            return
        unknown = task.unfinished and not node.idempotent
        if task.verdict is None and (unknown or (node.approval and task.started_at is None)):
            question = g.Question(
                task.question_id, task.node, {}, "unknown_outcome" if unknown else "approval"
            )
            await journal.append(g.NodePaused(task.name, task.node, [question]))
            return
        await journal.append(g.NodeStarted(task.name, task.node))
        began = time.monotonic()
        record: g.NodeFinished | g.NodePaused
        try:
            try:
                record = self._finished(task, await node.run(Visit(self, task, alone)), began)
            except Paused as pause:
                record = self._paused(task, pause)
        except Exception as error:
            text = str(error) if isinstance(error, FerruleError) else f"{type(error).__name__}: {error}"
            await journal.append(
                g.NodeFailed(task.name, task.node, clip(redact(storable(text)), _MAX_ERROR_CHARS))
            )
            error.add_note(f"In node {task.node!r}.")
            raise
        if alone and self.emit is ignore:
            journal.stage(record)  # One write then holds this end, the route and the next node's start.
        else:
            await journal.append(record)

    def _paused(self, task: Task, pause: Paused) -> g.NodePaused:
        pending = pause.pending
        if self.progress.codec is not None:  # A question is for people and pages, so plain JSON will do.
            pending = [replace(question, args=to_json(question.args)) for question in pending]
        return g.NodePaused(task.name, task.node, pending, pause.usage)

    def _finished(self, task: Task, outcome: Outcome, began: float) -> g.NodeFinished:
        progress, updates = self.progress, outcome.updates
        if progress.codec is not None:
            updates = [progress.dump_update(update, f"node {task.node!r}") for update in updates]
        goto = tuple(progress.planned("", *target) for target in outcome.goto) if outcome.goto else ()
        seconds = round(time.monotonic() - began, 4)
        first = updates[0] if updates else {}
        return g.NodeFinished(task.name, task.node, first, seconds, tuple(updates[1:]), goto, outcome.usage)
