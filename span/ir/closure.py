"""Closure conversion: bodies are written against outer values, which then become parameters."""

from collections.abc import Sequence

from span.ir.expr import Constant, Control, Expr, Function, Var, next_serial
from span.ir.known import SYMBOLIC_DTYPES
from span.ir.visit import inherit_span, walk


def close(functions: Sequence[Function], since: int) -> tuple[list[Function], list[Expr]]:
    """Make `functions` closed, and return them with the outer values to pass as trailing arguments.

    An outer value is a variable that is not a parameter, or an expression older than the serial
    `since`. Constants are used directly.
    """

    def local(function: Function) -> list[Expr]:
        return walk([function.body], lambda expr: expr.serial > since and not isinstance(expr, Function | Var))

    bodies = [local(function) for function in functions]
    captures: dict[Expr, None] = {}
    for function, exprs in zip(functions, bodies, strict=True):
        inside = {*function.params, *exprs}
        for used in (*(operand for expr in exprs for operand in expr.operands), function.body):
            if used not in inside and not isinstance(used, Constant | Function):
                captures[used] = None
    outer = list(captures)
    return [_capturing(function, exprs, outer) for function, exprs in zip(functions, bodies, strict=True)], outer


def recapture(control: Control) -> Expr:
    """`control`, passing as arguments the variables that a rewrite left free in its functions."""
    since = next_serial()
    functions, captures = close(control.functions, since=-1)
    if not captures:
        return control
    result = control.with_operands([*control.operands[: -len(functions)], *captures, *functions], None)
    inherit_span(result, control.span, since)
    return result


def _capturing(function: Function, exprs: list[Expr], captures: list[Expr]) -> Function:
    params = [_parameter_for(value, len(function.params) + index) for index, value in enumerate(captures)]
    done: dict[Expr, Expr] = dict(zip(captures, params, strict=True))
    for expr in exprs:
        if any(operand in done for operand in expr.operands):
            copy = done[expr] = expr.with_operands([done.get(operand, operand) for operand in expr.operands], expr.span)
            # The copy is the same value, so it was made by whichever node made the original.
            copy.serial = expr.serial
    return Function([*function.params, *params], done.get(function.body, function.body), name=function.name)


def _parameter_for(value: Expr, position: int) -> Var:
    known = value.known if value.known is not None and value.dtype in SYMBOLIC_DTYPES else None
    return Var(value.name if isinstance(value, Var) else f"arg{position}", value.type, known=known)
