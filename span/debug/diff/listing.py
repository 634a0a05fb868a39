"""From what the comparison found to the changes and the notes of a report, in the terms of the models' own nodes."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence

from span.analysis.nodes import node_of, op_type_of
from span.debug.diff.alignment import Alignment
from span.debug.diff.comparison import Comparison
from span.debug.diff.differences import SLIGHT, Finding, change, finding, part_of_layer
from span.debug.diff.folding import Folding
from span.debug.diff.graph import INPUT, OUTPUT, Graph, Node
from span.debug.diff.interfaces import Interface, agrees, input_types, output_types
from span.debug.diff.report import Change
from span.errors import counted
from span.ir.dtypes import dtype_name
from span.ir.expr import Expr
from span.ir.spans import Span
from span.ir.types import TensorType, Type
from span.support.quoting import printable

_NAMED = 4


class Listing:
    def __init__(self, alignment: Alignment, folding: Folding, comparison: Comparison, interface: Interface) -> None:
        self._alignment, self._folding, self._comparison, self._interface = alignment, folding, comparison, interface
        self._a, self._b = alignment.a, alignment.b
        self._types = {
            node: type_
            for graph in (self._a, self._b)
            for nodes, types in (
                (graph.inputs, input_types(graph.forms.mod).items()),
                (graph.outputs, output_types(graph.forms.mod)),
            )
            for node, (_, type_) in zip(nodes, types, strict=True)
        }

    def changes(self) -> list[Change]:
        placed = [*self._of_pairs(), *self._of_unpaired()]
        ordered = [one for _, one in sorted(placed, key=lambda entry: entry[0])]
        structure = _merged(one for one in [*ordered, *self._precisions()] if one.kind != "weight")
        return list(
            map(_change, [*structure, *dict.fromkeys(map(_frozen, (one for one in ordered if one.kind == "weight")))])
        )

    def pairs(self) -> list[tuple[Expr, Expr]]:
        partners = self._alignment.partners
        nodes = [*self._alignment.pairs]
        for node, heir in self._folding.heirs.items():
            if heir in partners:
                is_ours = heir in self._comparison.findings
                nodes.append((node, partners[heir]) if is_ours else (partners[heir], node))
        nodes += [(ours.result.source, theirs.result.source) for ours, theirs in self._comparison.rewritten]
        found = [(x.exprs[0], y.exprs[0]) for x, y in nodes if x.exprs and y.exprs and x.op != OUTPUT]
        return list(dict.fromkeys([*found, *self._paired_moves()]))

    def _paired_moves(self) -> Iterator[tuple[Expr, Expr]]:
        for ours, theirs in (slot for pair in self._alignment.pairs for slot in self._alignment.slots(*pair)):
            if [move.perm for move in ours.moves] == [move.perm for move in theirs.moves]:
                moves = zip(ours.moves, theirs.moves, strict=True)
                yield from ((one.exprs[0], other.exprs[0]) for one, other in moves if one.exprs and other.exprs)

    def notes(self, *, is_respelled: bool) -> list[str]:
        counts = self._folding.counts
        notes = [
            counts["layer"] and f"folding: {counted(counts['layer'], 'op')} that scaled or shifted went into weights",
            counts["range"]
            and f"folding: {counted(counts['range'], 'activation')} went into the ranges of quantised values",
            counts["nothing"] and f"folding: only one model has {counted(counts['nothing'], 'op')} with no effect",
            *self._layout_notes(),
            self._rewritten_note(),
            is_respelled and "spelling: some ops are whole in one model, and spelled out in the other",
            *self._interface_notes(),
        ]
        return [note for note in notes if isinstance(note, str) and note]

    def _of_pairs(self) -> Iterator[tuple[float, Finding]]:
        explained = self._comparison.explained
        for x, y in self._alignment.pairs:
            is_explained = x in explained and y in explained
            found = [one for one in self._comparison.findings[x] if one.is_certain or not is_explained]
            if is_explained and x.op != "gather":
                found = list(map(_after_folding, found))
            if x.op in (INPUT, OUTPUT):
                found += self._of_interface(x, y)
            yield from ((x.index, one) for one in (*found, *_other_encoding(x, y)))

    def _of_interface(self, x: Node, y: Node) -> list[Finding]:
        """An output's shape follows from the nodes, and has been judged with them."""
        ours, theirs = self._types[x], self._types[y]
        if isinstance(ours, TensorType) and isinstance(theirs, TensorType):
            perm = self._interface.perms.get(x.name, range(len(ours.shape)))
            dims = [ours.shape[axis] for axis in perm] if x.op == INPUT else []
            fits = x.op == OUTPUT or (len(dims) == len(theirs.shape) and all(map(agrees, dims, theirs.shape)))
            # An output whose float type changes with all the others is counted with those.
            if fits and (ours.dtype == theirs.dtype or self._is_counted(x, y)):
                return []
        elif type(ours) is type(theirs):
            return []
        return [finding("type", x, y, change(f"{x.op} {x.name}:", ours, theirs))]

    def _is_counted(self, x: Node, y: Node) -> bool:
        if x.op != OUTPUT or not x.edges or not y.edges:
            return False
        sources = x.edges[0].source, y.edges[0].source
        return self._alignment.partners.get(sources[0]) is sources[1] and all(
            _precision(source) == _dtype(self._types[node]) for source, node in zip(sources, (x, y), strict=True)
        )

    def _precisions(self) -> Iterator[Finding]:
        """One change for all the values that went from one type to another."""
        groups: dict[tuple[str, str], list[tuple[Node, Node]]] = {}
        for x, y in self._alignment.pairs:
            types = _precision(x), _precision(y)
            is_declared = x.op == OUTPUT or (x.op == INPUT and _dtype(self._types[x]) != _dtype(self._types[y]))
            is_index = {*types} <= {"int32", "int64"} and not self._feeds_output(x)
            if types[0] != types[1] and all(types) and x.op == y.op and not (is_declared or is_index):
                groups.setdefault(types, []).append((x, y))
        for (old, new), pairs in groups.items():
            more = f", here and in {counted(len(pairs) - 1, 'other value')}" if pairs[1:] else ""
            exprs, others = ([expr for pair in pairs for expr in pair[side].exprs[:1]] for side in (0, 1))
            yield Finding("type", exprs, others, f"{old} -> {new}{more}")

    @staticmethod
    def _feeds_output(node: Node) -> bool:
        return any(user.op == OUTPUT for user in node.users)

    def _of_unpaired(self) -> Iterator[tuple[float, Finding]]:
        partners = self._alignment.partners
        for old, new in self._hunks():
            before = (partners.get(edge.source) for node in new for edge in node.edges)
            place = old[0].index if old else max((node.index for node in before if node), default=-1) + 0.5
            yield from ((place, one) for one in _of_hunk(old, new))

    def _hunks(self) -> Iterable[tuple[list[Node], list[Node]]]:
        """Nodes without partners that lie together. If one model has a single node there, the others replaced it."""
        partners, explained = self._alignment.partners, self._comparison.explained
        left = {
            node: node
            for graph in (self._a, self._b)
            for node in graph.nodes
            if node not in partners and node not in explained
        }

        def leader(node: Node) -> Node:
            while left[node] is not node:
                left[node] = node = left[left[node]]
            return node

        for p, q in [*((node, edge.source) for node in left for edge in node.edges), *self._comparison.gaps]:
            if p in left and q in left:
                left[leader(p)] = leader(q)
        ours = set(self._a.nodes)
        hunks: dict[Node, tuple[list[Node], list[Node]]] = {}
        for node in left:
            hunks.setdefault(leader(node), ([], []))[node not in ours].append(node)
        return hunks.values()

    def _layout_notes(self) -> Iterator[str]:
        for x, y in self._comparison.relaid:
            yield change(f"layout: {x.op} {printable(x.name)} has its axes in another order,", x.shape, y.shape)
        slots = (slot for pair in self._alignment.pairs for slot in self._alignment.slots(*pair))
        partners = self._alignment.partners
        direct = [slot for slot in slots if partners.get(slot[0].source) is slot[1].source]
        if any([move.perm for move in ours.moves] != [move.perm for move in theirs.moves] for ours, theirs in direct):
            counts = (_count_moves(graph) for graph in (self._a, self._b))
            yield "layout: the first model has {} reshapes and transposes, and the second {}".format(*counts)

    def _rewritten_note(self) -> str:
        explained = self._comparison.explained
        kept = [
            regions
            for regions in self._comparison.rewritten
            if all(explained.issuperset(one.nodes[-1:]) for one in regions)
        ]
        if not kept:
            return ""
        shorter = (min((one.nodes for one in regions if one.nodes), key=len) for regions in kept)
        ops = Counter(max(nodes, key=lambda node: (len(node.weights), node.op != "item")).op for nodes in shorter)
        names = ", ".join(op for op, _ in ops.most_common(_NAMED))
        return f"spelling: {counted(len(kept), 'region')} in other words gave the same on made-up inputs ({names})"

    def _interface_notes(self) -> Iterator[str]:
        relaid = {x for x, _ in self._comparison.relaid}
        for x, y in self._alignment.pairs:
            if x.op == OUTPUT and x.shape != y.shape and x not in relaid and not self._comparison.findings[x]:
                yield f"as a result, {change(f'output {printable(x.name)} is', self._types[x], self._types[y])}"
        if renamed := [(x.name, y.name) for x, y in self._alignment.pairs if x.name != y.name]:
            names = ", ".join(f"{printable(old)} -> {printable(new)}" for old, new in renamed[:_NAMED])
            yield f"names: {names}" + (f" and {len(renamed) - _NAMED} more" if renamed[_NAMED:] else "")


def _other_encoding(x: Node, y: Node) -> Iterator[Finding]:
    """Calibration chooses a scale, as training does a weight."""
    ours, theirs = (node.rounding and node.rounding.encoding for node in (x, y))
    if ours and theirs and ours.dtype == theirs.dtype and not ours.same_as(theirs):
        yield finding("weight", x, y, f"its result is quantised with {theirs}, not {ours}")


def _after_folding(one: Finding) -> Finding:
    """In a region that agrees, how far a rounded weight moved says only what was folded into it."""
    if one.distance is None or one.distance < SLIGHT:
        return one
    return one._replace(message=f"{one.message.rpartition(' moved ')[0]} has been folded and rounded", distance=None)


def _dtype(type_: Type) -> str:
    return dtype_name(type_.dtype) if isinstance(type_, TensorType) else ""


def _precision(node: Node) -> str:
    return dtype_name(node.rounding.dtype) if node.rounding else _dtype(node.expr.type)


def _count_moves(graph: Graph) -> int:
    return len({move.exprs[0] for node in graph.nodes for edge in node.edges for move in edge.moves if move.exprs})


def _by_source(nodes: Iterable[Node]) -> list[list[Node]]:
    groups: dict[Hashable, list[Node]] = {}
    for node in nodes:
        groups.setdefault(node if node.name or not node.exprs else node_of(node.exprs[0]), []).append(node)
    return list(groups.values())


def _described(nodes: Sequence[Node]) -> str:
    """The nodes of one source node."""
    if nodes[0].name:
        return f"{nodes[0].op} {nodes[0].name}"
    if parts := [part_of_layer(node) for node in nodes] if all(map(part_of_layer, nodes)) else []:
        return f"the {' and the '.join(parts)}"
    ops = [node.op for node in nodes if node.op != "item" and not part_of_layer(node)]
    return ops[0] if len(ops) == 1 else op_type_of(nodes[-1].exprs[0]) if nodes[-1].exprs else nodes[-1].op


def _exprs(nodes: Iterable[Node]) -> list[Expr]:
    """The last node's own expression comes first, and so gives the span."""
    return list(dict.fromkeys(expr for node in reversed(list(nodes)) for expr in node.exprs))


def _of_hunk(old: Sequence[Node], new: Sequence[Node]) -> Iterator[Finding]:
    removed, added = _by_source(old), _by_source(new)
    if min(len(removed), len(added)) == 1 and not any(node.name for node in (*old, *new)):
        names = ([_described(group) for group in groups] for groups in (removed, added))
        texts = (", ".join(one) if len(one) <= _NAMED else counted(len(one), "node") for one in names)
        yield Finding("op", _exprs(old), _exprs(new), " -> ".join(texts))
        return
    yield from (Finding("removed", _exprs(group), (), _described(group)) for group in removed)
    yield from (Finding("added", (), _exprs(group), _described(group)) for group in added)


def _frozen(one: Finding) -> Finding:
    return one._replace(exprs=tuple(one.exprs), other_exprs=tuple(one.other_exprs))


def _merged(findings: Iterable[Finding]) -> list[Finding]:
    """One change of each kind for each source node, whatever number of expressions it has."""
    groups: dict[Hashable, list[Finding]] = {}
    for one in findings:
        nodes = (node_of(exprs[0]) if exprs else None for exprs in (one.exprs, one.other_exprs))
        groups.setdefault((one.kind, *nodes), []).append(one)
    return [
        group[0]._replace(message=", ".join(dict.fromkeys(one.message for one in group))) for group in groups.values()
    ]


def _span(exprs: Sequence[Expr]) -> Span | None:
    return exprs[0].span if exprs else None


def _change(one: Finding) -> Change:
    distance = one.distance if one.distance is None or math.isfinite(one.distance) else math.inf
    spans = _span(one.exprs), _span(one.other_exprs)
    return Change(one.kind, *spans, one.message, distance, tuple(one.exprs), tuple(one.other_exprs))
