"""The words with which routers and nodes steer a graph."""

import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Final, Generic

from msgspec import UNSET
from typing_extensions import TypeVar

from ferrule.errors import FerruleError, LimitReached, ModelError, StoreError

START: Final = "__start__"
END: Final = "__end__"

Targets = TypeVar("Targets", default=str)


@dataclass(frozen=True, slots=True)
class Send:
    """Run `node` with `arg` in place of the state. A router returns a list of these to fan out."""

    node: str
    arg: Any


@dataclass(frozen=True, kw_only=True)
class Command(Generic[Targets]):
    """From a node: an `update`, and where to `goto` besides its edges. To `invoke`: the answer to `resume` with.

    Annotate the node `-> Command[Literal["a", "b"]]` to declare where it may go.
    """

    update: Any = None
    goto: str | Send | Sequence[str | Send] = ()
    resume: Any = UNSET

    @property
    def targets(self) -> Sequence[str | Send]:
        return [self.goto] if isinstance(self.goto, str | Send) else self.goto


def _may_pass(error: Exception) -> bool:
    """Not a mistake in the program, a limit, or a refusal that would be the same next time."""
    if isinstance(error, FerruleError):
        return isinstance(error, ModelError) and error.retryable
    mistakes = (ArithmeticError, AssertionError, AttributeError, ImportError, LookupError, NameError)
    return not isinstance(error, (*mistakes, SyntaxError, TypeError, ValueError))


@dataclass(frozen=True, kw_only=True)
class RetryPolicy:
    """For `add_node(retry_policy=)`: a node that raises runs again from its first line, after a growing wait."""

    max_attempts: int = 3
    initial_interval: float = 0.5
    backoff_factor: float = 2.0
    max_interval: float = 128.0
    jitter: bool = True
    retry_on: type[Exception] | Sequence[type[Exception]] | Callable[[Exception], bool] = _may_pass

    def delay(self, error: Exception, tries: int) -> float | None:
        """The seconds to wait after this many tries, or None to give up."""
        test = self.retry_on
        if isinstance(test, type | Sequence):
            fits = isinstance(error, test if isinstance(test, type) else tuple(test))
        else:
            fits = test(error)
        if not fits or tries >= self.max_attempts or isinstance(error, LimitReached | StoreError):
            return None
        seconds = min(self.initial_interval * self.backoff_factor ** min(tries - 1, 64), self.max_interval)
        return seconds * (random.uniform(1, 1.5) if self.jitter else 1)
