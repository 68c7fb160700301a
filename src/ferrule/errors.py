"""Every error Ferrule raises. Each message names the cause and the next step."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ferrule.messages import AIMessage
    from ferrule.usage import Usage


class FerruleError(Exception):
    """The base of all errors. `session` names the session to resume, when one was kept."""

    session: str | None = None


class ConfigError(FerruleError, ValueError):
    """A mistake in the caller's own set-up: a signature, a setting, a missing key or extra."""


class ToolError(FerruleError):
    """Raise this in a tool to give the model exactly this message as a failed result."""


class Retry(ToolError):
    """Raise this in an output check, or a tool, to send the model back with this message."""


class Blocked(FerruleError):
    """Raise this in a guardrail's check to stop the run. The message is for the user."""


class ModelError(FerruleError):
    """The provider failed, after any retries."""

    def __init__(self, message: str, *, status: int | None = None, retryable: bool = False) -> None:
        super().__init__(message)
        self.status = status
        self.retryable = retryable


class ContextOverflow(ModelError):
    """The request does not fit the model's window."""


class EmptyReplies(ModelError):
    """Every request went through, and was paid for, but the model said nothing."""

    def __init__(self, message: str, *, usage: Usage | None = None) -> None:
        super().__init__(message, retryable=True)
        self.usage = usage


class LimitReached(FerruleError):
    """A run used up `limit`: "steps", "tokens", "seconds", "cost" or "repeated_failures"."""

    def __init__(self, message: str, *, limit: str = "steps") -> None:
        super().__init__(message)
        self.limit = limit

    @property
    def cause(self) -> str:
        return str(self.args[0])

    def __str__(self) -> str:
        advice = f" Resume session {self.session!r} to go on, or raise the limit." if self.session else ""
        return self.cause + advice


class OutputError(FerruleError):
    """The model gave no answer that fits the output schema. `reply` is its last try."""

    def __init__(self, message: str, *, reply: AIMessage | None = None) -> None:
        super().__init__(message)
        self.reply = reply


class StoreError(FerruleError):
    """The journal could not be read or written."""


class SessionBusy(StoreError):
    """Another run holds the session."""


class SessionNotFound(StoreError):
    """The store has no session of that name."""


@contextmanager
def needs_extra(extra: str, feature: str) -> Iterator[None]:
    """Wrap the import of an optional dependency, so that its absence names the extra."""
    try:
        yield
    except ImportError as error:
        raise ConfigError(
            f"{feature} needs the '{extra}' extra ({error}). "
            f'Install it from your copy of Ferrule with: pip install ".[{extra}]"'
        ) from error


def warn(what: str, error: BaseException) -> None:
    """Log a failure that ends nothing. Its text may hold a conversation's content, so that stays at DEBUG."""
    import logging

    logger = logging.getLogger("ferrule")
    logger.warning("%s (%s).", what, type(error).__name__)
    logger.debug("The cause:", exc_info=error)


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of an error about an unknown name: the nearest choice, then the others."""
    from difflib import get_close_matches

    known = sorted(choices)
    if not known:
        return "There are none."
    nearest = get_close_matches(word.lower(), known, n=1)
    hint = f"Did you mean {nearest[0]!r}? " if nearest else ""
    more = f" and {len(known) - 40} more" if len(known) > 40 else ""
    return f"{hint}Choose from: {', '.join(known[:40])}{more}."


def refuse_unknown(
    owner: str, given: Iterable[str], known: Collection[str], also: Iterable[str] = ()
) -> None:
    """For a function that takes `**options`. `also` are its named parameters, which a typo may have meant."""
    for option in given:
        if option not in known:
            raise ConfigError(f"{owner} has no option {option!r}. {suggest(str(option), {*known, *also})}")
