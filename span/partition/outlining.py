"""Rebuilds a function with some groups of its expressions moved into functions of their own."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from span.ir.expr import Apply, Constant, Expr, Function, Tuple, Var, pack, unpack
from span.ir.known import SYMBOLIC_DTYPES
from span.ir.spans import Span
from span.ir.types import TupleType
from span.module import unique_names


class Group(NamedTuple):
    """Expressions, operands first. With a `name` they become a region; without, they stay where they are."""

    exprs: Sequence[Expr]
    name: str | None = None


def outline(function: Function, groups: Sequence[Group], inner: Mapping[Expr, Expr]) -> tuple[Function, list[Function]]:
    """The new function and its regions. `inner` has the new form of each branch and loop body."""
    group_of = {expr: group for group in groups for expr in group.exprs}
    escaping = {function.body}
    for user, group in group_of.items():
        escaping.update(operand for operand in user.operands if group_of.get(operand) is not group)
    done: dict[Expr, Expr] = {}
    regions = []
    for group in groups:
        if group.name is None:
            for expr in group.exprs:
                operands = tuple([done.get(operand) or inner.get(operand, operand) for operand in expr.operands])
                done[expr] = expr if operands == expr.operands else expr.with_operands(operands, expr.span)
        else:
            regions.append(_call_region(group, [expr for expr in group.exprs if expr in escaping], done))
    body = done.get(function.body, function.body)
    return Function(function.params, body, function.span, name=function.name), regions


def _call_region(group: Group, outputs: Sequence[Expr], done: dict[Expr, Expr]) -> Function:
    """Makes the group's function, and puts in `done` what stands for each of its outputs outside it."""
    inputs = _inputs_of(group)
    params = _parameters(inputs)
    copies: dict[Expr, Expr] = dict(zip(inputs, params, strict=True))
    for expr in group.exprs:
        copies[expr] = expr.with_operands([copies.get(operand, operand) for operand in expr.operands], expr.span)

    # Only tensors cross a region's edge, so a tuple leaves field by field.
    fields = [[_standing_for(output, field) for field in unpack(copies[output])] for output in outputs]
    body = _standing_for(outputs[-1], pack([field for part in fields for field in part]))
    region = Function(params, body, _echo(outputs[-1].span), name=group.name)
    results = iter(unpack(Apply(region, [done[expr] for expr in inputs], _echo(outputs[-1].span))))
    for output, part in zip(outputs, fields, strict=True):
        taken = [_standing_for(output, next(results)) for _ in part]
        done[output] = Tuple(taken, _echo(output.span)) if isinstance(output.type, TupleType) else taken[0]
    return region


def _inputs_of(group: Group) -> list[Expr]:
    members = set(group.exprs)
    used = dict.fromkeys(operand for expr in group.exprs for operand in expr.operands)
    return [expr for expr in used if expr not in members and not isinstance(expr, Constant)]


def _parameters(inputs: Sequence[Expr]) -> list[Var]:
    names = unique_names(expr.name if isinstance(expr, Var) else f"input{at}" for at, expr in enumerate(inputs))
    return list(map(_parameter, names, inputs))


def _parameter(name: str, value: Expr) -> Var:
    known = value.known if value.known is not None and value.dtype in SYMBOLIC_DTYPES else None
    return Var(name, value.type, _echo(value.span), known=known)


def _standing_for(value: Expr, made: Expr) -> Expr:
    if made.span is None and (span := _echo(value.span)) is not None:
        made.span = span
    return made


def _echo(span: Span | None) -> Span | None:
    """What carries a value across a region's edge is only a step: the computation stays the result."""
    return span and span.step()
