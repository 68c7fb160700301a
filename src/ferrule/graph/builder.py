"""`StateGraph`: collects nodes and edges, checks them, and compiles them for the scheduler."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, Self

from ferrule.agent import Agent
from ferrule.agent.guardrails import Guardrail
from ferrule.errors import ConfigError
from ferrule.graph import nodes as adapters
from ferrule.graph.compiled import CompiledGraph
from ferrule.graph.control import END, START, RetryPolicy
from ferrule.graph.edges import Edges
from ferrule.graph.flow import Router, Wiring
from ferrule.graph.functions import Function, literals
from ferrule.graph.joins import Joins
from ferrule.graph.messages import RemoveMessage
from ferrule.graph.plan import MAX_CONCURRENCY, Node, Plan, check_limit, check_node_name, digest
from ferrule.graph.schema import StateSchema, fields_of
from ferrule.graph.tool_node import ToolNode
from ferrule.journal.codec import Codec
from ferrule.run.budget import Budget
from ferrule.stores import StoreLike, open_store

SPARE_STEPS = 1000
"""Unless told otherwise, a run may take this many steps more than the graph has nodes."""


@dataclass(frozen=True, slots=True)
class _Added:
    action: Function | Agent | ToolNode | CompiledGraph
    idempotent: bool
    approval: bool
    destinations: Sequence[str]
    retry: RetryPolicy | None


class StateGraph:
    """Nodes that share one state: a TypedDict, a dataclass, a pydantic model, or `dict` for any keys."""

    def __init__(self, state_schema: Any, *, input_schema: Any = None, output_schema: Any = None) -> None:
        self._schemas = (StateSchema(state_schema).kind, input_schema, output_schema)
        self._nodes: dict[str, _Added] = {}
        self._edges: dict[str, list[str]] = {}
        self._routers: dict[str, list[tuple[Function, dict[Any, str] | None]]] = {}

    def add_node(
        self,
        node: Any,
        action: Any = None,
        *,
        idempotent: bool = False,
        approval: bool = False,
        destinations: Iterable[str] = (),
        retry_policy: RetryPolicy | None = None,
    ) -> Self:
        """Add a function, an `Agent`, a `ToolNode` or a compiled graph, under its own name or a given one.

        An `idempotent` function runs again unasked after a crash. With `approval` the run pauses before the node.
        `destinations` are where a `Command` from it may go.
        """
        if action is None and not isinstance(node, str):
            node, action = getattr(node, "__name__", None) or getattr(node, "name", None), node
            if not node or node == "<lambda>":
                raise ConfigError('This node has no name of its own. Write add_node("name", node).')
        name = check_node_name(node)
        if name in self._nodes or name in (START, END):
            raise ConfigError(f"The name {name!r} is already taken in this graph. Choose another.")
        if not isinstance(retry_policy, RetryPolicy | None):
            raise ConfigError("retry_policy= takes one RetryPolicy, from ferrule.graph.")
        if isinstance(action, StateGraph):
            raise ConfigError(f"Node {name!r} is a graph that is not compiled. Pass graph.compile().")
        if not isinstance(action, Agent | ToolNode | CompiledGraph):
            action = Function(action, f"Node {name!r}")
            destinations = [*destinations, *literals(action.returns)]
        self._nodes[name] = _Added(action, idempotent, approval, list(destinations), retry_policy)
        return self

    def add_sequence(self, nodes: Iterable[Any]) -> Self:
        """Add nodes, or (name, node) pairs, with an edge from each to the next."""
        previous = None
        for node in nodes:
            self.add_node(*(node if isinstance(node, tuple) else (node,)))
            name = next(reversed(self._nodes))
            if previous:
                self.add_edge(previous, name)
            previous = name
        return self

    def add_edge(self, start_key: str | Sequence[str], end_key: str) -> Self:
        """A list of sources is the same as an edge from each: a join always waits for its live branches."""
        for source in start_key if isinstance(start_key, list | tuple) else [start_key]:
            self._edges.setdefault(_name(source), []).append(_name(end_key))
        return self

    def add_conditional_edges(
        self, source: str, path: Callable[..., Any], path_map: Mapping[Any, str] | Sequence[str] | None = None
    ) -> Self:
        """After `source`, `path(state)` chooses a node, `END`, a key of `path_map`, or a list with any `Send`s."""
        paths = None
        if path_map is not None:
            pairs = (
                path_map.items() if isinstance(path_map, Mapping) else zip(path_map, path_map, strict=True)
            )
            paths = {key: _name(target) for key, target in pairs}
        self._routers.setdefault(_name(source), []).append(
            (Function(path, f"The router after {source!r}"), paths)
        )
        return self

    def set_entry_point(self, key: str) -> Self:
        return self.add_edge(START, key)

    def set_conditional_entry_point(
        self, path: Callable[..., Any], path_map: Mapping[Any, str] | Sequence[str] | None = None
    ) -> Self:
        return self.add_conditional_edges(START, path, path_map)

    def set_finish_point(self, key: str) -> Self:
        return self.add_edge(key, END)

    def compile(
        self,
        store: StoreLike = None,
        *,
        name: str = "",
        max_steps: int | None = None,
        max_concurrency: int = MAX_CONCURRENCY,
        interrupt_before: Iterable[str] = (),
        interrupt_after: Iterable[str] = (),
        budget: Budget | None = None,
        guardrails: Guardrail[Any, Any] | Sequence[Guardrail[Any, Any]] = (),
        checkpointer: StoreLike = None,
    ) -> CompiledGraph:
        """Raises `ConfigError` with every unknown and unreachable node. `checkpointer` is LangGraph's `store`.

        The input checks of `guardrails`, and of the agents that follow START, run before the input is stored.
        """
        guardrails = guardrails if isinstance(guardrails, Sequence) else [guardrails]
        if not all(isinstance(one, Guardrail) and one.output is None for one in guardrails):
            raise ConfigError(
                "guardrails= takes Guardrail(input=...). Give an output check to the agent that answers."
            )
        before, after = self._named(interrupt_before), self._named(interrupt_after)
        declared = self._declared_edges()
        all_edges = declared.complete({"interrupt_before": before, "interrupt_after": after})
        functions = [added.action for added in self._nodes.values() if isinstance(added.action, Function)]
        schema = StateSchema(self._schemas[0])
        for kind in dict.fromkeys(
            (*self._schemas[1:], *(f.takes for f in functions if isinstance(f.takes, type)))
        ):
            schema.add(kind)
        order = {node: place for place, node in enumerate(self._nodes)}
        routers = {
            source: [Router(function, paths, schema.viewer(function.takes)) for function, paths in added]
            for source, added in self._routers.items()
        }
        edges = {source: list(targets) for source, targets in self._edges.items()}
        annotations = [RemoveMessage, *self._schemas, *schema.keys.values(), *(f.takes for f in functions)]
        agents = [added.action for added in self._nodes.values() if isinstance(added.action, Agent)]
        subgraphs = [
            added.action for added in self._nodes.values() if isinstance(added.action, CompiledGraph)
        ]
        annotations += [agent.settings["output_schema"] for agent in agents]
        nodes = {node: self._compile_node(node, schema, order, node in before) for node in order}
        first = [one for node in edges.get(START, ()) if node != END for one in nodes[node].guardrails]
        plan = Plan(
            kind="graph",
            name=name,
            shape=digest(sorted(order), sorted({(a, b) for a in edges for b in edges[a]}), sorted(routers)),
            nodes=nodes,
            codec=cache(lambda: Codec(annotations)),
            max_steps=check_limit("max_steps", max_steps) or SPARE_STEPS + len(order),
            max_concurrency=check_limit("max_concurrency", max_concurrency) or MAX_CONCURRENCY,
            budget=budget or Budget(),
            checks_need_deps=any(agent.settings["deps_type"] for agent in agents)
            or any(graph.plan.checks_need_deps for graph in subgraphs),
            guardrails=[*dict.fromkeys([*guardrails, *first])],
        )
        shown = None if self._schemas[2] is None else set(fields_of(self._schemas[2]))
        inputs = [*fields_of(self._schemas[1])] if self._schemas[1] else [*StateSchema(self._schemas[0]).keys]
        joins = Joins(declared.declared, all_edges)
        wiring = Wiring(schema, order, edges, routers, all_edges, joins, after, inputs, shown)
        return CompiledGraph(plan, wiring, open_store(store or checkpointer))

    def _named(self, nodes: Iterable[str] | None) -> set[str]:
        return set(self._nodes if nodes == "*" else [nodes] if isinstance(nodes, str) else nodes or ())

    def _compile_node(self, name: str, schema: StateSchema, nodes: Mapping[str, int], stops: bool) -> Node:
        added = self._nodes[name]
        match added.action:
            case Function():
                node = adapters.function_node(name, added.action, schema, nodes)
            case Agent():
                node = adapters.agent_node(name, added.action, schema)
            case ToolNode():
                node = adapters.tool_node(name, added.action, schema, nodes)
            case CompiledGraph():
                node = adapters.subgraph_node(name, added.action, schema)
        node.idempotent |= added.idempotent
        node.approval, node.stops, node.retry = added.approval, stops, added.retry
        return node

    def _declared_edges(self) -> Edges:
        edges = Edges(self._nodes)
        for source, routers in self._routers.items():
            for function, paths in routers:
                edges.add_router(source, function, paths)
        for node, added in self._nodes.items():
            edges.add_node(node, added.action, added.destinations)
        for source, targets in self._edges.items():
            edges.add_edges(source, targets)
        return edges


def _name(node: Any) -> str:
    if not isinstance(node, str):
        raise ConfigError(
            f"An edge joins the names of nodes, and {node!r} is not text. Pass the node's name."
        )
    return str.__str__(node)
