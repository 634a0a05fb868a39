"""Fixed-point multiplication, on int64 expressions that hold 16- or 32-bit values."""

from collections.abc import Callable
from typing import Any, Literal, TypeAlias

import numpy as np

from span.ir.dtypes import FLOAT64, INT64, Array
from span.ir.expr import Call, Constant, Expr, const
from span.ir.known import concrete
from span.ir.visit import walk
from span.ops import elementwise as el
from span.ops.activations import clip
from span.ops.quantization import round_ties
from span.ops.reductions import reduce_sum
from span.ops.shapes import expand_dims

# How an accumulator is multiplied by a real number:
#   "twice": by a 31-bit fraction, rounding ties up, then by a power of two, rounding ties away from zero;
#   "short": by a 15-bit fraction and the power of two together, rounding ties up;
#   "away":  in float64, rounding ties away from zero.
Rounding: TypeAlias = Literal["twice", "short", "away"]
Whole: TypeAlias = int | Array | Expr


def round_away(x: Any) -> Any:
    """C's `round`, for numbers known at import."""
    whole = np.trunc(x)
    return np.where(np.abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def split_multiplier(factor: Any) -> tuple[Any, Any]:
    """A 31-bit `fraction` and an `exponent`, with `factor = fraction * 2**(exponent - 31)`."""
    mantissa, exponent = np.frexp(np.asarray(factor, np.float64))
    fraction = round_away(mantissa * 2**31).astype(np.int64)
    carry = fraction == 2**31
    fraction, exponent = fraction >> carry, exponent.astype(np.int64) + carry
    return np.where(exponent < -31, 0, fraction), np.where(exponent < -31, 0, exponent)


def shorten(fraction: Any) -> Any:
    """A 31-bit fraction rounded to 15 bits."""
    return np.minimum((fraction + 2**15) >> 16, 2**15 - 1)


def rescale(x: Expr, factor: Any, rounding: Rounding = "twice") -> Expr:
    """`x * factor` as a whole number. `factor` is one real number, or one for each position of the last axis."""
    fraction, exponent = split_multiplier(factor)
    if rounding == "away":
        if np.all((factor == 2.0 ** (exponent - 1)) & (exponent <= 1)):
            return shift_ties_away(el.cast(x, INT64), 1 - exponent)
        return el.cast(round_ties(el.cast(x, FLOAT64) * np.asarray(factor, np.float64), "away"), INT64)
    if rounding == "short":
        return shift_ties_up(el.cast(x, INT64) * shorten(fraction), 15 - exponent)
    return multiply_split(el.cast(x, INT64), fraction, exponent)


def multiply_split(x: Expr, fraction: Whole, exponent: Whole) -> Expr:
    """`rescale` with the rounding "twice", for a factor that is already split."""
    if isinstance(exponent, Expr):
        left = el.maximum(exponent, 0)
        return shift_ties_away(multiply_fractions(el.shift_left(x, left), fraction), left - exponent)
    product = multiply_fractions(x, fraction * 2 ** np.maximum(exponent, 0))
    return shift_ties_away(product, np.maximum(-exponent, 0)) if np.any(exponent < 0) else product


def multiply_fractions(a: Expr, b: Whole, bits: int = 32) -> Expr:
    """The rounded high half of a doubled product: its integer bits are those of both factors together."""
    return shift_ties_up(a * b, bits - 1)


def shift_ties_up(x: Expr, count: Whole) -> Expr:
    return el.shift_right(x + _power_of_two(count) // 2, count)


def shift_ties_away(x: Expr, count: Whole) -> Expr:
    # With one more bit, taking 1 off the negative values is harmless for a count of 0 too.
    return el.shift_right(x + x + el.shift_right(x, 63) + _power_of_two(count), count + 1)


def shift_saturating(x: Expr, count: Whole, bits: int = 32) -> Expr:
    """A left shift that stays within a signed integer of that many bits."""
    return clip(x * _power_of_two(count), -(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


def _power_of_two(count: Whole) -> Any:
    return el.shift_left(1, count) if isinstance(count, Expr) else 2**count


def bit_length(x: Expr) -> Expr:
    """Of non-negative 32-bit values."""
    reached = el.greater_equal(expand_dims(x, axes=[-1]), 2 ** np.arange(32, dtype=np.int64))
    return reduce_sum(el.cast(reached, INT64), axes=[-1])


def settled(x: Expr) -> Whole:
    """The value of a small expression where it is known, so that nothing computes it at run time."""
    value = concrete(x)
    return x if value is None else value


def tabulate(formula: Callable[[Expr], Expr], arguments: Array) -> Array:
    """A formula over ops with kernels, computed now."""
    values: dict[Expr, Array] = {}
    result = formula(const(arguments))
    for expr in walk([result]):
        assert isinstance(expr, Call | Constant)
        operands = [values[operand] for operand in expr.operands]
        values[expr] = expr.data if isinstance(expr, Constant) else expr.op.evaluator(expr)(*operands)
    return values[result]
