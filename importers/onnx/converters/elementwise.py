"""Arithmetic, comparisons and logic."""

import functools
import math
from collections.abc import Callable

from importers.onnx.converters.operands import choice
from importers.onnx.table import converter
from span import ops
from span.ir.dtypes import FLOAT64, is_float
from span.ir.expr import Call, Expr
from span.ops.activations import log_of_shifted_sum
from span.ops.elementwise import widen

_UNARY: dict[str, tuple[int, Callable[[Expr], Expr]]] = {
    "Abs": (1, ops.abs),
    "Acos": (7, ops.acos),
    "Acosh": (9, ops.acosh),
    "Asin": (7, ops.asin),
    "Asinh": (9, ops.asinh),
    "Atan": (7, ops.atan),
    "Atanh": (9, ops.atanh),
    "BitwiseNot": (18, ops.bitwise_not),
    "Ceil": (1, ops.ceil),
    "Cos": (7, ops.cos),
    "Cosh": (9, ops.cosh),
    "Exp": (1, ops.exp),
    "Expm1": (29, ops.expm1),
    "Floor": (1, ops.floor),
    "IsNaN": (9, ops.is_nan),
    "Log1p": (29, ops.log1p),
    "Neg": (1, ops.negative),
    "Not": (1, ops.logical_not),
    "Reciprocal": (1, lambda x: 1 / x),
    "Round": (11, ops.round),
    "Sign": (9, ops.sign),
    "Sin": (7, ops.sin),
    "Sinh": (9, ops.sinh),
    "Sqrt": (1, ops.sqrt),
    "Tan": (7, ops.tan),
    "Tanh": (1, ops.tanh),
}


def power(base: Expr, exponent: Expr) -> Expr:
    """The exponent may have a dtype of its own; the result has that of the base."""
    if base.dtype == exponent.dtype:
        return ops.power(base, exponent)
    wide = ops.cast(base, FLOAT64) if is_float(exponent.dtype) and not is_float(base.dtype) else widen(base)
    return ops.cast(ops.power(wide, ops.cast(exponent, wide.dtype)), base.dtype)


_BINARY: dict[str, tuple[int, Callable[[Expr, Expr], Expr]]] = {
    "Add": (1, ops.add),
    "And": (1, ops.logical_and),
    "BitwiseAnd": (18, ops.bitwise_and),
    "BitwiseOr": (18, ops.bitwise_or),
    "BitwiseXor": (18, ops.bitwise_xor),
    "Div": (1, ops.divide),
    "Equal": (1, ops.equal),
    "Greater": (1, ops.greater),
    "GreaterOrEqual": (12, ops.greater_equal),
    "Less": (1, ops.less),
    "LessOrEqual": (12, ops.less_equal),
    "Mul": (1, ops.multiply),
    "Or": (1, ops.logical_or),
    "Pow": (1, power),
    "Sub": (1, ops.subtract),
    "Xor": (1, ops.not_equal),
}
_FIRST_WITH_NUMPY_BROADCASTING = 7


def _add_unary(op_type: str, since: int, function: Callable[[Expr], Expr]) -> None:
    converter(op_type, since=since)(lambda x: function(x))


def _add_binary(op_type: str, since: int, function: Callable[[Expr, Expr], Expr]) -> None:
    def aligned_at_axis(a: Expr, b: Expr, *, broadcast: int = 0, axis: int | None = None) -> Expr:
        trailing = a.rank - axis % a.rank - b.rank if broadcast and axis is not None and a.rank else 0
        return function(a, ops.expand_dims(b, axes=range(-trailing, 0)) if trailing > 0 else b)

    if since < _FIRST_WITH_NUMPY_BROADCASTING:
        converter(op_type, since=since)(aligned_at_axis)
    converter(op_type, since=max(since, _FIRST_WITH_NUMPY_BROADCASTING))(lambda a, b: function(a, b))


for _op_type, _unary in _UNARY.items():
    _add_unary(_op_type, *_unary)
for _op_type, _binary in _BINARY.items():
    _add_binary(_op_type, *_binary)


@converter("Erf", since=9)
def erf(x: Expr) -> Expr:
    return ops.erf(x) if is_float(x.dtype) else ops.cast(ops.erf(ops.cast(x, FLOAT64)), x.dtype)


@converter("Log", since=1)
def log(x: Expr) -> Expr:
    """The normaliser of a log-softmax that is spelled out gets the same care as the op's own."""
    if not _is_sum_of_shifted_exponentials(x):
        return ops.log(x)
    assert isinstance(x, Call)
    accurate = log_of_shifted_sum(widen(x.args[0]), x.attrs["axes"], x.attrs["keepdims"])
    return ops.where(ops.less(x, 2), ops.cast(accurate, x.dtype), ops.log(x))


def _is_sum_of_shifted_exponentials(x: Expr) -> bool:
    for name, operand in (("reduce_sum", 0), ("exp", 0), ("subtract", 1), ("reduce_max", 0)):
        if not isinstance(x, Call) or x.op.name != name:
            return False
        x = x.args[operand]
    return True


@converter("Mod", since=10)
def mod(a: Expr, b: Expr, *, fmod: int = 0) -> Expr:
    return ops.fmod(a, b) if fmod else ops.mod(a, b)


@converter("BitShift", since=11)
def bit_shift(x: Expr, amount: Expr, *, direction: str) -> Expr:
    return choice("direction", direction, {"LEFT": ops.shift_left, "RIGHT": ops.shift_right})(x, amount)


@converter("IsInf", since=10)
def is_inf(x: Expr, *, detect_negative: int = 1, detect_positive: int = 1) -> Expr:
    if detect_negative and detect_positive:
        return ops.is_inf(x)
    if detect_negative or detect_positive:
        return ops.equal(widen(x), math.inf if detect_positive else -math.inf)
    return ops.full_like(x, False, bool)


@converter("Where", since=9)
def where(condition: Expr, a: Expr, b: Expr) -> Expr:
    return ops.where(condition, a, b)


@converter("Sum", since=1)
def sum_(first: Expr, *rest: Expr) -> Expr:
    return functools.reduce(ops.add, rest, first)


@converter("Mean", since=1)
def mean(first: Expr, *rest: Expr) -> Expr:
    return sum_(first, *rest) / (1 + len(rest)) if rest else first


@converter("Max", since=1)
def maximum(first: Expr, *rest: Expr) -> Expr:
    return functools.reduce(ops.maximum, rest, first)


@converter("Min", since=1)
def minimum(first: Expr, *rest: Expr) -> Expr:
    return functools.reduce(ops.minimum, rest, first)
