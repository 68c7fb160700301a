"""The one form to which graphs and workflows compile, and what passes between it and the scheduler."""

from __future__ import annotations

import hashlib
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Protocol, TypeAlias

from ferrule.errors import ConfigError
from ferrule.graph.control import RetryPolicy
from ferrule.journal.codec import Codec
from ferrule.journal.graph_state import Task
from ferrule.journal.records import Pending
from ferrule.journal.store import Store
from ferrule.messages import AnyMessage
from ferrule.run.budget import Budget
from ferrule.text.safe import one_line
from ferrule.tools.toolkit import ToolSet
from ferrule.usage import Usage

if TYPE_CHECKING:
    from ferrule.agent.guardrails import Guardrail
    from ferrule.graph.scheduler import NodeAttempt, Scheduler

MAX_CONCURRENCY = 32
MAX_NAME = 100
_NO_LIMITS = Budget()

Update: TypeAlias = dict[str, Any]
Target: TypeAlias = tuple[str, Any]
"""A node to run, with an input of its own or `UNSET`."""


class Outcome(NamedTuple):
    updates: Sequence[Update] = ()
    goto: Sequence[Target] = ()
    memory: dict[str, Any] | None = None


class Route(NamedTuple):
    targets: Sequence[Target]
    waiting: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()
    stops: bool = False


@dataclass(slots=True)
class Node:
    run: Callable[[NodeAttempt], Awaitable[Outcome]]
    idempotent: bool = False
    approval: bool = False
    stops: bool = False
    """`interrupt_before` names it."""
    takes_context: bool = False
    retry: RetryPolicy | None = None
    toolsets: Sequence[ToolSet] = ()
    guardrails: Sequence[Guardrail[Any, Any]] = ()
    """Those that check the messages that it is given, before it does anything else."""
    unfinished_messages: Callable[[Store, str, Mapping[str, Any]], Awaitable[list[AnyMessage]]] | None = None
    """What a visit that did not finish had added to the conversation, from its session and the state that it got."""


class Flow(Protocol):
    """A front end's part of the fold: its values, and what is ready to run."""

    def begin(self, input: Update) -> None: ...
    def finished(self, task: Task, outcome: Outcome) -> None: ...
    def routed(self, route: Route) -> None: ...
    def updated(self, update: Update, as_node: str | None, reroutes: bool) -> None: ...

    def state_of(self, task: Task) -> Mapping[str, Any]:
        """The values that the task is given, as far as a run nested in it may refer to them."""
        ...

    def due(self, *, idle: bool) -> bool:
        """Whether there is something to route. `idle` says that no task is left."""
        ...

    async def route(self, scheduler: Scheduler[Any]) -> Route: ...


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
    budget: Budget = _NO_LIMITS
    checks_need_deps: bool = False
    """One of its agents has a `deps_type`, so the guardrails may use deps."""
    guardrails: Sequence[Guardrail[Any, Any]] = ()


class Ending(NamedTuple):
    status: Literal["completed", "paused"]
    pending: list[Pending]
    session: str | None
    usage: Usage


def digest(*parts: object) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def check_limit(name: str, value: Any) -> int | None:
    if value is not None and (type(value) is not int or value < 1):
        raise ConfigError(f"{name} must be a whole number of 1 or more, not {value!r}.")
    return value


def check_node_name(name: object) -> str:
    """Pending ids are built with / and #."""
    fits = isinstance(name, str) and name.strip() and len(name) <= MAX_NAME and name.isprintable()
    if not fits or any(mark in str(name) for mark in "/#"):
        raise ConfigError(
            f"{one_line(repr(name))} cannot name a node. "
            f"Use 1 to {MAX_NAME} printable characters, without / or #."
        )
    return str.__str__(name)
