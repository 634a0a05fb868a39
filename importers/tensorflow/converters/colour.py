"""Colour spaces and adjustments, over a last axis of three channels."""

from importers.tensorflow.converters.table import converter
from span import ops
from span.ir.expr import Expr, const


@converter("RGBToHSV")
def rgb_to_hsv(x: Expr) -> Expr:
    red, green, blue = (ops.select(x, -1, channel) for channel in range(3))
    value = ops.reduce_max(x, axes=[-1])
    spread = value - ops.reduce_min(x, axes=[-1])
    not_red = ops.where(ops.equal(green, value), (blue - red) / spread + 2, (red - green) / spread + 4)
    sixths = ops.where(ops.equal(red, value), (green - blue) / spread, not_red)
    hue = ops.where(ops.greater(spread, 0), sixths / 6 % 1, 0)
    return ops.stack([hue, ops.where(ops.greater(value, 0), spread / value, 0), value], -1)


@converter("HSVToRGB")
def hsv_to_rgb(x: Expr) -> Expr:
    hue, saturation, value = ops.split(x, 3, axis=-1)
    distances = ops.abs(hue * 6 - const([3, 2, 4], x.dtype))
    pure = ops.clip(distances * const([1, -1, -1], x.dtype) + const([-1, 2, 2], x.dtype), 0, 1)
    return (1 - saturation + saturation * pure) * value


@converter("AdjustContrastv2")
def adjust_contrast(x: Expr, factor: Expr) -> Expr:
    mean = ops.reduce_mean(x, axes=[-3, -2], keepdims=True)
    return (x - mean) * ops.cast(factor, x.dtype) + mean
