"""Reading a tensor at fractional positions, over any number of spatial axes."""

import functools
import itertools
from collections.abc import Sequence
from typing import Literal, TypeAlias

from span import ops
from span.ir.dtypes import INT64, DType
from span.ir.expr import Expr
from span.ops.elementwise import widen
from span.ops.resampling import Interpolation, cubic_weight
from span.ops.shapes import Size, along_axis, index_scalar, size_product

Outside: TypeAlias = Literal["zeros", "border", "reflection"]
_CUBIC_COEFFICIENT = -0.75


def grid_sample(x: Expr, grid: Expr, *, mode: Interpolation, outside: Outside, align_corners: bool) -> Expr:
    """`x` is (batch, channels, *spatial). `grid` is (batch, *outputs, axes): from -1 to 1, the last axis first."""
    count = x.rank - 2
    if grid.rank != x.rank or (isinstance(grid.shape[-1], int) and grid.shape[-1] != count):
        raise ValueError(f"{grid.type} is not a grid over {count} spatial axes")
    wide, grid = widen(x), widen(grid)
    positions = []
    for axis in range(count):
        length = _real(ops.size(x, 2 + axis), grid.dtype)
        shifted = ops.select(grid, -1, count - 1 - axis) + 1
        position = shifted / 2 * (length - 1) if align_corners else (shifted * length - 1) / 2
        # A cubic filter keeps its place, and only its taps are brought inside.
        positions.append(position if mode == "cubic" else _brought_inside(position, length, outside, align_corners))
    return ops.cast(sample_points(wide, positions, mode, outside, align_corners), x.dtype)


def sample_points(
    x: Expr, positions: Sequence[Expr], mode: Interpolation, outside: Outside = "zeros", align_corners: bool = False
) -> Expr:
    """Gives (batch, channels, *outputs), from a (batch, *outputs) tensor of pixel positions for each spatial axis."""
    source = ops.move_axis(x, 1, -1)
    per_axis = []
    for axis, position in enumerate(positions):
        length = _real(ops.size(x, 2 + axis), position.dtype)
        taps = []
        for place, weight in _taps(position, mode):
            place = _brought_inside(place, length, outside, align_corners) if mode == "cubic" else place
            inside = ops.logical_and(ops.greater_equal(place, 0), ops.less(place, length))
            taps.append((ops.cast(ops.where(inside, place, 0), INT64), inside, weight))
        per_axis.append(taps)
    terms = []
    for corner in itertools.product(*per_axis):
        indices, insides, weights = zip(*corner, strict=True)
        values: Expr = ops.gather_nd(source, ops.stack(indices, -1), batch_dims=1)
        values = ops.where(ops.expand_dims(functools.reduce(ops.logical_and, insides), axes=[-1]), values, 0)
        if mode != "nearest":
            weight = ops.expand_dims(functools.reduce(ops.multiply, weights), axes=[-1])
            values = values * ops.cast(weight, x.dtype)
        terms.append(values)
    return ops.move_axis(functools.reduce(ops.add, terms), -1, 1)


def deformable_conv(
    x: Expr,
    weight: Expr,
    offset: Expr,
    bias: Expr | None,
    mask: Expr | None,
    *,
    strides: Sequence[int],
    dilations: Sequence[int],
    padding: Sequence[int],
    groups: int,
    offset_groups: int,
) -> Expr:
    """Samples every tap at its shifted place; what is left is a convolution with a window of one.

    `padding` is what comes before each spatial axis. The offsets' shape tells the rest.
    """
    batch, channels, *spatial = ops.sizes(x)
    count, window, outputs = len(spatial), ops.sizes(weight)[2:], ops.sizes(offset)[2:]
    shifts = ops.reshape(widen(offset), [batch * offset_groups, *window, count, *outputs])
    positions = []
    per_axis = zip(dilations, strides, padding, strict=True)
    for axis, (dilation, stride, before) in enumerate(per_axis):
        taps = along_axis(ops.iota(window[axis]) * dilation, axis, 2 * count)
        places = taps + along_axis(ops.iota(outputs[axis]) * stride - before, count + axis, 2 * count)
        positions.append(ops.select(shifts, 1 + count, axis) + ops.cast(places, shifts.dtype))
    grouped = ops.reshape(widen(x), [batch * offset_groups, channels // offset_groups, *spatial])
    sampled = ops.cast(sample_points(grouped, positions, "linear"), x.dtype)
    if mask is not None:
        sampled = sampled * ops.reshape(mask, [batch * offset_groups, 1, *window, *outputs])
    columns = ops.reshape(sampled, [batch, channels * size_product(window), *outputs])
    return ops.conv(columns, ops.reshape(weight, [ops.size(weight, 0), -1, *[1] * count]), bias, groups=groups)


def affine_grid(theta: Expr, sizes: Sequence[Size], *, align_corners: bool) -> Expr:
    """The grid over these spatial `sizes` for a batch of (axes, axes + 1) matrices."""
    wide, count = widen(theta), len(sizes)

    def column(index: int) -> Expr:
        return ops.expand_dims(ops.select(wide, 2, index), axes=range(1, 1 + count))

    grid = column(count)
    for axis, size in enumerate(sizes):
        steps, length = ops.cast(ops.iota(size), wide.dtype), _real(size, wide.dtype)
        line = steps * 2 / ops.maximum(length - 1, 1) - 1 if align_corners else (steps * 2 + 1) / length - 1
        grid = grid + along_axis(line, axis, count + 1) * column(count - 1 - axis)
    return ops.cast(grid, theta.dtype)


def _real(size: Size, dtype: DType) -> Expr:
    return ops.cast(index_scalar(size), dtype)


def _taps(position: Expr, mode: Interpolation) -> list[tuple[Expr, Expr | None]]:
    if mode == "nearest":
        return [(ops.round(position), None)]
    base = ops.floor(position)
    fraction = position - base
    if mode == "linear":
        return [(base, 1 - fraction), (base + 1, fraction)]
    return [(base + tap, cubic_weight(fraction - tap, _CUBIC_COEFFICIENT)) for tap in (-1, 0, 1, 2)]


def _brought_inside(position: Expr, length: Expr, outside: Outside, align_corners: bool) -> Expr:
    if outside == "zeros":
        return position
    if outside == "reflection":
        low, extent = (0.0, ops.maximum(length - 1, 1)) if align_corners else (-0.5, length)
        position = extent - ops.abs((position - low) % (extent * 2) - extent) + low
    return ops.clip(position, 0, length - 1)
