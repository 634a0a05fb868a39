"""Which node of one graph is which of the other.

The two lists of nodes are aligned as sequences, by Gotoh's algorithm within a band. That finds the right one among
identical blocks, and takes a block that is gone as one gap. The edges then mend what a sequence cannot show, such as
two branches that changed places. Only equal ops pair. Attributes, shapes, neighbours, weights and names all add
to the score, so that none of them has to be trusted.
"""

import functools
import itertools
import math
from collections.abc import Hashable, Iterable, Iterator, Sequence

import numpy as np

from span.debug.diff.graph import INPUT, OUTPUT, Edge, Graph, Node
from span.debug.diff.signatures import COMMUTATIVE
from span.debug.diff.weights import as_real
from span.ir.dtypes import FLOAT32, Array

# What agreement in each feature is worth: the op, its attributes, its shape, its operands' ops, its users' ops, its
# weights' shapes, their names, its module and its name. Names count least, since inserting a layer renumbers them.
_WORTH = np.array([3, 2, 1.5, 1, 1, 1, 0.2, 0.2, 0.1], FLOAT32)
# Weights that descend from the same ones decide more than everything else.
_RELATED_WEIGHTS = 12
# Unrelated weights correlate by about 1 / sqrt(_SKETCH).
_SKETCH, _LEAST_CORRELATION = 96, 0.55
_GAP = 2.5
_EDGE = 4
_MARGIN = 48
_MOST_CELLS = 1 << 25
_MOST_CANDIDATES = 64
_MOST_CROSSINGS = 16


class Alignment:
    """`partners` leads from each paired node, of either graph, to the other."""

    def __init__(self, a: Graph, b: Graph, pinned: Iterable[tuple[Node, Node]]) -> None:
        self.a, self.b = a, b
        self.partners: dict[Node, Node] = {}
        self._pinned: set[Node] = set()
        for pair in pinned:
            self.pair(*pair)
            self._pinned.update(pair)
        self._ids: dict[Hashable, int] = {}
        self._sides = self._describe(a.nodes), self._describe(b.nodes)
        for first, second in _aligned(*self._sides):
            if self._pinned.isdisjoint(pair := (a.nodes[first], b.nodes[second])):
                self.pair(*pair)
        self._follow_edges()
        self._uncross()
        self._drop_unsupported()
        self.pair_replacements()

    @property
    def pairs(self) -> list[tuple[Node, Node]]:
        return [(node, self.partners[node]) for node in self.a.nodes if node in self.partners]

    @property
    def cost(self) -> int:
        """Roughly the number of changes that it takes to account for the two graphs in this way."""
        pairs = self.pairs
        unlike = sum(x.op != y.op or x.signature.attrs != y.signature.attrs for x, y in pairs)
        slots = [(ours.source, theirs.source) for x, y in pairs for ours, theirs in self.slots(x, y)]
        crossed = sum(p in self.partners and q in self.partners and self.partners[p] is not q for p, q in slots)
        return len(self.a.nodes) + len(self.b.nodes) - 2 * len(pairs) + unlike + crossed

    def pair(self, x: Node, y: Node) -> None:
        self.unpair(x)
        self.unpair(y)
        self.partners[x], self.partners[y] = y, x

    def unpair(self, node: Node) -> None:
        if node in self.partners:
            del self.partners[self.partners.pop(node)]

    def is_swapped(self, x: Node, y: Node) -> bool:
        """Whether the two operands correspond better crosswise."""
        ours, theirs = x.edges, y.edges
        if len(ours) != 2 or len(theirs) != 2 or len(x.operands) != 2 or len(y.operands) != 2:
            return False
        straight, crosswise = (sum(map(self._nearness, ours, other)) for other in (theirs, theirs[::-1]))
        return crosswise > straight

    def slots(self, x: Node, y: Node) -> list[tuple[Edge, Edge]]:
        """The operands that ought to correspond."""
        theirs = y.edges[::-1] if x.op in COMMUTATIVE and self.is_swapped(x, y) else y.edges
        return list(zip(x.edges, theirs, strict=False))

    def _nearness(self, ours: Edge, theirs: Edge) -> int:
        p, q = ours.source, theirs.source
        if self.partners.get(p) is q:
            return 3
        return 2 * any(self.partners.get(one) in self._above(q) for one in self._above(p)) or p.op == q.op

    def _above(self, node: Node) -> list[Node]:
        """The nearest paired nodes at or above this one."""
        found = [node]
        for one in itertools.islice(found, 8):
            if one not in self.partners:
                found += [edge.source for edge in one.edges[:4]]
        return [one for one in found if one in self.partners]

    def _describe(self, nodes: Sequence[Node]) -> tuple[Array, Array]:
        features = [[self._ids.setdefault(one, len(self._ids)) for one in _features(node)] for node in nodes]
        return np.array(features).reshape(-1, len(_WORTH)), np.array(list(map(_sketch, nodes))).reshape(-1, _SKETCH)

    def _score(self, x: Node, y: Node) -> float:
        return float(_scores(*self._sides, x.index, slice(y.index, y.index + 1))[0])

    def _fit(self, x: Node | None, y: Node | None) -> float:
        """What pairing the two is worth, with the edges that it preserves."""
        if x is None or y is None:
            return 0
        above = sum(self.partners.get(ours.source) is theirs.source for ours, theirs in self.slots(x, y))
        users = [(user, self.partners[user]) for user in x.users[:_MOST_CANDIDATES] if user in self.partners]
        below = any(ours.source is x and theirs.source is y for pair in users for ours, theirs in self.slots(*pair))
        return self._score(x, y) + _EDGE * (above + below)

    def _neighbours(self, x: Node, y: Node) -> Iterator[tuple[Node, Node]]:
        yield from ((ours.source, theirs.source) for ours, theirs in self.slots(x, y))
        ours = [user for user in x.users if self.partners.get(user) not in y.users[:_MOST_CANDIDATES]]
        theirs = [user for user in y.users if self.partners.get(user) not in x.users[:_MOST_CANDIDATES]]
        candidates = itertools.islice(itertools.product(ours, theirs), _MOST_CANDIDATES)
        yield from sorted(candidates, key=lambda pair: -self._score(*pair))

    def _follow_edges(self) -> None:
        """Pair the neighbours of each pair, wherever that is worth more than the pairs that it breaks."""
        pending, tried = self.pairs, set()
        for x, y in pending:
            for p, q in self._neighbours(x, y) if self.partners.get(x) is y else ():
                other_q, other_p = self.partners.get(p), self.partners.get(q)
                if other_q is q or p.op != q.op or (p, q) in tried or not self._pinned.isdisjoint((p, q)):
                    continue
                if self._fit(p, q) + self._fit(other_p, other_q) > self._fit(p, other_q) + self._fit(other_p, q):
                    new = [(p, q), *([(other_p, other_q)] if other_p and other_q else [])]
                    for pair in new:
                        self.pair(*pair)
                    tried.update(new)
                    pending += new

    def _uncross(self) -> None:
        """Like branches into one op may have paired crosswise, which no single change of partners would mend."""
        crossed = (pair for pair in self.pairs if pair[0].op not in COMMUTATIVE and self.is_swapped(*pair))
        for pair in itertools.islice(crossed, _MOST_CROSSINGS):
            before, cost, pending = dict(self.partners), self.cost, [pair]
            for above in itertools.islice(pending, _MOST_CANDIDATES):
                for p, q in ((ours.source, theirs.source) for ours, theirs in self.slots(*above)):
                    if p.op == q.op and self.partners.get(p) is not q and self._pinned.isdisjoint((p, q)):
                        self.pair(p, q)
                        pending.append((p, q))
            gain = sum(self._score(p, q) - (self._score(p, before[p]) if p in before else 0) for p, q in pending)
            if gain < 0 or self.cost >= cost:
                self.partners = before

    def _drop_unsupported(self) -> None:
        """A pair that neither its weights nor any edge speaks for is a coincidence."""
        for x, y in self.pairs:
            above = any(self._nearness(*slot) > 1 for slot in self.slots(x, y))
            if x not in self._pinned and not above and self._fit(x, y) == self._score(x, y) <= _WORTH.sum():
                self.unpair(x)

    def pair_replacements(self) -> None:
        """A node that stands where another stood, with the same operands and the same user, has replaced it."""
        for x, y in self.pairs:
            for ours, theirs in self.slots(x, y):
                p, q = ours.source, theirs.source
                if p in self.partners or q in self.partners or {p.op, q.op} & {INPUT, OUTPUT}:
                    continue
                sources = [self.partners.get(edge.source) for edge in p.edges]
                if sources == [edge.source for edge in q.edges]:
                    self.pair(p, q)


def _features(node: Node) -> tuple[Hashable, ...]:
    span = node.exprs[0].span if node.exprs else None
    weights = node.weights
    return (
        (node.op, len(node.edges) if node.op in COMMUTATIVE else 0),
        (repr(node.signature.attrs), *(f"{weight.number:.4g}" for weight in weights if weight.number is not None)),
        tuple(sorted(size for size in node.shape if size != 1)),
        tuple(sorted(edge.source.op for edge in node.edges)),
        tuple(sorted(user.op for user in node.users)),
        tuple(weight.size for weight in weights),
        tuple(weight.name for weight in weights),
        span and span.scope,
        node.name or (span and span.source_name),
    )


@functools.lru_cache(maxsize=1024)
def _positions(size: int) -> Array:
    return np.random.default_rng(0).choice(size, min(size, _SKETCH), replace=False)


def _sketch(node: Node) -> Array:
    """A unit vector of some of the first weight's elements, taken in the same way however the weight is laid out."""
    sketch = np.zeros(_SKETCH, FLOAT32)
    at = next((at for at, one in enumerate(node.operands) if not isinstance(one, Edge) and one.is_real), None)
    if at is None or math.prod(node.operands[at].shape) < 8:
        return sketch
    weight, labels = (
        node.weights[sum(not isinstance(one, Edge) for one in node.operands[:at])],
        node.signature.operands[at],
    )
    arranged = weight.value().transpose(sorted(range(len(labels)), key=labels.__getitem__))
    values = np.clip(np.nan_to_num(as_real(arranged.flat[_positions(weight.size)])), -1e9, 1e9)
    values = values - values.mean()
    # A short vector correlates by chance, so its sketch is shorter than one.
    sketch[: values.size] = values / (np.linalg.norm(values) or 1) * min(1, 0.75 + values.size / 256)
    return sketch


def _scores(ours: tuple[Array, Array], theirs: tuple[Array, Array], row: int, columns: slice) -> Array:
    equal = theirs[0][columns] == ours[0][row]
    scores = equal @ _WORTH
    if ours[1][row].any():
        related = (theirs[1][columns] @ ours[1][row] - _LEAST_CORRELATION) / (1 - _LEAST_CORRELATION)
        scores += _RELATED_WEIGHTS * np.maximum(related, 0)
    return np.where(equal[:, 0], scores, -np.inf)


def _aligned(ours: tuple[Array, Array], theirs: tuple[Array, Array]) -> list[tuple[int, int]]:
    """The positions that pair, where every gap costs the same however long it is.

    So the best chain that ends in a cell continues from its diagonal neighbour, or else, for the price of a gap,
    from the best cell anywhere above and to the left. Each cell notes which.
    """
    rows, columns = len(ours[0]), len(theirs[0])
    reach = min(abs(rows - columns) + _MARGIN + rows // 200, _MOST_CELLS // (2 * rows + 1) + _MARGIN)
    # Column 0 stands before the first node. `best` is the running maximum of `ending`, and `cells` says where it is.
    ending, best = np.full(columns + 1, -np.inf), np.zeros(columns + 1)
    cells = np.full(columns + 1, -1)
    ending[0] = filled = 0
    origins: list[tuple[int, Array]] = []
    for row in range(rows):
        centre = row * columns // rows
        low, high = max(centre - reach, 0), min(centre + reach + 1, columns)
        best[filled + 1 : high + 1], cells[filled + 1 : high + 1], filled = best[filled], cells[filled], high
        diagonal, after_gap = ending[low:high], best[low:high] - _GAP
        continues = (diagonal >= after_gap) & (row > 0)
        here = row * columns + np.arange(low, high)
        origins.append((low, np.where(continues, here - columns - 1, cells[low:high])))
        totals = np.maximum(diagonal, after_gap) + _scores(ours, theirs, row, slice(low, high))
        ending[low], ending[low + 1 : high + 1] = -np.inf, totals
        improves = totals > best[low + 1 : high + 1]
        merged = np.where(improves, totals, best[low + 1 : high + 1])
        best[low + 1 : high + 1] = running = np.maximum.accumulate(merged)
        holders = np.maximum.accumulate(np.where(merged >= running, np.arange(high - low), 0))
        cells[low + 1 : high + 1] = np.where(improves, here, cells[low + 1 : high + 1])[holders]
    found, cell = [], int(cells[filled])
    while cell >= 0:
        row, column = divmod(cell, columns)
        found.append((row, column))
        cell = int(origins[row][1][column - origins[row][0]])
    return found[::-1]
