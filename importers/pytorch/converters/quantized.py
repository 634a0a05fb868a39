"""Dynamically quantised layers, whose weights are stored narrow while their inputs and results are floats."""

from importers.pytorch.table import aten
from span import ops
from span.ir.dtypes import FLOAT32, FLOAT64, INT32
from span.ir.expr import Expr

# fbgemm keeps a scale at least this large, so that its reciprocal fits float16.
_LEAST_SCALE = 6.1e-5


@aten("quantized::linear_dynamic_fp16")
def half_linear(x: Expr, W_prepack: list[Expr]) -> Expr:
    """The packed parameters are the weight, and the bias if there is one."""
    return ops.linear(x, *W_prepack)


@aten("quantized::linear_dynamic")
def dynamic_linear(x: Expr, W_prepack: list[Expr], reduce_range: bool = False) -> Expr:
    """The input is quantised over its own range, widened to hold zero, as fbgemm does it.

    The packed parameters are the weight, its scales and zero points, and the bias if there is one.
    """
    stored, weight_scales, weight_zero_points, *bias = W_prepack
    levels = 127 if reduce_range else 255
    low, high = ops.minimum(ops.reduce_min(x), 0), ops.maximum(ops.reduce_max(x), 0)
    step = (ops.cast(high, FLOAT64) - ops.cast(low, FLOAT64)) / levels
    step = ops.where(ops.equal(step, 0), 0.1, step)
    zero_point = ops.cast(ops.clip(ops.round(-ops.cast(low, FLOAT64) / step), 0, levels), FLOAT32)
    scale = ops.cast(ops.maximum(step, _LEAST_SCALE), FLOAT32)
    steps = ops.cast(ops.clip(ops.round(x * (1 / scale) + zero_point), 0, 255) - zero_point, INT32)
    weight = ops.cast(stored, INT32) - ops.expand_dims(weight_zero_points, axes=[1])
    product = ops.cast(ops.linear(steps, weight), FLOAT32) * (scale * weight_scales)
    return product + bias[0] if bias else product
