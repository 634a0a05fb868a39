"""Operators on boxes: pooling over regions, and suppressing overlaps."""

import math
from collections.abc import Sequence
from typing import Any

from importers.common import regions as pooling
from importers.onnx.converters.operands import choice, is_given, scalar
from importers.onnx.table import converter
from span import ops
from span.ir.dtypes import INT64
from span.ir.expr import Expr, const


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

    return pooling.joined(ops.size(scores, 0) * classes, of_one_class, ops.full([0, 3], 0, INT64))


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
    modes = {"half_pixel": True, "output_half_pixel": False}
    return pooling.roi_align(
        x,
        regions,
        images,
        [output_height, output_width],
        spatial_scale=spatial_scale,
        sampling_ratio=sampling_ratio,
        half_pixel=choice("coordinate_transformation_mode", coordinate_transformation_mode, modes),
        largest=choice("mode", mode, {"avg": False, "max": True}),
    )


@converter("MaxRoiPool", since=1)
def max_roi_pool(x: Expr, regions: Expr, *, pooled_shape: Sequence[int], spatial_scale: float = 1.0) -> Expr:
    return pooling.roi_pool(x, regions, pooled_shape, spatial_scale=spatial_scale)
