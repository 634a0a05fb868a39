"""Elementwise ops. Operands have one dtype and broadcast as in NumPy.

Integer results are defined everywhere: they wrap on overflow, division and remainder by zero give
0, and a shift by the width or more shifts every bit out.
"""

import operator
from collections.abc import Callable, Collection
from typing import Any, TypeAlias
from typing import cast as typed

import numpy as np

from span.ir import dims
from span.ir.attributes import DTypeAttr
from span.ir.dims import UNKNOWN, Dim, provably_at_most, provably_different, provably_equal
from span.ir.dtypes import BOOL, STRING, Array, DType, DTypeLike, Kind, as_dtype, compute_dtype, convert
from span.ir.expr import Expr, Operand
from span.ir.op import Kernel, Op, op
from span.ir.types import TensorType
from span.ops.checks import (
    ANY_KIND,
    BOOLS,
    COMPLEX,
    FLOATS,
    INEXACT,
    INTEGERS,
    NUMBERS,
    REALS,
    broadcast_shapes,
    common_dtype,
)

_OnDims: TypeAlias = Callable[..., Dim] | None
_ResultDType: TypeAlias = Callable[[DType], DType] | None


def _unary(
    name: str, kernel: Kernel, kinds: Collection[Kind], on_dims: _OnDims = None, result: _ResultDType = None
) -> Op[[Operand]]:
    def rule(x: Expr) -> TensorType:
        dtype = common_dtype(x, kinds=kinds)
        return TensorType(x.shape, result(dtype)) if result else x.tensor_type

    return typed(Op[[Operand]], Op(name, rule, kernel=kernel, elementwise=True, on_dims=on_dims))


def _binary(
    name: str, kernel: Kernel, kinds: Collection[Kind], on_dims: _OnDims = None, result: _ResultDType = None
) -> Op[[Operand, Operand]]:
    def rule(a: Expr, b: Expr) -> TensorType:
        dtype = common_dtype(a, b, kinds=kinds)
        shape = broadcast_shapes(a.shape, b.shape)
        return (
            a.tensor_type if shape is a.shape and not result else TensorType(shape, result(dtype) if result else dtype)
        )

    return typed(Op[[Operand, Operand]], Op(name, rule, kernel=kernel, elementwise=True, on_dims=on_dims))


def _to_bool(_: DType) -> DType:
    return BOOL


def _to_real(dtype: DType) -> DType:
    return np.empty(0, dtype).real.dtype


def _to_complex(dtype: DType) -> DType:
    return np.result_type(compute_dtype(dtype), np.complex64)


def _erf(x: Array) -> Any:
    from scipy.special import erf

    return erf(x)


def _divide(a: Array, b: Array) -> Any:
    return np.floor_divide(a - np.fmod(a, b), b) if a.dtype.kind in "iu" else np.true_divide(a, b)


def _power(a: Array, b: Array) -> Any:
    if b.ndim == 0 and b.dtype.kind == "f" and b in (2, 3):
        return a * a if b == 2 else a * a * a
    if b.dtype.kind != "i" or not (b < 0).any():
        return np.power(a, b)
    # A negative power of an integer truncates to 0, unless the base is 1 or -1.
    return np.where(b < 0, np.power(a, b & 1) * (np.abs(a) == 1), np.power(a, np.maximum(b, 0)))


def _shift_right(x: Array, shifts: Array) -> Any:
    """Packed weights are shifted once for each field of a byte. NumPy is slow to broadcast along so short an axis."""
    if shifts.ndim != 2 or shifts.shape[1] != 1 or not 0 < len(shifts) <= 8 or x.shape[-2:-1] != (1,):
        return np.right_shift(x, shifts)
    return np.concatenate([np.right_shift(x, shift) for shift in shifts], axis=-2)


def _complex(real: Array, imag: Array) -> Array:
    # Adding 1j * imag would turn an infinite part into NaN.
    result = np.empty(np.broadcast_shapes(real.shape, imag.shape), _to_complex(real.dtype))
    result.real, result.imag = real, imag
    return result


def _decided(true: bool, false: bool) -> Dim:
    return True if true else False if false else UNKNOWN


def _dims_equal(a: Dim, b: Dim) -> Dim:
    return _decided(provably_equal(a, b), provably_different(a, b))


def _dims_at_most(a: Dim, b: Dim) -> Dim:
    return _decided(provably_at_most(a, b), provably_at_most(b + 1, a))


def _dims_not(a: Dim) -> Dim:
    return _dims_equal(a, 0)


def _truncating(kernel: Kernel, floored: Callable[[Dim, Dim], Dim]) -> Callable[[Dim, Dim], Dim]:
    """Truncation agrees with flooring only where neither side is negative."""

    def on_dims(a: Dim, b: Dim) -> Dim:
        if isinstance(a, int) and isinstance(b, int):
            with np.errstate(all="ignore"):
                return int(kernel(np.array(a), np.array(b)))
        exact = provably_equal(dims.FUNCTIONS["mod"](a, b), 0)
        return floored(a, b) if exact or (provably_at_most(0, a) and provably_at_most(0, b)) else UNKNOWN

    return on_dims


abs = _unary("abs", np.abs, NUMBERS, lambda a: dims.maximum(a, -a), _to_real)
negative = _unary("negative", np.negative, NUMBERS, operator.neg)
sign = _unary("sign", np.sign, REALS)
exp = _unary("exp", np.exp, INEXACT)
expm1 = _unary("expm1", np.expm1, INEXACT)
log = _unary("log", np.log, INEXACT)
log1p = _unary("log1p", np.log1p, INEXACT)
sqrt = _unary("sqrt", np.sqrt, INEXACT)
sin = _unary("sin", np.sin, INEXACT)
cos = _unary("cos", np.cos, INEXACT)
tan = _unary("tan", np.tan, INEXACT)
asin = _unary("asin", np.arcsin, FLOATS)
acos = _unary("acos", np.arccos, FLOATS)
atan = _unary("atan", np.arctan, FLOATS)
sinh = _unary("sinh", np.sinh, INEXACT)
cosh = _unary("cosh", np.cosh, INEXACT)
tanh = _unary("tanh", np.tanh, INEXACT)
asinh = _unary("asinh", np.arcsinh, FLOATS)
acosh = _unary("acosh", np.arccosh, FLOATS)
atanh = _unary("atanh", np.arctanh, FLOATS)
erf = _unary("erf", _erf, FLOATS)
floor = _unary("floor", np.floor, FLOATS)
ceil = _unary("ceil", np.ceil, FLOATS)
trunc = _unary("trunc", np.trunc, FLOATS)
round = _unary("round", np.rint, FLOATS)  # ties go to the even neighbour
is_nan = _unary("is_nan", np.isnan, INEXACT, result=_to_bool)
is_inf = _unary("is_inf", np.isinf, INEXACT, result=_to_bool)
logical_not = _unary("logical_not", np.logical_not, BOOLS, _dims_not)
bitwise_not = _unary("bitwise_not", np.invert, INTEGERS)
real = _unary("real", np.real, COMPLEX, result=_to_real)
imag = _unary("imag", np.imag, COMPLEX, result=_to_real)

add = _binary("add", np.add, NUMBERS, operator.add)
subtract = _binary("subtract", np.subtract, NUMBERS, operator.sub)
multiply = _binary("multiply", np.multiply, NUMBERS, operator.mul)
# On integers, `divide` truncates. `fmod` has the sign of the dividend, and `mod` that of the divisor.
divide = _binary("divide", _divide, NUMBERS, _truncating(_divide, dims.FUNCTIONS["floordiv"]))
fmod = _binary("fmod", np.fmod, REALS, _truncating(np.fmod, dims.FUNCTIONS["mod"]))
floor_divide = _binary("floor_divide", np.floor_divide, REALS, dims.FUNCTIONS["floordiv"])
mod = _binary("mod", np.mod, REALS, dims.FUNCTIONS["mod"])
power = _binary("power", _power, NUMBERS)
atan2 = _binary("atan2", np.arctan2, FLOATS)
maximum = _binary("maximum", np.maximum, REALS, dims.maximum)  # NaN if either is
minimum = _binary("minimum", np.minimum, REALS, dims.minimum)
make_complex = _binary("make_complex", _complex, FLOATS, result=_to_complex)
equal = _binary("equal", np.equal, ANY_KIND, _dims_equal, _to_bool)
not_equal = _binary("not_equal", np.not_equal, ANY_KIND, lambda a, b: _dims_not(_dims_equal(a, b)), _to_bool)
less = _binary("less", np.less, REALS, lambda a, b: _dims_at_most(a + 1, b), _to_bool)
less_equal = _binary("less_equal", np.less_equal, REALS, _dims_at_most, _to_bool)
greater = _binary("greater", np.greater, REALS, lambda a, b: _dims_at_most(b + 1, a), _to_bool)
greater_equal = _binary("greater_equal", np.greater_equal, REALS, lambda a, b: _dims_at_most(b, a), _to_bool)
logical_and = _binary("logical_and", np.logical_and, BOOLS, lambda a, b: _decided(a == b == 1, 0 in (a, b)))
logical_or = _binary("logical_or", np.logical_or, BOOLS, lambda a, b: _decided(1 in (a, b), a == b == 0))
bitwise_and = _binary("bitwise_and", np.bitwise_and, INTEGERS)
bitwise_or = _binary("bitwise_or", np.bitwise_or, INTEGERS)
bitwise_xor = _binary("bitwise_xor", np.bitwise_xor, INTEGERS)
shift_left = _binary("shift_left", np.left_shift, INTEGERS)
shift_right = _binary("shift_right", _shift_right, INTEGERS)  # arithmetic on signed types


def _dims_where(cond: Dim, a: Dim, b: Dim) -> Dim:
    return a if cond == 1 or provably_equal(a, b) else b if cond == 0 else UNKNOWN


def _where_type(cond: Expr, a: Expr, b: Expr) -> TensorType:
    common_dtype(cond, kinds=BOOLS)
    return TensorType(broadcast_shapes(cond.shape, a.shape, b.shape), common_dtype(a, b))


where = typed(
    Op[[Expr, Operand, Operand]],
    Op("where", _where_type, kernel=np.where, elementwise=True, widens=False, on_dims=_dims_where),
)


def _dims_cast(a: Dim, *, dtype: DType) -> Dim:
    return _dims_not(_dims_not(a)) if dtype == BOOL else a


@op(lambda x, *, dtype: convert(x, dtype), elementwise=True, widens=False, on_dims=_dims_cast)
def _cast(x: Expr, *, dtype: DTypeAttr) -> TensorType:
    """Floats truncate to integers, integers wrap to narrower ones, and all but zero is true."""
    if STRING in (x.dtype, dtype):
        raise ValueError("it does not convert strings")
    return TensorType(x.shape, dtype)


def cast(x: Expr, dtype: DTypeLike) -> Expr:
    """`x` as `dtype`; `x` itself if it has that dtype."""
    return x if x.dtype == as_dtype(dtype) else _cast(x, dtype=dtype)


@op(lambda x, *, dtype: x.view(dtype), elementwise=True, widens=False)
def bitcast(x: Expr, *, dtype: DTypeAttr) -> TensorType:
    """The same bits, read as another dtype of the same width."""
    if as_dtype(dtype).itemsize != x.dtype.itemsize or STRING in (x.dtype, dtype):
        raise ValueError(f"{dtype} has another width")
    return TensorType(x.shape, dtype)


def widen(x: Expr) -> Expr:
    """A narrow float as float32, for a computation that should round only once."""
    return cast(x, compute_dtype(x.dtype))
