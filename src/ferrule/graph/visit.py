"""What a node may do while it runs: call the user's function, ask a person, and run something nested."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

from ferrule.errors import ConfigError
from ferrule.events import Emit, Event, Nested, ignore
from ferrule.graph.plan import Paused
from ferrule.journal.graph_records import NodeKept, Question
from ferrule.journal.store import child_session
from ferrule.run.decisions import nested_decisions
from ferrule.text.safe import storable
from ferrule.text.values import to_text
from ferrule.tools.context import Cleanup, RunContext
from ferrule.usage import Usage

if TYPE_CHECKING:
    from ferrule.graph.progress import Task
    from ferrule.graph.scheduler import Scheduler
    from ferrule.journal.records import AnyRecord

P = ParamSpec("P")
T = TypeVar("T")

_current: ContextVar[Visit | None] = ContextVar("ferrule_visit", default=None)


class Visit:
    """One attempt at a task."""

    __slots__ = ("_alone", "_asked", "_replayed", "scheduler", "task", "usage")

    def __init__(self, scheduler: Scheduler, task: Task, alone: bool) -> None:
        self.scheduler, self.task, self._alone = scheduler, task, alone
        self._asked = self._replayed = 0
        self.usage: Usage | None = None
        """Of its nested run."""

    async def call(self, function: Callable[..., Any], is_async: bool, /, *args: Any) -> Any:
        stretch = self.scheduler.stretch
        value = function(*args) if is_async else await stretch.call(self._alone, self._enter, function, args)
        if type(value) is dict or not inspect.isawaitable(value):
            return value
        await stretch.come_back()
        token = _current.set(self)
        try:
            return await value
        finally:
            _current.reset(token)

    def _enter(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        token = _current.set(self)
        try:
            return function(*args)
        finally:
            _current.reset(token)

    @property
    def run_id(self) -> str:
        started = self.scheduler.progress.run
        return started.run if started else ""

    def context(self) -> RunContext:
        run = self.scheduler
        key = f"{self.run_id}-{self.task.key}"
        return RunContext(run.journal.session, run.spec.deps, self.task.name, key, run=self)

    async def emit(self, event: Event) -> None:
        await self.scheduler.emit(Nested(self.task.node, event))

    async def record(self, record: AnyRecord) -> None:
        await self.scheduler.journal.append(record)

    def on_discard(self, cleanup: Cleanup) -> None:
        self.scheduler.on_discard(cleanup)

    @property
    def session(self) -> str:
        """Where this task's nested run lives. Trying the task again resumes that run."""
        self.scheduler.has_children = True
        return child_session(self.scheduler.journal.session, self.task.started_at or 0)

    async def nest(self, advance: Callable[[Any, Emit], Awaitable[T]], spec: Any) -> T:
        """Take an agent's or a subgraph's `spec` to completion, or pause this node with its questions."""
        run, name = self.scheduler, self.task.name
        spec = replace(
            spec, store=run.spec.store, session=self.session, run_id=self.context().idempotency_key
        )
        spec.decisions, spec.deps = nested_decisions(run.decisions, name), run.spec.deps
        token = _current.set(None)  # A tool in there cannot pause this node.
        try:
            result: Any = await advance(spec, ignore if run.emit is ignore else self.emit)
        finally:
            _current.reset(token)
        self.usage = result.usage
        if result.status == "paused":
            pending = [
                Question(f"{name}/{q.id}", q.name, q.args, q.reason, q.preview) for q in result.pending
            ]
            raise Paused(pending, result.usage)
        return result  # type: ignore[no-any-return]


def _visit(name: str) -> Visit:
    if (visit := _current.get()) is None:
        raise ConfigError(
            f"{name}() works only inside a node's own function. To have a tool wait, use @tool(approval=True)."
        )
    return visit


def interrupt(value: Any = None) -> Any:
    """Pause the run and show `value` to a person. Once it is resumed, this returns their answer.

    The node then runs again from its first line. Put what must not be repeated after this call, or in `once`.
    """
    visit = _visit("interrupt")
    task = visit.task
    visit._asked += 1
    if visit._asked <= len(task.answers):
        return task.answers[visit._asked - 1]
    raise Paused([Question(task.question_id, task.node, {"value": value}, "input", storable(to_text(value)))])


def once(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Call `function` and store its result. When the node runs again, return that result instead.

    Calls are told apart by their order. For an async function, await the result.
    """
    visit = _visit("once")
    task, run, call = visit.task, visit.scheduler, visit._replayed
    visit._replayed += 1
    if kept := task.kept.get(call):
        value = run.progress.load_value(kept.value, "a result of once()")
        return asyncio.sleep(0, value) if kept.awaited else value  # type: ignore[return-value]

    def record(value: Any, awaited: bool) -> NodeKept:
        stored = run.progress.dump_value(value, f"A result of once() in node {task.node!r}")
        return NodeKept(task.name, task.node, call, stored, awaited)

    async def later(awaitable: Awaitable[Any]) -> Any:
        value = await awaitable
        await asyncio.wrap_future(_store(run, record(value, True)))
        return value

    value = function(*args, **kwargs)
    if inspect.isawaitable(value):
        return later(value)  # type: ignore[return-value]
    with suppress(RuntimeError):
        if asyncio.get_running_loop() is run.loop:
            run.journal.stage(record(value, False))  # An async node cannot wait here.
            return value
    _store(run, record(value, False)).result()
    return value


def _store(run: Scheduler, record: NodeKept) -> Future[None]:
    async def append() -> None:
        if run.progress.status is None:  # A function goes on after its run is cancelled.
            await run.journal.append(record)

    return asyncio.run_coroutine_threadsafe(append(), run.loop)
