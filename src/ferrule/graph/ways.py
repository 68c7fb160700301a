"""Every way that a run may go: as declared, and guessed from the code of routers that declare none."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from ferrule.errors import ConfigError, suggest
from ferrule.graph.control import END, START, Command
from ferrule.graph.functions import Function, literals
from ferrule.graph.joins import depth_first


class Ways:
    def __init__(self, nodes: Collection[str]) -> None:
        self.known: dict[str, dict[str, str | None]] = {node: {} for node in (START, *nodes)}
        """By source and target. A conditional way has a label, which may be empty."""
        self.blind: list[str] = []
        """The nodes after which a run may also go where nothing tells."""
        self._nodes = nodes
        self._undeclared: list[tuple[str, Function, bool]] = []

    def add_edges(self, source: str, targets: Sequence[str]) -> None:
        self.known.setdefault(source, {}).update(dict.fromkeys(targets))

    def add_router(self, source: str, router: Function, paths: Mapping[Any, str] | None) -> None:
        paths = {value: value for value in literals(router.returns)} if paths is None else paths
        labels = {to: "" if key == to else str(key) for key, to in paths.items()}
        self.known.setdefault(source, {}).update(labels)
        sends = "Send" in str(router.returns)
        if sends or not paths:
            # A list of Sends is always computed, but its nodes are named.
            computes = not (sends or router.uses("Send")) and router.computes_result()
            self._undeclared.append((source, router, computes))

    def add_node(self, node: str, action: object, destinations: Sequence[str]) -> None:
        self.known[node].update(dict.fromkeys(destinations, ""))
        if destinations or not isinstance(action, Function):
            return
        if action.returns is Command or action.uses("Command"):
            self._undeclared.append((node, action, False))

    def complete(self, gated: Collection[str]) -> None:
        """Add the guesses. Raises `ConfigError` with every unknown and unreachable node."""
        problems = list(dict.fromkeys(self._unknown(gated)))
        for source, function, computes in self._undeclared:
            named = sorted(text for text in function.mentions() if text in self._nodes)
            if computes or not named:
                self.blind.append(source)
            for target in (*named, END):
                self.known[source].setdefault(target, "")
        reached = self._reach()
        if not self.known[START]:
            problems.append('The graph has no entry. Write add_edge(START, "first_node").')
        elif lost := [repr(node) for node in self._nodes if node not in reached]:
            problems.append(
                f"No path from START leads to {', '.join(lost)}. Add an edge, or remove the node."
            )
        if problems:
            raise ConfigError("\n".join(problems))

    def _reach(self) -> set[str]:
        """A node that nothing leads to is taken for a target of every router that declares none."""
        reached = set(depth_first(self.known, START))
        guessers = [source for source, _, _ in self._undeclared if source in reached]
        targeted = {target for targets in self.known.values() for target in targets}
        for node in sorted(self._nodes, key=targeted.__contains__) if guessers else ():
            if node not in reached:
                reached.update(depth_first(self.known, node))
                for source in guessers:
                    self.known[source][node] = ""
        return reached

    def _unknown(self, gated: Collection[str]) -> Iterator[str]:
        nodes = self._nodes
        for source, targets in self.known.items():
            if source == END or START in targets:
                yield "No edge may leave END or lead to START. Connect the nodes themselves."
                continue
            if source != START and source not in nodes:
                yield f"An edge starts at {source!r}, which is no node. {suggest(source, nodes)}"
            for target in targets:
                if target != END and target not in nodes:
                    known = suggest(str(target), nodes)
                    yield f"An edge from {source!r} leads to {target!r}, which is no node. {known}"
        for name in sorted(name for name in gated if name not in nodes):
            yield f"interrupt_before names {name!r}, which is no node. {suggest(name, nodes)}"
