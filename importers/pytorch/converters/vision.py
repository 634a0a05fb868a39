"""torchvision's operators."""

import math

import numpy as np

from importers.common import regions
from importers.common.grid_sampling import deformable_conv
from importers.common.nodes import Unsupported
from importers.pytorch.nodes import TorchNode
from importers.pytorch.promotion import as_tensor
from importers.pytorch.table import aten
from span import ops
from span.ir.dtypes import INT64
from span.ir.expr import Expr, const
from span.ops.elementwise import widen
from span.ops.shapes import index_scalar


@aten("torchvision::nms")
def suppress_overlaps(boxes: Expr, scores: Expr, iou_threshold: float) -> Expr:
    """Here a box that is inside out overlaps nothing, no score is too low, and NaN is the best."""
    low, high = ops.split(widen(boxes), 2, axis=1)
    corners = ops.concat([low, ops.maximum(low, high)], 1)
    dtype, scores = corners.dtype, ops.cast(scores, corners.dtype)
    ranks = ops.where(ops.is_nan(scores), math.inf, ops.maximum(scores, float(np.finfo(dtype).min)))
    # torchvision compares in float64, so the threshold may not be rounded up.
    limit = np.asarray(iou_threshold, dtype)
    limit = np.nextafter(limit, -np.inf, dtype=dtype) if float(limit) > iou_threshold else limit
    count = index_scalar(ops.size(scores, 0))
    return ops.non_max_suppression(corners, ranks, count, const(limit), as_tensor(-math.inf, dtype))


@aten("torchvision::roi_align")
def roi_align(
    x: Expr, rois: Expr, spatial_scale: float, pooled_height: int, pooled_width: int, sampling_ratio: int, aligned: bool
) -> Expr:
    boxes, images = ops.slice_axis(rois, 1, 1), ops.cast(ops.select(rois, 1, 0), INT64)
    size = [pooled_height, pooled_width]
    return regions.roi_align(
        x, boxes, images, size, spatial_scale=spatial_scale, sampling_ratio=sampling_ratio, half_pixel=aligned
    )


@aten("torchvision::roi_pool")
def roi_pool(
    x: Expr, rois: Expr, spatial_scale: float, pooled_height: int, pooled_width: int, *, node: TorchNode
) -> list[Expr | None]:
    if node.result_is_used(1):
        raise Unsupported("the positions of its maxima are not supported")
    return [regions.roi_pool(x, rois, [pooled_height, pooled_width], spatial_scale=spatial_scale), None]


@aten("torchvision::deform_conv2d")
def deform_conv2d(
    x: Expr,
    weight: Expr,
    offset: Expr,
    mask: Expr,
    bias: Expr,
    stride_h: int,
    stride_w: int,
    pad_h: int,
    pad_w: int,
    dilation_h: int,
    dilation_w: int,
    groups: int,
    offset_groups: int,
    use_mask: bool,
) -> Expr:
    return deformable_conv(
        x,
        weight,
        offset,
        bias,
        mask if use_mask else None,
        strides=[stride_h, stride_w],
        dilations=[dilation_h, dilation_w],
        padding=[pad_h, pad_w],
        groups=groups,
        offset_groups=offset_groups,
    )
