"""A state graph's part of the fold: steps in lockstep, whose updates count once every task has finished."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from msgspec import UNSET

from ferrule.errors import ConfigError, suggest
from ferrule.graph.control import END, START, Send
from ferrule.graph.functions import Function
from ferrule.graph.joins import Joins
from ferrule.graph.plan import Outcome, Route, Target, Update
from ferrule.graph.schema import StateSchema
from ferrule.journal.graph_state import Task
from ferrule.runtime.blocking import on_callers_thread
from ferrule.text.safe import one_line

if TYPE_CHECKING:
    from ferrule.graph.scheduler import Scheduler


@dataclass(frozen=True, slots=True)
class Router:
    function: Function
    paths: Mapping[Any, str] | None
    view: Callable[[Update], Any]


@dataclass(frozen=True, slots=True)
class Wiring:
    schema: StateSchema
    order: Mapping[str, int]
    """Each node's place in the order of adding."""
    edges: Mapping[str, list[str]]
    routers: Mapping[str, list[Router]]
    all_edges: Mapping[str, Mapping[str, str | None]]
    """By source and target. A conditional one has a label, which may be empty."""
    joins: Joins
    stops_after: Collection[str]
    input_keys: Collection[str]
    shown: Collection[str] | None
    """The keys of the result, where an `output_schema` chooses them."""


def read_targets(
    chosen: Any, nodes: Collection[str], who: str, paths: Mapping[Any, str] | None = None
) -> list[Target]:
    targets: list[Target] = []
    for choice in chosen if isinstance(chosen, list | tuple) else (chosen,):
        target: Any
        if isinstance(choice, Send):
            target = choice.node
        elif paths is None:
            target = choice
        elif (target := next((to for key, to in paths.items() if key == choice), None)) is None:
            known = suggest(str(choice), map(str, paths))
            raise ConfigError(f"{who} chose {one_line(repr(choice))}, which is not in its path map. {known}")
        if not isinstance(target, str) or not (target in nodes or target == END):
            known = suggest(str(target), [*nodes, END])
            raise ConfigError(f"{who} chose {one_line(repr(target))}, which is no node. {known}")
        if target != END:
            targets.append((str.__str__(target), choice.arg if isinstance(choice, Send) else UNSET))
    return targets


class StateFlow:
    def __init__(self, wiring: Wiring, *, keep_writes: bool = False) -> None:
        self.wiring, self._keeps_writes = wiring, keep_writes
        self.reset()

    def reset(self) -> None:
        self.values = self.wiring.schema.initial()
        self.writes: list[Update] | None = [] if self._keeps_writes else None
        """What the nodes wrote, in the order in which it counted. A subgraph hands these to its parent."""
        self.waiting: tuple[str, ...] = ()
        self.done: list[tuple[Task, Outcome]] = []
        self.step = -2
        """As LangGraph numbers checkpoints: the first input is step -1."""
        self._before: list[tuple[Task, Outcome]] = []
        self._merged = False

    def begin(self, input: Update) -> None:
        self.done, self.waiting, self._merged = [(Task(START, START), Outcome([input]))], (), False
        self.step += 1

    def state_of(self, task: Task) -> Mapping[str, Any]:
        return self.values if task.input is UNSET else task.input if type(task.input) is dict else {}

    def updated(self, update: Update, as_node: str | None, reroutes: bool) -> None:
        if reroutes:
            self._merge()
        self.values.update(self.wiring.schema.merge(self.values, [("update_state", update)]))
        if as_node is not None:
            self.done = [*self.done, (Task(as_node, as_node), Outcome())]
        elif reroutes:
            self.done = self.done or self._before

    def finished(self, task: Task, outcome: Outcome) -> None:
        self.done.append((task, outcome))

    def due(self, *, idle: bool) -> bool:
        return idle and bool(self.done)

    @property
    def unmerged(self) -> list[tuple[Task, Outcome]]:
        """The finished tasks whose updates do not count yet."""
        return [] if self._merged else self.done

    def _merge(self) -> None:
        """Before the step is closed in the journal, so that a step that cannot be merged spoils no session."""
        if self._merged:
            return
        if len(self.done) > 1:
            self.done.sort(key=lambda done: done[0].order)
        writes = [(task.id, update) for task, outcome in self.done for update in outcome.updates]
        self.values.update(self.wiring.schema.merge(self.values, writes))
        self._merged = True
        if self.writes is not None:
            self.writes += [update for task, update in writes if task != START]

    def routed(self, route: Route) -> None:
        self._merge()
        self._before, self.step = self.done, self.step + 1
        self.done, self.waiting, self._merged = [], route.waiting, False

    async def route(self, scheduler: Scheduler[Any]) -> Route:
        self._merge()
        wiring = self.wiring
        reached = dict.fromkeys(self.waiting)
        targets: list[Target] = []
        stops = False
        for node in {task.name: None for task, _ in self.done}:
            stops = stops or node in wiring.stops_after
            for target in wiring.edges.get(node, ()):
                reached[target] = None
            for router in wiring.routers.get(node, ()):
                targets += await self._ask(router, node, scheduler)
        for _, outcome in self.done:
            targets += outcome.goto
        sent = []
        for node, input in targets:
            if input is UNSET:
                reached[node] = None
            else:
                sent.append((node, input))
        reached.pop(END, None)
        if len(reached) + bool(sent) < 2:
            return Route(sent or [(node, UNSET) for node in reached], stops=stops)
        nodes = sorted(reached, key=wiring.order.__getitem__)
        waiting = dict.fromkeys(wiring.joins.waiting(nodes, {node for node, _ in sent}))
        return Route(
            [(node, UNSET) for node in nodes if node not in waiting] + sent, tuple(waiting), stops=stops
        )

    async def _ask(self, router: Router, node: str, run: Scheduler[Any]) -> list[Target]:
        function = router.function.bound(run.context, run.config)
        await run.journal.append()  # A router may be slow, or crash.
        try:
            state = router.view(self.values)
            chosen = function(state) if router.function.is_async else await on_callers_thread(function, state)
            if type(chosen) is not str and inspect.isawaitable(chosen):
                chosen = await chosen
        except Exception as error:
            error.add_note(f"In the router after {node!r}.")
            raise
        return read_targets(chosen, self.wiring.order, f"The router after {node!r}", router.paths)
