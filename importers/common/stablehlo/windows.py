"""Reductions over sliding windows. Those that are a pooling or a running total come out as one."""

from collections.abc import Sequence
from typing import NamedTuple, cast

from importers.common.running_totals import running_total
from importers.common.stablehlo.bodies import Body, Traced
from importers.common.stablehlo.indexing import scatter as scatter_at
from importers.common.stablehlo.reductions import after_initial, combined, is_identity
from importers.common.stablehlo.shapes import at_least_zero, dim_of, pad, scalar
from span import ops
from span.ir.dims import provably_at_most, provably_equal
from span.ir.dtypes import is_float
from span.ir.expr import Call, Expr, const
from span.ir.op import Op
from span.ops.shapes import Size, size_product

_MOST_POOLED_AXES = 3


class _Slide(NamedTuple):
    """How the window moves along one axis. By default it leaves the axis alone."""

    size: Size = 1
    stride: Size = 1
    dilation: Size = 1
    low: Size = 0
    high: Size = 0


def reduce_window(
    inputs: Sequence[Expr],
    init_values: Sequence[Expr],
    *,
    window_dimensions: Sequence[Size],
    window_strides: Sequence[Size] = (),
    base_dilations: Sequence[Size] = (),
    window_dilations: Sequence[Size] = (),
    padding: Sequence[Sequence[Size]] = (),
    body: Body,
) -> list[Expr]:
    """In general a window is reduced one axis at a time. Taking the last first keeps its elements in order."""
    traced, ones = Traced(body, [*inputs, *inputs]), [1] * inputs[0].rank
    lows, highs = ([pair[side] for pair in padding] or [0] * len(ones) for side in (0, 1))
    slides = list(map(_Slide, window_dimensions, window_strides or ones, window_dilations or ones, lows, highs))
    gaps = [step - 1 for step in base_dilations]
    op = traced.only_op if not any(gaps) and is_identity(init_values[0], traced.only_op) else None
    if familiar := _running(inputs[0], op, slides) or _pooled(inputs[0], op, slides):
        return [familiar]
    values = [
        pad(x, value, edge_padding_low=lows, edge_padding_high=highs, interior_padding=gaps)
        for x, value in zip(inputs, init_values, strict=True)
    ]
    for axis, (size, stride, dilation, _, _) in reversed(list(enumerate(slides))):
        if (size, stride) != (1, 1):
            count = at_least_zero((ops.size(values[0], axis) - (size - 1) * dilation - 1) // stride + 1)
            taps = ops.expand_dims(ops.iota(count) * stride, axes=[1]) + ops.iota(size) * dilation
            values = combined([ops.gather(x, taps, axis=axis) for x in values], [axis + 1], traced)
    return after_initial(init_values, values, traced)


def _running(x: Expr, op: Op[...] | None, slides: Sequence[_Slide]) -> Expr | None:
    """A window as long as its axis, which starts with one element inside."""
    moving = [axis for axis, slide in enumerate(slides) if slide != _Slide()]
    if len(moving) != 1 or op not in (ops.add, ops.multiply):
        return None
    length, (size, stride, dilation, low, high) = x.shape[moving[0]], map(dim_of, slides[moving[0]])
    if (stride, dilation) != (1, 1) or not provably_equal(size, length) or {low, high} != {0, length - 1}:
        return None
    return running_total(x, moving[0], product=op is ops.multiply, reverse=low == 0)


def _pooled(x: Expr, op: Op[...] | None, slides: Sequence[_Slide]) -> Expr | None:
    """A window that leaves a batch and the channels alone."""
    if op not in (ops.add, ops.maximum) or not is_float(x.dtype) or not 1 <= x.rank - 2 <= _MOST_POOLED_AXES:
        return None
    last = slides[-1] == _Slide()
    if slides[0] != _Slide() or not (last or slides[1] == _Slide()):
        return None
    spatial = range(1, x.rank - 1) if last else range(2, x.rank)
    if not all(_is_plain(slides[axis], x, axis) for axis in spatial):
        return None
    window, strides, dilations, lows, highs = zip(*(slides[axis] for axis in spatial), strict=True)
    geometry = {"window": window, "strides": strides, "dilations": dilations, "channels_last": last}
    pool, extra = (ops.max_pool, {}) if op is ops.maximum else (ops.avg_pool, {"divisor": 1.0})
    return Call(pool, [x], {**geometry, **extra, "padding": list(zip(lows, highs, strict=True))})


def _is_plain(slide: _Slide, x: Expr, axis: int) -> bool:
    """Whether it is fixed, fits, and is padded by less than a window."""
    if any(isinstance(number, Expr) for number in slide):
        return False
    size, _, dilation, low, high = cast(Sequence[int], slide)
    fits = not provably_at_most(x.shape[axis] + low + high, (size - 1) * dilation)
    return fits and 0 <= min(low, high) <= max(low, high) < size


def select_and_scatter(
    operand: Expr,
    source: Expr,
    init_value: Expr,
    *,
    window_dimensions: Sequence[Size] = (),
    window_strides: Sequence[Size] = (),
    padding: Sequence[Sequence[Size]] = (),
    select: Body,
    scatter: Body,
) -> Expr:
    """Each window picks a position in the flattened operand. Padding has the position -1, and is never picked."""
    shape = ops.sizes(operand)
    count = size_product(shape)

    def pick(arguments: Sequence[Expr]) -> list[Expr]:
        value, position, other, other_position = arguments
        wins = ops.logical_and(ops.greater_equal(position, 0), select([value, other])[0])
        stays = ops.logical_or(wins, ops.less(other_position, 0))
        return [ops.where(stays, value, other), ops.where(stays, position, other_position)]

    _, picked = reduce_window(
        [operand, ops.reshape(ops.iota(count), shape)],
        [const(0, operand.dtype), const(-1)],
        window_dimensions=window_dimensions or [1] * operand.rank,
        window_strides=window_strides,
        padding=padding,
        body=pick,
    )
    (flat,) = scatter_at(
        [ops.broadcast_to(scalar(init_value), [count])],
        picked,
        [source],
        update_window_dims=(),
        inserted_window_dims=[0],
        scatter_dims_to_operand_dims=[0],
        index_vector_dim=picked.rank,
        update_computation=scatter,
    )
    return ops.reshape(flat, shape)
