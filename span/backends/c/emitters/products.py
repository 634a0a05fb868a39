"""Matrix products, and what convolutions share with them."""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from span.backends.c import scalars
from span.backends.c.emitters.table import emits
from span.backends.c.loops import Accumulation, Formula, write_formula
from span.backends.c.lowering import Lowering, scratch
from span.backends.c.views import Sizes, View, static_shape
from span.ir.dtypes import DType, compute_dtype, is_integer
from span.ir.expr import Call, Expr
from span.ir.known import concrete
from span.passes.patterns import is_call

_INT16 = np.dtype(np.int16)


def holding_dtype(x: Expr) -> DType:
    """A dtype that holds every value of `x`. Bytes less their zero point take 16 bits, whatever their dtype."""
    source, zero_point = x, None
    if is_call(x, "subtract") and is_integer(x.dtype):
        source, zero_point = x.args[0], concrete(x.args[1])
        if zero_point is None or not (np.abs(zero_point.astype(float)) <= 255).all():
            return compute_dtype(x.dtype)
    widened = is_call(source, "cast") and is_integer(source.args[0].dtype) and source.args[0].dtype.itemsize == 1
    return _INT16 if widened and x.dtype.kind == "i" and x.dtype.itemsize > 2 else compute_dtype(x.dtype)


def packed(lowering: Lowering, user: Call, weight: Expr, arrange: Callable[[View], View], reused: bool) -> Formula:
    """`weight`, arranged so that its last axis is contiguous.

    Constants are rearranged now, and quantised ones stay as they are: the loop dequantises them.
    Other values are copied at run time, if they are `reused` enough for that to pay.
    """
    formula = lowering.formula(weight).map(arrange)
    if all(view.buffer.home == "weights" for view in formula.views):
        return formula.map(lambda view: View.of(view.contents(), view.buffer.name).broadcast(view.shape))
    view = formula.views[0]
    if not reused or (not formula.steps and view.strides[-1] == 1):
        return formula
    copy = scratch(view.shape, holding_dtype(weight))
    if copy.size:
        with lowering.program.block(*formula.steps, user, label="pack") as block:
            write_formula(block, formula, copy)
    return Formula.of(copy)


def product(
    call: Call,
    shape: Sizes,
    depth: Sizes,
    operands: Sequence[Formula],
    bias: View | None,
    arrange: Callable[[View], View],
    order: Sequence[int] | None = None,
) -> Accumulation:
    dtype = compute_dtype(call.dtype)
    initial = (bias or View.of(np.zeros((), dtype))).broadcast(shape)
    step = functools.partial(scalars.apply, "multiply_add", dtype)
    return Accumulation(call, shape, depth, operands, initial, step, dtype, arrange, order)


@emits("matmul", "linear")
def _matmul(lowering: Lowering, call: Call, a: Expr, b: Expr, bias: Expr | None = None) -> Accumulation:
    is_linear = call.op.name == "linear"
    *a_batch, rows, depth = static_shape(a) if a.rank > 1 else (1, *static_shape(a))
    b_shape = static_shape(b)[::-1] if is_linear else static_shape(b) if b.rank > 1 else (depth, 1)
    shape = (*np.broadcast_shapes(tuple(a_batch), b_shape[:-2]), rows, b_shape[-1])
    joint, rank = (*shape, depth), len(shape)
    if lowering.is_stored(a):
        left = lowering.view(a)
    else:
        lowering.assign(a, left := scratch(static_shape(a), holding_dtype(a)))
    left = left.reshaped((*a_batch, rows, depth)).spread([*range(rank - 2 - len(a_batch), rank - 1), rank], joint)
    right = packed(
        lowering, call, b, lambda view: view.transposed([1, 0]) if is_linear else view.reshaped(b_shape), rows > 1
    )
    right = right.map(lambda view: view.spread([*range(rank - len(b_shape), rank - 2), rank, rank - 1], joint))
    initial = lowering.view(bias) if bias else None
    return product(call, shape, (depth,), [Formula.of(left), right], initial, lambda view: view.reshaped(shape))
