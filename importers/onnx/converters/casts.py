"""Conversions between element types."""

import numpy as np
import onnx

from importers.onnx.converters.operands import choice
from importers.onnx.table import converter
from importers.onnx.value_types import dtype_of
from span import ops
from span.ir.dtypes import FLOAT32, FLOAT64, STRING, DType, float_limits
from span.ir.expr import Expr
from span.ops import strings

_MANTISSA_BITS = 23
# What to add to a float32's bits so that dropping its mantissa rounds this way.
_ROUNDING_OFFSETS = {"down": 0, "nearest": 1 << _MANTISSA_BITS - 1, "up": (1 << _MANTISSA_BITS) - 1}
_E8M0_NAN = 255


@converter("Cast", since=1)
def cast(x: Expr, *, to: int | str, saturate: int = 1, round_mode: str = "up") -> Expr:
    dtype = dtype_of(onnx.TensorProto.DataType.Value(to) if isinstance(to, str) else to)
    return converted(x, dtype, saturate, round_mode)


@converter("CastLike", since=15)
def cast_like(x: Expr, like: Expr, *, saturate: int = 1, round_mode: str = "up") -> Expr:
    return converted(x, like.dtype, saturate, round_mode)


@converter("BitCast", since=26)
def bit_cast(x: Expr, *, to: int) -> Expr:
    return ops.bitcast(x, dtype=dtype_of(to))


def converted(x: Expr, dtype: DType, saturate: int = 1, round_mode: str = "up") -> Expr:
    if x.dtype == dtype:
        return x
    if dtype == STRING:
        return strings.format_number(x)
    if x.dtype == STRING:
        x = strings.parse_number(x, dtype=dtype if dtype.kind in "iu" else FLOAT64)
    if dtype.name == "float8_e8m0fnu":
        return _power_of_two(x, dtype, saturate, round_mode)
    if saturate and dtype.name.startswith("float8"):
        largest = float(float_limits(dtype).max)
        x = ops.clip(x if x.dtype == FLOAT64 else ops.cast(x, FLOAT32), -largest, largest)
    return ops.cast(x, dtype)


def _power_of_two(x: Expr, dtype: DType, saturate: int, round_mode: str) -> Expr:
    """E8M0 is the exponent of a float32 and nothing else, so it has no sign, zero or infinity."""
    size = ops.abs(ops.cast(x, FLOAT32))
    least, largest = 2.0**-127, 2.0**127
    bits = ops.bitcast(ops.clip(size, least, largest), dtype=np.int32)
    # The least value is subnormal in float32, so its bits lie halfway to the next exponent.
    halfway = _ROUNDING_OFFSETS["nearest"]
    bits = ops.where(ops.less(size, 2 * least), (bits - halfway) * 2, bits)
    exponent = ops.shift_right(bits + choice("round_mode", round_mode, _ROUNDING_OFFSETS), _MANTISSA_BITS)
    in_range = ops.logical_and(ops.greater_equal(size, least), ops.less_equal(size, largest))
    valid = ops.logical_not(ops.is_nan(size)) if saturate else in_range
    return ops.bitcast(ops.cast(ops.where(valid, exponent, _E8M0_NAN), np.uint8), dtype=dtype)
