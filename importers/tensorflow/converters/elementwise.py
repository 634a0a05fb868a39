"""Arithmetic, comparisons and casts."""

import operator
from collections.abc import Callable
from functools import reduce

import numpy as np

from importers.common.nodes import Unsupported
from importers.tensorflow.converters.table import converter
from importers.tensorflow.nodes import Node
from span import ops
from span.ir.dims import provably_different
from span.ir.dtypes import DType, is_float, is_integer, kind
from span.ir.expr import Expr, const
from span.ir.known import concrete
from span.ops.shapes import along_axis


def conjugate(x: Expr) -> Expr:
    return ops.make_complex(ops.real(x), -ops.imag(x)) if kind(x.dtype) == "complex" else x


def _square(x: Expr) -> Expr:
    return x * x


def _unless_zero(test: Expr, value: Expr) -> Expr:
    return ops.where(ops.equal(test, 0), 0, value)


def _rounding(rounded: Callable[[Expr], Expr]) -> Callable[[Expr], Expr]:
    return lambda x: x if is_integer(x.dtype) else rounded(x)


_UNARY: dict[str, Callable[[Expr], Expr]] = {
    "Abs": ops.abs,
    "Acos": ops.acos,
    "Acosh": ops.acosh,
    "Asin": ops.asin,
    "Asinh": ops.asinh,
    "Atan": ops.atan,
    "Atanh": ops.atanh,
    "Ceil": _rounding(ops.ceil),
    "Conj": conjugate,
    "Cos": ops.cos,
    "Cosh": ops.cosh,
    "Erf": ops.erf,
    "Exp": ops.exp,
    "Expm1": ops.expm1,
    "Floor": _rounding(ops.floor),
    "Inv": lambda x: 1 / x,
    "Invert": ops.bitwise_not,
    "IsFinite": lambda x: ops.less(ops.abs(x), np.inf),
    "IsInf": ops.is_inf,
    "IsNan": ops.is_nan,
    "Log": ops.log,
    "Log1p": ops.log1p,
    "LogicalNot": ops.logical_not,
    "Neg": ops.negative,
    "Reciprocal": lambda x: 1 / x,
    "Rint": ops.round,
    "Round": _rounding(ops.round),
    "Rsqrt": ops.rsqrt,
    "Sign": ops.sign,
    "Sin": ops.sin,
    "Sinh": ops.sinh,
    "Sqrt": ops.sqrt,
    "Square": _square,
    "Tan": ops.tan,
}
_BINARY: dict[str, Callable[[Expr, Expr], Expr]] = {
    "Add": ops.add,
    "AddV2": ops.add,
    "Atan2": ops.atan2,
    "BitwiseAnd": ops.bitwise_and,
    "BitwiseOr": ops.bitwise_or,
    "BitwiseXor": ops.bitwise_xor,
    "Div": ops.divide,
    "DivNoNan": lambda x, y: _unless_zero(y, x / y),
    # The quotient is rounded before the floor is taken, so 1.0 // 0.1 is 10, where NumPy has 9.
    "FloorDiv": lambda x, y: ops.floor(x / y) if is_float(x.dtype) else x // y,
    "FloorMod": ops.mod,
    "Greater": ops.greater,
    "GreaterEqual": ops.greater_equal,
    "LeftShift": lambda x, y: ops.shift_left(x, ops.clip(y, 0, 8 * y.dtype.itemsize - 1)),
    "Less": ops.less,
    "LessEqual": ops.less_equal,
    "LogicalAnd": ops.logical_and,
    "LogicalOr": ops.logical_or,
    "Maximum": ops.maximum,
    "Minimum": ops.minimum,
    "Mod": ops.fmod,
    "Mul": ops.multiply,
    "MulNoNan": lambda x, y: _unless_zero(y, x * y),
    "Pow": ops.power,
    "RealDiv": ops.divide,
    "RightShift": lambda x, y: ops.shift_right(x, ops.clip(y, 0, 8 * y.dtype.itemsize - 1)),
    "SquaredDifference": lambda x, y: (difference := x - y) * conjugate(difference),
    "Sub": ops.subtract,
    "TruncateDiv": lambda x, y: ops.trunc(x / y) if is_float(x.dtype) else x / y,
    "TruncateMod": ops.fmod,
    "Xdivy": lambda x, y: _unless_zero(x, x / y),
    "Xlog1py": lambda x, y: _unless_zero(x, x * ops.log1p(y)),
    "Xlogy": lambda x, y: _unless_zero(x, x * ops.log(y)),
}


@converter(*_UNARY)
def unary(x: Expr, *, node: Node) -> Expr:
    return _UNARY[node.op_type](x)


@converter(*_BINARY)
def binary(x: Expr, y: Expr, *, node: Node) -> Expr:
    return _BINARY[node.op_type](x, y)


@converter("Equal", "NotEqual")
def equality(x: Expr, y: Expr, *, incompatible_shape_error: bool, node: Node) -> Expr:
    """Without the error, shapes that cannot broadcast are simply unequal."""
    pairs = zip(reversed(x.shape), reversed(y.shape), strict=False)
    if not incompatible_shape_error and any(all(map(provably_different, (a, a, b), (b, 1, 1))) for a, b in pairs):
        return const(node.op_type == "NotEqual")
    return ops.equal(x, y) if node.op_type == "Equal" else ops.not_equal(x, y)


@converter("ApproximateEqual")
def approximate_equal(x: Expr, y: Expr, *, tolerance: float) -> Expr:
    return ops.less(ops.abs(x - y), tolerance)


@converter("AddN", "AccumulateNV2", ignored=["shape"])
def add_n(inputs: list[Expr]) -> Expr:
    return reduce(operator.add, inputs)


@converter("BiasAdd", "BiasAddV1")
def bias_add(x: Expr, bias: Expr, *, data_format: str = "NHWC") -> Expr:
    return x + along_axis(bias, 1 if data_format == "NCHW" else -1, x.rank)


@converter("ClipByValue")
def clip_by_value(x: Expr, low: Expr, high: Expr) -> Expr:
    """Where the bounds cross, the lower one wins."""
    ordered = concrete(ops.less_equal(low, high))
    return ops.clip(x, low, high) if ordered is not None and ordered.all() else ops.maximum(ops.minimum(x, high), low)


@converter("Select")
def select(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    """A vector of conditions picks whole rows."""
    return ops.where(along_axis(condition, 0, then.rank) if condition.rank == 1 else condition, then, otherwise)


@converter("SelectV2")
def select_v2(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    return ops.where(condition, then, otherwise)


@converter("Cast")
def cast(x: Expr, *, DstT: DType, Truncate: bool) -> Expr:
    if Truncate and is_float(x.dtype) and is_float(DstT) and DstT.itemsize < x.dtype.itemsize:
        raise Unsupported("it truncates, where a cast rounds")
    return ops.cast(x, DstT)


@converter("Bitcast")
def bitcast(x: Expr, *, type: DType) -> Expr:
    """A narrower type gets a last axis of its own, least significant part first, and a wider one uses it up."""
    old, new = (np.dtype(f"uint{8 * min(dtype.itemsize, 8)}") for dtype in (x.dtype, type))
    if x.dtype.itemsize == type.itemsize:
        return ops.bitcast(x, dtype=type)
    narrow, wide = sorted((old, new), key=lambda dtype: dtype.itemsize)
    shifts = const(np.arange(0, 8 * wide.itemsize, 8 * narrow.itemsize), wide)
    bits = ops.cast(ops.bitcast(x, dtype=old), wide)
    if new == wide:
        return ops.bitcast(ops.reduce_sum(ops.shift_left(bits, shifts), axes=[-1]), dtype=type)
    return ops.bitcast(ops.cast(ops.shift_right(ops.expand_dims(bits, axes=[-1]), shifts), new), dtype=type)


@converter("Complex", ignored=["Tout"])
def make_complex(real: Expr, imag: Expr) -> Expr:
    return ops.make_complex(real, imag)


@converter("Real", "Imag", "ComplexAbs", "Angle", ignored=["Tout"])
def complex_part(x: Expr, *, node: Node) -> Expr:
    if node.op_type == "Angle":
        return ops.atan2(ops.imag(x), ops.real(x))
    return {"Real": ops.real, "Imag": ops.imag, "ComplexAbs": ops.abs}[node.op_type](x)
