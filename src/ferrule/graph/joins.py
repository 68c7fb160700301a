"""Which nodes a join waits for.

A node with several sources waits while any node behind it is still due to run. Looking back from it stops at the
fork where its branches began and at nodes that it must itself pass on the way out: work there belongs to another
round of a cycle. In the textbooks' words, these are its dominator and its post-dominators.
"""

from collections.abc import Collection, Iterable, Mapping, Set
from functools import cached_property

from ferrule.graph.control import END, START

Edges = Mapping[str, Collection[str]]


def depth_first(edges: Edges, root: str) -> list[str]:
    """The nodes that `root` reaches, each before its targets except where an edge closes a cycle."""
    order, seen, stack = [], {root}, [(root, iter(edges.get(root, ())))]
    while stack:
        target = next((node for node in stack[-1][1] if node not in seen), None)
        if target is None:
            order.append(stack.pop()[0])
        else:
            seen.add(target)
            stack.append((target, iter(edges.get(target, ()))))
    return order[::-1]


class _Dominators:
    """By the iterative method of Cooper, Harvey and Kennedy."""

    def __init__(self, edges: Edges, sources: Edges, root: str) -> None:
        order = depth_first(edges, root)
        self.rank = {node: rank for rank, node in enumerate(order)}
        self.parent = {root: root}
        changed = True
        while changed:
            changed = False
            for node in order[1:]:
                common, *others = (source for source in sources[node] if source in self.parent)
                for other in others:
                    while common != other:
                        common = self._climb(common, other)
                        other = self._climb(other, common)
                changed |= self.parent.get(node) != common
                self.parent[node] = common

    def _climb(self, node: str, level: str) -> str:
        while self.rank[node] > self.rank[level]:
            node = self.parent[node]
        return node

    def dominates(self, upper: str, node: str) -> bool:
        return upper in self.rank and node in self.rank and self._climb(node, upper) == upper


def _reverse(edges: Edges) -> dict[str, list[str]]:
    sources: dict[str, list[str]] = {}
    for node, targets in edges.items():
        for target in targets:
            sources.setdefault(target, []).append(node)
    return sources


class Joins:
    def __init__(self, declared: Edges, edges: Edges) -> None:
        """Only `declared` edges make a node a join. Looking back from one also follows the other `edges`."""
        self._joins = {node for node, sources in _reverse(declared).items() if len(sources) > 1}
        self._edges = {node: list(targets) or [END] for node, targets in edges.items()}
        self._behind: dict[str, Set[str]] = {}

    @cached_property
    def _sources(self) -> Edges:
        return _reverse(self._edges)

    @cached_property
    def _forks(self) -> _Dominators:
        return _Dominators(self._edges, self._sources, START)

    @cached_property
    def _exits(self) -> _Dominators:
        return _Dominators(self._sources, self._edges, END)

    def behind(self, join: str) -> Set[str]:
        if join not in self._joins:
            return frozenset()
        if join not in self._behind:
            fork, exits = self._forks.parent.get(join), self._exits
            found, seen, stack = set(), {join, fork}, [join]
            while stack:
                for source in self._sources.get(stack.pop(), ()):
                    if source not in seen and not exits.dominates(source, join):
                        found.add(source)
                        stack.append(source)
                    seen.add(source)
            self._behind[join] = found
        return self._behind[join]

    def waiting(self, reached: Iterable[str], sent: Collection[str]) -> list[str]:
        """Those of the nodes that edges have `reached` which must wait. Nodes `sent` to run at once."""
        nodes = list(reached)
        due = {*nodes, *sent}
        # Two that are each behind the other are branches of one cycle, and run side by side.
        held = [
            node
            for node in nodes
            if any(other in sent or node not in self.behind(other) for other in self.behind(node) & due)
        ]
        return held if sent or len(held) < len(nodes) else []
