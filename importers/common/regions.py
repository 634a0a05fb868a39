"""Pooling over regions of an image. A region is its left, top, right and bottom, before `spatial_scale`."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

from span import ops
from span.ir.dtypes import FLOAT32, INT64
from span.ir.expr import Expr, const
from span.ops.elementwise import widen
from span.ops.quantization import round_ties
from span.ops.shapes import Size, along_axis, index_scalar


def joined(count: Size, part: Callable[[Expr], Expr], empty: Expr) -> Expr:
    """`part(index)` for each index, joined along the first axis."""
    if count == 1:
        return part(const(0))
    _, parts = ops.while_loop(
        lambda index, _: ops.less(index, count),
        lambda index, parts: [index + 1, ops.sequence_insert(parts, part(index))],
        [const(0), ops.sequence_reserve(const(0), dtype=empty.dtype)],
    )
    return ops.sequence_concat(parts, empty, axis=0)


def _per_region(x: Expr, regions: Expr, bins: Sequence[int], pool: Callable[[Expr], Expr]) -> Expr:
    count, shape = ops.size(regions, 0), [ops.size(x, 1), *bins]
    pooled = joined(count, lambda index: ops.expand_dims(pool(index), axes=[0]), ops.full([0, *shape], 0, x.dtype))
    return ops.reshape(pooled, [count, *shape])


def roi_align(
    x: Expr,
    regions: Expr,
    images: Expr,
    size: Sequence[int],
    *,
    spatial_scale: float,
    sampling_ratio: int,
    half_pixel: bool,
    largest: bool = False,
) -> Expr:
    """Each bin's mean of bilinear samples, or with `largest` the largest of their weighted neighbours."""
    shift = 0.5 if half_pixel else 0.0
    combine, reduce = (ops.maximum, ops.reduce_max) if largest else (ops.add, ops.reduce_mean)
    corners = widen(regions) * spatial_scale - shift

    def taps(start: Expr, end: Expr, bins: int, length: Size) -> list[tuple[Expr, Expr]]:
        """The (bins, samples) indices and weights of the neighbours below and above on one axis."""
        step = (end - start if shift else ops.maximum(end - start, 1)) / bins
        samples = index_scalar(sampling_ratio) if sampling_ratio > 0 else ops.cast(ops.ceil(step), INT64)
        taken = ops.maximum(samples, 1)
        within = (ops.cast(ops.iota(taken), step.dtype) + 0.5) * step / ops.cast(taken, step.dtype)
        at = along_axis(start + ops.cast(ops.iota(bins), step.dtype) * step, 0, 2) + within
        edge = ops.cast(index_scalar(length), step.dtype)
        near = ops.logical_and(ops.greater_equal(at, -1), ops.less_equal(at, edge))
        counts = ops.cast(ops.logical_and(near, ops.greater(samples, 0)), step.dtype)
        at = ops.clip(at, 0, edge - 1)
        low, fraction = ops.cast(at, INT64), at - ops.floor(at)
        return [(low, (1 - fraction) * counts), (ops.minimum(low + 1, length - 1), fraction * counts)]

    def pool(index: Expr) -> Expr:
        image, box = ops.select(x, 0, ops.select(images, 0, index)), ops.select(corners, 0, index)
        left, top, right, bottom = (ops.select(box, 0, at) for at in range(4))
        rows, columns = (
            taps(top, bottom, size[0], ops.size(x, 2)),
            taps(left, right, size[1], ops.size(x, 3)),
        )
        terms = [
            widen(ops.gather(ops.gather(image, row, axis=1), column, axis=3))
            * (ops.expand_dims(high, axes=[2, 3]) * wide)
            for (row, high), (column, wide) in itertools.product(rows, columns)
        ]
        return ops.cast(reduce(functools.reduce(combine, terms), axes=[2, 4]), x.dtype)

    return _per_region(x, regions, size, pool)


def roi_pool(x: Expr, regions: Expr, size: Sequence[int], *, spatial_scale: float) -> Expr:
    """Each bin's largest pixel. Here a region starts with the index of its image."""

    def along(values: Expr, axis: int, start: Expr, end: Expr) -> Expr:
        bins = size[axis - 1]
        edges = ops.cast(ops.iota(bins + 1), FLOAT32) * (ops.maximum(end - start + 1, 1) / bins)
        first = along_axis(ops.floor(ops.slice_axis(edges, 0, 0, -1)) + start, 0, 2)
        last = along_axis(ops.ceil(ops.slice_axis(edges, 0, 1)) + start, 0, 2)
        pixels = ops.cast(ops.iota(ops.size(values, axis)), FLOAT32)
        inside = ops.logical_and(ops.greater_equal(pixels, first), ops.less(pixels, last))
        rows = ops.expand_dims(ops.move_axis(values, axis, -1), axes=[-2])
        return ops.move_axis(ops.reduce_max(ops.where(inside, rows, -math.inf), axes=[-1]), -1, axis)

    def pool(index: Expr) -> Expr:
        region = ops.cast(ops.select(regions, 0, index), FLOAT32)
        left, top, right, bottom = (round_ties(ops.select(region, 0, at) * spatial_scale, "away") for at in range(1, 5))
        largest = along(along(ops.select(x, 0, ops.select(region, 0, 0)), 1, top, bottom), 2, left, right)
        return ops.where(ops.equal(largest, -math.inf), 0, largest)

    return _per_region(x, regions, size, pool)
