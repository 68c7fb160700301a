"""One run, while a process holds its session. Runnables never change, so all that a run knows is here."""

from __future__ import annotations

import asyncio
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Iterator, Sequence
from copy import deepcopy
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from ferrule.errors import ConfigError, LimitReached, SessionNotFound
from ferrule.events import Emit, ignore
from ferrule.journal.codec import Values
from ferrule.journal.records import AnyRecord, Checkpointed, Compacted, FileChanged, Resumed, RunEnded, Status
from ferrule.journal.store import CHILD_MARK, live_records
from ferrule.run.attempt import Attempt, current
from ferrule.run.budget import Budget
from ferrule.run.data import Encoded, SessionData
from ferrule.run.decisions import decision_records
from ferrule.run.spec import RunSpec, Suspended

if TYPE_CHECKING:
    from ferrule.agent.guardrails import Guardrail
    from ferrule.hooks import Hook
    from ferrule.journal.fold import Fold
    from ferrule.journal.journal import Journal
    from ferrule.journal.step import Step
    from ferrule.tools.approval import Rule
    from ferrule.tools.base import Tool
    from ferrule.tools.context import Cleanup, RunContext

R = TypeVar("R")
T = TypeVar("T")


class Run(ABC, Generic[R]):
    """`advance` calls `prepare`, `begin`, `drive` and `result`. A subclass gives what is particular to its kind."""

    journal: Journal
    """Absent where a run is only read."""
    emit: Emit = staticmethod(ignore)
    is_submitting = False
    """It only begins here. A worker, with its own copy of the code and its own deps, will drive it."""
    is_checked = False
    """The request's input or answers have passed the guardrails."""
    has_children = False
    unfinished: Sequence[str] = ()
    """The pieces of a reply that is being streamed."""
    shared_hooks: Sequence[Hook] = ()
    """Those that also wrap the runs nested in this one."""
    guardrails: Sequence[Guardrail[Any, Any]] = ()

    def __init__(self, spec: RunSpec, session: str, fold: Fold[Any], values: Values, budget: Budget) -> None:
        self.spec, self.session, self.fold, self.values, self.budget = spec, session, fold, values, budget
        self.outer: Run[Any] | None = spec.parent.run if spec.parent else None
        self.began = time.monotonic()
        self.attempts: set[Attempt] = set()
        self.cleanups: list[Cleanup] = []
        self.starts = spec.input is not None and spec.run_id not in fold.run_ids
        """Whether the request starts a run, or else resumes the latest."""
        self.was_unfinished = fold.run is not None and fold.status is None
        self._data: SessionData | None = None
        if self.starts:
            return
        if fold.run is None:
            raise SessionNotFound(f"There is no session {session!r} to resume. Check its name and store=.")
        if spec.run_id not in (None, fold.run.run):
            raise ConfigError(
                f"Session {session!r} has had other runs since run {spec.run_id!r}. Use a new run_id."
            )

    def attach(self, journal: Journal) -> None:
        self.journal, self.emit, journal.fold = journal, journal.emit, self.fold.apply

    async def prepare(self) -> bool:
        """Whatever must succeed before anything is stored. True if it has changed records that were folded already."""
        return False

    @property
    def may_have_queued_input(self) -> bool:
        return not (self.starts or self.is_submitting or self.outer)

    def begin(self) -> Sequence[AnyRecord]:
        """The records that start or resume the run. They leave the session as a crash just after them would."""
        if self.starts:
            return self.start_records()
        records = decision_records(self)
        if (status := self.fold.status) in ("failed", "limited", "cancelled"):
            was_told = status != "cancelled" and (self.spec.parent is None or self.spec.parent.is_retry)
            records.insert(0, Resumed(was_told))
        return records

    @abstractmethod
    def start_records(self) -> Sequence[AnyRecord]: ...

    @abstractmethod
    async def drive(self) -> None:
        """Go on to the answer, a pause or an error. What comes next follows from the fold alone."""

    @abstractmethod
    def result(self) -> R:
        """What the caller gets of a run that has completed or paused, from its records."""

    async def after_end(self) -> None:
        """Work for the sake of later runs. The session is still held."""

    def end_record(self, status: Status, detail: str = "") -> RunEnded:
        return RunEnded(status, detail, round(time.monotonic() - self.began, 4))

    def tools_named(self, name: str) -> Sequence[Tool]:
        """Those that a pending call of this name may be for, here or in a nested run, as far as they are known."""
        return ()

    def takes_context(self, name: str) -> bool:
        return any(tool.takes_context for tool in self.tools_named(name))

    def check_can_run(self, step: Step) -> None:
        """Raise if an approval of this step would be spent for nothing."""

    @abstractmethod
    def context(self) -> RunContext:
        """For the user's code that runs outside any step."""

    def has_checked(self, guardrail: Guardrail[Any, Any], text: str) -> bool:
        """Whether this text is what the guardrail made of an input to this run's session."""
        return False

    def approval_rules(self) -> list[Rule]:
        return self.outer.approval_rules() if self.outer else []

    def lineage(self) -> Iterator[Run[Any]]:
        """This run, the one that it is nested in, and so on outwards."""
        run: Run[Any] | None = self
        while run is not None:
            yield run
            run = run.outer

    def before_step(self) -> None:
        """A run is handed on only where every step around it can be tried again."""
        self.check_time()
        if not self.spec.host.may_start() and all(
            run.spec.parent.is_idempotent for run in self.lineage() if run.spec.parent
        ):
            raise Suspended

    # What a RunContext reaches.

    @property
    def id(self) -> str:
        return self.fold.run.run if self.fold.run else ""

    @property
    def user(self) -> str | None:
        return self.spec.user if self.starts or self.fold.run is None else self.fold.run.user

    @property
    def is_nested(self) -> bool:
        """Whether its session lies inside another. A run in a step may also have a named session of its own."""
        return self.outer is not None and CHILD_MARK in self.session

    @property
    def data(self) -> dict[str, Any]:
        """A nested run starts from that of the run around it."""
        if self._data is None:
            stored = self.fold.data
            if self.outer and self.is_nested:
                stored = {
                    key: value for key, value in self.outer.data.items() if key not in self.fold.removed
                }
                stored |= self.fold.data
            self._data = SessionData(stored, current.get)
        return self._data.values

    def save_data(self, since: Encoded | None = None, by: Attempt | None = None) -> None:
        """Stage the changes to `context.state`, so that they are stored together with the step that made them."""
        if self._data is not None and (changes := self._data.changes(since, self.attempts - {by})):
            self.journal.stage(changes)

    def encoded_data(self) -> Encoded | None:
        return self._data.encoded() if self._data else None

    def restore_data(self, attempt: Attempt) -> None:
        """A step that will run again must not find its own changes. Those of steps beside it have to stay."""
        if self._data is not None and self.attempts:
            self._data.restore_keys_of(attempt)
        elif self._data is not None:
            self._data.restore()

    def take_data(self, inner: Run[Any]) -> None:
        if inner.is_nested and (inner.fold.data or inner.fold.removed):
            self.data.update(deepcopy(inner.fold.data))
            for key in inner.fold.removed:
                self.data.pop(key, None)

    async def record(self, record: AnyRecord) -> None:
        if not isinstance(record, FileChanged | Checkpointed | Compacted) or not self.fold.fits(record):
            raise ConfigError(
                f"This {type(record).__name__} does not fit the session here, so it was not written. "
                "To keep data of your own, use context.state."
            )
        await self.journal.append(record)

    async def records(self, *, nested: bool = True) -> list[AnyRecord]:
        """Those that count, of the outermost session and then of the runs nested in it."""
        runs = [*self.lineage()][::-1]
        store, found = runs[0].spec.store, []
        stores = {run.session: run.spec.store for run in (runs if nested else runs[:1])}
        for info in await store.sessions(runs[0].session + CHILD_MARK, nested=True) if nested else ():
            stores.setdefault(info.id, store)
        for name, store in stores.items():
            found += [record for _, record in live_records(await store.read(name))]
            found += [record for run in runs if run.session == name for record in run.journal.staged]
        return found

    def on_discard(self, cleanup: Cleanup) -> None:
        self.cleanups.append(cleanup)

    @property
    def kept(self) -> bool:
        """Whether the outermost session stays once its run has completed."""
        if self.outer and self.is_nested:
            return self.outer.kept
        return self.spec.session is not None or self.spec.store.durable

    @property
    def is_open(self) -> bool:
        """Whether someone may still want to resume this run."""
        return self.fold.status in ("paused", "limited")

    @property
    def kept_session(self) -> str | None:
        """None where nothing of the run stays."""
        stays = self.spec.session is not None or self.spec.store.durable or self.is_open
        return self.session if stays else None

    # Budgets. Each covers everything that runs inside its run.

    def check_budget(self) -> None:
        """Called before each request to a model."""
        for run in self.lineage():
            budget = run.budget
            if budget.tokens and (used := run.tokens_spent()) >= budget.tokens:
                raise LimitReached(
                    f"The run used {used:,} tokens of a budget of {budget.tokens:,}.", limit="tokens"
                )
            if budget.cost and (cost := run.cost_spent()) >= budget.cost:
                raise LimitReached(f"The run cost ${cost:.4f} of a budget of ${budget.cost:g}.", limit="cost")
        self.check_time()

    def tokens_spent(self) -> int:
        return self.fold.spent.tokens + sum(attempt.tokens_spent() for attempt in [*self.attempts])

    def cost_spent(self) -> float:
        return self.fold.spent.cost() + sum(attempt.cost_spent() for attempt in [*self.attempts])

    def _seconds_left(self) -> float | None:
        outer = self.outer._seconds_left() if self.outer else None
        if not self.budget.seconds:
            return outer
        own = self.budget.seconds - self.fold.spent.seconds - (time.monotonic() - self.began)
        return own if outer is None else min(own, outer)

    def check_time(self) -> None:
        if (left := self._seconds_left()) is not None and left <= 0:
            raise _out_of_time()

    def in_time(self, work: Awaitable[T]) -> Awaitable[T]:
        left = self._seconds_left()
        return work if left is None else _within(left, work)


async def _within(seconds: float, work: Awaitable[T]) -> T:
    timer = asyncio.timeout(seconds)
    try:
        async with timer:
            return await work
    except TimeoutError:
        if timer.expired():
            raise _out_of_time() from None
        raise


def _out_of_time() -> LimitReached:
    return LimitReached("The run used up its budget of time.", limit="seconds")
