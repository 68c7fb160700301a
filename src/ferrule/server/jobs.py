"""One request to advance a session, and the seam at which it is carried out here or elsewhere."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal, Protocol, TypeAlias

from ferrule.events import Emit
from ferrule.journal.store import Store
from ferrule.messages import AnyMessage
from ferrule.protocols import Model
from ferrule.run.runnable import Runnable
from ferrule.run.spec import Host, RunSpec

Kind: TypeAlias = Literal["agent", "workflow"]
"""The group of routes. A graph can be served in either."""


@dataclass(kw_only=True)
class Job:
    kind: Kind
    name: str
    target: Runnable[Any, Any]
    session: str
    """Its name in the store."""
    input: list[AnyMessage] | dict[str, Any] | None = None
    """An agent's prompt or a workflow's inputs. None resumes."""
    run_id: str | None = None
    decisions: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    """For the target's `start_spec` or `resume_spec`."""
    settings: dict[str, Any] | None = None
    origin: dict[str, Any] | None = None
    stream: bool = True
    user: str | None = None
    """Whom the run is for."""
    decided_by: str | None = None
    deps: Any = None
    host: Host = field(default_factory=Host)

    def spec(self, store: Store, deps: Any = None) -> RunSpec:
        """What `target.advance` takes."""
        deps = self.deps if deps is None else deps
        if self.input is None:
            spec = self.target.resume_spec(
                self.session, self.decisions, deps, user=self.decided_by, **self.options
            )
        else:
            input = (
                {"messages": self.input}
                if (self.kind, self.target.kind) == ("agent", "graph")
                else self.input
            )
            spec = self.target.start_spec(
                input, session=self.session, deps=deps, user=self.user, **self.options
            )
        spec.store, spec.run_id, spec.origin, spec.stream = store, self.run_id, self.origin, self.stream
        spec.host, spec.options["settings"] = self.host, self.settings
        return spec


class Runner(Protocol):
    """Where runs happen. Everything else in the server only reads the journal."""

    recovers: bool
    """Whether it takes over interrupted runs by itself. If not, the server hands them to it again."""

    async def advance(self, job: Job, store: Store, emit: Emit) -> None:
        """Return when the run has stopped, or when another process has it and its first record is stored.

        An error raised before anything was written is the answer to the request.
        """
        ...

    async def cancel(self, session: str, store: Store) -> bool:
        """Stop a run that was given to another process, and wait for that. False if there is none."""
        ...


@dataclass
class LocalRunner:
    deps: Any = None
    model: Model | None = None
    """Takes the place of the model of every workflow's Agent nodes."""
    recovers: bool = False

    async def advance(self, job: Job, store: Store, emit: Emit) -> None:
        spec = job.spec(store, self.deps)
        spec.model = self.model
        await job.target.advance(spec, emit)

    async def cancel(self, session: str, store: Store) -> bool:
        return False
