"""Questions that rules ask of an expression."""

from typing import TypeGuard

import numpy as np

from span.ir.dtypes import DType, compute_dtype, float_limits, kind
from span.ir.expr import Call, Constant, Expr
from span.ir.known import concrete


def is_call(expr: Expr, *names: str) -> TypeGuard[Call]:
    return isinstance(expr, Call) and expr.op.name in names


def either_order(call: Call) -> tuple[tuple[Expr, Expr], tuple[Expr, Expr]]:
    """The two operands of a commutative call, both ways round."""
    left, right = call.args
    return (left, right), (right, left)


def kept_axes(expr: Expr, reduction: str, x: Expr) -> tuple[int, ...] | None:
    """The axes, if `expr` is that reduction of `x` and keeps them."""
    if is_call(expr, reduction) and expr.args[0] is x and expr.attrs["keepdims"] and not expr.attrs.get("correction"):
        return tuple(expr.attrs["axes"])
    return None


def scalar_value(expr: Expr) -> float | None:
    """The value of a real tensor that is known to be one element."""
    value = concrete(expr)
    if value is None or value.size != 1 or kind(value.dtype) == "complex":
        return None
    return float(value.reshape(()))


def is_filled_with(expr: Expr, number: int) -> bool:
    value = expr.data if isinstance(expr, Constant) else concrete(expr)
    if value is None or not value.size or kind(value.dtype) == "string":
        return False
    # The first element settles it for nearly every weight, which is then never read.
    return all(np.all(part.astype(compute_dtype(value.dtype)) == number) for part in (value.flat[:1], value))


def precision(dtype: DType) -> float:
    """The distance from 1 to the next float of this dtype."""
    if dtype.type in (np.float16, np.float32, np.float64):
        return float(np.finfo(dtype).eps)
    return float(float_limits(dtype).eps)
