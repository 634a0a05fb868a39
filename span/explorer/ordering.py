"""Gathers the nodes of a graph into groups, among which there is still no cycle."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

_Node = TypeVar("_Node", bound=Hashable)


def acyclic_groups(keys: Mapping[_Node, Hashable], predecessors: Mapping[_Node, Sequence[_Node]]) -> list[list[_Node]]:
    """The nodes of `keys`, which come predecessors first, in groups of one key, and these predecessors first too.

    A key normally has one group. A module that is called again on what came of its own result would close a cycle,
    though. So when every key still waits for another, the earliest gives up what it has ready as a group of its own.
    """
    nodes = list(keys)
    positions = {node: position for position, node in enumerate(nodes)}
    users: dict[_Node, list[_Node]] = defaultdict(list)
    waits: Counter[_Node] = Counter()
    waits_for_others: Counter[Hashable] = Counter()
    ready: dict[Hashable, list[_Node]] = defaultdict(list)
    for node, key in keys.items():
        for source in filter(keys.__contains__, predecessors[node]):
            users[source].append(node)
            waits[node] += 1
            waits_for_others[key] += keys[source] != key
        if not waits[node]:
            ready[key].append(node)
    whole = sorted(positions[members[0]] for key, members in ready.items() if not waits_for_others[key])
    unplaced = dict(keys)
    earliest = filter(unplaced.__contains__, nodes)
    groups = []
    while unplaced:
        key = keys[nodes[heapq.heappop(whole)] if whole else next(earliest)]
        group = ready[key]
        for node in group:
            del unplaced[node]
            for user in users[node]:
                waits[user] -= 1
                other = keys[user]
                if not waits[user]:
                    ready[other].append(user)
                if other != key:
                    waits_for_others[other] -= 1
                    if not waits_for_others[other]:
                        heapq.heappush(whole, positions[user])
        groups.append(sorted(ready.pop(key), key=positions.__getitem__))
    return groups
