"""Checking a workflow, which also finds what each node is fed by and which loops it runs in."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ferrule.errors import ConfigError, suggest
from ferrule.graph.joins import depth_first
from ferrule.text.safe import one_line
from ferrule.workflow.document import Document, Problem
from ferrule.workflow.nodes.logic import COLLECT, FOR_EACH
from ferrule.workflow.ports import Port, can_connect
from ferrule.workflow.registry import Feeds, NodeType, node_types
from ferrule.workflow.secrets import find_secret


@dataclass
class Placed:
    kind: NodeType
    values: dict[str, Any] = field(default_factory=dict)
    """Checked, under the ports' own names."""
    feeds: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    """For each connected input, the (node, output) pairs in the order of the edges."""
    sources: dict[str, None] = field(default_factory=dict)
    targets: dict[str, None] = field(default_factory=dict)
    loops: tuple[str, ...] = ()
    """The ForEach nodes for whose items it runs, the outermost first."""
    faulty: set[str] = field(default_factory=set)
    """Inputs that already have a problem."""


def read_value(port: Port, value: Any) -> Any:
    return [port.read(item) for item in port.items(value)] if port.many else port.read(value)


class Layout:
    def __init__(self, document: Document, inputs: Mapping[str, Any]) -> None:
        """`inputs` are one run's values, by "node.port"."""
        self._document = document
        self.problems: list[Problem] = []
        self.nodes: dict[str, Placed] = {}
        kinds = node_types()
        for id, node in document.nodes.items():
            if node.type in kinds:
                self.nodes[id] = Placed(kinds[node.type])
                written: dict[Port, str] = {}
                for name, value in node.inputs.items():
                    port = None if value is None else kinds[node.type].input(name)
                    if port and written.setdefault(port, name) != name:
                        self._report(
                            id, name, f"This is another name for {written[port]!r}. Keep one of them."
                        )
                    self._set(id, name, value)
            else:
                unknown = f"There is no node type {one_line(node.type)!r}. {suggest(node.type, kinds)}"
                self._report(id, "", f"{unknown} For one of your own, import its module first (--nodes).")
        for at, (source, target) in enumerate(document.edges):
            self._connect(at, *source.rpartition(".")[::2], *target.rpartition(".")[::2])
        for key, value in inputs.items():
            self._set_for_run(key, value)
        for id, placed in self.nodes.items():
            self._check_node(id, placed)
        self._find_loops()

    def _report(self, node: str, port: str, message: str, *path: str | int) -> None:
        self.problems.append(self._document.problem(node, port, message, *path))

    def _input(self, id: str, name: str, *path: str | int) -> Port | None:
        kind = self.nodes[id].kind
        if (port := kind.input(name)) is None:
            self._report(id, name, f"{kind.name} has no such input. {suggest(name, kind.inputs)}", *path)
        return port

    def _set(self, id: str, name: str, value: Any) -> None:
        placed = self.nodes[id]
        if secret := find_secret(name, value):
            self._report(id, name, secret)
            placed.faulty.add(name)
        elif (port := self._input(id, name)) and value is not None:  # An empty `prompt:` is one left out.
            try:
                placed.values[port.name] = read_value(port, value)
            except ConfigError as error:
                self._report(id, name, str(error))
                placed.faulty.add(port.name)

    def _set_for_run(self, key: str, value: Any) -> None:
        id, _, name = str(key).rpartition(".")
        before = len(self.problems)
        if id not in self._document.nodes:
            known = suggest(id or name, self._document.nodes)
            self._report(id, name, f'An input is named "node.port", and there is no such node. {known}')
        elif id in self.nodes:
            self._set(id, name, value)
            port = self.nodes[id].kind.input(name)
            if port and not port.many and port.name in self.nodes[id].feeds:
                source = self.nodes[id].feeds[port.name][0][0]
                self._report(id, name, f"This input is fed by {source!r}. Set that node's input instead.")
        # The value is not in the file, so no line of it is to blame.
        self.problems[before:] = [replace(problem, line=None) for problem in self.problems[before:]]

    def _connect(self, at: int, source: str, output: str, target: str, input: str) -> None:
        for id, name in ((source, output), (target, input)):
            if id not in self._document.nodes:
                known = suggest(id, self._document.nodes)
                self._report(id, name, f"An edge names this node, which does not exist. {known}", "edges", at)
        port = self._input(target, input, "edges", at) if target in self.nodes else None
        giver = self.nodes.get(source)
        given = giver.kind.outputs.get(output) if giver else None
        if giver and given is None:
            message = f"{giver.kind.name} has no such output. {suggest(output, giver.kind.outputs)}"
            self._report(source, output, message, "edges", at)
        if port is None:
            return
        taker = self.nodes[target]
        if giver is None or given is None:
            taker.faulty.add(port.name)
            return
        feeds = taker.feeds.setdefault(port.name, [])
        if not (can_connect(given.type, port.type) or (port.many and given.type == "list")):
            self._report(
                target, input, f"It takes {port.type}, but {source}.{output} gives {given.type}.", "edges", at
            )
        elif feeds and not port.many:
            message = f"It takes one edge, and has one from {'.'.join(feeds[0])} already. Remove one."
            self._report(target, input, message, "edges", at)
        feeds.append((source, output))
        taker.sources[source] = giver.targets[target] = None

    def _check_node(self, id: str, placed: Placed) -> None:
        for name in [name for name in placed.feeds if not placed.kind.inputs[name].many]:
            placed.values.pop(name, None)  # The edge wins.
        for name, port in placed.kind.inputs.items():
            if port.required and not any(
                name in given for given in (placed.values, placed.feeds, placed.faulty)
            ):
                self._report(id, name, "This input is required. Give it a value or an edge.")
        if placed.kind.check and not placed.faulty:
            for name, message in placed.kind.check(placed.values, placed.feeds):
                self._report(id, name, message)

    def _find_loops(self) -> None:
        order = depth_first({"": self.nodes, **{id: node.targets for id, node in self.nodes.items()}}, "")[1:]
        rank = {id: place for place, id in enumerate(order)}
        closing = [(a, b) for a in order for b in self.nodes[a].targets if rank[b] <= rank[a]]
        for last, first in closing:
            cycle = f"{last} -> {first}" + ("" if last == first else f" -> ... -> {last}")
            self._report(first, "", f"The edges form a cycle ({cycle}). Remove one, or use a StateGraph.")
        for id in () if closing else order:
            placed = self.nodes[id]
            inner = [self.loops_after(source) for source in placed.sources]
            placed.loops = max(inner, key=len, default=())
            if any(placed.loops[: len(loops)] != loops for loops in inner):
                self._report(
                    id, "", "Its inputs come from separate ForEach loops. End one with a Collect first."
                )
            elif placed.kind.name == COLLECT:
                if not placed.loops and not placed.faulty and (placed.feeds or placed.values):
                    self._report(id, "item", "Collect ends a ForEach. Connect a node that runs inside one.")
                placed.loops = placed.loops[:-1]

    def loops_after(self, id: str) -> tuple[str, ...]:
        placed = self.nodes[id]
        return (*placed.loops, id) if placed.kind.name == FOR_EACH else placed.loops

    def cautions(self, *, grave: bool = False) -> list[Problem]:
        return [
            self._document.problem(id, caution.port, caution.message)
            for id, placed in self.nodes.items()
            if placed.kind.cautions
            for caution in placed.kind.cautions(placed.values, placed.feeds)
            if caution.is_grave or not grave
        ]

    def warnings(self) -> list[Problem]:
        return [
            self._document.problem(id, port, message)
            for id, placed in self.nodes.items()
            if placed.kind.warnings
            for port, message in placed.kind.warnings(placed.values, self._fed_types(placed))
        ]

    def _fed_types(self, placed: Placed) -> Feeds:
        return {
            port: {self.nodes[source].kind.outputs[output].type for source, output in feeds}
            for port, feeds in placed.feeds.items()
        }
