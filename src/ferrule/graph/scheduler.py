"""The run of a graph or a workflow. What happens next follows from the fold alone, so resuming needs no code."""

from __future__ import annotations

import asyncio
import inspect
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from ferrule.errors import ConfigError, FerruleError, LimitReached
from ferrule.events import Event, Notice, ignore
from ferrule.graph.plan import Ending, Flow, Node, Outcome, Plan, Update
from ferrule.graph.progress import Progress
from ferrule.journal import graph_records as g
from ferrule.journal.graph_state import Task
from ferrule.journal.records import AnyRecord, Pending, Reason
from ferrule.journal.step import Action
from ferrule.journal.store import new_id
from ferrule.run.attempt import Attempt, Paused
from ferrule.run.run import Run
from ferrule.run.spec import RunSpec
from ferrule.runtime.blocking import on_callers_thread
from ferrule.runtime.protected import redact
from ferrule.runtime.threads import in_thread_soon
from ferrule.text.safe import clip, storable
from ferrule.tools.base import Tool
from ferrule.tools.context import RunContext

R = TypeVar("R")

_MAX_ERROR_CHARS = 4000
_STEPS_BETWEEN_YIELDS = 64


class NodeAttempt(Attempt):
    """What a node's adapter gets. To a `RunContext` it is the run, with events marked as the node's."""

    run: Scheduler[Any]
    step: Task
    is_alone = False
    never_began = False
    """It was cancelled while its function still waited for a thread."""

    async def call(self, function: Callable[..., Any], is_async: bool, /, *args: Any) -> Any:
        """A plain function that runs alone gets the caller's thread. Several at once get one each."""
        value = function(*args) if is_async else await self._call_plain(function, args)
        return value if type(value) is dict or not inspect.isawaitable(value) else await value

    async def _call_plain(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        first: dict[str, str] = {}  # `setdefault` settles the race between the thread and a cancel.

        def call() -> Any:
            return function(*args) if first.setdefault("came", "thread") == "thread" else None

        try:
            return await (on_callers_thread if self.is_alone else in_thread_soon)(call)
        except asyncio.CancelledError:
            self.never_began = first.setdefault("came", "cancel") == "cancel"
            raise

    def context(self) -> RunContext:
        handle: Any = _NodeHandle(self)
        return RunContext(self.run.session, self.run.spec.deps, self.step.id, self.step.key, run=handle)


class _NodeHandle:
    """The run as a node's `RunContext` reaches it: the same, but that events are marked as the node's."""

    def __init__(self, attempt: NodeAttempt) -> None:
        self._attempt = attempt

    async def emit(self, event: Event) -> None:
        await self._attempt.emit(event)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._attempt.run, name)


class Scheduler(Run[R]):
    """A subclass gives the result its form."""

    def __init__(
        self, plan: Plan, flow: Flow, spec: RunSpec, session: str, records: Sequence[AnyRecord]
    ) -> None:
        self.plan, self.flow = plan, flow
        outer = spec.parent.state if spec.parent else None
        self.progress = Progress(plan, flow, durable=spec.store.durable, outer=outer)
        self.progress.load(records)
        super().__init__(spec, session, self.progress, self.progress.values, plan.budget)
        self.config: Mapping[str, Any] = spec.options.get("config") or {}
        self._max_steps = spec.options.get("max_steps") or plan.max_steps
        if not self.starts and self.progress.run and self.progress.run.shape != plan.shape:
            raise ConfigError(
                f"The {plan.kind}'s nodes or edges have changed since the run in session {session!r} began. "
                "Resume with the earlier version, or start a new run."
            )

    def start_records(self) -> Sequence[AnyRecord]:
        spec, plan, input = self.spec, self.plan, self.first_input()
        outer = self.progress.outer if self.is_nested and plan.kind == "graph" else {}
        inherited = tuple(key for key, value in input.items() if key in outer and _is_same(value, outer[key]))
        own = self.values.dump_keys({key: input[key] for key in input if key not in inherited}, "the input")
        run, had_deps = spec.run_id or new_id(), spec.deps is not None
        return [
            g.GraphStarted(
                run,
                plan.kind,
                plan.name,
                plan.shape,
                own,
                spec.origin,
                spec.user,
                had_deps,
                inherited,
                self.is_checked,
            )
        ]

    def first_input(self) -> Update:
        input: Update = self.spec.input
        return input

    def context(self) -> RunContext:
        return RunContext(self.session, self.spec.deps, run=self)

    def ending(self) -> Ending:
        progress = self.progress
        return Ending(
            "paused" if progress.steps else "completed", progress.pending, self.kept_session, progress.usage
        )

    def tools_named(self, name: str) -> Sequence[Tool]:
        toolsets = (tools for node in self.plan.nodes.values() for tools in node.toolsets)
        return [tools.by_name[name] for tools in toolsets if name in tools.by_name]

    def takes_context(self, name: str) -> bool:
        node = self.plan.nodes.get(name)
        return bool(node and node.takes_context) or super().takes_context(name)

    async def drive(self) -> None:
        progress = self.progress
        while True:
            if self.flow.due(idle=not progress.steps):
                await self.route()
            elif not progress.fresh:
                return
            elif len(progress.fresh) > 1:
                await self._side_by_side()
            else:
                await self._try(self._next(), alone=True)
                # Async nodes that never wait would keep the loop to themselves.
                if not progress.spent.steps % _STEPS_BETWEEN_YIELDS:
                    await asyncio.sleep(0)

    async def _side_by_side(self) -> None:
        """After an error nothing more starts, but what has started may finish, so that its outcome is known."""
        running: set[asyncio.Task[None]] = set()
        errors: list[BaseException] = []
        wake = asyncio.Event()

        async def work(task: Task) -> None:
            try:
                await self._try(task, alone=False)
            except BaseException as error:
                errors.append(error)
            finally:
                running.discard(asyncio.current_task())
                wake.set()

        limit = self.config.get("max_concurrency") or self.plan.max_concurrency
        try:
            while True:
                while self.progress.fresh and not errors and len(running) < limit:
                    running.add(asyncio.create_task(work(self._next())))
                if not running:
                    break
                await wake.wait()
                wake.clear()
                while running and not errors and self.flow.due(idle=False):
                    await self.route()
                    await self.journal.append()
        finally:
            if unfinished := list(running):
                for worker in unfinished:
                    worker.cancel()
                await asyncio.wait(unfinished)
        if errors:
            raise errors[0]

    async def route(self) -> None:
        route = await self.flow.route(self)
        self.save_data()
        self.journal.stage(self.progress.routed_record(route))

    def _next(self) -> Task:
        progress = self.progress
        # The step that was next when the limit was hit is the first of the fresh allowance.
        if self._max_steps and progress.spent.steps + progress.was_limited > self._max_steps:
            raise LimitReached(
                f"The graph took {self._max_steps:,} steps, its max_steps, with {progress.fresh[0].name!r} next."
            )
        return progress.fresh.popleft()

    async def hold_back(self, task: Task) -> bool:
        """Whether the task waits, for a question that it has or is given now."""
        node = self.plan.nodes[task.name]
        action = task.action(node.idempotent)
        if action is Action.DOUBT or (action is Action.CHECK and (node.approval or node.stops or task.stops)):
            reason: Reason = "unknown_outcome" if action is Action.DOUBT else "approval"
            preview = f"It failed: {task.error}" if task.error else ""
            await self.journal.append(
                task.ask_record([Pending(task.question_id, task.name, {}, reason, preview)])
            )
        return bool(task.pending) and task.action(node.idempotent) is Action.WAIT

    async def _try(self, task: Task, *, alone: bool) -> None:
        node, journal = self.plan.nodes[task.name], self.journal
        if await self.hold_back(task):
            return
        if task.action(node.idempotent) is Action.SKIP:
            await journal.append(g.NodeFinished(task.id, task.name, {}, usage=task.usage, denied=True))
            return
        tries = 0
        while True:
            tries += 1
            try:
                record = await self._attempt(node, task, alone, is_retry=tries > 1)
                break
            except Exception as error:
                if not node.retry or (delay := node.retry.delay(error, tries)) is None:
                    raise
            await self.emit(Notice(f"Node {task.name!r} failed, and is tried again in {delay:.1f} s."))
            await self.in_time(asyncio.sleep(delay))
        if alone and self.emit is ignore:
            journal.stage(record)  # One write then holds this end, the route and the next node's start.
        else:
            await journal.append(record)

    async def _attempt(self, node: Node, task: Task, alone: bool, *, is_retry: bool) -> AnyRecord:
        """Returns the record of its end or its pause."""
        self.before_step()
        attempt = NodeAttempt(self, task, idempotent=node.idempotent, state=self.flow.state_of(task))
        attempt.is_alone, attempt.is_retry = (
            alone and not self.spec.options.get("reader_is_busy"),
            attempt.is_retry or is_retry,
        )
        await self.journal.append(g.NodeStarted(task.id, task.name))
        began = time.monotonic()
        try:
            record = self._finished(attempt, await attempt.perform(node.run(attempt)), began)
            self.save_data()
            return record
        except Paused:
            return attempt.pause_record()
        except asyncio.CancelledError:
            if attempt.never_began:  # So its outcome is known, and it can run when the graph is resumed.
                self.journal.stage(task.ask_record([]))
            raise
        except Exception as error:
            text = str(error) if isinstance(error, FerruleError) else f"{type(error).__name__}: {error}"
            await self.journal.append(
                g.NodeFailed(task.id, task.name, clip(redact(storable(text)), _MAX_ERROR_CHARS))
            )
            if not node.idempotent:
                self.spec.host.step_failed()
            error.add_note(f"In node {task.name!r}.")
            raise

    def _finished(self, attempt: NodeAttempt, outcome: Outcome, began: float) -> g.NodeFinished:
        task, updates = attempt.step, outcome.updates
        if self.values.codec is not None:
            updates = [self.values.dump_keys(update, f"node {task.name!r}") for update in updates]
        return g.NodeFinished(
            task.id,
            task.name,
            updates[0] if updates else {},
            round(time.monotonic() - began, 4),
            tuple(updates[1:]),
            tuple(self.progress.planned("", *target) for target in outcome.goto) if outcome.goto else (),
            attempt.usage,
            excused=attempt.excused,
            memory=outcome.memory,
        )


def _is_same(value: Any, outer: Any) -> bool:
    """By identity, since comparing may be slow or may raise. A list may have been copied on the way in."""
    are_lists = type(value) is type(outer) is list and len(value) == len(outer)
    return value is outer or (are_lists and all(a is b for a, b in zip(value, outer, strict=True)))
