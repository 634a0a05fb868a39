"""Reading at import an operand that a converter needs as a plain value."""

import math

from importers.common.nodes import Unsupported
from span.backends.numpy.target import compile_function
from span.ir.dtypes import Array
from span.ir.expr import Call, Constant, Expr, Function, Tuple, TupleGetItem
from span.ir.known import concrete
from span.ir.types import TensorType, TupleType
from span.ir.visit import substitute, walk

_MOST_COMPUTED = 1 << 28


def try_static(expr: Expr) -> Array | None:
    """The value of `expr` if it does not depend on the model's inputs, else None.

    This may walk and run everything above `expr`; `concrete` is the free test for small values.
    """
    if isinstance(expr, Constant):
        return expr.data
    known: dict[Expr, Expr] = {}
    blocked: list[Expr] = []

    def enter(inner: Expr) -> bool:
        if (value := concrete(inner)) is not None:
            known[inner] = Constant(value)
        elif not _may_compute(inner):
            blocked.append(inner)
        return not blocked and inner not in known

    walk([expr], enter)
    if blocked:
        return None
    if expr in known:
        return concrete(expr)
    result: Array = compile_function(Function([], substitute(expr, known)))([])
    return result


def _may_compute(expr: Expr) -> bool:
    """Importing stays quick on any file: it runs no loop, and makes nothing that is known to be huge."""
    if isinstance(expr, Call):
        types = expr.type.fields if isinstance(expr.type, TupleType) else (expr.type,)
        shapes = [type_.static_shape if isinstance(type_, TensorType) else None for type_ in types]
        return expr.op.pure and all(math.prod(shape or ()) <= _MOST_COMPUTED for shape in shapes)
    return isinstance(expr, Constant | Tuple | TupleGetItem)


def static(expr: Expr, what: str) -> Array:
    """As `try_static`, but refuses the node if the value, called `what`, is only known at run time."""
    value = try_static(expr)
    if value is None:
        raise Unsupported(f"{what} must be known at import; if it is an input, fix it with constants=")
    return value


def static_ints(expr: Expr, what: str) -> list[int]:
    return [int(element) for element in static(expr, what).flat]


def static_int(expr: Expr, what: str) -> int:
    return int(static(expr, what).item())
