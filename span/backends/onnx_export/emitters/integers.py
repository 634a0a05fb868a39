"""Integer arithmetic. The ops define every result, where ONNX leaves some open and runtimes trap."""

import functools
import operator

import numpy as np

from span import ops
from span.backends.onnx_export.emitters.table import direct, emitter
from span.backends.onnx_export.operators import Site
from span.ir.dims import provably_at_most
from span.ir.dtypes import kind
from span.ir.expr import Constant, Expr, const
from span.ir.known import concrete, known_dims
from span.ir.types import TensorType
from span.ops.checks import broadcast_shapes

_LARGEST_UNROLLED_POWER = 8

direct(bitwise_not="BitwiseNot", bitwise_and="BitwiseAnd", bitwise_or="BitwiseOr", bitwise_xor="BitwiseXor")


def at_least(x: Expr, bound: int) -> bool:
    """Whether every element of an integer tensor is known to be `bound` or more."""
    if isinstance(x, Constant):
        return bool((x.data >= bound).all())
    if x.known is None:
        return bound <= 0 and kind(x.dtype) == "uint"
    return all(provably_at_most(bound, dim) for dim in known_dims(x))


def _traps(divisor: Expr) -> Expr:
    """Division by 0 does, and so does that of the least integer by -1."""
    zero = ops.equal(divisor, 0)
    return zero if at_least(divisor, 0) else ops.logical_or(zero, ops.equal(divisor, -1))


def _safe(divisor: Expr) -> Expr:
    return divisor if at_least(divisor, 1) else ops.where(_traps(divisor), 1, divisor)


def divide(site: Site, a: Expr, b: Expr) -> Expr:
    if at_least(b, 1):
        return site.node("Div", a, b)
    traps = _traps(b)
    return ops.where(traps, a * b, site.node("Div", a, ops.where(traps, 1, b)))


def mod(site: Site, a: Expr, b: Expr) -> Expr:
    return site.node("Mod", a, _safe(b))


def fmod(site: Site, a: Expr, b: Expr) -> Expr:
    # onnxruntime's own fmod goes through float64.
    divisor = _safe(b)
    return a - site.node("Div", a, divisor) * divisor


def floor_divide(a: Expr, b: Expr) -> Expr:
    quotient = a / b
    if at_least(a, 0) and at_least(b, 0):
        return quotient
    rest = a - quotient * b
    rounded_up = ops.less(rest if at_least(b, 1) else ops.sign(rest) * ops.sign(b), 0)
    return quotient - ops.cast(rounded_up, a.dtype)


def power(base: Expr, exponent: Expr) -> Expr:
    """By multiplying, since onnxruntime's Pow goes through float64."""
    known = concrete(exponent)
    if known is not None and known.ndim == 0 and 1 <= known <= _LARGEST_UNROLLED_POWER:
        return functools.reduce(operator.mul, [base] * int(known))
    # A negative power truncates to 0, unless the base is 1 or -1.
    negative = ops.less(exponent, 0)
    first = ops.cast(ops.logical_or(ops.logical_not(negative), ops.equal(ops.abs(base), 1)), base.dtype)
    return ops.while_loop(
        lambda _, __, bits: ops.reduce_any(ops.greater(bits, 0)),
        lambda result, square, bits: [
            ops.where(ops.equal(bits % 2, 1), result * square, result),
            square * square,
            bits / 2,
        ],
        [first, base, ops.where(negative, exponent % 2, exponent)],
    )[0]


def _shifted(site: Site, x: Expr, count: Expr, direction: str) -> Expr:
    """BitShift is for unsigned integers, and says nothing of a count beyond the width."""
    bits, steps = ops.cast(x, np.uint64), ops.cast(count, np.uint64)
    wide = TensorType(broadcast_shapes(x.shape, count.shape), np.uint64)
    shifted = site.node("BitShift", bits, steps, type=wide, direction=direction)
    known = concrete(steps)
    if known is None or (known >= 64).any():
        shifted = ops.where(ops.less(steps, const(64, np.uint64)), shifted, 0)
    return ops.cast(shifted, x.dtype)


@emitter("shift_left")
def shift_left(site: Site, x: Expr, count: Expr) -> Expr:
    return _shifted(site, x, count, "LEFT")


@emitter("shift_right")
def shift_right(site: Site, x: Expr, count: Expr) -> Expr:
    if at_least(x, 0):
        return _shifted(site, x, count, "RIGHT")
    # Inverting a negative number before and after shifts ones in.
    negative = ops.less(x, 0)
    shifted = _shifted(site, ops.where(negative, -1 - x, x), count, "RIGHT")
    return ops.where(negative, -1 - shifted, shifted)
