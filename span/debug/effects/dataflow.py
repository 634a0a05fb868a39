"""How elements travel through a function."""

from collections import defaultdict
from collections.abc import Iterable

from span.debug.tracing.steps import CONVERSIONS
from span.ir.expr import Call, Expr


def readers_of(exprs: Iterable[Expr]) -> dict[Expr, list[Expr]]:
    """Those that read each expression's elements."""
    readers = defaultdict(list)
    for expr in (expr for expr in exprs if not reads_shape(expr)):
        for operand in expr.operands:
            readers[operand].append(expr)
    return readers


def reads_shape(expr: Expr) -> bool:
    return isinstance(expr, Call) and expr.op.shape_value is not None


def moves(expr: Expr) -> bool:
    return isinstance(expr, Call) and expr.op.moves is not None


def passes_on(expr: Expr) -> bool:
    return moves(expr) or expr.label in CONVERSIONS
