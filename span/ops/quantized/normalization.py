"""Softmax and its relatives, over the last axis."""

import math
from typing import Any

import numpy as np

from span.ir.attributes import DTypeAttr
from span.ir.dtypes import INT64, Array, DType, integer_range
from span.ir.expr import Expr, const
from span.ir.op import op
from span.ir.types import TensorType
from span.ops import elementwise as el
from span.ops.activations import clip, log_softmax, softmax
from span.ops.checks import INTEGERS, common_dtype
from span.ops.indexing import gather
from span.ops.quantized.encoding import Encoding, Kernels, double, real, real_form, steps, stored, stored_type
from span.ops.quantized.fixed_point import (
    bit_length,
    multiply_fractions,
    multiply_split,
    rescale,
    shift_ties_away,
    shift_ties_up,
    split_multiplier,
    tabulate,
)
from span.ops.quantized.fixed_point_functions import exp_of_negative, inverse_sqrt, log_of_sum, reciprocal
from span.ops.quantized.tables import interpolate_int16, sample_int16
from span.ops.reductions import reduce_max, reduce_sum


def _row_type(x: Expr, most_bytes: int) -> TensorType:
    if x.rank == 0 or common_dtype(x, kinds=INTEGERS).itemsize > most_bytes:
        raise ValueError(f"it takes rows of integers of at most {8 * most_bytes} bits")
    return x.tensor_type


def _below_maximum(x: Expr) -> Expr:
    wide = el.cast(x, INT64)
    return reduce_max(wide, axes=[-1], keepdims=True) - wide


def _row_sum(x: Expr) -> Expr:
    return reduce_sum(x, axes=[-1], keepdims=True)


def _exponentials(scale: float) -> tuple[Array, Array]:
    """For each 8-bit distance below a row's maximum: the logit in Q5, and its exponential in Q0."""
    fraction, exponent = split_multiplier(min(scale * 2**26, 2**31 - 1))
    within = np.arange(min(256, math.floor(31 * 2.0 ** (26 - exponent)) + 1), dtype=np.int64)
    logits = tabulate(lambda distance: multiply_split(-distance, fraction, exponent), within)
    powers, beyond = tabulate(lambda logit: exp_of_negative(logit, 5), logits), (0, 256 - len(within))
    return np.pad(logits, beyond, constant_values=-(2**31)), np.pad(powers, beyond)


@op()
def quantized_softmax(
    x: Expr,
    *,
    beta: float = 1.0,
    input: Encoding,
    output: Encoding,
    dtype: DTypeAttr | None = None,
    kernels: Kernels = "litert",
) -> TensorType:
    """`softmax(beta * x)`. The kernels fix the result's encoding: `output` only says which it is."""
    return stored_type(_row_type(x, 2).shape, dtype or x.dtype)


@quantized_softmax.def_decomposition
def _expand_softmax(
    x: Expr, *, beta: float, input: Encoding, output: Encoding, dtype: DType | None, kernels: Kernels
) -> Expr:
    dtype = dtype or x.dtype
    if x.dtype.itemsize == 2:
        return stored(_softmax16(x, double(input) * beta, np.float32 if kernels == "micro" else np.float64), 0, dtype)
    powers = gather(const(_exponentials(beta * double(input))[1]), _below_maximum(x), axis=0)
    inverse, length = reciprocal(_row_sum(shift_ties_away(powers, 12)))
    count = shift_ties_away(multiply_fractions(powers, inverse), length + (11 - 8 * dtype.itemsize))
    return stored(count, integer_range(dtype)[0], dtype)


def _softmax16(x: Expr, scale: float, precision: type[np.floating[Any]]) -> Expr:
    """Both the exponential, over [-10, 0], and 1 / (1 + x), over [0, 1], are read from tables of that precision."""
    logit_step, unit_step, result = (precision(np.float32(extent / 65535)) for extent in (10, 1, 2))
    exponentials = sample_int16(
        lambda value: np.exp(value, dtype=np.float64).astype(precision), (logit_step, 32767), (result, 0)
    )
    inverses = sample_int16(lambda value: 1 / (1 + value), (unit_step, -32768), (result, 0))
    logits = rescale(-_below_maximum(x), scale / (10 / 65535)) + 32767
    powers = interpolate_int16(exponentials, el.maximum(logits, -32768))
    total = _row_sum(powers)
    length = bit_length(total)
    mantissa = shift_ties_up(el.shift_left(total, 31 - length), 14) - (2**15 + 2**16)
    return shift_ties_up(powers * interpolate_int16(inverses, clip(mantissa, -32768, 32767)), length - 1)


@real_form(quantized_softmax, lambda call: call.args[0].dtype.itemsize == 1)
def _softmax_in_floats(x: Expr, *, beta: float, input: Encoding) -> Expr:
    return softmax(real(x, input) if beta == 1 else real(x, input) * beta, axis=-1)


@op()
def quantized_log_softmax(x: Expr, *, input: Encoding, output: Encoding) -> TensorType:
    """The result's scale is 1/16, and its zero point the dtype's largest value."""
    return _row_type(x, 1)


@quantized_log_softmax.def_decomposition
def _expand_log_softmax(x: Expr, *, input: Encoding, output: Encoding) -> Expr:
    logits, powers = (gather(const(table), _below_maximum(x), axis=0) for table in _exponentials(double(input)))
    count = shift_ties_away(logits - log_of_sum(_row_sum(shift_ties_away(powers, 12))), 22)
    return stored(count, integer_range(x.dtype)[1], x.dtype)


real_form(quantized_log_softmax)(lambda x, *, input: log_softmax(real(x, input), axis=-1))


@op()
def quantized_l2_normalize(x: Expr, *, input: Encoding, output: Encoding) -> TensorType:
    """The result's scale is 1/128, and its zero point the middle of the dtype's range."""
    return _row_type(x, 1)


@quantized_l2_normalize.def_decomposition
def _expand_l2_normalize(x: Expr, *, input: Encoding, output: Encoding) -> Expr:
    count = steps(x, input[1])
    fraction, exponent = inverse_sqrt(_row_sum(count * count))
    if x.dtype.kind == "u":
        return stored(multiply_split(count * 128, fraction, exponent), 128, x.dtype)
    return stored(multiply_split(count, fraction, exponent + 7), 0, x.dtype)


@real_form(quantized_l2_normalize)
def _l2_normalize_in_floats(x: Expr, *, input: Encoding) -> Expr:
    values = real(x, input)
    return values / el.maximum(el.sqrt(_row_sum(values * values)), input[0])
