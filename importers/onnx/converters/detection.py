"""Operators on boxes: pooling over regions, and suppressing overlaps."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from importers.onnx.converters.operands import choice, is_given, scalar
from importers.onnx.converters.sequences import empty_sequence
from importers.onnx.table import converter
from span import ops
from span.ir.dtypes import FLOAT32, INT64
from span.ir.expr import Expr, const
from span.ops.elementwise import widen
from span.ops.quantization import round_ties
from span.ops.shapes import Size, along_axis, index_scalar


def _joined(count: Size, part: Callable[[Expr], Expr], empty: Expr) -> Expr:
    """`part(index)` for each index, joined along the first axis."""
    if count == 1:
        return part(const(0))
    _, parts = ops.while_loop(
        lambda index, _: ops.less(index, count),
        lambda index, parts: [index + 1, ops.sequence_insert(parts, part(index))],
        [const(0), empty_sequence(empty.dtype)],
    )
    return ops.sequence_concat(parts, empty, axis=0)


def _per_region(x: Expr, regions: Expr, bins: Sequence[int], pool: Callable[[Expr], Expr]) -> Expr:
    count, shape = ops.size(regions, 0), [ops.size(x, 1), *bins]
    pooled = _joined(count, lambda index: ops.expand_dims(pool(index), axes=[0]), ops.full([0, *shape], 0, x.dtype))
    return ops.reshape(pooled, [count, *shape])


@converter("NonMaxSuppression", since=10)
def non_max_suppression(
    boxes: Expr,
    scores: Expr,
    limit: Expr | None = None,
    max_overlap: Expr | None = None,
    min_score: Expr | None = None,
    *,
    center_point_box: int = 0,
) -> Expr:
    settings = [
        scalar(given) if given is not None and is_given(given) else const(default)
        for given, default in ((limit, 0), (max_overlap, 0.0), (min_score, -math.inf))
    ]
    if center_point_box:
        centre, extent = ops.split(boxes, 2, axis=2)
        boxes = ops.concat([centre - extent / 2, centre + extent / 2], axis=2)
    classes = ops.size(scores, 1)

    def of_one_class(index: Expr) -> Expr:
        image, label = index // classes, index % classes
        kept = ops.non_max_suppression(
            ops.select(boxes, 0, image), ops.select(ops.select(scores, 0, image), 0, label), *settings
        )
        return ops.stack([*(ops.broadcast_to(value, ops.shape_of(kept)) for value in (image, label)), kept], axis=1)

    return _joined(ops.size(scores, 0) * classes, of_one_class, ops.full([0, 3], 0, INT64))


@converter("RoiAlign", since=10)
def roi_align_unshifted(*operands: Expr, **attrs: Any) -> Expr:
    return roi_align(*operands, **{"coordinate_transformation_mode": "output_half_pixel", **attrs})


@converter("RoiAlign", since=16)
def roi_align(
    x: Expr,
    regions: Expr,
    images: Expr,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> Expr:
    shift = choice(
        "coordinate_transformation_mode", coordinate_transformation_mode, {"half_pixel": 0.5, "output_half_pixel": 0.0}
    )
    # In "max" mode, ONNX takes the largest of the four weighted neighbours rather than their sum.
    combine, reduce = choice("mode", mode, {"avg": (ops.add, ops.reduce_mean), "max": (ops.maximum, ops.reduce_max)})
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
            taps(top, bottom, output_height, ops.size(x, 2)),
            taps(left, right, output_width, ops.size(x, 3)),
        )
        terms = [
            widen(ops.gather(ops.gather(image, row, axis=1), column, axis=3))
            * (ops.expand_dims(high, axes=[2, 3]) * wide)
            for (row, high), (column, wide) in itertools.product(rows, columns)
        ]
        return ops.cast(reduce(functools.reduce(combine, terms), axes=[2, 4]), x.dtype)

    return _per_region(x, regions, [output_height, output_width], pool)


@converter("MaxRoiPool", since=1)
def max_roi_pool(x: Expr, regions: Expr, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0) -> Expr:
    def along(values: Expr, axis: int, start: Expr, end: Expr) -> Expr:
        bins = pooled_shape[axis - 1]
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

    return _per_region(x, regions, pooled_shape, pool)
