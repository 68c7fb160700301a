"""Which nodes a join waits for.

A node with several sources waits while any node behind it is still due to run. Looking back from it stops at the
fork where its branches began and at nodes that it must itself pass on the way out: work there belongs to another
round of a cycle. In the textbooks' words, these are its dominator and its post-dominators.
"""

from collections.abc import Callable, Collection, Iterable, Mapping, Set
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


class _Sources:
    """Each node's sources, as the bits of a number. Blind nodes make nearly every node a source of every other, and
    so a search back costs one operation for each node rather than one for each edge.
    """

    def __init__(self, nodes: Iterable[str], sources: Edges) -> None:
        self._nodes = list(nodes)
        self._bit = {node: 1 << place for place, node in enumerate(self._nodes)}
        self._bits = {node: sum(self._bit[one] for one in sources.get(node, ())) for node in self._nodes}

    def add(self, source: str, target: str) -> None:
        self._bits[target] |= self._bit[source]

    def before(self, node: str, stops_at: Callable[[str], bool] = lambda node: False) -> set[str]:
        """The other nodes from which `node` is reached, without passing one where the search stops."""
        found, seen, stack = set(), self._bit[node], [node]
        while stack:
            new = self._bits[stack.pop()] & ~seen
            seen |= new
            while new:
                source = self._nodes[new.bit_length() - 1]
                new ^= self._bit[source]
                if not stops_at(source):
                    found.add(source)
                    stack.append(source)
        return found


class Joins:
    def __init__(self, edges: Edges, blind: Collection[str]) -> None:
        """`edges` has every known way that a run may go. Nothing tells where it goes after the `blind` nodes."""
        self._known, self._blind = edges, blind
        self._behind: dict[str, Set[str]] = {}

    @cached_property
    def _edges(self) -> Edges:
        """A blind node is taken to lead to every node that does not come before it, so that all those wait."""
        edges = {node: list(targets) or [END] for node, targets in self._known.items()}
        rank = {node: place for place, node in enumerate(depth_first(edges, START))}
        earlier = _Sources(edges, _reverse({a: [b for b in edges[a] if rank[b] > rank[a]] for a in edges}))
        for node in self._blind:
            known = {node, *earlier.before(node), *edges[node]}
            for target in [target for target in edges if target not in known]:
                edges[node].append(target)
                earlier.add(node, target)
        return edges

    @cached_property
    def _sources(self) -> Edges:
        return _reverse(self._edges)

    @cached_property
    def _forks(self) -> _Dominators:
        return _Dominators(self._edges, self._sources, START)

    @cached_property
    def _exits(self) -> _Dominators:
        return _Dominators(self._sources, self._edges, END)

    @cached_property
    def _search(self) -> _Sources:
        return _Sources(self._edges, self._sources)

    def behind(self, join: str) -> Set[str]:
        if len(self._sources.get(join, ())) < 2:
            return frozenset()
        if join not in self._behind:
            fork, exits = self._forks.parent.get(join), self._exits
            self._behind[join] = self._search.before(
                join, lambda node: node == fork or exits.dominates(node, join)
            )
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
