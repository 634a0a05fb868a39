"""Whether two regions that are written differently compute the same, found by running both on made-up values.

A converter spells an op out, or fuses several, in more ways than rules could list. Values cannot show everything,
though: an epsilon or a distant bound may move none of them. Those numbers are compared as numbers.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from span.debug.calls import whole_kernel
from span.debug.diff.graph import Edge, Node
from span.debug.diff.orders import Order, chained, inverse, transposition, walked
from span.debug.diff.weights import MASKED, as_real, distance
from span.debug.pairing.layouts import Probe
from span.errors import SpanError
from span.ir.dtypes import Array, compute_dtype, convert, dtype_name, is_float
from span.ir.expr import Call, TupleGetItem
from span.ir.types import TensorType
from span.ir.values import Value

# The spread of the values in each trial, and whether they are all positive, as a root or a logarithm needs them.
_TRIALS = ((1.0, False), (1.0, True), (8.0, False), (0.02, False))
_FARTHEST_TRIED = 16
_LARGEST_EPSILON = 1e-2
_EXACT = 1e-4
# With rounded weights, or with epsilons that differ, only the kind of computation can be the same.
_ROUGH = 5e-2
_ROUNDED = {"float16": 5e-3, "int16": 5e-3, "float32": 5e-3, "int4": 0.3}


class Region(NamedTuple):
    """`nodes`, in order, compute the operand `result` from the results of `inputs`."""

    result: Edge
    nodes: list[Node]
    inputs: list[Node]

    @staticmethod
    def above(result: Edge, is_inside: Callable[[Node], bool]) -> "Region":
        found = [result.source]
        seen = set(found)
        for node in found:
            fresh = (
                dict.fromkeys(edge.source for edge in node.edges if edge.source not in seen) if is_inside(node) else ()
            )
            seen.update(fresh)
            found += fresh
        found.sort(key=lambda node: node.index)
        return Region(result, list(filter(is_inside, found)), [node for node in found if not is_inside(node)])

    def dependent_inputs(self) -> list[Node]:
        """Those that are computed from the others alone, and so cannot have values made up for them."""
        inputs = set(self.inputs)
        return [x for x in self.inputs if x.edges and not x.weights and inputs >= {edge.source for edge in x.edges}]

    def epsilons(self) -> dict[float, Node]:
        """The small numbers that keep a divisor from zero."""
        guards = [(value, node) for node in self.nodes for value in _numbers(node, "add", "maximum", "clip")]
        guards += [(node.signature.attrs["epsilon"], node) for node in self.nodes if "epsilon" in node.signature.attrs]
        return {_rounded(value): node for value, node in guards if 0 < value <= _LARGEST_EPSILON}

    def distant_bounds(self) -> set[float]:
        bounds = (value for node in self.nodes for value in _numbers(node, "minimum", "maximum", "clip"))
        return {_rounded(value) for value in bounds if _FARTHEST_TRIED < abs(value) < MASKED}

    def tolerance(self) -> float:
        weights = [weight for node in self.nodes for weight in node.weights if weight.is_rounded]
        narrow = [node for node in self.nodes if _is_real(node) and node.expr.dtype.itemsize < 4]
        held = {weight.precision for weight in weights} | {dtype_name(node.expr.dtype) for node in narrow}
        return max((_ROUNDED.get(precision.removeprefix("u"), _ROUGH) for precision in held), default=_EXACT)

    def run(self, given: Mapping[Node, Array]) -> Array:
        values: dict[Node, Value] = dict(given)
        last_use = {edge.source: node for node in self.nodes for edge in node.edges}
        for node in self.nodes:
            operands = [_read(arg, values) if isinstance(arg, Edge) else arg.value() for arg in node.args]
            if isinstance(node.expr, TupleGetItem):
                values[node] = operands[0][node.expr.index]
            else:
                assert isinstance(node.expr, Call)
                result = whole_kernel(node.expr)(*operands)
                values[node] = result if node.shift is None else result + node.shift
            for source in {edge.source for edge in node.edges if last_use[edge.source] is node}:
                del values[source]
        return np.asarray(_read(self.result, values))

    @property
    def can_run(self) -> bool:
        runs = all(
            isinstance(n.expr, TupleGetItem) or (isinstance(n.expr, Call) and n.expr.op.pure) for n in self.nodes
        )
        ends = [self.result.source, *self.inputs]
        return runs and all(isinstance(node.expr.type, TensorType) and node.expr.dtype.kind != "O" for node in ends)


def common_order(
    ours: Region, theirs: Region, inputs: Iterable[tuple[Node, Node, Order]], guess: Order | None, *, roughly: bool
) -> Order | None:
    """The order in which the two results hold the same values, on inputs that are related so. None if there is none."""
    size = math.prod(ours.result.shape)
    if not (ours.can_run and theirs.can_run) or not size or size != math.prod(theirs.result.shape):
        return None
    tolerance = max(ours.tolerance(), theirs.tolerance(), _ROUGH * roughly)
    generator, pairs = np.random.default_rng(0), list(inputs)
    orders: list[Order] | None = None
    for spread, positive in _TRIALS[2:3] if roughly else _TRIALS:
        if (results := _trial(ours, theirs, pairs, generator, spread, positive)) is None:
            return None
        first, second = results
        if orders is None:
            orders = [
                order for order in (guess, (), *_nearest_orders(first, second, ours, theirs)) if order is not None
            ]
        orders = [order for order in dict.fromkeys(orders) if _agree(first, walked(second, order), tolerance)]
        if not orders:
            return None
    return orders[0] if orders else None


def _trial(
    ours: Region,
    theirs: Region,
    inputs: Sequence[tuple[Node, Node, Order]],
    generator: np.random.Generator,
    spread: float,
    positive: bool,
) -> tuple[Array, Array] | None:
    """None if it shows nothing: made-up values need not be valid indices or sizes. The regions are then listed."""
    given = {x: _made_up(x, generator, spread, positive) for x, _, _ in inputs}
    other = {y: _held(walked(given[x], inverse(order)).reshape(y.shape), y) for x, y, order in inputs}
    try:
        with np.errstate(all="ignore"):
            first, second = as_real(ours.run(given)), as_real(theirs.run(other))
    except (ArithmeticError, LookupError, ValueError, SpanError):
        return None
    return None if positive and np.isnan(first).all() else (first, second)


def _nearest_orders(first: Array, second: Array, ours: Region, theirs: Region) -> Iterable[Order | None]:
    """By the operands' own axes, and by those of the results that they are taken from."""
    yield _nearest_order(first, second)
    a, b = ours.result, theirs.result
    sources = (walked(x, inverse(edge.order)).reshape(edge.source.shape) for x, edge in ((first, a), (second, b)))
    yield chained(a.order, _nearest_order(*sources), inverse(b.order))


def _nearest_order(first: Array, second: Array) -> Order:
    _, layout = Probe(np.nan_to_num(first, posinf=0, neginf=0)).best(np.nan_to_num(second, posinf=0, neginf=0), 0)
    return transposition(layout.split, layout.perm)


def _agree(first: Array, second: Array, tolerance: float) -> bool:
    first, second = (np.clip(side.reshape(-1), -MASKED, MASKED) for side in (first, second))
    found = distance(first, second)
    peak = np.abs(first[np.abs(first) < MASKED]).max(initial=0)
    return bool(found.relative <= tolerance and found.largest <= 10 * tolerance * peak)


def _made_up(node: Node, generator: np.random.Generator, spread: float, positive: bool) -> Array:
    if not _is_real(node):
        # They may be indices, and any table has two rows.
        return np.asarray(generator.integers(2, size=node.shape)).astype(node.expr.dtype)
    values = np.asarray(generator.standard_normal(node.shape, np.float32) * np.float32(spread))
    return _held(np.abs(values) if positive else values, node)


def _held(values: Array, node: Node) -> Array:
    return convert(np.asarray(values), compute_dtype(node.expr.dtype))


def _read(edge: Edge, values: Mapping[Node, Value]) -> Value:
    value = values[edge.source]
    return walked(value, edge.order).reshape(edge.shape) if edge.moves else value


def _is_real(node: Node) -> bool:
    return isinstance(node.expr.type, TensorType) and is_float(node.expr.dtype)


def _numbers(node: Node, *ops: str) -> Sequence[float]:
    return [weight.number for weight in node.weights if weight.number is not None] if node.op in ops else []


def _rounded(value: float) -> float:
    return float(f"{value:.3g}")
