"""What agents' and graphs' runs share: whether one starts or resumes, and how it ends."""

import asyncio
import contextlib
import inspect
import time
from typing import Protocol, Self

from ferrule.errors import ConfigError, FerruleError, LimitReached, SessionNotFound, StoreError, warn
from ferrule.journal.graph_records import GraphStarted
from ferrule.journal.records import RunEnded, RunStarted, Status
from ferrule.journal.store import CHILD_MARK, Journal
from ferrule.runtime.protected import redact
from ferrule.text.safe import one_line, storable
from ferrule.tools.context import Cleanup


class Runs(Protocol):
    """What a fold knows of its session's runs."""

    status: Status | None
    run_ids: set[str]

    @property
    def run(self) -> RunStarted | GraphStarted | None:
        """The start of the latest."""


def starts_run(fold: Runs, session: str, run_id: str | None, *, has_input: bool) -> bool:
    """True if a request starts a new run, False if it resumes the latest. Raises if it can do neither."""
    if has_input and run_id not in fold.run_ids:
        return True
    if fold.run is None:
        raise SessionNotFound(f"There is no session {session!r} to resume. Check its name and store=.")
    if run_id not in (None, fold.run.run):
        raise ConfigError(f"Session {session!r} has had other runs since run {run_id!r}. Use a new run_id.")
    return False


class Lifecycle:
    """Use it with `async with` around the work. `named` says whether the caller chose the session."""

    def __init__(self, journal: Journal, fold: Runs, *, named: bool) -> None:
        self.journal = journal
        self.began = time.monotonic()
        self.has_children = False
        self._fold = fold
        self._named = named
        self._opened_at = journal.position
        self._cleanups: list[Cleanup] = []

    @property
    def is_open(self) -> bool:
        """Whether someone may still want to resume this run."""
        return self._fold.status in ("paused", "limited")

    @property
    def is_kept(self) -> bool:
        return self._named or self.journal.store.durable or self.is_open

    @property
    def is_over(self) -> bool:
        """Whether no later run will want what tools hold for this session, such as background jobs."""
        if CHILD_MARK in self.journal.session:
            return self._fold.status == "completed"
        return not (self._named or self.is_open)

    def on_discard(self, cleanup: Cleanup) -> None:
        self._cleanups.append(cleanup)

    async def end(self, status: Status, detail: str = "") -> None:
        if self._fold.status != status or status == "limited":
            await self.journal.append(RunEnded(status, detail, round(time.monotonic() - self.began, 4)))

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        try:
            # A resume that was refused before it did anything leaves the session as it was.
            acted = self.journal.position > self._opened_at or isinstance(error, LimitReached)
            if error is not None and acted and not isinstance(error, GeneratorExit):
                await self._note_failure(error)
            for cleanup in self._cleanups if self.is_over else ():
                try:
                    if inspect.isawaitable(outcome := cleanup()):
                        await outcome
                except Exception as failure:
                    warn("A clean-up failed", failure)
            if not self.is_kept:
                await self.journal.delete(children=self.has_children)
        finally:
            await self.journal.close()

    async def _note_failure(self, error: BaseException) -> None:
        status: Status = "limited" if isinstance(error, LimitReached) else "failed"
        if isinstance(error, asyncio.CancelledError | KeyboardInterrupt):
            status = "cancelled"
        if self._fold.status != "completed":
            cause = error.cause if isinstance(error, LimitReached) else str(error)
            # The error at hand matters more, and a missing end only marks the session as unfinished.
            with contextlib.suppress(StoreError):
                await self.end(status, redact(storable(one_line(cause, 500))))
        session = self.journal.session if self.is_kept else None
        if isinstance(error, FerruleError):
            error.session = session  # An outer run sets it again, and that is the one to resume.
        elif session and status == "failed" and CHILD_MARK not in session:
            error.add_note(f"Resume session {session!r} to go on from there.")
