"""A stopped run's result or error, from its journal."""

from typing import Any

from temporalio.exceptions import ApplicationError

from ferrule import errors
from ferrule.agent import Agent
from ferrule.agent.output import OutputSchema
from ferrule.agent.result import RunResult
from ferrule.journal.records import AnyRecord, RunEnded
from ferrule.journal.state import State
from ferrule.messages import AIMessage
from ferrule.worker.link import CANCELLED
from ferrule.worker.recording import Rehearsal
from ferrule.worker.targets import Target

_KINDS = (
    errors.LimitReached,
    errors.ContextOverflow,
    errors.ModelError,
    errors.OutputError,
    errors.ConfigError,
    errors.SessionNotFound,
    errors.SessionBusy,
    errors.StoreError,
)


def label(error: BaseException, *, retry: bool) -> ApplicationError:
    """What Temporal learns of an error. The message stays out, since it may quote the conversation."""
    kind = next((kind for kind in _KINDS if isinstance(error, kind)), errors.FerruleError).__name__
    facts = {
        name: getattr(error, name)
        for name in ("limit", "status", "retryable")
        if kind != "FerruleError" and hasattr(error, name)
    }
    return ApplicationError("See the journal or the worker's log.", facts, type=kind, non_retryable=not retry)


def _error(session: str, last: AnyRecord, labelled: ApplicationError | None) -> errors.FerruleError:
    kind = next((kind for kind in _KINDS if labelled and kind.__name__ == labelled.type), errors.FerruleError)
    # Temporal hears of a cancel before the journal does.
    heard = labelled is not None and labelled.type == CANCELLED
    if last.status == "cancelled" if isinstance(last, RunEnded) else heard:
        return errors.FerruleError(f"The run was cancelled. Resume session {session!r} to go on.")
    if not isinstance(last, RunEnded):
        if kind is errors.SessionNotFound:
            return errors.ConfigError(f"The worker's store has no session {session!r}. Give it this store.")
        return errors.FerruleError(f"Session {session!r} is unfinished, and no worker has it. Resume it.")
    facts = labelled.details[0] if labelled and labelled.details else {}
    if last.status == "limited":
        return errors.LimitReached(last.detail, limit=facts.get("limit", "steps"))
    error = kind(last.detail)
    vars(error).update(facts)
    return error


async def outcome(
    target: Target,
    session: str,
    records: list[AnyRecord],
    labelled: ApplicationError | None,
    output: OutputSchema | None,
) -> Any:
    last = records[-1]
    if not isinstance(last, RunEnded) or last.status not in ("completed", "paused"):
        error = _error(session, last, labelled)
        error.session = session
        raise error
    if not isinstance(target, Agent):
        spec = target.resume_spec(session)
        spec.store = Rehearsal(records)
        return await target.advance(spec)
    state = State()
    state.load(records)
    reply = state.messages[-1]
    assert isinstance(reply, AIMessage)
    output = output or target.output_of(state)
    value, problems = output.parse(reply.content) if output and last.status == "completed" else (None, [])
    if problems:
        error = errors.OutputError(
            f"The worker's answer does not fit this side's output schema: {'; '.join(problems)}. "
            "Give the worker's agent the same schema.",
            reply=reply,
        )
        error.session = session
        raise error
    return RunResult.from_state(state, session, value)
