"""onnxruntime's own quantised operators. Most are a float operator between a dequantise and a quantise."""

from collections.abc import Callable, Sequence
from typing import Any

from importers.onnx.converters import activations as act
from importers.onnx.converters import pooling
from importers.onnx.converters.kernel_windows import kernel_average_pool
from importers.onnx.converters.operands import is_known_to_be
from importers.onnx.converters.quantization import (
    dequantize,
    dynamic_quantize,
    matmul_integer,
    per_tensor,
    requantized,
)
from importers.onnx.graph import Node
from importers.onnx.table import converter
from span import ops
from span.ir.dtypes import FLOAT32
from span.ir.expr import Expr, const


def _quantized(y: Expr, scale: Expr, zero_point: Expr | None, like: Expr) -> Expr:
    return ops.quantize(y, per_tensor(scale), const(0, like.dtype) if zero_point is None else per_tensor(zero_point))


def _add_unary(name: str, function: Callable[..., Expr]) -> None:
    """The attributes are those of `function`, which takes channels first."""

    def convert(
        x: Expr,
        scale: Expr,
        zero: Expr | None,
        y_scale: Expr,
        y_zero: Expr | None = None,
        *,
        channels_last: int = 0,
        **attrs: Any,
    ) -> Expr:
        real = dequantize(x, scale, zero)
        y = (
            ops.move_axis(function(ops.move_axis(real, -1, 1), **attrs), 1, -1)
            if channels_last
            else function(real, **attrs)
        )
        return _quantized(y, y_scale, y_zero, x)

    converter(f"com.microsoft::QLinear{name}", since=1)(convert)


@converter("com.microsoft::QLinearSoftmax", since=1)
def qlinear_softmax(
    x: Expr, scale: Expr, zero: Expr | None, y_scale: Expr, y_zero: Expr | None = None, *, opset: int, axis: int = -1
) -> Expr:
    real = dequantize(x, scale, zero)
    y = ops.softmax(real, axis=axis) if opset >= 13 else act.over_trailing_axes(ops.softmax, real, axis)
    # The kernel counts a probability of 1 as a whole number of steps, rounded down.
    shortfall = ops.floor(1 / per_tensor(y_scale)) * per_tensor(y_scale)
    return _quantized(y if is_known_to_be(shortfall, 1) else y * shortfall, y_scale, y_zero, x)


def _mean(x: Expr, *, axes: Sequence[int], keepdims: int) -> Expr:
    return ops.reduce_mean(x, axes=axes or None, keepdims=bool(keepdims))


_add_unary("AveragePool", kernel_average_pool)
_add_unary("GlobalAveragePool", pooling.global_average_pool)
_add_unary("LeakyRelu", act.leaky_relu)
_add_unary("ReduceMean", _mean)
_add_unary("Sigmoid", act.sigmoid)


@converter("com.microsoft::QLinearAdd", "com.microsoft::QLinearMul", since=1)
def qlinear_binary(
    a: Expr,
    a_scale: Expr,
    a_zero: Expr | None,
    b: Expr,
    b_scale: Expr,
    b_zero: Expr | None,
    y_scale: Expr,
    y_zero: Expr | None = None,
    *,
    node: Node,
) -> Expr:
    combine = ops.add if node.op_type.endswith("Add") else ops.multiply
    return _quantized(combine(dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero)), y_scale, y_zero, a)


@converter("com.microsoft::QLinearConcat", since=1)
def qlinear_concat(y_scale: Expr, y_zero: Expr, *triples: Expr, axis: int) -> Expr:
    parts = [dequantize(*triples[at : at + 3]) for at in range(0, len(triples), 3)]
    return _quantized(ops.concat(parts, axis), y_scale, y_zero, y_zero)


@converter("com.microsoft::QLinearWhere", since=1)
def qlinear_where(
    condition: Expr,
    a: Expr,
    a_scale: Expr,
    a_zero: Expr,
    b: Expr,
    b_scale: Expr,
    b_zero: Expr,
    y_scale: Expr,
    y_zero: Expr,
) -> Expr:
    chosen = ops.where(condition, dequantize(a, a_scale, a_zero), dequantize(b, b_scale, b_zero))
    return _quantized(chosen, y_scale, y_zero, a)


@converter("com.microsoft::QGemm", since=1)
def qgemm(
    a: Expr,
    a_scale: Expr,
    a_zero: Expr,
    b: Expr,
    b_scale: Expr,
    b_zero: Expr,
    bias: Expr | None = None,
    y_scale: Expr | None = None,
    y_zero: Expr | None = None,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Expr:
    total = matmul_integer(a.mT if transA else a, b.mT if transB else b, a_zero, b_zero)
    total = total if bias is None else total + bias
    multiplier = act.scaled(per_tensor(a_scale), alpha) * b_scale
    multiplier = multiplier if y_scale is None else multiplier / per_tensor(y_scale)
    # It is the zero point, and not the scale, that makes the result an integer.
    return ops.cast(total, FLOAT32) * multiplier if y_zero is None else requantized(total, multiplier, y_zero)


@converter("com.microsoft::MatMulIntegerToFloat", since=1)
def matmul_integer_to_float(
    a: Expr,
    b: Expr,
    a_scale: Expr,
    b_scale: Expr,
    a_zero: Expr | None = None,
    b_zero: Expr | None = None,
    bias: Expr | None = None,
) -> Expr:
    multiplier = ops.cast(per_tensor(a_scale), FLOAT32) * ops.cast(b_scale, FLOAT32)
    y = ops.cast(ops.cast(matmul_integer(a, b, a_zero, b_zero), FLOAT32) * multiplier, a_scale.dtype)
    return y if bias is None else y + bias


@converter("com.microsoft::DynamicQuantizeMatMul", since=1)
def dynamic_quantize_matmul(
    a: Expr, b: Expr, b_scale: Expr, b_zero: Expr | None = None, bias: Expr | None = None
) -> Expr:
    steps, a_scale, a_zero = dynamic_quantize(a)
    return matmul_integer_to_float(steps, b, a_scale, b_scale, a_zero, b_zero, bias)
