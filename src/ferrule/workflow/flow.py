"""A workflow's part of the fold: a node is ready as soon as those that feed it have finished."""

from __future__ import annotations

import inspect
from collections.abc import Iterator
from functools import partial
from typing import Any

from msgspec import UNSET

from ferrule.errors import ConfigError, FerruleError, suggest
from ferrule.graph.plan import Node, Outcome, Route, Target, Update
from ferrule.graph.scheduler import NodeAttempt, Scheduler
from ferrule.journal.graph_state import Task
from ferrule.text.safe import one_line
from ferrule.text.values import to_text
from ferrule.tools.context import RunContext
from ferrule.workflow.layout import Layout, read_value
from ferrule.workflow.nodes.logic import COLLECT, FOR_EACH

MAX_ITEMS = 100_000

Index = tuple[int, ...]
"""Which item of each enclosing ForEach."""


def _index(task: Task) -> Index:
    return () if task.input is UNSET else tuple(task.input)


class PortFlow:
    def __init__(self, layout: Layout) -> None:
        self.layout = layout
        self.failures: list[tuple[BaseException, str]] = []
        self.begin({})

    def begin(self, input: Update) -> None:
        nodes = self.layout.nodes
        self.outputs: dict[str, dict[Index, Update]] = {id: {} for id in nodes}
        self.by_task: dict[str, Update] = {}
        self.skipped: list[str] = []
        self.ready = {id: None for id, node in nodes.items() if not node.sources}
        self._awaited = {id: len(node.sources) for id, node in nodes.items()}
        self._open = dict.fromkeys(nodes, 0)
        self.given: dict[str, Update] = {}
        for key, value in input.items():
            id, _, port = key.rpartition(".")
            self.given.setdefault(id, {})[port] = value

    def finished(self, task: Task, outcome: Outcome) -> None:
        self.outputs[task.name][_index(task)] = self.by_task[task.id] = outcome.updates[0]
        self._open[task.name] -= 1
        if not self._open[task.name]:
            self._release(task.name)

    def _release(self, id: str) -> None:
        for target in self.layout.nodes[id].targets:
            self._awaited[target] -= 1
            if not self._awaited[target]:
                self.ready[target] = None

    def routed(self, route: Route) -> None:
        for id, _ in route.targets:
            self.ready.pop(id, None)
            self._open[id] += 1
        for id in route.skipped:
            del self.ready[id]
            self.skipped.append(id)
            self._release(id)

    def updated(self, update: Update, as_node: str | None, reroutes: bool) -> None:
        """Only a graph has `update_state`."""

    def state_of(self, task: Task) -> Update:
        return {}

    def due(self, *, idle: bool) -> bool:
        return bool(self.ready)

    async def route(self, scheduler: Scheduler[Any]) -> Route:
        targets: list[Target] = []
        skipped = []
        for id in self.ready:
            live = [index for index in self._indexes(self.layout.nodes[id].loops) if self._is_live(id, index)]
            targets += [(id, list(index) if index else UNSET) for index in live]
            skipped += [id] * (not live)
        return Route(targets, skipped=tuple(skipped))

    def _indexes(self, loops: tuple[str, ...]) -> list[Index]:
        if not loops:
            return [()]
        counts = sorted(
            (index, len(outputs.get("item", ()))) for index, outputs in self.outputs[loops[-1]].items()
        )
        if sum(count for _, count in counts) > MAX_ITEMS:
            raise ConfigError(
                f"ForEach {loops[-1]!r} has more than {MAX_ITEMS:,} items. Use `ferrule batch`."
            )
        return [(*index, at) for index, count in counts for at in range(count)]

    def _arrivals(self, id: str, port: str, index: Index) -> Iterator[Any]:
        """The values that came along a port's edges. An edge from a branch not taken brings none."""
        placed = self.layout.nodes[id]
        for source, output in placed.feeds[port]:
            if placed.kind.name != COLLECT:
                yield from self._output(source, output, index)
            elif (items := self.outputs[self.layout.loops_after(source)[-1]].get(index)) is not None:
                inner = ((*index, at) for at in range(len(items.get("item", ()))))
                yield [value for one in inner for value in self._output(source, output, one)]

    def _output(self, id: str, port: str, index: Index) -> Iterator[Any]:
        placed = self.layout.nodes[id]
        depth = len(placed.loops)
        if port in (outputs := self.outputs[id].get(index[:depth], {})):
            yield outputs[port][index[depth]] if placed.kind.name == FOR_EACH else outputs[port]

    def _is_live(self, id: str, index: Index) -> bool:
        placed = self.layout.nodes[id]
        came = {port: next(self._arrivals(id, port, index), UNSET) is not UNSET for port in placed.feeds}
        return not came or (
            any(came.values()) and all(ok or placed.kind.inputs[p].many for p, ok in came.items())
        )

    def arguments(self, id: str, index: Index) -> Update:
        placed = self.layout.nodes[id]
        arguments = dict(placed.values)
        for name, value in self.given.get(id, {}).items():
            if (port := placed.kind.input(name)) and value is not None:
                arguments[port.name] = read_value(port, value)
        for name in placed.feeds:
            port, came = placed.kind.inputs[name], list(self._arrivals(id, name, index))
            try:
                if port.many:
                    items = (
                        came if port.type == "any" else [item for value in came for item in port.items(value)]
                    )
                    arguments[name] = [
                        *arguments.get(name, ()),
                        *(port.read(item, from_edge=True) for item in items),
                    ]
                elif came[0] is not None or port.required:
                    arguments[name] = port.read(came[0], from_edge=True)
            except ConfigError as error:
                sources = ", ".join(".".join(feed) for feed in placed.feeds[name])
                raise ConfigError(
                    f"Its input {name!r} cannot take what came from {sources}: {error}"
                ) from None
        return arguments

    def _item_name(self, id: str, index: Index) -> str:
        """Which item of each enclosing ForEach. Empty outside any."""
        names = []
        for depth, loop in enumerate(self.layout.nodes[id].loops):
            items, at = self.outputs[loop][index[:depth]]["item"], index[depth]
            names.append(f"{at + 1} of {len(items)} ({one_line(to_text(items[at]), 60)})")
        return f"Item {', item '.join(names)}" if names else ""

    def node(self, id: str) -> Node:
        kind = self.layout.nodes[id].kind
        signature, is_async = kind.signature, inspect.iscoroutinefunction(kind.function)

        async def run(attempt: NodeAttempt) -> Outcome:
            try:
                arguments = self.arguments(id, _index(attempt.step))
                for name, wanted in signature.injected.items():
                    arguments[name] = attempt if wanted is NodeAttempt else attempt.context()
                value = await attempt.call(partial(kind.function, **arguments), is_async)
                outputs = {signature.single: value} if signature.single else value
                if not isinstance(outputs, dict):
                    raise ConfigError(f"It returned a {type(value).__name__}. Return a dict of its outputs.")
                for port in outputs.keys() - signature.outputs.keys():
                    raise ConfigError(
                        f"It returned {port!r}, which is no output. {suggest(port, signature.outputs)}"
                    )
            except Exception as error:
                if not (item := self._item_name(id, _index(attempt.step))):
                    self.failures.append((error, id))
                    raise
                if isinstance(error, FerruleError):
                    error.args = (f"{item}: {error.args[0] if error.args else ''}",)
                    self.failures.append((error, id))
                    raise
                named = FerruleError(f"{item}: {type(error).__name__}: {error}")
                self.failures.append((named, id))
                raise named from error
            return Outcome([outputs])

        return Node(run, idempotent=kind.idempotent, takes_context=RunContext in signature.injected.values())

    def results(self) -> dict[str, Update]:
        """A node inside a ForEach has a list on each port, in the order of the items."""
        results: dict[str, Update] = {}
        for id, by_index in self.outputs.items():
            if () in by_index:
                results[id] = by_index[()]
            for _, outputs in sorted(by_index.items()) if () not in by_index else ():
                for port, value in outputs.items():
                    results.setdefault(id, {}).setdefault(port, []).append(value)
        return results
