"""The order in which to keep nodes: each time, those that take away most error for their cost."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from typing import NamedTuple, TypeAlias

import numpy as np

from span.debug.effects.simulation import Nodes, Site

Cost: TypeAlias = Callable[[Iterable[Hashable]], float]


class Move(NamedTuple):
    """Keeping these `nodes` takes `sites` away, and with them the share `gain` of the error."""

    nodes: Nodes
    sites: tuple[Site, ...]
    gain: float


def plan(shares: Mapping[Site, float], kept: Collection[Hashable], cost: Cost, needed: float) -> list[Move]:
    """Moves that take every site away in the end. The `shares` add up to one, of which `needed` has to go.

    A move is credited with no more than is still needed, so a large layer is not kept to gain a little.
    """
    return _Planner(shares, kept, cost).moves(needed)


class _Planner:
    """Sites that need the same nodes are one term. `missing` holds the nodes that each term still needs."""

    def __init__(self, shares: Mapping[Site, float], kept: Collection[Hashable], cost: Cost) -> None:
        terms: dict[Nodes, list[Site]] = defaultdict(list)
        for site in shares:
            terms[site.nodes | site.neighbours].append(site)
        self._terms, self._cost = list(terms.items()), cost
        self._site_shares = shares
        self._shares = [sum(shares[site] for site in sites) for sites in terms.values()]
        self._missing = [set(nodes.difference(kept)) for nodes in terms]
        self._needing: dict[Hashable, list[int]] = defaultdict(list)
        for term, nodes in enumerate(self._missing):
            for node in nodes:
                self._needing[node].append(term)
        self._gains, self._costs = np.zeros(len(terms)), np.ones(len(terms))
        self._update(range(len(terms)))

    def moves(self, needed: float) -> list[Move]:
        found = []
        while (self._gains >= 0).any():
            credits = np.minimum(self._gains, needed) if needed > 0 else self._gains
            best = int(np.argmax(credits / self._costs))
            sites = [site for term in self._ended_by(best) for site in self._terms[term][1]]
            sites.sort(key=lambda site: -self._site_shares[site])
            found.append(Move(self._terms[best][0], tuple(sites), float(self._gains[best])))
            needed -= found[-1].gain
            nodes = set(self._missing[best])
            changed = self._touching(nodes)
            for term in changed:
                self._missing[term] -= nodes
            self._update(changed | self._touching(node for term in changed for node in self._missing[term]))
        return found

    def _touching(self, nodes: Iterable[Hashable]) -> set[int]:
        return {term for node in set(nodes) for term in self._needing[node]}

    def _ended_by(self, term: int) -> list[int]:
        nodes = self._missing[term]
        return sorted(other for other in self._touching(nodes) if self._missing[other] <= nodes)

    def _update(self, terms: Iterable[int]) -> None:
        for term in terms:
            is_open = bool(self._missing[term])
            self._gains[term] = sum(self._shares[other] for other in self._ended_by(term)) if is_open else -1
            self._costs[term] = self._cost(self._missing[term]) if is_open else 1
