"""Merges the accepted nodes of a graph into connected groups, such that the groups still form no cycle.

A node's level is the most times that a path to it passes from an accepted node to a refused one. Neighbours
on one level can always merge, which does nearly all the work in linear time. Groups on different levels then
merge wherever a search finds no other path between them, with the order kept as in Pearce and Kelly's
dynamic topological sort.
"""

from collections import deque
from collections.abc import Sequence

# The searches share this many steps for each node and edge. Once they are spent, groups stay apart.
_STEPS_PER_ELEMENT = 32


def group_nodes(operands: Sequence[Sequence[int]], accepted: Sequence[bool]) -> list[list[int]]:
    """The nodes, which are numbered operands first, in groups that are too. A refused node stands alone."""
    levels, leaders, crossing = _by_level(operands, accepted)
    order = sorted(range(len(operands)), key=lambda node: (levels[node], accepted[node]))
    graph = _Groups(leaders, order, crossing)
    # A merge can remove the only other path between two groups, so what failed is tried again.
    candidates = [(source, node) for source, node in crossing if accepted[source] and accepted[node]]
    while len(apart := [edge for edge in candidates if not graph.merge(*edge)]) < len(candidates):
        candidates = apart
    members: dict[int, list[int]] = {}
    for node in range(len(operands)):
        members.setdefault(_leader(leaders, node), []).append(node)
    return [members[leader] for leader in sorted(members, key=graph.positions.__getitem__)]


def _by_level(
    operands: Sequence[Sequence[int]], accepted: Sequence[bool]
) -> tuple[list[int], list[int], list[tuple[int, int]]]:
    """Each node's level, the leaders of the groups that are connected within a level, and the edges between groups."""
    levels: list[int] = []
    leaders = list(range(len(operands)))
    crossing = []
    for node, sources in enumerate(operands):
        levels.append(max((levels[s] + (accepted[s] and not accepted[node]) for s in sources), default=0))
        for source in sources:
            if accepted[source] and accepted[node] and levels[source] == levels[node]:
                leaders[_leader(leaders, node)] = _leader(leaders, source)
            else:
                crossing.append((source, node))
    return levels, leaders, crossing


def _leader(leaders: list[int], node: int) -> int:
    while leaders[node] != node:
        leaders[node] = leaders[leaders[node]]
        node = leaders[node]
    return node


class _Groups:
    """The graph of groups, each known by its leader. Every edge goes to a higher position."""

    def __init__(self, leaders: list[int], order: Sequence[int], edges: Sequence[tuple[int, int]]) -> None:
        self._leaders = leaders
        self._steps = _STEPS_PER_ELEMENT * (len(order) + len(edges))
        self.positions = {node: position for position, node in enumerate(order) if leaders[node] == node}
        self._sources: dict[int, set[int]] = {group: set() for group in self.positions}
        self._users: dict[int, set[int]] = {group: set() for group in self.positions}
        for source, user in edges:
            self._connect(_leader(leaders, source), _leader(leaders, user))

    def merge(self, source: int, user: int) -> bool:
        """Merge the groups at the ends of an edge, unless a longer path joins them too."""
        first, last = _leader(self._leaders, source), _leader(self._leaders, user)
        if first == last:
            return True
        earlier = self._between(last, first, self._sources)
        later = None if earlier is None else self._between(first, last, self._users)
        if earlier is None or later is None:
            return False
        slots = sorted(self.positions[group] for group in (*earlier, first, last, *later))
        kept, gone = sorted((first, last), key=lambda group: -len(self._sources[group]) - len(self._users[group]))
        self.positions.update(zip([*earlier, kept, gone, *later], slots, strict=True))
        self._absorb(kept, gone)
        return True

    def _between(self, start: int, end: int, neighbours: dict[int, set[int]]) -> list[int] | None:
        """The groups, in order, that `start` reaches and that lie between it and `end`. None if one reaches `end`."""
        low, high = sorted((self.positions[start], self.positions[end]))
        found: set[int] = set()
        pending = deque([start])
        while pending:
            adjacent = neighbours[pending.popleft()]
            self._steps -= len(adjacent)
            if self._steps < 0:
                return None
            fresh = [group for group in adjacent if low < self.positions[group] < high and group not in found]
            if any(end in neighbours[group] for group in fresh):
                return None
            found.update(fresh)
            pending.extend(fresh)
        return sorted(found, key=self.positions.__getitem__)

    def _absorb(self, kept: int, gone: int) -> None:
        self._leaders[gone] = kept
        for source in self._sources.pop(gone):
            self._users[source].discard(gone)
            self._connect(source, kept)
        for user in self._users.pop(gone):
            self._sources[user].discard(gone)
            self._connect(kept, user)

    def _connect(self, source: int, user: int) -> None:
        if source != user:
            self._users[source].add(user)
            self._sources[user].add(source)
