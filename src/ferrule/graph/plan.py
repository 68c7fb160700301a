"""The one form to which graphs and workflows compile, and what passes between it and the scheduler."""

from __future__ import annotations

import hashlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeAlias

from ferrule.errors import ConfigError
from ferrule.graph.codec import Codec
from ferrule.journal.graph_records import Question
from ferrule.journal.store import Store
from ferrule.protocols import Model
from ferrule.text.safe import one_line
from ferrule.usage import Usage

if TYPE_CHECKING:
    from ferrule.graph.progress import Task
    from ferrule.graph.scheduler import Scheduler
    from ferrule.graph.stretch import Stretch
    from ferrule.graph.visit import Visit

MAX_CONCURRENCY = 32
MAX_NAME = 100

Update: TypeAlias = dict[str, Any]
Target: TypeAlias = tuple[str, Any]
"""A node to run, with an input of its own or `UNSET`."""
Answers: TypeAlias = Mapping[str, Any]


class Outcome(NamedTuple):
    updates: Sequence[Update] = ()
    goto: Sequence[Target] = ()
    usage: Usage | None = None


class Route(NamedTuple):
    targets: Sequence[Target]
    waiting: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()


class Paused(BaseException):
    """Leaves a node that has questions. It is no `Exception`, so that the node's own handlers let it pass."""

    def __init__(self, pending: list[Question], usage: Usage | None = None) -> None:
        self.pending, self.usage = pending, usage


@dataclass(slots=True)
class Node:
    run: Callable[[Visit], Awaitable[Outcome]]
    plain: bool = False
    """`run` waits for nothing but `Visit.call`, so it needs no event loop."""
    idempotent: bool = False
    approval: bool = False


class Flow(Protocol):
    """A front end's part of the fold: its values, and what is ready to run."""

    def begin(self, input: Update) -> None: ...
    def finished(self, task: Task, outcome: Outcome) -> None: ...
    def routed(self, route: Route) -> None: ...

    def due(self, *, idle: bool) -> bool:
        """Whether there is something to route. `idle` says that no task is left."""
        ...

    async def route(self, scheduler: Scheduler) -> Route: ...


@dataclass(frozen=True, slots=True, kw_only=True)
class Plan:
    kind: Literal["graph", "workflow"]
    name: str
    shape: str
    nodes: Mapping[str, Node]
    codec: Callable[[], Codec]
    """Called only for a durable store."""
    max_steps: int | None = None
    max_concurrency: int = MAX_CONCURRENCY


@dataclass(slots=True, kw_only=True)
class GraphSpec:
    """One request to advance a session, as `RunSpec` is for an agent."""

    store: Store
    session: str | None = None
    input: Update | None = None
    """None resumes."""
    run_id: str | None = None
    decisions: Answers | Callable[[list[Question]], Answers] = field(default_factory=dict)
    """By pending id, or a function of the questions that gives them."""
    deps: Any = None
    stream: bool = False
    max_steps: int | None = None
    config: Mapping[str, Any] = field(default_factory=dict)
    origin: dict[str, Any] | None = None
    model: Model | None = None
    """Takes the place of every model in a workflow."""
    stretch: Stretch | None = None
    """Given where the run's events end in its `emit`, so that the run may leave the loop although it is watched."""


class Ending(NamedTuple):
    status: Literal["completed", "paused"]
    pending: list[Question]
    session: str | None
    usage: Usage


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def check_limit(name: str, value: Any) -> int | None:
    if value is not None and (type(value) is not int or value < 1):
        raise ConfigError(f"{name} must be a whole number of 1 or more, not {value!r}.")
    return value


def check_decisions(decisions: object) -> Answers:
    if not isinstance(decisions, Mapping | None):
        raise ConfigError("decisions= maps ids to answers, as in {result.pending[0].id: answer}.")
    return decisions or {}


def check_node_name(name: object) -> str:
    """Pending ids are built with / and #."""
    fits = isinstance(name, str) and name.strip() and len(name) <= MAX_NAME and name.isprintable()
    if not fits or any(mark in str(name) for mark in "/#"):
        raise ConfigError(
            f"{one_line(repr(name))} cannot name a node. "
            f"Use 1 to {MAX_NAME} printable characters, without / or #."
        )
    return str.__str__(name)
