"""The records of graphs and workflows. This is a public, stored format: see docs/workflows.md.

A task is one visit to a node. It is named after the node: `review`, then `review#2`, and so on.
"""

from typing import Any, ClassVar, Literal, TypeAlias

from msgspec import UNSET, Struct

from ferrule.journal.base import Pending, Record
from ferrule.usage import Usage


class GraphStarted(Record, frozen=True, tag="graph_started"):
    type: ClassVar[Literal["graph_started"]] = "graph_started"
    run: str
    kind: Literal["graph", "workflow"]
    name: str
    shape: str
    """A digest of the nodes and edges. Only the same shape can resume the run."""
    input: dict[str, Any]
    origin: dict[str, Any] | None = None
    user: str | None = None
    had_deps: bool = False
    inherited: tuple[str, ...] = ()
    """Further keys of the input, whose values are those of the graph around this one."""
    checked: bool = False
    """The input has passed the graph's guardrails."""


class Planned(Struct, frozen=True, omit_defaults=True):
    task: str
    node: str
    input: Any = UNSET
    """The value of a `Send`, or the item's indexes inside a workflow's ForEach."""


class Routed(Record, frozen=True, tag="routed"):
    """What runs next. In a graph it also closes a step, whose updates now count."""

    type: ClassVar[Literal["routed"]] = "routed"
    tasks: list[Planned]
    waiting: tuple[str, ...] = ()
    """Joins that have been reached, and wait for another branch."""
    skipped: tuple[str, ...] = ()
    """A workflow's nodes on a branch that was not taken."""
    stops: bool = False
    """These tasks wait for a go-ahead, because `interrupt_after` names a node of the step before."""


class StateUpdated(Record, frozen=True, tag="state_updated"):
    """Written by `update_state`."""

    type: ClassVar[Literal["state_updated"]] = "state_updated"
    update: dict[str, Any]
    as_node: str | None = None
    reroutes: bool = False
    """The unfinished tasks are dropped, and what runs next is chosen again."""


class NodeStarted(Record, frozen=True, tag="node_started"):
    type: ClassVar[Literal["node_started"]] = "node_started"
    task: str
    node: str


class NodeFinished(Record, frozen=True, tag="node_finished"):
    type: ClassVar[Literal["node_finished"]] = "node_finished"
    task: str
    node: str
    update: dict[str, Any]
    """The keys that it wrote, or its outputs by port."""
    seconds: float = 0.0
    later: tuple[dict[str, Any], ...] = ()
    """A subgraph's further writes to keys with a reducer, in order."""
    goto: tuple[Planned, ...] = ()
    """Where a `Command` sends the run. These have no task names yet."""
    usage: Usage | None = None
    denied: bool = False
    excused: int = 0
    """How many of its requests came before a limit was hit, and so do not count against the new budget."""
    memory: dict[str, Any] | None = None
    """What the node keeps for its later visits: an agent's summary of the conversation."""


class NodeFailed(Record, frozen=True, tag="node_failed"):
    type: ClassVar[Literal["node_failed"]] = "node_failed"
    task: str
    node: str
    error: str


class NodeKept(Record, frozen=True, tag="node_kept"):
    """The result of a `once` call."""

    type: ClassVar[Literal["node_kept"]] = "node_kept"
    task: str
    node: str
    call: int
    """Its place among the node's `once` calls, from 0."""
    value: Any
    awaited: bool = False


class NodePaused(Record, frozen=True, tag="node_paused"):
    type: ClassVar[Literal["node_paused"]] = "node_paused"
    task: str
    node: str
    pending: list[Pending]
    usage: Usage | None = None


class NodeDecided(Record, frozen=True, tag="node_decided"):
    type: ClassVar[Literal["node_decided"]] = "node_decided"
    task: str
    node: str
    pending_id: str
    answer: Any
    """True or False, or any value for a question whose reason is "input"."""
    denial: str | None = None
    """The reason, if it was a `Deny`."""
    args: dict[str, Any] | None = None
    """Arguments that replace those of a call in a nested run."""
    by: str | None = None
    checked: bool = False
    """It has passed the graph's guardrails."""


GraphRecord: TypeAlias = (
    GraphStarted
    | Routed
    | StateUpdated
    | NodeStarted
    | NodeFinished
    | NodeFailed
    | NodeKept
    | NodePaused
    | NodeDecided
)
