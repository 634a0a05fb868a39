"""Going through the paired nodes in order, and finding what is left when layouts and rewritten regions are set aside.

Each pair has a relation between the layouts of its two results, which follows from those of its operands. Where the
operands of a pair come through nodes that have no partner, or through pairs that differ, the two regions are probed. A
converter may have moved a scale or a pad past a layer, so a difference stays open for a few more pairs, in case the
larger regions agree.
"""

import itertools
from collections.abc import Iterator, Sequence

from span.debug.diff import differences
from span.debug.diff.alignment import Alignment
from span.debug.diff.differences import Finding, change, finding
from span.debug.diff.graph import INPUT, OUTPUT, Edge, Node
from span.debug.diff.interfaces import Interface, channel_moves
from span.debug.diff.layouts import Relation, along
from span.debug.diff.orders import Order, chained, inverse, transposition
from span.debug.diff.pairs import PairCheck
from span.debug.diff.probing import Region, common_order
from span.debug.diff.signatures import COMMUTATIVE

_OPEN_FOR = 4
_MOST_WIDENINGS = 6
_LONGEST_TRAIL = 256
_MOST_PERMUTED_AXES = 6
_UNKNOWN = Relation(None, guessed=True)


class Comparison:
    """`findings` are by node of the first graph. `rewritten` has the regions that agree, and `gaps` the operands whose
    regions do not. `relaid` holds the inputs and outputs that have another layout.
    """

    def __init__(self, alignment: Alignment, interface: Interface, *, is_conversion: bool, exactly: bool) -> None:
        self._alignment, self._partners, self._interface = alignment, alignment.partners, interface
        self._is_conversion, self._exactly = is_conversion, exactly
        self._relations: dict[Node, Relation] = {}
        # For each pair that may not compute the same, in both graphs: how many pairs ago that began.
        self._open: dict[Node, int] = {}
        self._agreed: set[tuple[Node, Node]] = set()
        self.findings: dict[Node, list[Finding]] = {}
        self.rewritten: list[tuple[Region, Region]] = []
        self.gaps: list[tuple[Node, Node]] = []
        self.relaid: list[tuple[Node, Node]] = []
        for x, y in alignment.pairs:
            self.findings[x] = []
            self._visit(x, y)
        self.explained = self._explained()

    def _visit(self, x: Node, y: Node) -> None:
        if x.op == INPUT:
            self._input(x, y)
            return
        findings, ages = self.findings[x], [0]
        if [type(arg) for arg in x.args[: len(x.operands)]] != [type(arg) for arg in y.operands] and x.op == y.op:
            findings.append(_other_operands(x, y))
            self._relations[x] = Relation((), resized=x.shape != y.shape, guessed=True) if self._exactly else _UNKNOWN
        else:
            self._with_like_operands(x, y, ages)
        # A converter may fold one factor of a product into weights, and leave the other as it is.
        doubts = (one for one in findings if not one.is_certain and (one.kind != "weight" or self._is_conversion))
        age = max(ages) + 1 if ages[1:] else int(any(doubts))
        if 0 < age <= _OPEN_FOR and not any(one.is_certain and one.kind != "weight" for one in findings):
            self._open[x] = self._open[y] = age

    def _with_like_operands(self, x: Node, y: Node, ages: list[int]) -> None:
        is_swapped = self._alignment.is_swapped(x, y)
        slots = zip(x.edges, y.edges[:: -1 if is_swapped else 1], strict=False)
        relations = [self._operand(x, y, *slot, ages) for slot in slots]
        if is_swapped and x.op not in COMMUTATIVE:
            self.findings[x].append(finding("op", x, y, f"the operands of {x.op} changed places"))
            relations = [relation._replace(guessed=True) for relation in relations]
        if x.op == OUTPUT and relations:
            self._output(x, y, relations[0])
        else:
            self._check(x, y, relations, swapped=is_swapped)

    def _check(self, x: Node, y: Node, relations: Sequence[Relation], *, swapped: bool) -> None:
        check = PairCheck(x, y, relations, swapped=swapped, is_conversion=self._is_conversion, exactly=self._exactly)
        self.findings[x] += check.findings
        self._relations[x] = check.relation

    def _input(self, x: Node, y: Node) -> None:
        if x.weights and y.weights:
            self._check(x, y, [], swapped=False)
        perm = self._interface.perms.get(x.name) or tuple(range(len(x.shape)))
        if tuple(x.shape[axis] for axis in perm) != y.shape:
            self._relations[x] = Relation(() if len(x.shape) == len(y.shape) else None, resized=True)
            return
        self._relations[x] = Relation(inverse(transposition(x.shape, perm)))
        if list(perm) != sorted(perm):
            self.relaid.append((x, y))

    def _output(self, x: Node, y: Node, relation: Relation) -> None:
        if (
            relation.order is None
            or relation.resized
            or relation.guessed
            or (not relation.order and x.shape == y.shape)
        ):
            return
        if relation.order in self._output_layouts(x, y):
            self.relaid.append((x, y))
        elif culprit := relation.since and not self._is_conversion and differences.moves(*relation.since):
            self.findings[x].append(culprit)
        elif x.shape != y.shape:
            self.findings[x].append(finding("type", x, y, change(f"output {x.name}: shape", x.shape, y.shape)))
        else:
            self.findings[x].append(finding("attribute", x, y, f"output {x.name} has its elements in another order"))

    def _output_layouts(self, x: Node, y: Node) -> list[Order]:
        """The orders that a converter may give an output."""
        has_moved_inputs = any(node.op == INPUT for node, _ in self.relaid)
        perms = channel_moves(len(x.shape)) if has_moved_inputs else []
        if x.shape != y.shape and len(x.shape) <= _MOST_PERMUTED_AXES and self._is_conversion:
            perms = list(itertools.permutations(range(len(x.shape))))
        fitting = (perm for perm in perms if tuple(x.shape[axis] for axis in perm) == y.shape)
        return [inverse(transposition(x.shape, perm)) for perm in fitting]

    def _operand(self, x: Node, y: Node, ours: Edge, theirs: Edge, ages: list[int]) -> Relation:
        """The relation of two operands. If they may not be the same, `ages` gains how long that has been so."""
        p, q = ours.source, theirs.source
        is_direct = self._partners.get(p) is q
        if is_direct and p not in self._open:
            return self._along(x, y, ours, theirs)
        guess = self._along(x, y, ours, theirs) if is_direct else self._past_unpaired(ours, theirs)
        tight = [Region.above(edge, lambda node: node not in self._partners) for edge in (ours, theirs)]
        wide = [Region.above(edge, self._is_open) for edge in (ours, theirs)]
        for regions in [wide, *([tight] if not is_direct and tight != wide else [])]:
            if (order := self._probed(x, regions[0], regions[1], guess.order)) is not None:
                self._agreed.update([(x, p), (y, q)])
                return guess._replace(guessed=False) if order == guess.order else Relation(order)
        ages.append(max((self._open.get(node, 0) for node in wide[0].nodes), default=0))
        if not is_direct:
            self._note_gap(x, y, tight)
        return guess

    def _note_gap(self, x: Node, y: Node, tight: Sequence[Region]) -> None:
        p, q = (region.result.source for region in tight)
        self.gaps.append((p, q))
        sources = {self._partners.get(node) for node in tight[0].inputs}
        if sources.isdisjoint(tight[1].inputs) and (p in self._partners or q in self._partners):
            self.findings[x].append(finding("op", x, y, f"reads {_title(q)}, not {_title(p)}"))

    def _is_open(self, node: Node) -> bool:
        return node in self._open or (node not in self._partners and node.op != INPUT)

    def _along(self, x: Node, y: Node, ours: Edge, theirs: Edge) -> Relation:
        relation = self._relations.get(ours.source, _UNKNOWN)
        found = along(ours, relation, theirs)
        if found.order is None and relation.order is not None and not (relation.resized or relation.guessed):
            culprit = not self._is_conversion and found.since and differences.moves(*found.since)
            self.findings[x].append(culprit or finding("attribute", x, y, differences.OTHER_ORDER))
        return found

    def _past_unpaired(self, ours: Edge, theirs: Edge) -> Relation:
        """The relation, if what has no partner leaves the layout as it is."""
        others = {edge.source: edge for edge in self._trail(theirs)}
        for edge in self._trail(ours):
            if (partner := self._partners.get(edge.source)) in others:
                return along(edge, self._relations.get(edge.source, _UNKNOWN), others[partner])
        is_comparable = not self._is_conversion and not self.relaid and len(ours.shape) == len(theirs.shape)
        return Relation(() if is_comparable else None, resized=ours.shape != theirs.shape, guessed=True)

    def _trail(self, start: Edge) -> Iterator[Edge]:
        """The operand, as taken from each paired node that it comes from through nodes that keep its shape."""
        edges, seen = [start], {start.source}
        for edge in itertools.islice(edges, _LONGEST_TRAIL):
            if edge.source in self._partners:
                yield edge
                continue
            for before in edge.source.edges:
                order = chained(edge.order, before.order)
                if before.shape == edge.source.shape and order is not None and before.source not in seen:
                    seen.add(before.source)
                    edges.append(Edge(before.source, start.shape, (*before.moves, *edge.moves), order))

    def _probed(self, user: Node, ours: Region, theirs: Region, guess: Order | None) -> Order | None:
        if not self._may_be_rewritten(ours, theirs):
            return None
        for first, second in self._with_common_inputs(ours, theirs):
            relations = [self._relations.get(node, _UNKNOWN) for node in first.inputs]
            orders = [one.order for one in relations if one.order is not None and not one.resized]
            if len(orders) < len(relations):
                continue
            inputs = [(node, self._partners[node], order) for node, order in zip(first.inputs, orders, strict=True)]
            epsilon = _other_epsilon(first, second)
            order = common_order(first, second, inputs, guess, roughly=epsilon is not None)
            if order is not None:
                self.rewritten.append((first, second))
                self.findings[user] += [epsilon] if epsilon else []
                return order
        return None

    def _may_be_rewritten(self, ours: Region, theirs: Region) -> bool:
        """A node that is only added does not go unlisted because the next one hides it, as one ReLU hides another."""
        if ours.distant_bounds() != theirs.distant_bounds() or bool(ours.epsilons()) != bool(theirs.epsilons()):
            return False
        pairs = [node for node in ours.nodes if node in self._partners]
        unpaired = [any(node not in self._partners for node in region.nodes) for region in (ours, theirs)]
        differs = any(not one.is_certain for node in pairs for one in self.findings.get(node, ()))
        return all(unpaired) or (any(unpaired) and (differs or not pairs)) or (differs and not self._exactly)

    def _with_common_inputs(self, ours: Region, theirs: Region) -> Iterator[tuple[Region, Region]]:
        """The regions, grown until they have the same inputs, and then until no input follows from the others."""
        inside = {*ours.nodes, *theirs.nodes}
        for _ in range(_MOST_WIDENINGS):
            first, second = set(ours.inputs), {self._partners.get(node) for node in theirs.inputs}
            if None in second or not all(node in self._partners for node in first):
                return
            if first == second:
                yield ours, theirs
                grown = ours.dependent_inputs()
            else:
                grown = [max(filter(None, first ^ second), key=lambda node: node.index)]
            if not grown or any(node.op == INPUT for node in grown):
                return
            inside.update(grown, map(self._partners.__getitem__, grown))
            ours, theirs = (
                Region.above(
                    one.result, lambda node: node in inside or (node not in self._partners and node.op != INPUT)
                )
                for one in (ours, theirs)
            )

    def _explained(self) -> set[Node]:
        """The nodes of regions that agree, unless something else reads them too."""
        inside = {node for regions in self.rewritten for region in regions for node in region.nodes}
        explained: set[Node] = set()
        for graph in (self._alignment.a, self._alignment.b):
            for node in reversed(graph.nodes):
                if node in inside and all(user in explained or (user, node) in self._agreed for user in node.users):
                    explained.add(node)
        return explained


def _title(node: Node) -> str:
    span = node.exprs[0].span if node.exprs else None
    return node.name or (span.source_name if span else node.op)


def _other_operands(x: Node, y: Node) -> Finding:
    if len(x.operands) != len(y.operands):
        return finding("op", x, y, f"{x.op} takes {len(y.operands)} operands, not {len(x.operands)}")
    if len(x.edges) == len(y.edges):
        return finding("op", x, y, f"the operands of {x.op} changed places")
    return finding(
        "op", x, y, f"an operand of {x.op} is {'now' if len(y.edges) < len(x.edges) else 'no longer'} a constant"
    )


def _other_epsilon(ours: Region, theirs: Region) -> Finding | None:
    first, second = ours.epsilons(), theirs.epsilons()
    if first.keys() == second.keys() or not (first and second):
        return None
    old, new = (min(one.keys() - other.keys() or one) for one, other in ((first, second), (second, first)))
    return finding("attribute", first[old], second[new], change("epsilon", old, new), is_certain=True)
