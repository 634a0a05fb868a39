"""Finding the source nodes of kernels that name only some of them, or none.

A kernel is first placed at the nodes that it names. One without a name is placed by its order among the kernels of
its kind, and only where the model has just as many such nodes. Then the nodes that have no kernel join the neighbour
that they were fused into. A kernel that none of this places has no node, and is reported as such.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from span.analysis.costs import estimated_cost
from span.analysis.nodes import fixed_exprs
from span.boundary.format import Source, SourceNames
from span.boundary.recording import KernelTime
from span.ir.expr import Call, Expr
from span.ir.spans import Origin
from span.ir.visit import local_exprs
from span.module import Module

# What runtimes and formats call the same work, in lower case and without separators. The first that fits counts.
_KINDS = {
    "product": "conv(?!ert)|fullyconnected|matmul|matrixmultiply|gemm",
    "maxpool": "maxpool",
    "avgpool": "av(g|erage)pool",
    "mean": "mean",
    "sum": "sum",
    "add": "^add",
    "sub": "^sub(tract|$)",
    "mul": "^mul",
    "div": "^div",
    "sigmoid": "sigmoid|logistic",
    "rsqrt": "rsqrt|reciprocalsquareroot",
    "sqrt": "sqrt|squareroot",
    "clip": "^(clamp|clip|relu)",
    "pad": "pad",
    "resize": "resize|interpolate",
    "slice": "slice",
    "reshape": "reshape|squeeze|expanddims|^copy",
    "concat": "concat",
    "convert": "^(convert|(de)?quantize$)",
    "layernorm": "layernorm",
    "gelu": "gelu",
    "softmax": "softmax",
}


def kind_of(op_type: str) -> str:
    plain = re.sub(r"[^a-z0-9]", "", op_type.partition("(")[0].lower())
    return next((kind for kind, pattern in _KINDS.items() if re.search(pattern, plain)), plain)


class Node(NamedTuple):
    """`sources` are the nodes whose results it reads. One that only `moves` elements may take no kernel at all."""

    op_type: str
    kind: str
    flops: int
    moves: bool
    sources: Sequence[str]


class Graph:
    """The source nodes that are computed in each run, by name. `main` are those outside loops, in the file's order."""

    def __init__(self, source: Source) -> None:
        mod, origins = source.mod, _computed(source.mod)
        parts: dict[Origin, list[Expr]] = defaultdict(list)
        for expr, origin in origins.items():
            parts[origin].append(expr)
        self.nodes = {
            origin.node: _node(origin, parts[origin], origins) for origin in sorted(parts, key=lambda x: x.id)
        }
        outside = {origins[expr].node for expr in local_exprs(mod.main) if expr in origins}
        self.main = [name for name in self.nodes if name in outside]
        self.users: dict[str, list[str]] = defaultdict(list)
        for name, node in self.nodes.items():
            for earlier in node.sources:
                self.users[earlier].append(name)
        self.names = source.format.spelling.names(mod, source.path) if source.format else SourceNames()
        self.frameworks = {origin.framework for origin in parts}
        self._by_name = {**_other_names(mod, origins), **{name: name for name in self.nodes}}

    def node_named(self, name: str) -> str | None:
        return self._by_name.get(name)

    def producer(self, tensor: str) -> str | None:
        return self._by_name.get(self.names.producers.get(tensor, ""))

    def find(self, name: str) -> str | None:
        """By a node's name, or by that of a result."""
        return self.node_named(name) or self.producer(name)


def _computed(mod: Module) -> dict[Expr, Origin]:
    """The source node of each expression that is neither a parameter nor decided by constants."""
    fixed = fixed_exprs(exprs := mod.exprs())
    return {e: e.span.origins[0] for e in exprs if e.span and e.span.origins and e.operands and e not in fixed}


def _other_names(mod: Module, origins: dict[Expr, Origin]) -> dict[str, str]:
    """Our own exports go by the spans' names, and an Identity stands for the node before it."""
    nodes = {origin.node for origin in origins.values()}
    equal = (entry for entry in mod.absorbed if entry.relation == "equal" and entry.survivor.origins)
    absorbed = {entry.absorbed.source_name: entry.survivor.origins[0].node for entry in equal}
    spans = {expr.span.source_name: origin.node for expr, origin in origins.items() if expr.span}
    return {name: node for name, node in (absorbed | spans).items() if node in nodes}


def _node(origin: Origin, parts: Sequence[Expr], origins: dict[Expr, Origin]) -> Node:
    read = (origins[x].node for expr in parts for x in expr.operands if x in origins and origins[x] is not origin)
    moves = all(not isinstance(expr, Call) or expr.op.moves is not None for expr in parts)
    flops = sum(estimated_cost(expr).flops for expr in parts)
    return Node(origin.op_type, kind_of(origin.op_type), flops, moves, list(dict.fromkeys(read)))


class Placement:
    """`nodes[i]` are those of `kernels[i]`, whose names are their types."""

    def __init__(self, graph: Graph, kernels: Sequence[KernelTime]) -> None:
        self.nodes = [list(dict.fromkeys(map(str, kernel.nodes))) for kernel in kernels]
        self._graph, self._kernels = graph, kernels
        self._kinds = [kind_of(kernel.name) for kernel in kernels]
        self._taken = {name for names in self.nodes for name in names}

    def take(self, at: int, name: str) -> None:
        self.nodes[at].append(name)
        self._taken.add(name)

    def reach_back(self) -> None:
        """A kernel that is named after the last of its nodes holds those before it, as far as one of its own kind."""
        for at, names in enumerate(self.nodes):
            for name in names:
                if any(self._graph.nodes[one].kind == self._kinds[at] for one in names):
                    break
                for earlier in self._free(self._graph.nodes[name].sources):
                    # A product is never a by-product of another kind of kernel.
                    if self._graph.nodes[earlier].kind != "product" or self._kinds[at] not in _KINDS.keys() - {
                        "product"
                    }:
                        self.take(at, earlier)

    def by_order(self, kernels: Iterable[int], nodes: Iterable[str]) -> bool:
        """Pair the unplaced among these with the free nodes, in each kind that has as many of both. True if any."""
        waiting: dict[str, list[int]] = defaultdict(list)
        free: dict[str, list[str]] = defaultdict(list)
        for at in (at for at in kernels if not self.nodes[at]):
            waiting[self._kinds[at]].append(at)
        for name in self._free(nodes):
            free[self._graph.nodes[name].kind].append(name)
        equal = [kind for kind in waiting if len(waiting[kind]) == len(free[kind])]
        for kind in equal:
            for at, name in zip(waiting[kind], free[kind], strict=True):
                self.take(at, name)
        return bool(equal)

    def in_sequence(self, order: Sequence[str], unnamed: Sequence[int]) -> None:
        """Place the `unnamed` kernels of a runtime that computes the nodes in this `order`."""
        place = {name: number for number, name in enumerate(order)}
        self.by_order((at for at in unnamed if self._kinds[at] == "product"), order)
        waiting = set(unnamed)
        placed_more = True
        while placed_more:
            gaps = list(self._gaps(order, place))
            placed_more = sum(self.by_order(filter(waiting.__contains__, ats), names) for ats, names in gaps) > 0
        for ats, names in list(self._gaps(order, place)):
            # Several kernels may serve one node, as those of a softmax do.
            if len(working := [name for name in names if not self._graph.nodes[name].moves] or names) == 1:
                for at in waiting.intersection(ats):
                    self.take(at, working[0])
            elif not names:
                self._join_neighbours([at for at in ats if at in waiting])

    def kernels(self) -> list[KernelTime]:
        """Each with the node that does its work first. A product gains what follows it with no kernel of its own."""
        owners = {name: at for at, names in enumerate(self.nodes) for name in names}
        for name in self._free(self._graph.main):
            node = self._graph.nodes[name]
            after = [owners.get(earlier) for earlier in node.sources]
            if after and None not in after and not node.moves and node.kind != "product":
                last = max(at for at in after if at is not None)
                if self._kinds[last] == "product":
                    owners[name] = last
                    self.take(last, name)
        return [kernel._replace(nodes=self._ranked(at)) for at, kernel in enumerate(self._kernels)]

    def _join_neighbours(self, kernels: Sequence[int]) -> None:
        """An operator's own activation may be a kernel after it, and the preparing of its operand one before it."""
        for at in kernels:
            if self._kinds[at] == "clip" and at:
                self.nodes[at] = self.nodes[at - 1][:1]
            elif self._kinds[at] in ("convert", "reshape") and self._kinds[at + 1 : at + 2] == ["product"]:
                self.nodes[at] = self.nodes[at + 1][:1]

    def _ranked(self, at: int) -> list[str]:
        nodes = self._graph.nodes
        return sorted(self.nodes[at], key=lambda name: (nodes[name].kind != self._kinds[at], -nodes[name].flops))

    def _free(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name not in self._taken]

    def _gaps(self, order: Sequence[str], place: dict[str, int]) -> Iterator[tuple[list[int], list[str]]]:
        """Each run of unplaced kernels, with the free nodes between those of the kernels around it."""
        gap: list[int] = []
        start = 0
        for at, names in enumerate(self.nodes):
            if not names:
                gap.append(at)
            elif places := [place[name] for name in names if name in place]:
                if gap:
                    yield gap, self._free(order[start : min(places)])
                gap, start = [], max(places) + 1
        if gap:
            yield gap, self._free(order[start:])
