"""Primitives that JAX spells out in several operations, found again from the last of them.

Each is told by what it computes and never by its name, and gives None for anything else.
"""

from importers.common import stablehlo
from importers.common.stablehlo.bodies import formula
from span import ops
from span.ir.dtypes import is_float, is_integer
from span.ir.expr import Call, Expr, const
from span.ir.known import concrete
from span.ir.op import Op


def _operands(x: Expr, op: Op[...]) -> tuple[Expr, ...]:
    return x.args if isinstance(x, Call) and x.op is op else ()


def _is_one(x: Expr) -> bool:
    """A scalar, which changes no shape."""
    known = concrete(x)
    return known is not None and known.ndim == 0 and bool(known == 1)


def logistic(lhs: Expr, rhs: Expr) -> Expr | None:
    """`1 / (1 + exp(-x))`. Spelled out, its exponential overflows where the function itself is 0."""
    terms = _operands(rhs, ops.add)
    if not (terms and is_float(rhs.dtype) and _is_one(lhs) and _is_one(terms[0])):
        return None
    exponent = _operands(terms[1], ops.exp)
    negated = exponent and _operands(exponent[0], ops.negative)
    return ops.sigmoid(negated[0]) if negated else None


def floor_divide(pred: Expr, on_true: Expr, on_false: Expr) -> Expr | None:
    """A truncated quotient, less one where it was rounded up. Spelled out, it would lose a symbolic size."""
    pair, less_one = _operands(on_false, ops.divide), _operands(on_true, ops.subtract)
    if not (pair and less_one and is_integer(on_false.dtype) and less_one[0] is on_false and _is_one(less_one[1])):
        return None
    sign, zero = stablehlo.ELEMENTWISE["sign"], const(0, on_false.dtype)
    rounded_up = ops.logical_and(ops.not_equal(*map(sign, pair)), ops.not_equal(ops.fmod(*pair), zero))
    return ops.floor_divide(*pair) if formula(pred, pair) == formula(rounded_up, pair) else None
