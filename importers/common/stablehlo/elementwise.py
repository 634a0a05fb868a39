"""Elementwise operations. On booleans, a sum or a maximum is OR, and a product or a minimum is AND."""

from collections.abc import Callable

from span import ops
from span.ir.dtypes import BOOL, integer_range, is_float
from span.ir.expr import Expr

_Binary = Callable[[Expr, Expr], Expr]


def _or_logical(on_numbers: _Binary, on_booleans: _Binary) -> _Binary:
    return lambda lhs, rhs: (on_booleans if lhs.dtype == BOOL else on_numbers)(lhs, rhs)


_maximum, _minimum = _or_logical(ops.maximum, ops.logical_or), _or_logical(ops.minimum, ops.logical_and)


def _clamp(low: Expr, operand: Expr, high: Expr) -> Expr:
    return _minimum(_maximum(operand, low), high) if operand.dtype == BOOL else ops.clip(operand, low, high)


ELEMENTWISE: dict[str, Callable[..., Expr]] = {
    "abs": ops.abs,
    "add": _or_logical(ops.add, ops.logical_or),
    "and": _or_logical(ops.bitwise_and, ops.logical_and),
    "cbrt": lambda x: ops.sign(x) * ops.power(ops.abs(x), 1 / 3),
    "clamp": _clamp,
    "cosine": ops.cos,
    "divide": ops.divide,
    "exponential": ops.exp,
    "floor": ops.floor,
    "log": ops.log,
    "logistic": ops.sigmoid,
    "maximum": _maximum,
    "minimum": _minimum,
    "multiply": _or_logical(ops.multiply, ops.logical_and),
    "negate": ops.negative,
    "or": _or_logical(ops.bitwise_or, ops.logical_or),
    "power": ops.power,
    "remainder": ops.fmod,
    "rsqrt": ops.rsqrt,
    "select": ops.where,
    "shift_left": ops.shift_left,
    "subtract": ops.subtract,
    "tanh": ops.tanh,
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
        lhs, rhs = _in_total_order(lhs), _in_total_order(rhs)
    elif lhs.dtype == BOOL:
        lhs, rhs = ops.cast(lhs, "uint8"), ops.cast(rhs, "uint8")
    return _DIRECTIONS[comparison_direction](lhs, rhs)


def _in_total_order(x: Expr) -> Expr:
    """Integers that order as IEEE 754's totalOrder does: -NaN, -inf, ..., -0, 0, ..., inf, NaN."""
    bits = ops.bitcast(x, dtype=f"int{8 * x.dtype.itemsize}")
    return ops.where(ops.less(bits, 0), ops.bitwise_xor(bits, integer_range(bits.dtype)[1]), bits)
