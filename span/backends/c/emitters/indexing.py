"""Reading and writing at positions that are computed at run time. One out of range ends the run with a status."""

from collections.abc import Sequence

from span.backends.c import scalars
from span.backends.c.blocks import Block, Index
from span.backends.c.emitters.table import emits
from span.backends.c.formulas import Formula
from span.backends.c.lowering import Lowering
from span.backends.c.views import View, static_shape
from span.errors import TargetError
from span.ir.dtypes import BOOL
from span.ir.expr import Call, Expr

_COMBINERS = {"add": "add", "multiply": "multiply", "max": "maximum", "min": "minimum"}
_BOOL_COMBINERS = {"add": "logical_or", "multiply": "logical_and", "max": "logical_or", "min": "logical_and"}


def _position(block: Block, call: Call, indices: View, at: Index, axis: int) -> str:
    size = static_shape(call.args[0])[axis]
    checked = scalars.apply("position", indices.dtype, block.load(indices, at), str(size))
    position = block.declare("const ptrdiff_t", checked)
    if not block.ranges[call.args[1]].within(-size, size - 1):
        block.fail_if(f"{position} < 0", f"{call.op.name} got an index out of range for axis {axis}, of size {size}")
    return position


def _coordinates(block: Block, call: Call, indices: View, at: Index, first_axis: int) -> list[str]:
    return [_position(block, call, indices, [*at, str(k)], first_axis + k) for k in range(indices.shape[-1])]


def _element(block: Block, call: Call, indices: View, at: Index, axis: int) -> list[str]:
    shape = static_shape(call.args[0])
    if any(size > shape[other] for other, size in enumerate(indices.shape) if other != axis):
        raise TargetError(f"indices of shape {indices.shape} reach beyond data of shape {shape}")
    return [*at[:axis], _position(block, call, indices, at, axis), *at[axis + 1 :]]


@emits("gather")
def _gather(lowering: Lowering, call: Call, x: Expr, indices: Expr, *, axis: int) -> View:
    chosen, size = lowering.view(indices), static_shape(x)[axis]
    if chosen.buffer.home == "weights" and chosen.size == 1 and -size <= (index := chosen.contents().item()) < size:
        source = lowering.view(x)
        lowering.program.remark(call)
        return source.sliced(axis, range(index % size, index % size + 1)).reshaped(static_shape(call))
    # Only the rows that are chosen of a quantised table are dequantised, by blocks if it has them.
    finer = lowering.unreshaped(x)
    x = finer if finer.shape[: axis + 1] == x.shape[: axis + 1] else x
    rows = lowering.formula(x) if chosen.size <= size else Formula.of(lowering.view(x))
    result = lowering.result(call)
    lead, row = result.shape[: axis + indices.rank], static_shape(x)[axis + 1 :]
    with lowering.program.block(call, *rows.steps) as block, block.loops(lead) as outer:
        position = _position(block, call, chosen, outer[axis:], axis)
        with block.loops(row) as inner:
            block.store(
                result.reshaped(lead + row), outer + inner, rows.value(block, [*outer[:axis], position, *inner])
            )
    return result


@emits("gather_elements")
def _gather_elements(lowering: Lowering, call: Call, x: Expr, indices: Expr, *, axis: int) -> View:
    source, chosen, result = lowering.view(x), lowering.view(indices), lowering.result(call)
    with lowering.program.block(call) as block, block.loops(result.shape) as index:
        block.store(result, index, block.load(source, _element(block, call, chosen, index, axis)))
    return result


@emits("gather_nd")
def _gather_nd(lowering: Lowering, call: Call, x: Expr, indices: Expr, *, batch_dims: int) -> View:
    source, chosen, result = lowering.view(x), lowering.view(indices), lowering.result(call)
    with lowering.program.block(call) as block, block.loops(chosen.shape[:-1]) as outer:
        coordinates = _coordinates(block, call, chosen, outer, batch_dims)
        with block.loops(result.shape[len(outer) :]) as inner:
            block.store(result, outer + inner, block.load(source, outer[:batch_dims] + coordinates + inner))
    return result


@emits("scatter_elements", "scatter_nd")
def _scatter(
    lowering: Lowering, call: Call, x: Expr, indices: Expr, updates: Expr, *, combine: str, axis: int | None = None
) -> View:
    chosen, source, result = lowering.view(indices), lowering.view(updates), lowering.result(call)
    lowering.assign(x, result, call)
    if not source.size:
        return result
    lead = chosen.shape[:-1] if axis is None else chosen.shape
    with lowering.program.block(call) as block, block.loops(lead) as outer:
        at = _coordinates(block, call, chosen, outer, 0) if axis is None else _element(block, call, chosen, outer, axis)
        with block.loops(source.shape[len(lead) :]) as inner:
            _update(block, result, at + inner, block.load(source, outer + inner), combine)
    return result


def _update(block: Block, view: View, index: Sequence[str], value: str, combine: str) -> None:
    if combine != "replace":
        name = (_BOOL_COMBINERS if view.dtype == BOOL else _COMBINERS)[combine]
        value = scalars.apply(name, view.dtype, block.load(view, index), value)
    block.store(view, index, value)
