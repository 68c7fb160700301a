"""One try at a step: what the user's code may do in it, and how the runs that it starts become its children.

That code may be on any thread, and a blocking call gives its child another event loop. So a child never waits for
its parent's loop, which may be the very thing that is blocked.
"""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar, cast

from ferrule.errors import ConfigError, FerruleError
from ferrule.events import AnyEvent, Emit, Event, Nested, ignore
from ferrule.journal.codec import Values, to_json
from ferrule.journal.records import AnyRecord, ModelUsed, Pending
from ferrule.run.children import Children
from ferrule.run.data import Encoded
from ferrule.run.spec import RunSpec
from ferrule.runtime.blocking import is_blocking_call
from ferrule.text.safe import storable
from ferrule.text.values import to_text
from ferrule.usage import Usage

if TYPE_CHECKING:
    from ferrule.journal.fold import Fold
    from ferrule.journal.step import Step
    from ferrule.messages import AIMessage
    from ferrule.protocols import Model, Request
    from ferrule.run.run import Run

P = ParamSpec("P")
T = TypeVar("T")

current: ContextVar[Attempt | None] = ContextVar("ferrule_attempt", default=None)
_in_once: ContextVar[tuple[Attempt, int] | None] = ContextVar("ferrule_once", default=None)
_NOTHING: Mapping[str, Any] = {}


class Paused(BaseException):
    """Leaves a step that has questions. It is no `Exception`, so that the step's own handlers let it pass."""


class Attempt:
    """Make it before the step's start is written, and `perform` the step's code after."""

    is_open = is_cut_off = False
    _children: Children | None = None
    _last_event: Future[None] | None = None
    _inputs = _onces = 0

    def __init__(
        self, run: Run[Any], step: Step, *, idempotent: bool, state: Mapping[str, Any] = _NOTHING
    ) -> None:
        self.run, self.step, self.is_idempotent = run, step, idempotent
        self.state = state
        """What a node was given. The journal holds it already, so a nested run refers to it."""
        self.is_retry = step.is_retried
        self._is_first_try = step.started_at is None
        is_reviewed = step.answers or step.inner_answers or step.kept
        self.asks_anew = bool(step.error) and not (is_reviewed or run.fold.was_limited)
        """The last try raised, perhaps over a child's answer, and nothing since rests on that answer."""
        self.questions: list[Pending] = []

    async def perform(self, work: Awaitable[T]) -> T:
        """Raises `Paused` if anything inside asked a question, even where the code has swallowed that."""
        self._loop, self.is_open = asyncio.get_running_loop(), True
        self._task = id(asyncio.current_task())
        self.run.attempts.add(self)
        token, is_done = current.set(self), False
        try:
            try:
                value = await work
            except (Paused, Exception, BaseExceptionGroup):
                if not self.questions:
                    raise
            if self.questions and self._children is not None:
                await (
                    self._children.wait()
                )  # For the runs beside the one that asked, so that none is left behind.
            if self._last_event is not None:
                await asyncio.wrap_future(self._last_event)
            if self.questions:
                raise Paused
            is_done = True
            return value
        except asyncio.CancelledError:
            await self.cut_off()
            raise
        finally:
            self.is_open = False
            self.run.attempts.discard(self)
            if self._children is not None and self._children.unreported:
                self.run.journal.stage(ModelUsed(Usage.sum(self._children.unreported)))
                self._children.unreported = []
            if not is_done:
                self.is_cut_off = (
                    True  # A task that it left behind would run outside every policy and budget.
                )
                self.run.restore_data(self)
            current.reset(token)

    async def cut_off(self) -> None:
        """A plain function cannot be stopped, but the runs that it waits for can, and it can start no more."""
        self.is_cut_off = True
        await self.children.cancel()

    @property
    def children(self) -> Children:
        """Made on first use, since most steps have none."""
        if self._children is None:
            children = Children(self.run, self.step, is_first_try=self._is_first_try)
            self._children = vars(self).setdefault("_children", children)
        return self._children

    @property
    def usage(self) -> Usage | None:
        """Of its nested runs, each from its start."""
        parts = [*self._children.excused, *self._children.counted] if self._children else None
        return Usage.sum(parts) if parts else None

    @property
    def completed(self) -> Sequence[Fold[Any]]:
        """Its nested runs, in the order in which they ended."""
        return self._children.completed if self._children else ()

    @property
    def excused(self) -> int:
        return len(self._children.excused) if self._children else 0

    def tokens_spent(self) -> int:
        return self._children.tokens_spent() if self._children else 0

    def cost_spent(self) -> float:
        return self._children.cost_spent() if self._children else 0

    def pause_record(self) -> AnyRecord:
        return self.step.ask_record(self.questions, self.usage)

    async def emit(self, event: Event) -> None:
        if not self.is_open or self.run.emit is ignore:
            return
        nested = Nested(self.step.name, cast("AnyEvent", event))
        if asyncio.get_running_loop() is self._loop:
            await self.run.emit(nested)
        else:
            self._last_event = asyncio.run_coroutine_threadsafe(_emit(self.run, nested), self._loop)

    def sink(self, own: Emit) -> Emit:
        """Where a child's events go: to the code that started it, and to whoever watches the outer run."""
        if self.run.emit is ignore or own is ignore:
            return own if self.run.emit is ignore else self.emit

        async def both(event: Event) -> None:
            await self.emit(event)
            await own(event)

        return both

    async def generate(self, model: Model, request: Request, emit: Emit) -> AIMessage:
        """A request that the step's code makes by itself."""
        self.run.check_budget()
        request.stream = request.stream or bool(self.run.spec.stream)
        with detached():  # A model that wraps another counts once.
            reply = await self.run.in_time(model.generate(request, self.sink(emit)))
        self.children.count(reply.usage)
        return reply

    async def adopt(self, spec: RunSpec) -> tuple[RunSpec, str]:
        """`spec` as this step's child, and its place among the others."""
        scope = _in_once.get()
        once_call = scope[1] if scope and scope[0] is self else None
        is_subtask = asyncio.get_running_loop() is self._loop and id(asyncio.current_task()) != self._task
        has_siblings = is_subtask and not is_blocking_call()
        place, run_id = await self.children.place(spec, once_call, has_siblings=has_siblings)
        child = self.children.adopt(spec, place, run_id)
        child.parent = self
        return child, place

    def session(self) -> str:
        """That of its first child."""
        return self.children.session("")

    @contextmanager
    def nest(self, child: Run[Any], place: str, ended: Future[None]) -> Iterator[None]:
        """Around a child's work. Its changes to `context.state` become this step's, and so does its pause."""
        with self.children.counting(child, place, ended):
            if self.is_cut_off:
                raise _cut_off()
            yield
            if child.fold.status != "completed":
                self.questions += self.children.questions(child, place)
                raise Paused
            self.run.take_data(child)
            self.children.completed.append(child.fold)

    def interrupt(self, value: Any) -> Any:
        step, values = self.step, self.run.values
        self._refuse_inside_once("interrupt")
        self._inputs += 1
        if self._inputs <= len(step.answers):
            return values.load(step.answers[self._inputs - 1].value, "an answer")
        if all(question.id != step.question_id for question in self.questions):
            # A question is for people and pages, so plain JSON will do.
            args = {"value": value if values.codec is None else to_json(value)}
            self.questions.append(
                Pending(step.question_id, step.name, args, "input", storable(to_text(value)))
            )
        raise Paused

    def once(self, function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        step, call, values = self.step, self._onces, self.run.values
        self._refuse_inside_once("once")
        self._onces += 1
        scope, before = (self, call), self.run.encoded_data()
        if values.codec is not None:
            values = Values(values.codec.with_result_of(function))
        if kept := (step.kept or {}).get(call):
            value = values.load(kept.value, "a result of once()")
            return asyncio.sleep(0, value) if kept.awaited else value

        def record(value: Any, awaited: bool) -> AnyRecord:
            return step.keep_record(call, values.dump(value, f"A result of once() in {step.name!r}"), awaited)

        async def later(awaitable: Awaitable[Any]) -> Any:
            with _setting(_in_once, scope):
                value = await awaitable
            await asyncio.wrap_future(self._store(record(value, True), before))
            return value

        with _setting(_in_once, scope):
            value = function(*args, **kwargs)
        if inspect.isawaitable(value):
            return later(value)
        with suppress(RuntimeError):
            if asyncio.get_running_loop() is self._loop:
                self.run.save_data(before, self)
                self.run.journal.stage(record(value, False))  # Async code cannot wait here.
                return value
        self._store(record(value, False), before).result()
        return value

    def _refuse_inside_once(self, name: str) -> None:
        """A later try skips that function, and the calls after it would then get each other's results."""
        if (scope := _in_once.get()) and scope[0] is self:
            raise ConfigError(
                f"{name}() cannot be called by a function that was given to once(). Move it out."
            )

    def _store(self, record: AnyRecord, before: Encoded | None) -> Future[None]:
        """With what the function changed in `context.state`, since it will not be called again."""

        async def append() -> None:
            if self.is_open:  # A plain function goes on after its run is cancelled.
                self.run.save_data(before, self)
                await self.run.journal.append(record)

        return asyncio.run_coroutine_threadsafe(append(), self._loop)


async def _emit(run: Run[Any], event: Event) -> None:
    await run.emit(event)


def open_attempt() -> Attempt | None:
    """The step in which the caller runs. A task that has outlived its step is in none."""
    attempt = current.get()
    if attempt is not None and attempt.is_cut_off:
        raise _cut_off()
    return attempt if attempt is not None and attempt.is_open else None


def _cut_off() -> FerruleError:
    return FerruleError("The tool or node around this call has stopped, so nothing more starts.")


@contextmanager
def _setting(variable: ContextVar[T], value: T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def detached() -> AbstractContextManager[None]:
    """Runs that start in this `with` block are on their own, and no children of the tool or node around it."""
    return _setting(current, None)


def _attempt(name: str) -> Attempt:
    if (attempt := open_attempt()) is None:
        raise ConfigError(f"{name}() works only inside a tool or a node, while an agent or a graph runs it.")
    return attempt


def interrupt(value: Any = None) -> Any:
    """Pause the run and show `value` to a person. Once it is resumed, this returns their answer.

    The tool or node then runs again from its first line. Put what must not be repeated after this call, or in `once`.
    """
    return _attempt("interrupt").interrupt(value)


def once(function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
    """Call `function` and store its result. When the tool or node runs again, return that result instead.

    Calls are told apart by their order. For an async function, await the result.
    """
    result: T = _attempt("once").once(function, args, kwargs)
    return result
