"""Changing a tensor's encoding, and elementwise arithmetic between two encodings."""

import operator
from collections.abc import Callable

from span.ir.attributes import DTypeAttr
from span.ir.expr import Expr
from span.ir.op import Op, op
from span.ir.types import TensorType
from span.ops import elementwise as el
from span.ops.activations import prelu
from span.ops.checks import INTEGERS, broadcast_shapes, common_dtype
from span.ops.quantized.encoding import Bounds, Encoding, double, real, real_form, steps, stored, stored_type
from span.ops.quantized.fixed_point import (
    Rounding,
    bit_length,
    multiply_fractions,
    multiply_split,
    rescale,
    split_multiplier,
)
from span.ops.quantized.fixed_point_functions import reciprocal

# From both operands' steps, the three encodings and the operands' width in bytes, to the result's steps.
_Formula = Callable[[Expr, Expr, Encoding, Encoding, Encoding, int], Expr]


@op(elementwise=True)
def requantize(
    x: Expr, *, input: Encoding, output: Encoding, dtype: DTypeAttr, rounding: Rounding = "twice"
) -> TensorType:
    """The same real values in another encoding."""
    common_dtype(x, kinds=INTEGERS)
    return stored_type(x.shape, dtype)


@requantize.def_decomposition
def _expand_requantize(x: Expr, *, input: Encoding, output: Encoding, dtype: DTypeAttr, rounding: Rounding) -> Expr:
    count, factor = steps(x, input[1]), double(input) / double(output)
    return stored(count if factor == 1 else rescale(count, factor, rounding), output[1], dtype)


real_form(requantize)(lambda x, *, input: real(x, input))


def _binary(name: str, formula: _Formula, in_floats: Callable[[Expr, Expr], Expr]) -> Op[...]:
    def rule(
        a: Expr, b: Expr, *, left: Encoding, right: Encoding, output: Encoding, bounds: Bounds = None
    ) -> TensorType:
        return TensorType(broadcast_shapes(a.shape, b.shape), common_dtype(a, b, kinds=INTEGERS))

    def expand(a: Expr, b: Expr, *, left: Encoding, right: Encoding, output: Encoding, bounds: Bounds) -> Expr:
        count = formula(steps(a, left[1]), steps(b, right[1]), left, right, output, a.dtype.itemsize)
        return stored(count, output[1], a.dtype, bounds)

    made = Op(name, rule, decomposition=expand, elementwise=True)
    real_form(made)(lambda a, b, *, left, right: in_floats(real(a, left), real(b, right)))
    return made


def _aligned(a: Expr, b: Expr, left: Encoding, right: Encoding, extra_bits: int) -> tuple[Expr, Expr, float]:
    """Both operands in one finer scale, and that scale."""
    common = 2 * max(double(left), double(right))
    a, b = (rescale(x * 2**extra_bits, double(encoding) / common) for x, encoding in ((a, left), (b, right)))
    return a, b, common / 2**extra_bits


def _additive(combine: Callable[[Expr, Expr], Expr]) -> _Formula:
    def formula(a: Expr, b: Expr, left: Encoding, right: Encoding, output: Encoding, width: int) -> Expr:
        a, b, scale = _aligned(a, b, left, right, 20 if width == 1 else 15)
        return rescale(combine(a, b), scale / double(output))

    return formula


def _squared_difference(a: Expr, b: Expr, left: Encoding, right: Encoding, output: Encoding, width: int) -> Expr:
    a, b, scale = _aligned(a, b, left, right, 7 if width == 1 else 0)
    return rescale(_square(a - b), scale * scale / double(output))


def _square(x: Expr) -> Expr:
    return x * x


def _product(a: Expr, b: Expr, left: Encoding, right: Encoding, output: Encoding, _: int) -> Expr:
    return rescale(a * b, double(left) * double(right) / double(output))


def _quotient(a: Expr, b: Expr, left: Encoding, right: Encoding, output: Encoding, _: int) -> Expr:
    fraction, exponent = split_multiplier(double(left) / (double(right) * double(output)))
    inverse, length = reciprocal(el.maximum(el.abs(b), 1))
    a = el.where(el.less(b, 0), -a, a)
    headroom = 31 - bit_length(el.maximum(a, -1 - a))
    quotient = multiply_fractions(el.shift_left(a, headroom), inverse)
    return multiply_split(quotient, fraction, el.maximum(exponent + 1 - length - headroom, -40))


def _prelu(x: Expr, slope: Expr, left: Encoding, right: Encoding, output: Encoding, width: int) -> Expr:
    below = _product(x, slope, left, right, output, width)
    return el.where(el.less(x, 0), below, rescale(x, double(left) / double(output)))


quantized_add = _binary("quantized_add", _additive(operator.add), operator.add)
quantized_subtract = _binary("quantized_subtract", _additive(operator.sub), operator.sub)
quantized_multiply = _binary("quantized_multiply", _product, operator.mul)
quantized_divide = _binary("quantized_divide", _quotient, operator.truediv)
quantized_prelu = _binary("quantized_prelu", _prelu, prelu)
quantized_squared_difference = _binary("quantized_squared_difference", _squared_difference, lambda a, b: _square(a - b))
