"""Structural equality of expressions."""

import numpy as np

from span.ir.dtypes import STRING, Array
from span.ir.expr import Call, Constant, Expr, Function, TupleGetItem, Var


def exprs_equal(a: Expr, b: Expr) -> bool:
    """Whether two graphs are the same but for spans and the names of parameters and constants.

    A computed value that one graph shares must be shared in the other. Constants compare by value.
    """
    forward: dict[Expr, Expr] = {}
    backward: dict[Expr, Expr] = {}
    bound: set[Expr] = set()
    same_constants: set[tuple[Expr, Expr]] = set()
    pending = [(a, b)]
    while pending:
        left, right = pair = pending.pop()
        if isinstance(left, Constant) and isinstance(right, Constant):
            if pair not in same_constants and not arrays_identical(left.data, right.data):
                return False
            same_constants.add(pair)
        elif left in forward or right in backward:
            if forward.get(left) is not right:
                return False
        elif _same_node(left, right, bound):
            forward[left], backward[right] = right, left
            if isinstance(left, Function):
                bound.update(left.params)
            pending.extend(zip(left.operands, right.operands, strict=True))
        else:
            return False
    return True


def arrays_identical(a: Array, b: Array) -> bool:
    """Equal to the bit, so that NaN equals itself and -0.0 differs from 0.0."""
    if a is b or a.shape != b.shape or a.dtype != b.dtype:
        return a is b
    if a.dtype == STRING:
        return bool(np.array_equal(a, b))
    return bool(np.array_equal(a.ravel().view(np.uint8), b.ravel().view(np.uint8)))


def _same_node(a: Expr, b: Expr, bound: set[Expr]) -> bool:
    if type(a) is not type(b) or a.type != b.type or len(a.operands) != len(b.operands):
        return False
    if isinstance(a, Call) and isinstance(b, Call):
        # By repr, so that an attribute that is NaN equals itself.
        return a.op is b.op and repr(a.attrs) == repr(b.attrs)
    if isinstance(a, TupleGetItem) and isinstance(b, TupleGetItem):
        return a.index == b.index
    if isinstance(a, Var) and isinstance(b, Var):
        return a in bound or a.name == b.name
    return True
