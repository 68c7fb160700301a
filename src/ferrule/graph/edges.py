"""Where a run may go, as edges, path maps and annotations declare it. No function's code is looked at."""

import inspect
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, get_args, get_origin

from ferrule.errors import ConfigError, suggest
from ferrule.graph.control import END, START, Command
from ferrule.graph.functions import Function, literals
from ferrule.graph.joins import depth_first


class Edges:
    def __init__(self, nodes: Collection[str]) -> None:
        self.declared: dict[str, dict[str, str | None]] = {node: {} for node in (START, *nodes)}
        """By source and target. A conditional edge has a label, which may be empty."""
        self._nodes = nodes
        self._open: list[str] = []
        """The nodes after which a run goes where nothing declares."""
        self._may_jump: list[str] = []
        """Nodes that may return a `Command` without saying so."""

    def add_edges(self, source: str, targets: Sequence[str]) -> None:
        self.declared.setdefault(source, {}).update(dict.fromkeys(targets))

    def add_router(self, source: str, router: Function, paths: Mapping[Any, str] | None) -> None:
        paths = {value: value for value in literals(router.returns)} if paths is None else paths
        self.declared.setdefault(source, {}).update(
            {to: "" if key == to else str(key) for key, to in paths.items()}
        )
        if not paths or "Send" in str(router.returns):
            self._open.append(source)

    def add_node(self, node: str, action: object, destinations: Sequence[str]) -> None:
        self.declared[node].update(dict.fromkeys(destinations, ""))
        if destinations:
            return
        if not isinstance(action, Function):
            self._may_jump += [node] if hasattr(action, "tools_by_name") else []
        elif _names_command(action.returns):
            self._open.append(node)
        elif action.returns in (None, Any, inspect.Signature.empty):
            self._may_jump.append(node)

    def complete(self, named: Mapping[str, Collection[str]]) -> dict[str, dict[str, str | None]]:
        """Every edge, with those that must exist: a node that none leads to is reached from where none is declared.

        Raises `ConfigError` with every unknown and unreachable node. `named` has the nodes that options name.
        """
        problems = list(dict.fromkeys(self._unknown(named)))
        edges = {source: dict(targets) for source, targets in self.declared.items()}
        open = dict.fromkeys([*self._open, *(node for node in self._may_jump if not edges[node])])
        for source in self._open:
            edges[source].setdefault(END, "")
        reached = set(depth_first(edges, START))
        targeted = {target for targets in edges.values() for target in targets}
        for node in sorted(self._nodes, key=targeted.__contains__) if reached & open.keys() else ():
            if node not in reached:
                for source in open.keys() & reached:
                    edges[source][node] = ""
                reached.update(depth_first(edges, node))
        if not edges[START]:
            problems.append('The graph has no entry. Write add_edge(START, "first_node").')
        elif lost := [repr(node) for node in self._nodes if node not in reached]:
            problems.append(
                f"No path from START leads to {', '.join(lost)}. Add an edge, or remove the node. "
                "If a Command goes there, name it in that node's destinations=."
            )
        if problems:
            raise ConfigError("\n".join(problems))
        return edges

    def _unknown(self, named: Mapping[str, Collection[str]]) -> Iterator[str]:
        nodes = self._nodes
        for source, targets in self.declared.items():
            if source == END or START in targets:
                yield "No edge may leave END or lead to START. Connect the nodes themselves."
                continue
            if source != START and source not in nodes:
                yield f"An edge starts at {source!r}, which is no node. {suggest(source, nodes)}"
            for target in targets:
                if target != END and target not in nodes:
                    known = suggest(str(target), nodes)
                    yield f"An edge from {source!r} leads to {target!r}, which is no node. {known}"
        for option, names in named.items():
            for name in sorted(name for name in names if name not in nodes):
                yield f"{option} names {name!r}, which is no node. {suggest(name, nodes)}"


def _names_command(hint: Any) -> bool:
    return (get_origin(hint) or hint) is Command or any(map(_names_command, get_args(hint)))
