"""What one model has as nodes and the other has folded away: scales and shifts, and activations that a range implies.

Folding is not taken for granted. A batch norm that only one model has may as well have been removed, and the weights
say which: the layer's own agree with the other model's either before the norm is folded into them, or after.
"""

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from span.debug.diff.alignment import Alignment
from span.debug.diff.graph import Edge, Graph, Node
from span.debug.diff.orders import Order, chained, inverse, strides_of
from span.debug.diff.signatures import OUTPUTS, Label
from span.debug.diff.weights import FLOAT32_NOISE, Weight, as_real
from span.ir.dtypes import FLOAT64, Array

# Rounding to int4 moves the norm of a channel's weights by up to this share.
_NEAR = 0.05
# So many norms that are all gone were folded, not removed one by one.
_HABIT = 3
_LONGEST_RUN = 6


class _Affine(NamedTuple):
    """What `nodes`, which follow a layer, do to each of its channels."""

    nodes: tuple[Node, ...]
    scale: Array
    shift: Array


class _Candidate(NamedTuple):
    """A pair of layers, and for each the runs of nodes that could be folded into it, from none to the longest."""

    layers: tuple[Node, Node]
    runs: tuple[list[_Affine], list[_Affine]]


class Folding:
    """Takes the folded nodes out of both graphs. `counts` says how many of each op, and `heirs` into which node."""

    def __init__(self, alignment: Alignment, *, is_conversion: bool) -> None:
        self._alignment, self._partners = alignment, alignment.partners
        self.counts: Counter[str] = Counter()
        self.heirs: dict[Node, Node] = {}
        self._bypassed: dict[Node, Edge] = {}
        for x, y in alignment.pairs:
            if x.op != y.op:
                alignment.unpair(x)
        self._fold_into_layers(is_conversion=is_conversion)
        for node in (*alignment.a.nodes, *alignment.b.nodes):
            if node not in self._partners and _does_nothing(node):
                self._bypass(node, "nothing")
        self._splice()
        for node in (*alignment.a.nodes, *alignment.b.nodes):
            if node not in self._partners and self._is_implied_by_range(node):
                self._bypass(node, "range")
                self.heirs[node] = node.edges[0].source
        self._splice()
        alignment.pair_replacements()

    def _fold_into_layers(self, *, is_conversion: bool) -> None:
        alignment = self._alignment
        candidates = [found for pair in alignment.pairs if (found := self._candidate(*pair))]
        norms = [sum(_has_norm(one.runs[side][-1]) for one in candidates) for side in (0, 1)]
        is_habit = max(norms) >= _HABIT and any(not _has_foldable_norm(graph) for graph in (alignment.a, alignment.b))
        for candidate in candidates:
            self._fold(candidate, is_likely=is_conversion or is_habit)
        self._splice()

    def _candidate(self, x: Node, y: Node) -> _Candidate | None:
        if x.op != y.op or not _is_layer(x) or not _is_layer(y) or x.weights[0].size != y.weights[0].size:
            return None
        ours, theirs = _followers(x), _followers(y)
        if [self._partners.get(node) for node in ours] == theirs and [n.op for n in ours] == [n.op for n in theirs]:
            return None
        fits = x.signature.attrs["channels"] == y.signature.attrs["channels"]
        return _Candidate((x, y), (list(_runs(x, ours)), list(_runs(y, theirs)))) if fits else None

    def _fold(self, candidate: _Candidate, *, is_likely: bool) -> None:
        (x, y), (ours, theirs) = candidate
        norms = _channel_norms(x), _channel_norms(y)

        def gap(runs: Sequence[_Affine], *, with_shift: bool = True) -> float:
            scaled = [norm * np.abs(run.scale) for norm, run in zip(norms, runs, strict=True)]
            first, second = (np.append(one, run.shift * with_shift) for one, run in zip(scaled, runs, strict=True))
            return float(np.nan_to_num(np.linalg.norm(first - second) / (np.linalg.norm(first) or 1), nan=math.inf))

        # Of those that fit equally well, the shortest folds least.
        options = sorted(
            itertools.product(ours[1:] or ours, theirs[1:] or theirs),
            key=lambda runs: len(runs[0].nodes) + len(runs[1].nodes),
        )
        least = min(map(gap, options))
        best: Sequence[_Affine] = next(runs for runs in options if gap(runs) <= least * 1.01 + FLOAT32_NOISE)
        if self._is_paired(best) and least < _NEAR:
            self._pair_rest(candidate, best)
        elif least <= FLOAT32_NOISE or least < min(_NEAR, gap((ours[0], theirs[0]), with_shift=False) / 2):
            self._absorb(candidate, best)
        elif is_likely and (forced := self._as_converters_fold(candidate)):
            # The same weights on both sides were not folded, unless what follows them only shifts.
            is_kept = gap((ours[0], theirs[0]), with_shift=False) <= FLOAT32_NOISE < gap(forced, with_shift=False)
            if not is_kept:
                self._absorb(candidate, forced)

    @staticmethod
    def _is_paired(runs: Sequence[_Affine]) -> bool:
        return [node.op for node in runs[0].nodes] == [node.op for node in runs[1].nodes]

    def _pair_rest(self, candidate: _Candidate, runs: Sequence[_Affine]) -> None:
        """Nothing was folded, and the values say which of two additions is the bias."""
        for pair in zip(runs[0].nodes, runs[1].nodes, strict=True):
            self._alignment.pair(*pair)

    def _as_converters_fold(self, candidate: _Candidate) -> Sequence[_Affine] | None:
        """Where one model has at most a bias, everything that the other has, but for what both end with."""
        ours, theirs = map(list, candidate.runs)
        while all(runs[-1].nodes and runs[-1].nodes[-1].op == "multiply" for runs in (ours, theirs)):
            del ours[-1], theirs[-1]
        # A converter does not add a scale, so one number that only the second model has is an edit.
        if _scalars(theirs[-1]) > _scalars(ours[-1]):
            return None
        # A bias by itself does not fold. Where it follows only one layer, something has come between the other and it.
        if len(ours[-1].nodes) + len(theirs[-1].nodes) == 1 and not (_has_norm(ours[-1]) or _has_norm(theirs[-1])):
            return None
        is_folded = any([node.op for node in runs[-1].nodes] in ([], ["add"]) for runs in (ours, theirs))
        return (ours[-1], theirs[-1]) if is_folded and not self._is_paired((ours[-1], theirs[-1])) else None

    def _absorb(self, candidate: _Candidate, runs: Sequence[_Affine]) -> None:
        longer = max(runs, key=lambda run: (len(run.nodes), _has_norm(run)))
        for layer, run in zip(candidate.layers, runs, strict=True):
            weight = layer.weights[0]
            if np.any(run.scale != 1):
                weight.factor = _along(run.scale, layer.signature.operands[1]).astype(np.float32)
            layer.shift = _along(run.shift, layer.signature.result).astype(np.float32)
            for node in run.nodes:
                is_bias = node.op == "add" and node is run.nodes[0]
                self._bypass(node, "layer" if run is longer and not is_bias else "")
                self.heirs[node] = layer
                layer.rounding = node.rounding or layer.rounding

    def _is_implied_by_range(self, node: Node) -> bool:
        """A quantiser drops a ReLU or a clip where the range of the integers does its work, before it or just after."""
        if (bounds := _bounds(node)) is None:
            return False
        source = node.edges[0].source
        near = [source] if len(source.users) == 1 else []
        while len(node.users) == 1 and (node := node.users[0]).op in ("concat", "max_pool", "slice"):
            near.append(node)
        roundings = (self._partners[one].rounding for one in near if one in self._partners)
        encodings = [one.encoding for one in roundings if one and one.encoding and one.encoding.is_per_tensor]
        limits = ((*one.limits(()), one.step(())) for one in encodings)
        return any(low >= bounds[0] - step and high <= bounds[1] + step for low, high, step in limits)

    def _bypass(self, node: Node, into: str) -> None:
        self._alignment.unpair(node)
        self._bypassed[node] = edge = node.edges[0]
        if into in ("nothing", "range"):
            edge.source.rounding = node.rounding or edge.source.rounding
        if into:
            self.counts[into] += 1

    def _splice(self) -> None:
        for graph in (self._alignment.a, self._alignment.b) if self._bypassed else ():
            for node in graph.nodes:
                node.args = [self._past_bypassed(arg) if isinstance(arg, Edge) else arg for arg in node.args]
            graph.reorder(graph.nodes)
        self._bypassed.clear()

    def _past_bypassed(self, edge: Edge) -> Edge:
        """The operands of earlier nodes are spliced already, so one step is enough."""
        if edge.source not in self._bypassed:
            return edge
        before = edge.source.edges[0]
        order = chained(edge.order, before.order)
        return edge if order is None else Edge(before.source, edge.shape, (*before.moves, *edge.moves), order)


def _is_layer(node: Node) -> bool:
    operands = node.signature.operands
    has_weight = len(operands) == 2 and isinstance(node.args[1], Weight) and isinstance(node.args[0], Edge)
    return has_weight and Label(OUTPUTS) in operands[1] and node.weights[0].is_real and 0 not in node.shape


def _followers(layer: Node) -> list[Node]:
    run = [layer]
    while len(run) <= _LONGEST_RUN and len(run[-1].users) == 1 and run[-1].users[0].is_affine:
        run.append(run[-1].users[0])
    return run[1:]


def _has_norm(run: _Affine) -> bool:
    return any(node.op in ("batch_norm", "multiply") for node in run.nodes)


def _scalars(run: _Affine) -> int:
    return sum(node.op in ("multiply", "divide") and node.weights[0].size == 1 for node in run.nodes)


def _has_foldable_norm(graph: Graph) -> bool:
    return any(one.op == "batch_norm" for node in graph.nodes if _is_layer(node) for one in _followers(node))


def _along(vector: Array, labels: Sequence[Label]) -> Array:
    return vector.reshape([-1 if label.role == OUTPUTS else 1 for label in labels])


def _channel_norms(layer: Node) -> Array:
    """They do not depend on the order of the inputs, which is not known yet."""
    axis = layer.signature.operands[1].index(Label(OUTPUTS))
    weight = as_real(layer.weights[0].value())
    squares = np.square(weight).sum(tuple(at for at in range(weight.ndim) if at != axis), FLOAT64)
    return np.asarray(np.sqrt(squares))


def _runs(layer: Node, followers: Sequence[Node]) -> Iterator[_Affine]:
    axis = layer.signature.result.index(Label(OUTPUTS))
    channels = np.arange(layer.shape[axis]) * strides_of(layer.shape)[axis]
    run = _Affine((), np.ones(len(channels)), np.zeros(len(channels)))
    yield run
    order: Order | None = ()
    for node in followers:
        if (order := chained(node.edges[0].order, order)) is None:
            return
        index = np.unravel_index(_through(inverse(order), channels), node.shape)
        values = [_per_channel(node, at, index) for at in range(1, len(node.operands))]
        if any(value is None for value in values):
            return
        with np.errstate(all="ignore"):
            scale, shift = _scale_and_shift(node, *values)
        yield (run := _Affine((*run.nodes, node), run.scale * scale, run.shift * scale + shift))


def _through(order: Order, positions: Array) -> Array:
    if not order:
        return positions
    index = np.unravel_index(positions, [mode.size for mode in order])
    return np.asarray(sum(at * mode.stride for at, mode in zip(index, order, strict=True)))


def _per_channel(node: Node, operand: int, index: Sequence[Array]) -> Array | None:
    """A constant operand at one element of each channel, if that is all of it."""
    weight = node.args[operand]
    assert isinstance(weight, Weight)
    axes = [node.signature.result.index(label) for label in node.signature.operands[operand]]
    modes = zip(axes, weight.shape, strides_of(weight.shape), strict=True)
    positions = sum((index[axis] * stride for axis, size, stride in modes if size > 1), np.zeros_like(index[0]))
    return (
        as_real(weight.value()).reshape(-1)[positions].astype(FLOAT64) if len(set(positions)) == weight.size else None
    )


def _scale_and_shift(node: Node, *values: Any) -> tuple[Array | float, Array | float]:
    if node.op == "batch_norm":
        gamma, beta, mean, variance = values
        scale = gamma / np.sqrt(variance + node.signature.attrs["epsilon"])
        return scale, beta - mean * scale
    (value,) = values
    return {"add": (1, value), "subtract": (1, -value), "multiply": (value, 0), "divide": (1 / value, 0)}[node.op]


def _bounds(node: Node) -> Sequence[float] | None:
    if node.op not in ("relu", "maximum", "clip") or len(node.edges) != 1:
        return None
    numbers = [weight.number for weight in node.weights]
    return None if None in numbers else [*(number or 0 for number in numbers or [0]), math.inf][:2]


def _does_nothing(node: Node) -> bool:
    edges = node.edges
    if len(edges) != 1 or edges[0].shape != node.shape:
        return False
    if node.is_affine and node.op != "batch_norm":
        return bool(np.all(as_real(node.weights[0].value()) == (node.op in ("multiply", "divide"))))
    if node.op in ("slice", "pad", "resize", "tile"):
        return node.signature.axes.get("axes") == ()
    return len(node.operands) == 1 and node.op in ("broadcast_to", "concat")
