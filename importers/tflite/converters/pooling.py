"""Pooling and resizing."""

from typing import Any

from importers.common.image_resize import resize_image
from importers.common.nodes import Unsupported
from importers.tflite.converters.activations import fused, fused_bounds
from importers.tflite.converters.layers import window_padding
from importers.tflite.converters.table import converter, plain, quantized
from importers.tflite.nodes import Node, encoding_of
from span import ops
from span.ir.expr import Expr
from span.ops import quantized as q


def _geometry(
    *, padding: str, stride_h: int, stride_w: int, filter_height: int, filter_width: int, **unread: Any
) -> dict[str, Any]:
    if unread:
        raise Unsupported(f"its attribute {min(unread)!r} is not supported")
    return {
        "window": (filter_height, filter_width),
        "strides": (stride_h, stride_w),
        "padding": window_padding(padding),
    }


@plain("AVERAGE_POOL_2D", "MAX_POOL_2D")
def pool(x: Expr, *, fused_activation_function: str, node: Node, **window: Any) -> Expr:
    reduce = ops.max_pool if node.op_type == "MAX_POOL_2D" else ops.avg_pool
    return fused(reduce(x, **_geometry(**window), channels_last=True), fused_activation_function)


@plain("L2_POOL_2D")
def l2_pool(x: Expr, *, fused_activation_function: str, **window: Any) -> Expr:
    return fused(ops.sqrt(ops.avg_pool(x * x, **_geometry(**window), channels_last=True)), fused_activation_function)


@quantized("AVERAGE_POOL_2D")
def quantized_average_pool(x: Expr, *, fused_activation_function: str, node: Node, **window: Any) -> Expr:
    bounds = fused_bounds(node, fused_activation_function)
    return q.quantized_avg_pool(x, **_geometry(**window), input=encoding_of(node.output), bounds=bounds)


@quantized("MAX_POOL_2D")
def quantized_max_pool(x: Expr, *, fused_activation_function: str, node: Node, **window: Any) -> Expr:
    pooled = ops.max_pool(x, **_geometry(**window), channels_last=True)
    bounds = fused_bounds(node, fused_activation_function)
    return pooled if bounds is None else ops.clip(pooled, *bounds)


@converter("RESIZE_NEAREST_NEIGHBOR")
def resize_nearest(x: Expr, size: Expr, *, align_corners: bool = False, half_pixel_centers: bool = False) -> Expr:
    return resize_image(x, size, "nearest", align_corners=align_corners, half_pixel_centers=half_pixel_centers)


@plain("RESIZE_BILINEAR")
def resize_bilinear(x: Expr, size: Expr, *, align_corners: bool = False, half_pixel_centers: bool = False) -> Expr:
    return resize_image(x, size, "linear", align_corners=align_corners, half_pixel_centers=half_pixel_centers)


@quantized("RESIZE_BILINEAR")
def quantized_resize_bilinear(
    x: Expr, size: Expr, *, align_corners: bool = False, half_pixel_centers: bool = False, node: Node
) -> Expr:
    if align_corners and half_pixel_centers:
        raise ValueError("align_corners and half_pixel_centers exclude each other")
    if x.dtype.kind == "u":
        node.needs_floats()
    coordinates: Any = "align_corners" if align_corners else "half_pixel" if half_pixel_centers else "asymmetric"
    return q.quantized_resize(x, size, coordinates=coordinates, input=encoding_of(node.output))
