"""The loop, and how a run starts or resumes. `lifecycle.py` has how it ends."""

from __future__ import annotations

from functools import partial
from typing import Any

from ferrule.agent.calls import settle_calls
from ferrule.agent.compaction import room, shorten
from ferrule.agent.config import Config, RunSpec
from ferrule.agent.replies import accept_answer, ask_model
from ferrule.agent.result import RunResult
from ferrule.agent.run import Run
from ferrule.errors import ConfigError, SessionNotFound
from ferrule.events import Emit, ignore
from ferrule.journal.records import RunEnded, RunStarted, Status
from ferrule.journal.state import State
from ferrule.journal.store import Journal, new_id
from ferrule.run.lifecycle import starts_run

_SMALLEST_WORTH_COMPACTING = 500


async def _loop(run: Run) -> RunResult:
    """The next step follows from the state alone, so a resumed run needs no code of its own."""
    state = run.state
    while True:
        if state.calls:
            holder = state.agent
            await settle_calls(run)
            if state.calls:
                return await _conclude(run, "paused")
            if state.agent != holder:
                await run.take_role()
                await run.announce()
        elif state.answer:
            accepted, output = await accept_answer(run, state.answer)
            if accepted:
                return await _conclude(run, "completed", output)
        else:
            run.check_limits()
            await ask_model(run)


async def advance(config: Config, spec: RunSpec, emit: Emit) -> RunResult:
    """Claim the session, start or resume a run, and take it to its answer, a pause or an error."""
    state = State()
    journal = await Journal.open(spec.store, spec.session or new_id(), state, emit, new=spec.session is None)
    async with Run(config, spec, journal, state, emit) as run:
        if spec.parent:
            spec.parent.delegates[journal.session] = run
        await _begin(run)
        proceed: Any = partial(_loop, run)
        for hook in reversed(run.hooks):
            proceed = partial(hook.around_run, run.context(), proceed)
        result: RunResult = await proceed()
        return result


async def compact(config: Config, spec: RunSpec) -> tuple[int, int]:
    """Shorten a session to a quarter between runs. Returns its estimated tokens before and after."""
    state = State()
    async with await Journal.open(spec.store, spec.session or "", state) as journal:
        if state.run is None:
            raise SessionNotFound(f"There is no session {spec.session!r} to compact. Check its name.")
        run = Run(config, spec, journal, state, ignore)
        await run.take_role()
        before, status = state.view_tokens, state.status
        await shorten(run, max(min(before, room(run) or before) / 4, _SMALLEST_WORTH_COMPACTING))
        if status and not state.status:
            await journal.append(RunEnded(status))
        return before, state.view_tokens


async def _begin(run: Run) -> None:
    spec, state, session = run.spec, run.state, run.journal.session
    if state.other_kind:
        raise ConfigError(f"Session {session!r} belongs to a {state.other_kind}, so an agent cannot use it.")
    if starts_run(state, session, spec.run_id, has_input=spec.messages is not None):
        await run.take_role()  # First, so that a toolkit that cannot load leaves the session as it was.
        holder = state.agent
        schema = spec.output.schema if spec.output else None
        run.journal.stage(
            RunStarted(spec.run_id or new_id(), spec.messages or [], run.root.name, spec.origin, schema)
        )
        if state.agent != holder:
            await run.take_role()
    else:
        await run.take_role()
        await run.record_decisions()
    await run.announce()


async def _conclude(run: Run, status: Status, output: Any = None) -> RunResult:
    await run.end(status)
    return RunResult.from_state(run.state, run.journal.session if run.is_kept else None, output)
