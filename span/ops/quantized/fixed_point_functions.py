"""Elementary functions in fixed point, with the series and iterations that gemmlowp and TFLite fix.

A signed value of `bits` bits with `n` integer bits is called Qn. 1 in Q0 is the largest value.
"""

import math

from span.ir.expr import Expr, const
from span.ops import elementwise as el
from span.ops.quantized.fixed_point import bit_length, multiply_fractions, shift_saturating, shift_ties_away

_LARGEST = 2**31 - 1


def _fixed(value: float, integer_bits: int = 0, bits: int = 32) -> int:
    """Narrower constants are rounded from the 32-bit ones."""
    wide = round(abs(value) * 2 ** (31 - integer_bits))
    return int(math.copysign((wide + 2 ** (32 - bits) // 2) >> (32 - bits), value))


def exp_of_negative(x: Expr, integer_bits: int, bits: int = 32) -> Expr:
    """Q0 from x <= 0: a Taylor series within a quarter, times a factor for each bit of the rest."""

    def times(a: Expr, b: Expr | int) -> Expr:
        return multiply_fractions(a, b, bits)

    one, quarter = 2 ** (bits - 1) - 1, 2 ** (bits - 3 - integer_bits)
    within = el.bitwise_and(x, quarter - 1) - quarter
    offset = shift_saturating(within, integer_bits, bits) + _fixed(1 / 8, 0, bits)
    square = times(offset, offset)
    higher = times(shift_ties_away(times(square, square), 2) + times(square, offset), _fixed(1 / 3, 0, bits))
    centre = _fixed(math.exp(-1 / 8), 0, bits)
    result = el.minimum(times(offset + shift_ties_away(higher + square, 1), centre) + centre, one)
    for power in range(-2, min(integer_bits, 5)):
        present = el.not_equal(el.bitwise_and(within - x, quarter << (power + 2)), 0)
        result = el.where(present, times(result, _fixed(math.exp(-(2.0**power)), 0, bits)), result)
    if integer_bits > 5:
        result = el.where(el.less(x, _fixed(-32, integer_bits, bits)), 0, result)
    return el.where(el.equal(x, 0), one, result)


def _two_over_one_plus(x: Expr, bits: int) -> Expr:
    """Q2 from Q0, by three steps of Newton's method."""
    half = el.shift_right(x + 2 ** (bits - 1), 1)
    guess = multiply_fractions(half, _fixed(-32 / 17, 2, bits), bits) + _fixed(48 / 17, 2, bits)
    for _ in range(3):
        error = _fixed(1, 2, bits) - multiply_fractions(half, guess, bits)
        guess = guess + shift_saturating(multiply_fractions(guess, error, bits), 2, bits)
    return guess


def _one_over_one_plus(x: Expr, bits: int = 32) -> Expr:
    return shift_saturating(_two_over_one_plus(x, bits), 1, bits)


def reciprocal(x: Expr) -> tuple[Expr, Expr]:
    """For x > 0, a Q0 `fraction` and a `length` with `1 / x = fraction / 2**(length - 1)`."""
    length = bit_length(x)
    return _one_over_one_plus(el.shift_left(x, 32 - length) - 2**31), length


def sigmoid(x: Expr, integer_bits: int, bits: int) -> Expr:
    positive, half = _one_over_one_plus(exp_of_negative(-el.abs(x), integer_bits, bits), bits), 2 ** (bits - 2)
    return el.where(el.equal(x, 0), half, el.where(el.greater(x, 0), positive, 2 * half - 1 - positive))


def tanh(x: Expr, integer_bits: int, bits: int) -> Expr:
    doubled = _two_over_one_plus(exp_of_negative(-el.abs(x), integer_bits + 1, bits), bits)
    return shift_saturating(doubled - _fixed(1, 2, bits), 2, bits) * el.sign(x)


def inverse_sqrt(x: Expr) -> tuple[Expr, Expr]:
    """`1 / sqrt(x)` as `split_multiplier` would split it. 0 is taken for 1."""
    # Pairs of bits bring x into [2**27, 2**29), where five steps of Newton's method converge.
    pairs = (31 - bit_length(x)) // 2 - 1
    normal = el.shift_right(el.shift_left(x, 2 * pairs + 2), 2)
    half = shift_ties_away(el.shift_right(normal, 1), 1)
    guess: Expr = const(_fixed(1, 3))
    for _ in range(5):
        cube = shift_saturating(multiply_fractions(multiply_fractions(guess, guess), guess), 6)
        guess = shift_saturating(multiply_fractions(guess, _fixed(1.5, 3)) - multiply_fractions(half, cube), 3)
    fraction = el.shift_left(multiply_fractions(guess, _fixed(math.sqrt(0.5))), el.maximum(pairs - 11, 0))
    tiny = el.less_equal(x, 1)
    return el.where(tiny, _LARGEST, fraction), el.where(tiny, 0, el.minimum(pairs - 11, 0))


def log_of_sum(x: Expr) -> Expr:
    """Q5 from Q12, for x >= 1: a power of the square root of 2, and a rational function of what is left."""
    times, root_half, root = multiply_fractions, _fixed(math.sqrt(0.5)), 2**0.25
    length, scaled_length = bit_length(x), bit_length(times(x, root_half))
    rest = el.minimum(
        shift_saturating(times(shift_saturating(x, 31 - length), root_half), 1), shift_saturating(x, 31 - scaled_length)
    )
    power = el.maximum((length - 20) * 4 + 1, (scaled_length - 19) * 4 - 1) * _fixed(1 / 4, 6)
    mean, gap = el.shift_right(rest + (_fixed(1 / root) + 1), 1), (rest - _fixed(1 / root)) * 2
    square = times(gap, gap)
    numerator = times(gap, rest) + times(times(gap, square), _fixed(11 / 240 * root))
    series = gap + times(square, _fixed(root / 20)) + _fixed(2 / root - root)
    quotient = times(
        shift_ties_away(numerator, 6), _one_over_one_plus(times(mean, series) + times(gap, _fixed(root / 4)))
    )
    return shift_saturating(times(power, _fixed(math.log(2))) + quotient, 1)
