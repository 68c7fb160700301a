"""Functions, agents, tools and subgraphs as a state graph's nodes."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any
from zlib import crc32

from msgspec import UNSET

from ferrule.agent.guardrails import WITHHELD, Guardrail
from ferrule.graph.control import Command
from ferrule.graph.flow import StateFlow, read_targets
from ferrule.graph.functions import Function
from ferrule.graph.messages import messages_of
from ferrule.graph.plan import Node, Outcome, Update
from ferrule.graph.progress import Progress
from ferrule.graph.scheduler import NodeAttempt
from ferrule.graph.schema import StateSchema
from ferrule.graph.unfinished import finished_updates, messages_in, unfinished_messages
from ferrule.journal.records import Compacted
from ferrule.journal.state import State
from ferrule.journal.store import Store
from ferrule.messages import AnyMessage, SystemMessage, to_messages

if TYPE_CHECKING:
    from ferrule.agent import Agent
    from ferrule.graph.compiled import CompiledGraph
    from ferrule.graph.tool_node import ToolNode

OUTPUT_KEY = "structured_response"


def _state(attempt: NodeAttempt, view: Callable[[Update], Any] = dict.copy) -> Any:
    state: Any = attempt.state
    return view(state) if attempt.step.input is UNSET else attempt.step.input


def function_node(name: str, function: Function, schema: StateSchema, nodes: Collection[str]) -> Node:
    view, source = schema.viewer(function.takes), f"The update from node {name!r}"

    async def run(attempt: NodeAttempt) -> Outcome:
        bound = function.bound(attempt.context, attempt.run.config)
        value = await attempt.call(bound, function.is_async, _state(attempt, view))
        if isinstance(value, Command):
            goto = read_targets(value.goto, nodes, f"Node {name!r}")
            return Outcome([schema.read_update(value.update, source)], goto)
        return Outcome([schema.read_update(value, source)])

    return Node(run, takes_context=function.takes_context)


def _added(schema: StateSchema, state: Any, key: str, new: list[AnyMessage]) -> Update:
    return {key: new if key in schema.reducers else [*messages_of(state, key, "The node"), *new]}


def agent_node(name: str, agent: Agent, schema: StateSchema) -> Node:
    async def run(attempt: NodeAttempt) -> Outcome:
        state = _state(attempt)
        spec = agent.start_spec(
            state if isinstance(state, str) else messages_of(state, "messages", f"Agent {name!r}")
        )
        given = [message for message in spec.input if not isinstance(message, SystemMessage)]
        kept = attempt.run.progress.memories.get(name)
        if kept and kept == _summary(
            given, cut := Compacted(kept["start"], kept["cleared"], kept["summary"])
        ):
            spec.options["cut"] = cut
        spec.is_steps_own = True
        result = await agent.advance(spec)
        new = result.new_messages[len(given) :]
        update = _added(schema, state, "messages", _without_withheld(new))
        if result.output is not None and (OUTPUT_KEY in schema.keys or schema.any_keys):
            update[OUTPUT_KEY] = result.output
        ended = attempt.completed[-1]
        history = [*given, *new]
        summary = _summary(history, ended.cut) if isinstance(ended, State) and ended.cut else None
        updates = [schema.read_update(update, f"The update from agent {name!r}")]
        return Outcome(updates, memory=None if summary == kept else summary)

    async def unfinished(store: Store, session: str, given: Mapping[str, Any]) -> list[AnyMessage]:
        state = State(to_messages(given.get("messages") or []))
        state.load(await store.read(session))
        # Calls that never ran need no telling.
        return _without_withheld(state.history()[state.prompt_end :]) if state.acted else []

    checks = [hook for hook in agent.settings["hooks"] if isinstance(hook, Guardrail) and hook.input]
    return Node(
        run, idempotent=True, toolsets=agent.toolsets(), guardrails=checks, unfinished_messages=unfinished
    )


def _without_withheld(messages: list[AnyMessage]) -> list[AnyMessage]:
    """An answer that a guardrail sent back, and its reason, are no part of the conversation."""
    dropped = {
        at + n
        for at, m in enumerate(messages)
        if m.role == "assistant" and m.content == WITHHELD
        for n in (0, 1)
    }
    return [message for at, message in enumerate(messages) if at not in dropped]


def _summary(messages: Sequence[AnyMessage], cut: Compacted) -> dict[str, Any]:
    """A shortened history serves the node's next visit too, if the messages that it stands for are still the same."""
    checksum = 0
    for message in messages[: max(cut.start, cut.cleared)]:
        checksum = crc32(f"{message.role}:{message.content}".encode(errors="replace"), checksum)
    return {"start": cut.start, "cleared": cut.cleared, "summary": cut.summary, "checksum": checksum}


def tool_node(name: str, tools: ToolNode, schema: StateSchema, nodes: Collection[str]) -> Node:
    async def run(attempt: NodeAttempt) -> Outcome:
        state = _state(attempt)
        turn = await tools.settle(state, is_steps_own=True)
        updates = [
            _added(schema, state, tools.messages_key, [*turn.results]),
            *(c.update for c in turn.commands),
        ]
        goto = read_targets(
            [to for command in turn.commands for to in command.targets], nodes, f"A tool in {name!r}"
        )
        return Outcome(
            [schema.read_update(update, f"The update from node {name!r}") for update in updates], goto
        )

    return Node(run, idempotent=True, toolsets=tools.toolset.with_nested())


def subgraph_node(name: str, graph: CompiledGraph, schema: StateSchema) -> Node:
    inner = graph.wiring.schema

    async def run(attempt: NodeAttempt) -> Outcome:
        given = _state(attempt)
        if attempt.step.input is UNSET:
            given = {key: value for key, value in given.items() if key in inner.keys or inner.any_keys}
        spec, flow = graph.start_spec(given), StateFlow(graph.wiring, keep_writes=True)
        spec.options |= {
            "config": attempt.run.config,
            "flow": flow,
            "reader_is_busy": attempt.run.spec.options.get("reader_is_busy"),
        }
        spec.is_steps_own = True
        result = await graph.advance(spec)
        changes = _changes(flow.writes or (), spec.input, result, inner, schema)
        return Outcome([schema.read_update(change, f"The update from {name!r}") for change in changes])

    async def unfinished(store: Store, session: str, given: Mapping[str, Any]) -> list[AnyMessage]:
        flow = StateFlow(graph.wiring, keep_writes=True)
        progress = Progress(graph.plan, flow, durable=store.durable, outer=given)
        progress.load(await store.read(session))
        return [
            *messages_in([*(flow.writes or ()), *finished_updates(flow)]),
            *await unfinished_messages(progress, flow, store, session),
        ]

    return Node(
        run,
        idempotent=True,
        toolsets=graph.toolsets(),
        guardrails=graph.plan.guardrails,
        unfinished_messages=unfinished if graph.has_messages and graph.toolsets() else None,
    )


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
