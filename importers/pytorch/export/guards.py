"""Holding a program's inputs to what export assumed of them. Outside that, its graph may be the wrong one."""

import ast
import functools
import re
from collections.abc import Mapping
from typing import Any

from importers.common.builder import Builder
from importers.pytorch.evaluation.evaluator import Evaluator
from importers.pytorch.evaluation.numbers import calculate
from importers.pytorch.export.graph import Program, UserInput
from importers.pytorch.nodes import TorchNode
from importers.pytorch.values import as_number, number_expr
from span import ops
from span.errors import InputError
from span.ir.dims import UNKNOWN, Dim, SymbolicDim, provably_different
from span.ir.expr import Expr
from span.ir.types import TensorType

# Export assumes that no size is 0 or 1, and that is the one bound which torch does not check.
_ASSUMED_LEAST = 2
_UNBOUNDED = 2**62
# Other guards repeat the bounds, or only follow from that same assumption.
_ABOUT_DIVISIBILITY = re.compile(r"% \d+\b")
_LONGEST_GUARD = 500
_OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}


def guard_inputs(evaluator: Evaluator, program: Program, inputs: Mapping[str, tuple[UserInput, Expr]]) -> None:
    """`inputs` are by the graph's own names. What is not settled now is checked when the model runs."""
    chosen: dict[Dim, Dim] = {}
    ranges = dict(program.ranges)
    for given, expr in inputs.values():
        _check_type(given, expr, chosen)
        for axis, dim in enumerate(given.shape):
            if isinstance(dim, SymbolicDim) and dim.name in ranges:
                check = functools.partial(_require_range, evaluator.builder, given, expr, axis, *ranges.pop(dim.name))
                evaluator.emit(TorchNode(given.name, "Input"), check)
    tensors = {name: expr for name, (_, expr) in inputs.items()}
    for guard in program.guards:
        if len(guard) <= _LONGEST_GUARD and _ABOUT_DIVISIBILITY.search(guard):
            check = functools.partial(_require_guard, evaluator.builder, guard, tensors)
            evaluator.emit(TorchNode("inputs", "Input"), check)


def _check_type(given: UserInput, expr: Expr, chosen: dict[Dim, Dim]) -> None:
    fits = expr.dtype == given.dtype
    for declared, dim in zip(given.shape, expr.shape, strict=True):
        if isinstance(declared, int):
            fits &= dim == declared
        elif declared is not UNKNOWN:
            fits &= not provably_different(chosen.setdefault(declared, dim), dim)
    if not fits:
        raise InputError(
            f"input {given.name!r}: the program was exported for {TensorType(given.shape, given.dtype)}, "
            f"and cannot take {expr.type}. Export it again, with dynamic_shapes for the sizes that vary"
        )


def _require_range(builder: Builder, given: UserInput, x: Expr, axis: int, least: int | None, most: int | None) -> None:
    size, subject = ops.size(x, axis), f"axis {axis} of {given.name} was exported for"
    if least is not None and least > _ASSUMED_LEAST:
        builder.require(ops.greater_equal(size, least), f"{subject} at least {least}")
    if most is not None and most < _UNBOUNDED:
        builder.require(ops.less_equal(size, most), f"{subject} at most {most}")


def _require_guard(builder: Builder, guard: str, tensors: Mapping[str, Expr]) -> None:
    """A guard is Python such as `L['x'].size()[0] % 2 == 0`. It is read, never run."""

    def value(tree: ast.expr) -> Any:
        match tree:
            case ast.Constant(value=int(number)):
                return number
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return calculate("neg", value(operand))
            case ast.BinOp(left=a, op=op, right=b) | ast.Compare(left=a, ops=[op], comparators=[b]):
                return calculate(_OPERATORS[type(op)], value(a), value(b))
            case ast.Subscript(value=ast.Call(func=ast.Attribute(value=source, attr="size")), slice=axis):
                name = "_".join(re.findall(r"\w+", ast.unparse(source))[1:]).lower()
                return as_number(ops.size(tensors[name], value(axis)))
        raise LookupError

    try:
        holds = value(ast.parse(guard, mode="eval").body)
    except (LookupError, SyntaxError):
        return
    builder.require(number_expr(holds), f"the program was exported for inputs where {guard}")
