"""Functions, agents, tools and subgraphs as a state graph's nodes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from typing import TYPE_CHECKING, Any

from msgspec import UNSET

from ferrule.agent.config import RunSpec
from ferrule.graph.control import Command
from ferrule.graph.flow import StateFlow, read_targets
from ferrule.graph.functions import Function
from ferrule.graph.messages import messages_of
from ferrule.graph.plan import Node, Outcome, Update
from ferrule.graph.schema import StateSchema
from ferrule.graph.visit import Visit
from ferrule.messages import AnyMessage, SystemMessage

if TYPE_CHECKING:
    from ferrule.agent import Agent
    from ferrule.graph.compiled import CompiledGraph
    from ferrule.graph.tool_node import ToolNode

OUTPUT_KEY = "structured_response"


def _state(visit: Visit, view: Callable[[Update], Any] = dict.copy) -> Any:
    flow: Any = visit.scheduler.flow
    return view(flow.values) if visit.task.input is UNSET else visit.task.input


def function_node(name: str, function: Function, schema: StateSchema, nodes: Collection[str]) -> Node:
    view, source = schema.viewer(function.takes), f"The update from node {name!r}"

    async def run(visit: Visit) -> Outcome:
        bound = function.bound(visit.context, visit.scheduler.spec.config)
        value = await visit.call(bound, function.is_async, _state(visit, view))
        if isinstance(value, Command):
            goto = read_targets(value.goto, nodes, f"Node {name!r}")
            return Outcome([schema.read_update(value.update, source)], goto)
        return Outcome([schema.read_update(value, source)])

    return Node(run, plain=not function.is_async)


def _added(schema: StateSchema, state: Any, key: str, new: list[AnyMessage]) -> Update:
    return {key: new if key in schema.reducers else [*messages_of(state, key, "The node"), *new]}


def agent_node(name: str, agent: Agent, schema: StateSchema) -> Node:
    async def run(visit: Visit) -> Outcome:
        state = _state(visit)
        spec = agent.start_spec(
            state if isinstance(state, str) else messages_of(state, "messages", f"Agent {name!r}")
        )
        spec.stream = visit.scheduler.spec.stream
        result = await visit.nest(agent.advance, spec)
        given = sum(not isinstance(message, SystemMessage) for message in spec.messages or ())
        update = _added(schema, state, "messages", result.new_messages[given:])
        if result.output is not None and (OUTPUT_KEY in schema.keys or schema.any_keys):
            update[OUTPUT_KEY] = result.output
        return Outcome([schema.read_update(update, f"The update from agent {name!r}")], usage=result.usage)

    return Node(run, idempotent=True)


def tool_node(name: str, tools: ToolNode, schema: StateSchema) -> Node:
    async def run(visit: Visit) -> Outcome:
        state, outer = _state(visit), visit.scheduler.spec
        turn = await visit.nest(tools.advancer(state), RunSpec(store=outer.store, stream=outer.stream))
        update = _added(schema, state, tools.messages_key, turn.results)
        return Outcome([schema.read_update(update, f"The update from node {name!r}")], usage=turn.usage)

    return Node(run, idempotent=True)


def subgraph_node(name: str, graph: CompiledGraph, schema: StateSchema) -> Node:
    inner = graph.wiring.schema

    async def run(visit: Visit) -> Outcome:
        given, outer = _state(visit), visit.scheduler.spec
        if visit.task.input is UNSET:
            given = {key: value for key, value in given.items() if key in inner.keys or inner.any_keys}
        spec = graph.start_spec(given)
        spec.stream, spec.config = outer.stream, outer.config
        flow = StateFlow(graph.wiring, keep_writes=True)
        result = await visit.nest(lambda spec, emit: graph.advance(spec, emit, flow), spec)
        changes = _changes(flow.writes or (), spec.input or {}, result, inner, schema)
        updates = [schema.read_update(change, f"The update from {name!r}") for change in changes]
        return Outcome(updates, usage=result.usage)

    return Node(run, idempotent=True)


def _changes(
    writes: Iterable[Update], before: Update, after: Update, inner: StateSchema, outer: StateSchema
) -> list[Update]:
    """A subgraph's updates for its parent: each write to a key that both reduce, and the last value of any other."""
    final: Update = {}
    steps: list[Update] = []
    for write in writes:
        shared = [key for key in write if key in after and (key in outer.keys or outer.any_keys)]
        step = {key: write[key] for key in shared if key in outer.reducers and key in inner.reducers}
        final.update({key: after[key] for key in shared if key not in step})
        if step:
            steps.append(step)
    for key in final.keys() & outer.reducers.keys():
        old, new = before.get(key), final[key]
        if isinstance(old, list) and isinstance(new, list) and new[: len(old)] == old:
            final[key] = new[len(old) :]  # Or the parent's reducer would add its own items again.
    first, *later = steps or [{}]
    return [final | first, *later]
