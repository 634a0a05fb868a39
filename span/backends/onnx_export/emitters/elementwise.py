"""Elementwise arithmetic, comparisons and casts."""

import math

import numpy as np

from span import ops
from span.backends.onnx_export.element_types import element_code
from span.backends.onnx_export.emitters import integers
from span.backends.onnx_export.emitters.table import direct, emitter
from span.backends.onnx_export.operators import Site
from span.ir.dtypes import BOOL, DType, float_limits, integer_range, is_float, is_integer
from span.ir.expr import Expr
from span.ir.types import TensorType
from span.ops.activations import rounded_once

direct(abs="Abs", negative="Neg", sign="Sign", exp="Exp", log="Log", sqrt="Sqrt", erf="Erf")
direct(sin="Sin", cos="Cos", tan="Tan", asin="Asin", acos="Acos", atan="Atan")
direct(sinh="Sinh", cosh="Cosh", tanh="Tanh", asinh="Asinh", acosh="Acosh", atanh="Atanh")
direct(floor="Floor", ceil="Ceil", round="Round", is_nan="IsNaN", is_inf="IsInf")
direct(add="Add", subtract="Sub", multiply="Mul", maximum="Max", minimum="Min")
direct(equal="Equal", less="Less", less_equal="LessOrEqual", greater="Greater", greater_equal="GreaterOrEqual")
direct(logical_not="Not", logical_and="And", logical_or="Or", string_concat="StringConcat")


@emitter("where")
def where(site: Site, condition: Expr, a: Expr, b: Expr) -> Expr:
    # onnxruntime's Where takes no bool, and TensorRT's no uint8 to carry one.
    if a.dtype == BOOL:
        return ops.logical_or(ops.logical_and(condition, a), ops.logical_and(ops.logical_not(condition), b))
    return site.node("Where", condition, a, b)


@emitter("not_equal")
def not_equal(site: Site, a: Expr, b: Expr) -> Expr:
    return site.node("Xor", a, b) if a.dtype == BOOL else ops.logical_not(ops.equal(a, b))


@emitter("trunc")
def trunc(site: Site, x: Expr) -> Expr:
    return ops.where(ops.less(x, 0), ops.ceil(x), ops.floor(x))


@emitter("expm1")
def expm1(site: Site, x: Expr) -> Expr:
    # Unlike exp(x) - 1, this keeps its precision near zero.
    return rounded_once(lambda x: ops.tanh(x * 0.5) * (ops.exp(x) + 1))(x)


@emitter("log1p")
def log1p(site: Site, x: Expr) -> Expr:
    wide = ops.elementwise.widen(x)
    total = wide + 1
    # Scaling by x / (total - 1) undoes the rounding of the sum.
    corrected = ops.log(total) * (wide / (total - 1))
    unchanged = ops.logical_or(ops.equal(total, 1), ops.equal(total, math.inf))
    return ops.cast(ops.where(unchanged, wide, corrected), x.dtype)


@emitter("atan2")
def atan2(site: Site, y: Expr, x: Expr) -> Expr:
    return rounded_once(_angle)(y, x)


def _angle(y: Expr, x: Expr) -> Expr:
    rise, run = ops.abs(y), ops.abs(x)
    # Two zeros and two infinities have an angle, but no quotient.
    acute = ops.atan(ops.where(ops.equal(rise, run), ops.sign(rise), rise / run))
    upper = ops.where(_sign_bit(x), math.pi - acute, acute)
    return ops.where(_sign_bit(y), -upper, upper)


def _sign_bit(x: Expr) -> Expr:
    return ops.less(x + 1 / x, 0)


@emitter("divide")
def divide(site: Site, a: Expr, b: Expr) -> Expr:
    return integers.divide(site, a, b) if is_integer(a.dtype) else site.node("Div", a, b)


@emitter("fmod")
def fmod(site: Site, a: Expr, b: Expr) -> Expr:
    return integers.fmod(site, a, b) if is_integer(a.dtype) else site.node("Mod", a, b, fmod=1)


@emitter("mod")
def mod(site: Site, a: Expr, b: Expr) -> Expr:
    if is_integer(a.dtype):
        return integers.mod(site, a, b)
    rest = ops.fmod(a, b)
    return ops.where(_opposed(rest, b), rest + b, rest)


@emitter("floor_divide")
def floor_divide(site: Site, a: Expr, b: Expr) -> Expr:
    return integers.floor_divide(a, b) if is_integer(a.dtype) else rounded_once(_floored_quotient)(a, b)


def _floored_quotient(a: Expr, b: Expr) -> Expr:
    """floor(a / b) is one too high where the quotient rounds up to a whole number, as in 1 // 0.1."""
    rest = ops.fmod(a, b)
    whole = ops.round((a - rest) / b) - ops.cast(_opposed(rest, b), a.dtype)
    return ops.where(ops.equal(b, 0), a / b, whole)


def _opposed(a: Expr, b: Expr) -> Expr:
    return ops.less(ops.sign(a) * ops.sign(b), 0)


@emitter("power")
def power(site: Site, a: Expr, b: Expr) -> Expr:
    return integers.power(a, b) if is_integer(a.dtype) else site.node("Pow", a, b)


@emitter("cast")
def cast(site: Site, x: Expr, *, dtype: DType) -> Expr:
    if is_float(x.dtype) and is_integer(dtype) and dtype.kind == "V":
        # To 2- and 4-bit integers, runtimes round and wrap, where the op truncates and gives 0 out of range.
        whole, (least, most) = ops.trunc(ops.elementwise.widen(x)), integer_range(dtype)
        inside = ops.logical_and(ops.greater_equal(whole, least), ops.less_equal(whole, most))
        return ops.cast(ops.cast(ops.where(inside, whole, 0), np.int32), dtype)
    if dtype.name.startswith("float8"):
        nearest = "nearest" if dtype.name == "float8_e8m0fnu" else None
        return site.node("Cast", x, to=element_code(dtype), saturate=0, round_mode=nearest)
    return site.node("Cast", x, to=element_code(dtype))


@emitter("bitcast")
def bitcast(site: Site, x: Expr, *, dtype: DType) -> Expr:
    if x.dtype == dtype or (x.dtype.kind in "biu" and dtype.kind in "iu"):
        return ops.cast(x, dtype)
    return site.node("BitCast", x, to=element_code(dtype))


def _random(op_type: str, site: Site, shape: Expr, dtype: DType) -> Expr:
    drawn = np.dtype(np.float64 if dtype == np.float64 else np.float32)
    return site.node(op_type, ops.full(shape, 0, drawn), type=TensorType(site.result.shape, drawn))


@emitter("random_normal")
def random_normal(site: Site, shape: Expr, *, dtype: DType) -> Expr:
    return ops.cast(_random("RandomNormalLike", site, shape, dtype), dtype)


@emitter("random_uniform")
def random_uniform(site: Site, shape: Expr, *, dtype: DType) -> Expr:
    values = _random("RandomUniformLike", site, shape, dtype)
    # Rounding to a narrow float could give 1.
    steps = 2.0 ** int(float_limits(dtype).nmant)
    return values if values.dtype == dtype else ops.cast(ops.floor(values * steps) / steps, dtype)
