"""Elementwise arithmetic and elementary functions."""

import functools
import math
from collections.abc import Callable

import numpy as np

from importers.pytorch.axes import on_numbers
from importers.pytorch.promotion import Scalar, as_float, as_tensor, compute, promoted, result_type
from importers.pytorch.table import aten
from span import ops
from span.ir.dtypes import BOOL, FLOAT64, float_limits, is_float, kind
from span.ir.expr import Expr
from span.ops.activations import rounded_once


def floating_function(formula: Callable[[Expr], Expr], *names: str) -> None:
    """Adds the converter for a function whose result is a float even if its operand is not."""

    @aten(*names)
    def convert(x: Expr) -> Expr:
        return formula(as_float(x))


def binary_function(
    formula: Callable[[Expr, Expr], Expr], *names: str, floating: bool = False, widely: bool = False
) -> None:
    @aten(*names)
    def convert(x: Scalar, other: Scalar) -> Expr:
        return compute(formula, x, other, floating=floating, widely=widely)


for _name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "exp", "sqrt", "rsqrt", "log"):
    floating_function(getattr(ops, _name), _name)
for _name in ("asin", "acos", "atan", "asinh", "acosh", "atanh"):
    floating_function(getattr(ops, _name), _name, f"arc{_name[1:]}")
for _name in ("expm1", "log1p", "erf"):
    floating_function(getattr(ops, _name), _name, f"special_{_name}")
floating_function(lambda x: 1 / x, "reciprocal")
floating_function(lambda x: ops.power(2, x), "exp2", "special_exp2")
floating_function(rounded_once(lambda x: ops.log(x) / math.log(2)), "log2")
floating_function(rounded_once(lambda x: ops.log(x) / math.log(10)), "log10")
floating_function(rounded_once(lambda x: x * (math.pi / 180)), "deg2rad")
floating_function(rounded_once(lambda x: x * (180 / math.pi)), "rad2deg")
floating_function(lambda x: x - ops.trunc(x), "frac")
floating_function(rounded_once(lambda x: sinc(x * math.pi)), "sinc", "special_sinc")


def sinc(x: Expr) -> Expr:
    return ops.where(ops.equal(x, 0), 1, ops.sin(x) / x)


def _rounding(op: Callable[[Expr], Expr], *names: str) -> None:
    @aten(*names)
    def convert(x: Expr) -> Expr:
        return op(x) if is_float(x.dtype) else x


_rounding(ops.floor, "floor")
_rounding(ops.ceil, "ceil")
_rounding(ops.trunc, "trunc", "fix")


@aten("round", "special_round")
def round_(x: Expr, decimals: int = 0) -> Expr:
    if not is_float(x.dtype):
        return x
    if decimals < 0:
        return compute(lambda x, unit: ops.round(x / unit) * unit, x, 10.0**-decimals, widely=True)
    return (
        compute(lambda x, unit: ops.round(x * unit) / unit, x, 10.0**decimals, widely=True)
        if decimals
        else ops.round(x)
    )


@aten("abs", "absolute")
def absolute(x: Expr) -> Expr:
    return ops.abs(x)


@aten("neg", "negative")
def negative(x: Expr) -> Expr:
    return -x


@aten("square")
def square(x: Expr) -> Expr:
    return power(x, 2)


@aten("sign", "sgn")
def sign(x: Expr) -> Expr:
    if kind(x.dtype) == "complex":
        return ops.where(ops.equal(x, 0), 0, x / ops.cast(ops.abs(x), x.dtype))
    # torch gives 0 for NaN.
    return x if x.dtype == BOOL else ops.where(ops.is_nan(x), 0, ops.sign(x)) if is_float(x.dtype) else ops.sign(x)


@aten("signbit")
def signbit(x: Expr) -> Expr:
    if is_float(x.dtype):
        return ops.less(ops.bitcast(x, dtype=f"int{8 * x.dtype.itemsize}"), 0)
    return ops.less(ops.cast(x, "int8") if x.dtype == BOOL else x, 0)


def _is_one(value: Scalar) -> bool:
    return isinstance(value, int | float) and value == 1


def _with_alpha(op: Callable[[Expr, Expr], Expr], x: Scalar, other: Scalar, alpha: Scalar) -> Expr:
    if _is_one(alpha):
        return compute(op, x, other)
    return compute(lambda a, b: op(a, _multiply(b, as_tensor(alpha, b.dtype))), x, other, widely=True)


def _multiply(a: Expr, b: Expr) -> Expr:
    return ops.logical_and(a, b) if a.dtype == BOOL else a * b


@aten("add")
def add(x: Scalar, other: Scalar, alpha: Scalar = 1) -> Expr:
    return _with_alpha(lambda a, b: ops.logical_or(a, b) if a.dtype == BOOL else a + b, x, other, alpha)


@aten("sub", "subtract")
def subtract(x: Scalar, other: Scalar, alpha: Scalar = 1) -> Expr:
    return _with_alpha(ops.subtract, x, other, alpha)


@aten("rsub")
def subtract_from(x: Scalar, other: Scalar, alpha: Scalar = 1) -> Expr:
    return _with_alpha(ops.subtract, other, x, alpha)


@aten("mul", "multiply")
def multiply(x: Scalar, other: Scalar) -> Expr:
    return compute(_multiply, x, other)


@aten("div", "divide", "true_divide")
def divide(x: Scalar, other: Scalar, rounding_mode: str | None = None) -> Expr:
    if rounding_mode is None:
        return compute(ops.divide, x, other, floating=True)
    if rounding_mode == "floor":
        return compute(ops.floor_divide, x, other)
    return compute(lambda a, b: ops.trunc(a / b) if is_float(a.dtype) else a / b, x, other)


@aten("pow")
def power(x: Scalar, exponent: Scalar) -> Expr:
    if isinstance(x, Expr) and isinstance(exponent, float) and abs(exponent) == 0.5:
        return (ops.sqrt if exponent > 0 else ops.rsqrt)(as_float(x))
    return compute(functools.partial(on_numbers, ops.power), x, exponent)


@aten("float_power")
def float_power(x: Scalar, exponent: Scalar) -> Expr:
    dtype = np.dtype(np.complex128) if kind(result_type(x, exponent)) == "complex" else FLOAT64
    return ops.power(as_tensor(x, dtype), as_tensor(exponent, dtype))


def maximum(a: Expr, b: Expr) -> Expr:
    return ops.logical_or(a, b) if a.dtype == BOOL else ops.maximum(a, b)


def minimum(a: Expr, b: Expr) -> Expr:
    return ops.logical_and(a, b) if a.dtype == BOOL else ops.minimum(a, b)


def _ignoring_nan(pick: Callable[[Expr, Expr], Expr]) -> Callable[[Expr, Expr], Expr]:
    return lambda a, b: (
        ops.where(ops.is_nan(a), b, ops.where(ops.is_nan(b), a, pick(a, b))) if is_float(a.dtype) else pick(a, b)
    )


def log_add_exp(a: Expr, b: Expr) -> Expr:
    # Equal infinities would give NaN as their difference.
    gap = ops.where(ops.equal(a, b), 0, ops.abs(a - b))
    return ops.maximum(a, b) + ops.log1p(ops.exp(-gap))


def _hypot(a: Expr, b: Expr) -> Expr:
    return (
        ops.abs(ops.make_complex(a, b))
        if a.dtype == FLOAT64
        else ops.cast(ops.sqrt(_squared(a) + _squared(b)), a.dtype)
    )


def _squared(x: Expr) -> Expr:
    wide = ops.cast(x, FLOAT64)
    return wide * wide


def _times_log(log: Callable[[Expr], Expr]) -> Callable[[Expr, Expr], Expr]:
    return lambda a, b: ops.where(ops.logical_and(ops.equal(a, 0), ops.logical_not(ops.is_nan(b))), 0, a * log(b))


binary_function(ops.floor_divide, "floor_divide")
binary_function(ops.mod, "remainder")
binary_function(ops.fmod, "fmod")
binary_function(maximum, "maximum", "max.other")
binary_function(minimum, "minimum", "min.other")
binary_function(_ignoring_nan(maximum), "fmax")
binary_function(_ignoring_nan(minimum), "fmin")
binary_function(ops.atan2, "atan2", "arctan2", floating=True)
binary_function(_hypot, "hypot", floating=True)
binary_function(lambda a, b: ops.where(signbit(b), -ops.abs(a), ops.abs(a)), "copysign", floating=True)
binary_function(lambda a, b: a * ops.power(2, b), "ldexp", floating=True, widely=True)
binary_function(log_add_exp, "logaddexp", floating=True, widely=True)
binary_function(
    lambda a, b: log_add_exp(a * math.log(2), b * math.log(2)) / math.log(2), "logaddexp2", floating=True, widely=True
)
binary_function(_times_log(ops.log), "xlogy", "special_xlogy", floating=True, widely=True)
binary_function(_times_log(ops.log1p), "special_xlog1py", floating=True, widely=True)


@aten("clamp", "clip", "clamp_min", "clamp_max")
def clamp(x: Expr, min: Scalar | None = None, max: Scalar | None = None) -> Expr:
    if min is not None and max is not None:
        return on_numbers(ops.clip, *promoted(x, min, max))
    if min is not None:
        return maximum(*promoted(x, min))
    return x if max is None else minimum(*promoted(x, max))


@aten("addcmul")
def add_product(x: Expr, tensor1: Expr, tensor2: Expr, value: Scalar = 1) -> Expr:
    return compute(lambda x, a, b: add(x, a * b, value), x, tensor1, tensor2, widely=True)


@aten("addcdiv")
def add_quotient(x: Expr, tensor1: Expr, tensor2: Expr, value: Scalar = 1) -> Expr:
    return compute(lambda x, a, b: add(x, a / b, value), x, tensor1, tensor2, widely=True)


@aten("lerp")
def lerp(x: Expr, end: Expr, weight: Scalar) -> Expr:
    def formula(a: Expr, b: Expr, w: Expr) -> Expr:
        return ops.where(ops.less(ops.abs(w), 0.5), a + w * (b - a), b - (b - a) * (1 - w))

    return compute(formula, x, end, weight, widely=True)


@aten("logit", "special_logit")
def logit(x: Expr, eps: float | None = None) -> Expr:
    def formula(p: Expr) -> Expr:
        if eps is not None and eps >= 0:
            p = ops.where(ops.less(p, eps), eps, ops.minimum(p, 1 - eps))
        return ops.log(p / (1 - p))

    return compute(formula, x, floating=True, widely=True)


@aten("nan_to_num")
def nan_to_num(x: Expr, nan: float | None = None, posinf: float | None = None, neginf: float | None = None) -> Expr:
    if not is_float(x.dtype):
        return x
    largest = float(float_limits(x.dtype).max)
    finite = ops.where(ops.equal(x, math.inf), largest if posinf is None else posinf, x)
    finite = ops.where(ops.equal(x, -math.inf), -largest if neginf is None else neginf, finite)
    return ops.where(ops.is_nan(x), nan or 0.0, finite)
