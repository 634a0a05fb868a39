"""Quantised operators. Like onnxruntime, they accumulate in int32 and rescale in float32."""

from typing import Any

import numpy as np
import onnx

from importers.onnx.converters.casts import converted
from importers.onnx.converters.convolution import conv
from importers.onnx.converters.kernel_windows import kernel_conv
from importers.onnx.converters.operands import is_known_to_be
from importers.onnx.graph import Node
from importers.onnx.table import converter
from importers.onnx.value_types import dtype_of
from span import ops
from span.ir.dtypes import FLOAT32, INT32, DType, is_float, is_integer
from span.ir.expr import Constant, Expr, const
from span.ops.shapes import along_axis

_UINT8: DType = np.dtype(np.uint8)


def per_tensor(parameter: Expr) -> Expr:
    """A scale or zero point of one element serves the whole tensor, whatever its rank."""
    return ops.reshape(parameter, []) if parameter.rank and all(dim == 1 for dim in parameter.shape) else parameter


def _zero_point(given: Expr | None, dtype: DType) -> Expr:
    return Constant(np.zeros((), dtype)) if given is None else per_tensor(given)


@converter("QuantizeLinear", since=10)
@converter("com.microsoft::QuantizeLinear", since=1)
def quantize_in_float32(x: Expr, scale: Expr, zero_point: Expr | None = None, **attrs: Any) -> Expr:
    """Before opset 23 nothing says in which type to divide, and onnxruntime widens."""
    return quantize(x, scale, zero_point, **{"precision": onnx.TensorProto.FLOAT, **attrs})


@converter("QuantizeLinear", since=23)
def quantize(
    x: Expr,
    scale: Expr,
    zero_point: Expr | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Expr:
    zero_point = _zero_point(zero_point, dtype_of(output_dtype) if output_dtype else _UINT8)
    divides_in_own_type = is_float(scale.dtype) and scale.dtype.itemsize > 1
    real = dtype_of(precision) if precision else scale.dtype if divides_in_own_type else FLOAT32
    x, scale = ops.cast(x, real), ops.cast(per_tensor(scale), real)
    if is_integer(zero_point.dtype):
        return ops.quantize(x, scale, zero_point, axis=axis, block_size=block_size)

    def spread(parameter: Expr) -> Expr:
        if block_size and parameter.rank:
            return ops.gather(parameter, ops.iota(ops.size(x, axis)) // block_size, axis=axis)
        return along_axis(parameter, axis, x.rank)

    # Narrow floats are not rounded to whole steps: the cast does all the rounding.
    return converted(x / spread(scale) + spread(ops.cast(zero_point, real)), zero_point.dtype, saturate)


@converter("DequantizeLinear", since=10)
@converter("com.microsoft::DequantizeLinear", since=1)
def dequantize(
    x: Expr, scale: Expr, zero_point: Expr | None = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Expr:
    dtype = dtype_of(output_dtype) if output_dtype else scale.dtype
    scale = per_tensor(scale if scale.dtype == dtype else ops.cast(scale, FLOAT32))
    return ops.cast(ops.dequantize(x, scale, _zero_point(zero_point, x.dtype), axis=axis, block_size=block_size), dtype)


@converter("DynamicQuantizeLinear", since=11)
def dynamic_quantize(x: Expr) -> list[Expr]:
    low, high = ops.minimum(ops.reduce_min(x), 0), ops.maximum(ops.reduce_max(x), 0)
    scale = ops.where(ops.equal(low, high), 1, (high - low) / 255)
    zero_point = ops.cast(ops.round(ops.clip(-low / scale, 0, 255)), _UINT8)
    return [ops.quantize(x, scale, zero_point), scale, zero_point]


def centred(x: Expr, zero_point: Expr | None, axis: int = -1) -> Expr:
    """`x - zero_point` as int32. A vector of zero points runs along `axis`."""
    wide = ops.cast(x, INT32)
    if zero_point is None or is_known_to_be(zero_point, 0):
        return wide
    return wide - lined_up(ops.cast(zero_point, INT32), axis, x.rank)


def lined_up(parameter: Expr, axis: int, rank: int) -> Expr:
    parameter = per_tensor(parameter)
    return along_axis(parameter, axis, rank) if parameter.rank == 1 else parameter


def requantized(total: Expr, multiplier: Expr, zero_point: Expr) -> Expr:
    return ops.quantize(ops.cast(total, FLOAT32) * multiplier, const(1.0), per_tensor(zero_point))


@converter("MatMulInteger", since=10)
def matmul_integer(a: Expr, b: Expr, a_zero_point: Expr | None = None, b_zero_point: Expr | None = None) -> Expr:
    return centred(a, a_zero_point, axis=-2) @ centred(b, b_zero_point)


@converter("QLinearMatMul", since=10)
def qlinear_matmul(
    a: Expr, a_scale: Expr, a_zero: Expr, b: Expr, b_scale: Expr, b_zero: Expr, y_scale: Expr, y_zero: Expr
) -> Expr:
    a_scale, b_scale, y_scale = (ops.cast(per_tensor(scale), FLOAT32) for scale in (a_scale, b_scale, y_scale))
    multiplier = lined_up(a_scale, -2, a.rank) * b_scale / y_scale
    if is_integer(a.dtype) and is_integer(b.dtype):
        total = matmul_integer(a, b, a_zero, b_zero)
    else:
        left = ops.cast(a, FLOAT32) - lined_up(ops.cast(a_zero, FLOAT32), -2, a.rank)
        total = left @ (ops.cast(b, FLOAT32) - ops.cast(per_tensor(b_zero), FLOAT32))
    return quantize(ops.cast(total, FLOAT32) * multiplier, const(1.0), y_zero)


@converter("ConvInteger", since=10)
def conv_integer(
    x: Expr, weight: Expr, x_zero: Expr | None = None, weight_zero: Expr | None = None, **window: Any
) -> Expr:
    return conv(centred(x, x_zero, axis=1), centred(weight, weight_zero, axis=0), **window)


@converter("QLinearConv", since=10)
@converter("com.microsoft::QLinearConv", since=1)
def qlinear_conv(
    x: Expr,
    x_scale: Expr,
    x_zero: Expr,
    weight: Expr,
    weight_scale: Expr,
    weight_zero: Expr,
    y_scale: Expr,
    y_zero: Expr,
    bias: Expr | None = None,
    *,
    channels_last: int = 0,
    node: Node,
    **window: Any,
) -> Expr:
    channels = -1 if channels_last else 1
    convolve = conv if node.op_type == "QLinearConv" else kernel_conv
    data, filters = centred(ops.move_axis(x, channels, 1), x_zero), centred(weight, weight_zero, axis=0)
    total = convolve(data, filters, bias, **window)
    multiplier = per_tensor(x_scale) * lined_up(weight_scale, 1, x.rank) / per_tensor(y_scale)
    return ops.move_axis(requantized(total, multiplier, y_zero), 1, channels)
