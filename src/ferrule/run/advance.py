"""A run's life, the same for agents, graphs and workflows, here, on a server and on a worker.

`advance` claims the session, has the run begin and drives it, writes its end, and reads the result from the records.
`begin` and `read_result` are its first and last parts, for a process that leaves the driving to another.
"""

from __future__ import annotations

import time
from collections.abc import AsyncIterator, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager, nullcontext, suppress
from typing import TYPE_CHECKING, Any, TypeVar

from ferrule.errors import FerruleError, StoreError
from ferrule.events import Emit
from ferrule.journal.graph_records import NodeStarted
from ferrule.journal.graph_state import fold_of
from ferrule.journal.journal import Journal
from ferrule.journal.records import AnyRecord, CallStarted, Resumed, Rewound, Status
from ferrule.journal.store import CHILD_MARK, new_id, records_of_run, status_of
from ferrule.run import holdings
from ferrule.run.attempt import Attempt, Paused, current, open_attempt
from ferrule.run.ends import end_after, status_after
from ferrule.run.run import Run
from ferrule.run.spec import RunSpec, Suspended

if TYPE_CHECKING:
    from ferrule.run.runnable import Runnable

R = TypeVar("R")


async def advance(runnable: Runnable[Any, R], spec: RunSpec, emit: Emit) -> R:
    """Start or resume a run, and take it to its answer, a pause or an error. Inside a step, it is that step's child."""
    place, within = "", None
    if parent := open_attempt():
        within = parent.run.journal if spec.session is None else None
        (spec, place), emit = await parent.adopt(spec), parent.sink(emit)
    journal = await Journal.open(spec.store, spec.session or new_id(), within=within)
    journal.emit = emit
    token = current.set(None)  # Hooks and models are no steps, so what they start is on its own.
    ended: Future[None] | None = Future() if parent else None
    run, opened_at, began = None, -1, time.monotonic()
    try:
        records = () if spec.session is None else await journal.read_recent(spec.run_id)
        if parent is None:
            spec.host.claimed(journal, records)
        elif records:
            records = await _as_found_again(parent, spec, journal, records)
        opened_at = journal.position
        run = await _open(runnable, spec, journal, records)
        holdings.mark_in_use(run.session)
        with parent.nest(run, place, ended) if parent and ended else nullcontext():
            while await run.prepare():
                run = await _open(runnable, spec, journal, await journal.read_recent())
            _begin(run)
            await run.drive()
            run.save_data()
            if run.fold.status != (status := _status(run)):
                await journal.append(run.end_record(status))
            await run.after_end()
        return run.result()
    except BaseException as error:
        if opened_at >= 0:
            await _stop(error, spec, journal, run, journal.sent > opened_at, began)
        raise
    finally:
        try:
            if run is not None:
                await _tidy_up(run)
        finally:
            try:
                await journal.close()
            finally:
                if ended and not ended.cancelled():  # Its parent may wait until the session is free.
                    ended.set_result(None)
                current.reset(token)


@asynccontextmanager
async def begin(runnable: Runnable[Any, Any], spec: RunSpec) -> AsyncIterator[Run[Any]]:
    """The run with its first records staged. They are written when the block ends, and a plain resume does the rest."""
    async with await Journal.open(spec.store, spec.session or new_id()) as journal:
        records = await journal.read_recent(spec.run_id)
        spec.host.claimed(journal, records)
        run = await _open(runnable, spec, journal, records)
        run.is_submitting = True
        await run.prepare()
        _begin(run)
        if not journal.staged and status_of(records[-1]) == "rewound":
            journal.stage(Resumed())
        yield run
        await journal.append()


async def read_result(runnable: Runnable[Any, R], spec: RunSpec, records: Sequence[AnyRecord]) -> R:
    """What the caller gets of the latest run in `records`, which has completed or paused. Nothing runs."""
    return (await runnable.load_run(spec, spec.session or "", records)).result()


async def _open(
    runnable: Runnable[Any, R], spec: RunSpec, journal: Journal, records: Sequence[AnyRecord]
) -> Run[R]:
    run = await runnable.load_run(spec, journal.session, records)
    run.attach(journal)
    return run


async def _as_found_again(
    parent: Attempt, spec: RunSpec, journal: Journal, records: Sequence[AnyRecord]
) -> Sequence[AnyRecord]:
    """What counts of a child's session for a later try at its step."""
    earlier = records_of_run(records, spec.run_id) if spec.run_id else records
    if status_of(earlier[-1]) != "completed":
        return records
    is_only_an_answer = not any(isinstance(record, CallStarted | NodeStarted) for record in records)
    if parent.asks_anew and is_only_an_answer and CHILD_MARK in journal.session and not spec.is_steps_own:
        parent.children.count(fold_of(records).usage)
        await journal.append(Rewound(0))
        return await journal.read()
    return earlier  # A step that ran twice in one named session finds its first run again.


def _begin(run: Run[Any]) -> None:
    """Staged only: if a hook refuses the run, nothing of the request is stored."""
    for record in run.begin():
        run.journal.stage(record)
    if run.spec.state:
        run.data.update(run.spec.state)
        run.save_data()


def _status(run: Run[Any]) -> Status:
    return "paused" if run.fold.steps else "completed"


async def _stop(
    error: BaseException,
    spec: RunSpec,
    journal: Journal,
    run: Run[Any] | None,
    has_written: bool,
    began: float,
) -> None:
    """Write how a run ended that raised, unless another process is to go on with it."""
    host, status = spec.host, status_after(error)
    if isinstance(error, Paused | GeneratorExit):
        return
    is_suspended = isinstance(error, Suspended) or (status == "cancelled" and host.is_suspending)
    # A request that was refused before it did anything leaves the session as it was.
    if not (has_written or status == "limited" or host.owes_end):
        journal.unstage()
        return
    # The error at hand matters more, and a missing end only marks the session as unfinished.
    with suppress(StoreError):
        if is_suspended or host.will_retry(error):
            await journal.append()
        elif run is None or run.fold.status not in ("completed", status) or status == "limited":
            await journal.append(
                end_after(error, time.monotonic() - began, "".join(run.unfinished if run else ()))
            )
    session = run.kept_session if run else journal.session
    if isinstance(error, FerruleError):
        error.session = session  # An outer run sets it again, and that is the one to resume.
    elif session and status == "failed" and CHILD_MARK not in session and not is_suspended:
        error.add_note(f"Resume session {session!r} to go on from there.")


async def _tidy_up(run: Run[Any]) -> None:
    """Once no later run will want them: what tools hold for the session, such as background jobs, and its records."""
    is_over = (
        run.fold.status == "completed" if run.is_nested else run.spec.session is None and not run.is_open
    )
    if is_over:
        await holdings.release(run.session, run.cleanups)
    else:
        await holdings.keep(run.session, run.cleanups, run.spec.host.idle_seconds)
    if run.kept_session is None:
        await run.journal.delete(children=run.has_children)
