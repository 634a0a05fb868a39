"""Reductions, running totals and ranking."""

import functools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from span.backends.c import scalars
from span.backends.c.element_types import value_type
from span.backends.c.emitters.table import emits
from span.backends.c.formulas import Formula
from span.backends.c.lowering import Lowering, scratch
from span.backends.c.tiling.accumulations import Accumulation
from span.backends.c.tiling.nest import write_accumulation
from span.backends.c.tiling.vectors import LANES
from span.backends.c.views import Value, View, merged, static_shape
from span.errors import TargetError
from span.ir.dtypes import FLOAT64, INT64, DType, compute_dtype, is_float
from span.ir.expr import Call, Expr, unpack
from span.ops.reductions import value_range

_COMBINERS = {"reduce_sum": "add", "reduce_prod": "multiply", "reduce_max": "maximum", "reduce_min": "minimum"}
# A shorter run is not worth a second pass over its lanes.
_SHORTEST_SPLIT = 8 * LANES


def identity(combiner: str, dtype: DType) -> View:
    """The total of nothing."""
    if combiner in ("add", "multiply"):
        return View.of(np.array(combiner == "multiply", dtype))
    return View.of(np.array(value_range(dtype)[combiner == "minimum"], dtype))


@emits(*_COMBINERS)
def _reduce(lowering: Lowering, call: Call, x: Expr, *, axes: Sequence[int], keepdims: bool) -> Accumulation:
    combiner, sizes = _COMBINERS[call.op.name], static_shape(x)
    is_real_sum = combiner == "add" and is_float(x.dtype)
    dtype = FLOAT64 if is_real_sum else compute_dtype(lowering.program.ranges.in_variable(call))
    formula = lowering.formula(x)
    order = lowering.order(x) or range(x.rank)
    kept, reduced = [a for a in order if a not in axes], [a for a in order if a in axes]
    shape, depth = tuple(sizes[axis] for axis in kept), tuple(sizes[axis] for axis in reduced)
    formula = formula.map(lambda view: view.transposed(kept + reduced))
    step = functools.partial(scalars.apply, combiner, dtype)

    def arrange(view: View) -> View:
        return view.reshaped([1 if a in axes else n for a, n in enumerate(sizes)]).transposed(order).reshaped(shape)

    stored_order = order if keepdims else [sorted(kept).index(axis) for axis in kept]
    initial = identity(combiner, dtype).broadcast(shape)
    return _by_lanes(lowering, Accumulation(call, shape, depth, [formula], initial, step, dtype, arrange, stored_order))


def _by_lanes(lowering: Lowering, sums: Accumulation) -> Accumulation:
    """With too few totals to fill a vector, each is first gathered as one for each lane."""
    *outer, run = merged(sums.depth, [view.strides[len(sums.shape) :] for view in sums.inner_views]) or (1,)
    if math.prod(sums.shape) >= LANES or run < _SHORTEST_SPLIT or run % LANES:
        return sums
    depth = (*outer, run // LANES)
    rank, shape = len(sums.shape), (*sums.shape, LANES)
    perm = [*range(rank), rank + len(depth), *range(rank, rank + len(depth))]
    operand = sums.operands[0].map(lambda view: view.reshaped((*sums.shape, *depth, LANES)).transposed(perm))
    partial = scratch(shape, sums.dtype)
    initial = sums.initial.spread(range(rank), shape)
    first = replace(sums, shape=shape, depth=depth, operands=[operand], initial=initial, arrange=lambda view: view)
    with lowering.program.block(*sums.exprs) as block:
        write_accumulation(block, first, Formula(sums.call, {}), partial)
    return replace(sums, depth=(LANES,), operands=[Formula.of(partial)])


@emits("argmax", "argmin")
def _position(lowering: Lowering, call: Call, x: Expr, *, axis: int, keepdims: bool) -> View:
    source, result = lowering.view(x).with_last(axis), lowering.result(call)
    *shape, length = source.shape
    if not length:
        raise TargetError(f"an empty axis has no {call.op.name}")
    with lowering.program.block(call) as block, block.loops(shape) as index:
        best = block.declare("ptrdiff_t", "0")
        with block.loop(length) as position:
            block.line(
                f"if ({beats(call, block.load(source, [*index, position]), block.load(source, [*index, best]))})"
                f" {best} = {position};"
            )
        block.store(result.reshaped(shape), index, best)
    return result


def beats(call: Call, value: str, best: str) -> str:
    """Whether `value` takes the place of the extreme so far. The first NaN is never beaten."""
    dtype = call.args[0].dtype
    if call.op.name != "argmin":
        return scalars.apply("above", dtype, value, best)
    return f"!{scalars.apply('is_nan', dtype, best)} && !{scalars.apply('greater_equal', dtype, value, best)}"


@emits("cumsum", "cumprod")
def _running_total(lowering: Lowering, call: Call, x: Expr, *, axis: int) -> View:
    source, result = lowering.view(x).with_last(axis), lowering.result(call)
    combiner = "add" if call.op.name == "cumsum" else "multiply"
    with lowering.program.block(call) as block, block.loops(source.shape[:-1]) as index:
        total = block.declare(value_type(x.dtype), block.load(identity(combiner, x.dtype), []))
        with block.loop(source.shape[-1]) as position:
            block.line(f"{total} = {scalars.apply(combiner, x.dtype, total, block.load(source, [*index, position]))};")
            block.store(result.with_last(axis), [*index, position], total)
    return result


@emits("top_k")
def _top_k(lowering: Lowering, call: Call, x: Expr, k: Expr, *, axis: int, largest: bool) -> Value:
    source, shape = lowering.view(x).with_last(axis), static_shape(unpack(call)[0])
    length, values, positions = source.shape[-1], scratch(shape, x.dtype), scratch(shape, INT64)
    if not values.size:
        return values, positions
    row, heap = scratch([length], compute_dtype(x.dtype)), scratch([length], INT64)
    with lowering.program.block(call) as block, block.loops(source.shape[:-1]) as index:
        with block.loop(length) as position:
            block.store(row, [position], block.load(source, [*index, position]))
        addresses = (block.address(view, written=True) for view in (row, heap))
        block.line(f"{scalars.apply('rank', x.dtype, *addresses, str(length), str(shape[axis]), str(int(largest)))};")
        with block.loop(shape[axis]) as place:
            position = block.let(INT64, block.load(heap.sliced(0, range(length)[::-1]), [place]))
            block.store(values.with_last(axis), [*index, place], block.load(row, [position]))
            block.store(positions.with_last(axis), [*index, place], position)
    return values, positions
