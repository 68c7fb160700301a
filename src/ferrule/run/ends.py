"""An error as the journal keeps it, and back again for a caller in another process."""

from __future__ import annotations

import asyncio

from ferrule import errors
from ferrule.journal.records import RunEnded, Status
from ferrule.runtime.protected import redact
from ferrule.text.safe import one_line, storable

_MAX_DETAIL_CHARS = 2000
_KINDS = (
    errors.LimitReached,
    errors.ContextOverflow,
    errors.EmptyReplies,
    errors.ModelError,
    errors.OutputError,
    errors.Blocked,
    errors.ConfigError,
    errors.SessionNotFound,
    errors.SessionBusy,
    errors.StoreError,
)
_FACTS = ("limit", "status", "retryable")


def status_after(error: BaseException) -> Status:
    if isinstance(error, asyncio.CancelledError | KeyboardInterrupt):
        return "cancelled"
    return "limited" if isinstance(error, errors.LimitReached) else "failed"


def describe(error: BaseException) -> str:
    text = error.cause if isinstance(error, errors.LimitReached) else str(error)
    if isinstance(error, Exception) and not isinstance(error, errors.FerruleError):
        text = f"{type(error).__name__}: {text}"
    return redact(storable(one_line(text, _MAX_DETAIL_CHARS)))


def end_after(error: BaseException, seconds: float, said: str) -> RunEnded:
    kind = next((kind for kind in _KINDS if isinstance(error, kind)), None)
    facts = kind and {"class": kind.__name__, **{n: getattr(error, n) for n in _FACTS if hasattr(error, n)}}
    return RunEnded(
        status_after(error), describe(error), round(seconds, 4), storable(said) or None, error=facts
    )


def error_of(end: RunEnded, session: str) -> errors.FerruleError:
    """What the run raised. An exception of the user's own code comes back as a `FerruleError` with its text."""
    facts = dict(end.error or {"class": "LimitReached" if end.status == "limited" else ""})
    kind = next((kind for kind in _KINDS if kind.__name__ == facts["class"]), errors.FerruleError)
    is_cancelled = end.status == "cancelled"
    error = kind(
        f"The run was cancelled. Resume session {session!r} to go on." if is_cancelled else end.detail
    )
    vars(error).update({name: facts[name] for name in _FACTS if name in facts}, session=session)
    return error
