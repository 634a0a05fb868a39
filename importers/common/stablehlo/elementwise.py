"""Elementwise operations. On booleans, a sum or a maximum is OR, and a product or a minimum is AND.

The specification leaves open what an integer divided by zero is, and a float that an integer cannot hold. Those are
as in XLA.
"""

from collections.abc import Callable

import numpy as np

from importers.common.stablehlo import bits
from span import ops
from span.ir.dims import UNKNOWN
from span.ir.dtypes import BOOL, DType, float_limits, integer_range, is_float, is_integer
from span.ir.expr import Expr, const
from span.ops.elementwise import widen
from span.ops.quantization import round_ties

_Lowering = Callable[..., Expr]


def _or_logical(on_numbers: _Lowering, on_booleans: _Lowering) -> _Lowering:
    return lambda *operands: (on_booleans if operands[0].dtype == BOOL else on_numbers)(*operands)


def _or_complex(on_reals: _Lowering, on_complex: _Lowering) -> _Lowering:
    return lambda x: (on_complex if x.dtype.kind == "c" else on_reals)(x)


_maximum, _minimum = _or_logical(ops.maximum, ops.logical_or), _or_logical(ops.minimum, ops.logical_and)


def _clamp(low: Expr, operand: Expr, high: Expr) -> Expr:
    """Unlike `clip`, a minimum and a maximum keep what is known of sizes and positions."""
    return ops.clip(operand, low, high) if is_float(operand.dtype) else _minimum(_maximum(operand, low), high)


def _may_be_zero(divisor: Expr) -> bool:
    """A symbolic divisor is a size, which JAX holds to be positive."""
    return is_integer(divisor.dtype) and (divisor.known is None or not all(map(_is_nonzero, divisor.known.flat)))


def _is_nonzero(element: object) -> bool:
    return element is not UNKNOWN and element != 0


def _divide(lhs: Expr, rhs: Expr) -> Expr:
    if not _may_be_zero(rhs):
        return lhs / rhs
    by_zero, all_ones = ops.equal(rhs, 0), -1 if integer_range(rhs.dtype)[0] else integer_range(rhs.dtype)[1]
    return ops.where(by_zero, const(all_ones, rhs.dtype), lhs / ops.where(by_zero, 1, rhs))


def _remainder(lhs: Expr, rhs: Expr) -> Expr:
    if not _may_be_zero(rhs):
        return ops.fmod(lhs, rhs)
    by_zero = ops.equal(rhs, 0)
    return ops.where(by_zero, lhs, ops.fmod(lhs, ops.where(by_zero, 1, rhs)))


def _sign(x: Expr) -> Expr:
    """A zero keeps its own sign."""
    if is_integer(x.dtype):
        return _maximum(_minimum(x, 1), -1) if integer_range(x.dtype)[0] else _minimum(x, 1)
    return ops.where(ops.equal(x, 0), x, x / ops.cast(ops.abs(x), x.dtype) if x.dtype.kind == "c" else ops.sign(x))


ELEMENTWISE: dict[str, _Lowering] = {
    "abs": ops.abs,
    "add": _or_logical(ops.add, ops.logical_or),
    "and": _or_logical(ops.bitwise_and, ops.logical_and),
    "atan2": ops.atan2,
    "cbrt": lambda x: ops.sign(x) * ops.power(ops.abs(x), 1 / 3),
    "ceil": ops.ceil,
    "clamp": _clamp,
    "complex": ops.make_complex,
    "cosine": ops.cos,
    "count_leading_zeros": bits.count_leading_zeros,
    "divide": _divide,
    "exponential": ops.exp,
    "exponential_minus_one": ops.expm1,
    "floor": ops.floor,
    "imag": _or_complex(lambda x: ops.full_like(x, 0), ops.imag),
    "is_finite": lambda x: ops.less(ops.abs(widen(x)), np.inf),
    "log": ops.log,
    "log_plus_one": ops.log1p,
    "logistic": _or_complex(ops.sigmoid, lambda x: 1 / (1 + ops.exp(-x))),
    "maximum": _maximum,
    "minimum": _minimum,
    "multiply": _or_logical(ops.multiply, ops.logical_and),
    "negate": ops.negative,
    "not": _or_logical(ops.bitwise_not, ops.logical_not),
    "or": _or_logical(ops.bitwise_or, ops.logical_or),
    "popcnt": bits.popcnt,
    "power": ops.power,
    "real": _or_complex(lambda x: x, ops.real),
    "remainder": _remainder,
    "round_nearest_afz": lambda x: round_ties(x, "away"),
    "round_nearest_even": ops.round,
    "rsqrt": _or_complex(ops.rsqrt, lambda x: 1 / ops.sqrt(x)),
    "select": ops.where,
    "shift_left": ops.shift_left,
    "shift_right_arithmetic": bits.shift_right_arithmetic,
    "shift_right_logical": bits.shift_right_logical,
    "sign": _sign,
    "sine": ops.sin,
    "sqrt": ops.sqrt,
    "subtract": ops.subtract,
    "tan": ops.tan,
    "tanh": ops.tanh,
    "xor": _or_logical(ops.bitwise_xor, ops.not_equal),
}
_DIRECTIONS = {
    "EQ": ops.equal,
    "NE": ops.not_equal,
    "GE": ops.greater_equal,
    "GT": ops.greater,
    "LE": ops.less_equal,
    "LT": ops.less,
}


def compare(lhs: Expr, rhs: Expr, *, comparison_direction: str, compare_type: str = "NOTYPE") -> Expr:
    if compare_type == "TOTALORDER" and is_float(lhs.dtype):
        lhs, rhs = bits.in_total_order(lhs), bits.in_total_order(rhs)
    elif lhs.dtype == BOOL and comparison_direction not in ("EQ", "NE"):
        lhs, rhs = ops.cast(lhs, "uint8"), ops.cast(rhs, "uint8")
    return _DIRECTIONS[comparison_direction](lhs, rhs)


def convert(operand: Expr, *, dtype: DType) -> Expr:
    """A float saturates to the range of an integer, and NaN becomes 0."""
    if not is_integer(dtype) or is_integer(operand.dtype) or operand.dtype == BOOL:
        return ops.cast(operand, dtype)
    x = widen(ELEMENTWISE["real"](operand))
    low, high = integer_range(dtype)
    # The greatest integer may lie between two floats, and then the cast must not see the one above it.
    spare_bits = max(high.bit_length() - int(float_limits(x.dtype).nmant) - 1, 0)
    highest = high >> spare_bits << spare_bits
    result = ops.cast(ops.clip(ops.where(ops.is_nan(x), 0.0, x), float(low), float(highest)), dtype)
    return result if highest == high else ops.where(ops.greater(x, float(highest)), const(high, dtype), result)
