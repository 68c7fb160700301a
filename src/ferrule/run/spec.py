"""One request to advance a session, and what a server or a worker may decide about the run that follows."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, TypeAlias

if TYPE_CHECKING:
    from ferrule.journal.journal import Journal
    from ferrule.journal.records import AnyRecord, Pending
    from ferrule.journal.store import Store
    from ferrule.protocols import Model
    from ferrule.run.attempt import Attempt

Decisions: TypeAlias = Mapping[str, Any]
"""By pending id: True, False, `Approve` or `Deny`, or any value for a question whose reason is "input"."""

SERVED_IDLE_SECONDS = 1800


class Suspended(BaseException):
    """The run stops here and writes no end, so that another process picks it up."""


class Host:
    """The process that carries a run out. This one is an ordinary program; a server or a worker overrides it."""

    is_suspending = False
    """Set it before cancelling the run's task, and the run stops as by `Suspended`."""
    owes_end = False
    """Someone waits on the journal alone, so even an error before the first write must end the run there."""
    idle_seconds: float | None = None
    """How long after a run its session keeps background jobs and interpreters. None is until it is deleted."""

    def claimed(self, journal: Journal, records: Sequence[AnyRecord]) -> None:
        """The session is held, and nothing is written yet. An exception from here leaves it as it is."""

    def may_start(self) -> bool:
        """False suspends the run before its next step."""
        return True

    def step_failed(self) -> None:
        """A step that is not idempotent has raised, so trying the run again would get nowhere."""

    def will_retry(self, error: BaseException) -> bool:
        """True leaves the run unfinished after this error, instead of failed."""
        return False


_PROGRAM = Host()


@dataclass(slots=True, kw_only=True)
class RunSpec:
    """Make one with a runnable's `start_spec` or `resume_spec`, and give it to its `advance`."""

    store: Store
    session: str | None = None
    """None starts a session under a new name."""
    input: Any = None
    """An agent's messages, or a graph's or a workflow's values. None resumes."""
    run_id: str | None = None
    """If the session's latest run already has this id, it is resumed instead of started again."""
    decisions: Decisions | Callable[[list[Pending]], Decisions] = field(default_factory=dict)
    deps: Any = None
    user: str | None = None
    """Whom a new run is for, or who decides when one is resumed."""
    state: Mapping[str, Any] | None = None
    """Keys to set in `context.state`."""
    stream: bool | None = None
    """Ask the provider for a stream. None follows the run around this one."""
    origin: dict[str, Any] | None = None
    """Stored with a new run, for the command or server that began it."""
    model: Model | None = None
    """Takes the place of every model in a workflow."""
    options: dict[str, Any] = field(default_factory=dict)
    """Those that only one kind of runnable knows."""
    steering: Callable[[], list[str]] | None = None
    """What the user has said since it was last called. An agent asks before each request."""
    host: Host = _PROGRAM
    parent: Attempt | None = None
    """The step that this run is nested in."""
    is_steps_own: bool = False
    """The step is nothing but this run, so it finds it again whatever has become of the input."""
