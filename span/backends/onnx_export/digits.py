"""Integers as digits in base 256, for the operators that take only bytes less a zero point.

Of a wider integer every digit is a uint8, since onnxruntime's kernels for a mix of uint8 and int8 can saturate.
"""

import functools
import operator
from typing import NamedTuple

import numpy as np

from span import ops
from span.ir.dtypes import DType, integer_range, is_integer
from span.ir.expr import Call, Constant, Expr, const
from span.passes.patterns import is_call

BASE = 256
# The most products of two bytes whose sum fits an int32.
LONGEST_EXACT_SUM = (2**31 - 1) // (BASE - 1) ** 2

_UINT8 = np.dtype(np.uint8)
_KEEP_VALUES = ("expand_dims", "flip", "reshape", "slice", "squeeze", "transpose")


class Digit(NamedTuple):
    """It stands for `values - zero_point`, a tensor and a scalar of one 8-bit dtype."""

    values: Expr
    zero_point: Expr


def as_bytes(x: Expr, dtype: DType) -> Digit | None:
    """`x` in int8 or uint8, if it was widened from either and perhaps had a zero point taken off."""
    stored = _before_widening(x)
    zero_point: Expr = const(0, _UINT8)
    if is_call(stored, "subtract") and not stored.args[1].rank and stored.dtype == x.dtype:
        stored, zero_point = map(_before_widening, stored.args)
    if stored.dtype.name not in ("int8", "uint8") or not _lies_within(zero_point, *integer_range(stored.dtype)):
        return None
    # The two dtypes' ranges lie half of BASE apart, which is as far up as down once it wraps.
    offset = 0 if stored.dtype == dtype else BASE // 2
    return Digit(_byte(stored, offset, dtype), _byte(zero_point, offset, dtype))


def digits(x: Expr) -> list[Digit]:
    """As few as the range of `x` needs, lowest first."""
    if only := as_bytes(x, _UINT8):
        return [only]
    x, found = _before_widening(x), []
    low, high = _bounds(x)
    while high - low >= BASE:
        rest = x % BASE
        found.append(Digit(ops.cast(rest, _UINT8), const(0, _UINT8)))
        x, low, high = (x - rest) / BASE, low // BASE, high // BASE
    return [*found, Digit(_byte(x, -low, _UINT8), const(-low, _UINT8))]


def _byte(x: Expr, offset: int, dtype: DType) -> Expr:
    """`x + offset`, which wraps. No step makes a weight larger, so that it is folded into the file."""
    return ops.cast(ops.cast(x, _UINT8) + offset if offset else x, dtype)


def _before_widening(x: Expr) -> Expr:
    """The same values, before any casts and any subtraction of zeros."""
    while is_call(x, "cast", "subtract") and is_integer(x.args[0].dtype):
        if x.op.name == "cast":
            unchanged = _lies_within(x.args[0], *integer_range(x.dtype))
        else:
            unchanged = _lies_within(x.args[1], 0, 0) and x.args[0].type == x.type
        if not unchanged:
            break
        x = x.args[0]
    return x


def _lies_within(x: Expr, least: int, most: int) -> bool:
    low, high = _bounds(x)
    return least <= low and high <= most


def _bounds(x: Expr, depth: int = 8) -> tuple[int, int]:
    """A range that holds 0 and every element, judged by the last few ops."""
    least, most = low, high = integer_range(x.dtype)
    if isinstance(x, Constant):
        return int(x.data.min(initial=0)), int(x.data.max(initial=0))
    if not isinstance(x, Call) or not depth or not x.args or not is_integer(x.args[0].dtype):
        return least, most
    if x.op.name in ("cast", *_KEEP_VALUES) or (x.op.name == "pad" and len(x.args) == 3):
        low, high = _bounds(x.args[0], depth - 1)
    elif x.op.name == "subtract":
        first, second = (_bounds(arg, depth - 1) for arg in x.args)
        low, high = first[0] - second[1], first[1] - second[0]
    return (low, high) if least <= low and high <= most else (least, most)


def weighted_sum(terms: list[tuple[int, Expr]]) -> Expr:
    """Each term times `BASE` to its power, wrapping as its dtype does."""
    scaled = (x * const(np.array(BASE**power, np.uint64).astype(x.dtype)) if power else x for power, x in terms)
    return functools.reduce(operator.add, scaled)
