"""Matrix products, and what convolutions share with them."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from span.backends.c import scalars
from span.backends.c.emitters.table import emits
from span.backends.c.formulas import Formula, write_formula
from span.backends.c.lowering import Lowering, scratch
from span.backends.c.tiling.accumulations import Accumulation
from span.backends.c.views import Sizes, View, static_shape
from span.ir.dtypes import compute_dtype
from span.ir.expr import Call, Expr


def packed(lowering: Lowering, user: Call, weight: Expr, arrange: Callable[[View], View], reused: bool) -> Formula:
    """`weight`, arranged so that its last axis is contiguous.

    Constants are rearranged now, and quantised ones stay as they are: the loop dequantises them.
    Other values are copied at run time, if they are `reused` enough for that to pay.
    """
    formula = lowering.formula(weight).map(arrange)
    if all(view.buffer.home == "weights" for view in formula.views):
        return formula.map(_rearranged)
    view = formula.views[0]
    if not reused or (formula.zero_point is not None and view.strides[-1] == 1):
        return formula
    copy = scratch(view.shape, compute_dtype(lowering.program.ranges.in_memory(weight)))
    if copy.size:
        with lowering.program.block(*formula.steps, user, label="pack") as block:
            write_formula(block, formula, copy)
    return Formula.of(copy)


def _rearranged(view: View) -> View:
    """Zero points, each of which serves many weights, are not worth unpacking in the loop."""
    bits = view.buffer.bits if view.distinct_shape == view.shape else None
    return View.of(view.contents(), view.buffer.name, bits).broadcast(view.shape)


def product(
    lowering: Lowering,
    call: Call,
    shape: Sizes,
    depth: Sizes,
    operands: Sequence[Formula],
    bias: View | None,
    arrange: Callable[[View], View],
) -> Accumulation:
    dtype = compute_dtype(lowering.program.ranges.in_variable(call))
    initial = (bias or View.of(np.zeros((), dtype))).broadcast(shape)
    step = functools.partial(scalars.apply, "multiply_add", dtype)
    return Accumulation(call, shape, depth, operands, initial, step, dtype, arrange)


@emits("matmul", "linear")
def _matmul(lowering: Lowering, call: Call, a: Expr, b: Expr, bias: Expr | None = None) -> Accumulation:
    is_linear = call.op.name == "linear"
    *a_batch, rows, length = static_shape(a) if a.rank > 1 else (1, *static_shape(a))
    *b_batch, _, columns = static_shape(b)[::-1] if is_linear else static_shape(b) if b.rank > 1 else (length, 1)
    shape = (*np.broadcast_shapes(tuple(a_batch), tuple(b_batch)), rows, columns)
    b, depth = _in_blocks(lowering, b, length, is_linear)
    rank, joint = len(shape), shape + depth
    deep = range(rank, len(joint))

    def arrange(view: View) -> View:
        if is_linear:
            return view.with_last(0)
        return view.reshaped((*b_batch, *depth, columns))

    left = lowering.factor(a).map(lambda view: view.reshaped((*a_batch, rows, *depth)))
    left = left.map(lambda view: view.spread([*range(rank - 2 - len(a_batch), rank - 1), *deep], joint))
    right = packed(lowering, call, b, arrange, rows > 1)
    right = right.map(lambda view: view.spread([*range(rank - 2 - len(b_batch), rank - 2), *deep, rank - 1], joint))
    initial = lowering.view(bias) if bias else None
    return product(lowering, call, shape, depth, [left, right], initial, lambda view: view.reshaped(shape))


def _in_blocks(lowering: Lowering, weight: Expr, length: int, is_linear: bool) -> tuple[Expr, Sizes]:
    """A weight that is dequantised by blocks has an axis for those until its last step, and so has the depth."""
    source = lowering.unreshaped(weight)
    if weight.rank == 2 and source.rank == 3:
        depth = static_shape(source)[1:] if is_linear else static_shape(source)[:2]
        if math.prod(depth) == length:
            return source, depth
    return weight, (length,)
