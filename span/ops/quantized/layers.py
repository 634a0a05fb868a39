"""Convolutions and matrix products, which accumulate exactly and round once at the end.

`weight_scale` is a constant: a scalar, or a vector over the output channels. A bias is in steps of
the input's scale times the weights'. The data has its channels last.
"""

from typing import Any

import numpy as np

from span.errors import TypeCheckError
from span.ir.attributes import DTypeAttr
from span.ir.dtypes import FLOAT32, INT32, INT64, DType
from span.ir.expr import Constant, Expr, Var, const
from span.ir.op import Op, op
from span.ir.types import TensorType
from span.ops.checks import FLOATS, INTEGERS, check_shape, common_dtype
from span.ops.convolution import conv, conv_transpose
from span.ops.elementwise import cast
from span.ops.matrices import linear, matmul
from span.ops.quantization import dequantize
from span.ops.quantized.encoding import Bounds, Encoding, double, real, real_form, steps, stored, stored_type
from span.ops.quantized.fixed_point import Rounding, rescale
from span.ops.windows import Padding, PerAxis


def _accumulator(*operands: Expr) -> DType:
    return INT32 if all(operand.dtype.itemsize == 1 for operand in operands) else INT64


def _product_shape(layer: Op[...], *operands: Expr | None, **attrs: Any) -> Any:
    """The shape that `layer` gives for integer operands of mixed widths."""
    present = [operand for operand in operands if operand is not None]
    for operand in present:
        common_dtype(operand, kinds=INTEGERS)
    result = layer.type_rule(*(Var("", TensorType(operand.shape, FLOAT32)) for operand in present), **attrs)
    assert isinstance(result, TensorType)
    return result.shape


def _layer_type(shape: Any, weight_scale: Expr, dtype: DTypeAttr) -> TensorType:
    common_dtype(weight_scale, kinds=FLOATS)
    if weight_scale.rank:
        check_shape(weight_scale, shape[-1:], "the weights' scales")
    return stored_type(shape, dtype)


def _define_lowerings(quantized: Op[...], layer: Op[...], output_axis: int, **fixed: Any) -> None:
    @quantized.def_decomposition
    def exact(
        x: Expr,
        weight: Expr,
        weight_scale: Expr,
        bias: Expr | None = None,
        *,
        input: Encoding,
        output: Encoding,
        weight_zero_point: int,
        bounds: Bounds,
        rounding: Rounding,
        dtype: DType | None = None,
        **geometry: Any,
    ) -> Expr:
        if not isinstance(weight_scale, Constant):
            raise TypeCheckError(f"the weights' scales of {quantized.name} must be a constant")
        wide = _accumulator(x, weight)
        operands = steps(x, input[1], wide), steps(weight, weight_zero_point, wide), bias and cast(bias, wide)
        factor = double(input) * weight_scale.data.astype(np.float64) / double(output)
        count = rescale(layer(*operands, **geometry, **fixed), factor, rounding)
        return stored(count, output[1], dtype or x.dtype, bounds)

    @real_form(quantized)
    def in_floats(
        x: Expr, weight: Expr, weight_scale: Expr, bias: Expr | None = None, *, input: Encoding, **attrs: Any
    ) -> Expr:
        weight = dequantize(weight, weight_scale, const(attrs.pop("weight_zero_point"), weight.dtype), axis=output_axis)
        bias = bias and dequantize(bias, weight_scale * input[0], const(0, bias.dtype))
        return layer(real(x, input), weight, bias, **attrs, **fixed)


def _convolution(name: str, layer: Op[...], output_axis: int) -> Op[...]:
    def rule(
        x: Expr,
        weight: Expr,
        weight_scale: Expr,
        bias: Expr | None = None,
        *,
        strides: PerAxis = 1,
        padding: Padding = 0,
        dilations: PerAxis = 1,
        groups: int = 1,
        input: Encoding,
        output: Encoding,
        weight_zero_point: int = 0,
        bounds: Bounds = None,
        rounding: Rounding = "twice",
    ) -> TensorType:
        geometry = {"strides": strides, "padding": padding, "dilations": dilations, "groups": groups}
        return _layer_type(
            _product_shape(layer, x, weight, bias, **geometry, channels_last=True), weight_scale, x.dtype
        )

    made = Op(name, rule)
    _define_lowerings(made, layer, output_axis, channels_last=True)
    return made


quantized_conv = _convolution("quantized_conv", conv, 0)
quantized_conv_transpose = _convolution("quantized_conv_transpose", conv_transpose, 1)


@op()
def quantized_linear(
    x: Expr,
    weight: Expr,
    weight_scale: Expr,
    bias: Expr | None = None,
    *,
    input: Encoding,
    output: Encoding,
    weight_zero_point: int = 0,
    bounds: Bounds = None,
    rounding: Rounding = "twice",
    dtype: DTypeAttr | None = None,
) -> TensorType:
    """The result has the dtype of `x`, unless another is given."""
    return _layer_type(_product_shape(linear, x, weight, bias), weight_scale, dtype or x.dtype)


_define_lowerings(quantized_linear, linear, 0)


@op()
def quantized_matmul(
    a: Expr, b: Expr, *, left: Encoding, right: Encoding, output: Encoding, rounding: Rounding = "twice"
) -> TensorType:
    return TensorType(_product_shape(matmul, a, b), a.dtype)


@quantized_matmul.def_decomposition
def _expand_matmul(a: Expr, b: Expr, *, left: Encoding, right: Encoding, output: Encoding, rounding: Rounding) -> Expr:
    total = steps(a, left[1], _accumulator(a, b)) @ steps(b, right[1], _accumulator(a, b))
    return stored(rescale(total, double(left) * double(right) / double(output), rounding), output[1], a.dtype)


real_form(quantized_matmul)(lambda a, b, *, left, right: real(a, left) @ real(b, right))
