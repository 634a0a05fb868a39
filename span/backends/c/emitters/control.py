"""Branches, loops, run-time checks and optional values."""

import itertools
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from span.backends.c.emitters.table import emits
from span.backends.c.lowering import Lowering, scratch
from span.backends.c.views import Sizes, Value, View, views_in
from span.ir.dtypes import BOOL, DType
from span.ir.expr import Apply, Call, Control, Expr, If, Tuple, While
from span.ir.types import OptionalType, TensorType, TupleType, Type
from span.ir.visit import local_exprs
from span.passes.patterns import is_call
from span.support.quoting import printable


def make_value(type_: Type, make_view: Callable[[Sizes, DType], View]) -> Value:
    """A view for each tensor in a value of this type."""
    match type_:
        case TupleType():
            return tuple(make_value(field, make_view) for field in type_.fields)
        case OptionalType():
            return make_view((), BOOL), make_value(type_.element, make_view)
    assert isinstance(type_, TensorType) and type_.static_shape is not None
    return make_view(type_.static_shape, type_.dtype)


def destinations_for(result: Expr, value: Value) -> dict[Expr, View]:
    """The expressions of which `result` is made, each with its part of `value`."""
    if isinstance(value, View):
        return {result: value}
    fields = zip(result.fields, value, strict=True) if isinstance(result, Tuple) else ()
    return {expr: view for field, part in fields for expr, view in destinations_for(field, part).items()}


def copy_all(lowering: Lowering, sources: Iterable[View], destinations: Iterable[View], users: Iterable[Expr]) -> None:
    """All at once: a source may be one of the destinations, as when a loop swaps two values."""
    moves = [move for move in zip(sources, destinations, users, strict=False) if move[0] != move[1]]
    overwritten = {destination.buffer for _, destination, _ in moves}
    for number, (source, destination, user) in enumerate(moves):
        if source.buffer in overwritten:
            lowering.copy(source, saved := scratch(source.shape, source.dtype), user)
            moves[number] = saved, destination, user
    for move in moves:
        lowering.copy(*move)


def _copy_value(lowering: Lowering, source: Value, destination: Value, user: Expr) -> None:
    copy_all(lowering, views_in(source), views_in(destination), itertools.repeat(user))


def emit_control(lowering: Lowering, control: Control) -> Value:
    arguments = [lowering.value(arg) for arg in control.args]
    if isinstance(control, If):
        return _branch(lowering, control, arguments)
    if isinstance(control, While):
        return _loop(lowering, control, arguments)
    assert isinstance(control, Apply)
    return lowering.nested(control.function, {}).run(arguments)


def _branch(lowering: Lowering, branch: If, arguments: Sequence[Value]) -> Value:
    condition, result = lowering.view(branch.cond), make_value(branch.type, scratch)
    lowering.program.remark(branch)
    for function, test in zip(branch.functions, (condition, None), strict=True):
        with lowering.program.branch(test, branch.span):
            value = lowering.nested(function, destinations_for(function.body, result)).run(arguments)
            _copy_value(lowering, value, result, branch)
    return result


def _loop(lowering: Lowering, loop: While, arguments: Sequence[Value]) -> Value:
    carried = make_value(loop.type, scratch)
    assert isinstance(carried, tuple)
    _copy_value(lowering, tuple(arguments[: len(carried)]), carried, loop)
    arguments = [*carried, *arguments[len(carried) :]]
    lowering.program.remark(loop)
    with lowering.program.loop(loop.span):
        condition = lowering.nested(loop.cond, {}).run(arguments)
        assert isinstance(condition, View)
        lowering.program.break_unless(condition, loop.span)
        _copy_value(lowering, lowering.nested(loop.body, _in_place(loop, carried)).run(arguments), carried, loop)
    return carried


def _in_place(loop: While, carried: Sequence[Value]) -> dict[Expr, View]:
    """A loop that fills a tensor row by row must not copy all of it for each row."""
    results = loop.body.body.fields if isinstance(loop.body.body, Tuple) else ()
    uses = Counter(operand for expr in local_exprs(loop.body) for operand in expr.operands)
    return {
        result: view
        for result, param, view in zip(results, loop.body.params, carried, strict=False)
        if is_call(result, "scatter_nd") and result.args[0] is param and uses[param] == 1 and isinstance(view, View)
    }


def _require(lowering: Lowering, call: Call, condition: View, message: str) -> None:
    with lowering.program.block(call) as block:
        block.fail_if(f"!{block.load(condition, [])}", message)


@emits("check")
def _check(lowering: Lowering, call: Call, condition: Expr, *, message: str, omitted_arm: str) -> View:
    _require(lowering, call, lowering.view(condition), "\n".join(map(printable, message.split("\n"))))
    return lowering.view(condition)


@emits("after")
def _after(lowering: Lowering, call: Call, *operands: Expr) -> Value:
    return lowering.value(operands[-1])


@emits("optional_some")
def _some(lowering: Lowering, call: Call, value: Expr) -> Value:
    return View.of(np.array(True)), lowering.value(value)


@emits("optional_none")
def _none(lowering: Lowering, call: Call, **attrs: Any) -> Value:
    return make_value(call.type, lambda shape, dtype: View.of(np.zeros((), dtype)).broadcast(shape))


@emits("optional_has_value", "optional_value")
def _open_optional(lowering: Lowering, call: Call, optional: Expr) -> Value:
    parts = lowering.value(optional)
    assert isinstance(parts, tuple)
    present = next(views_in(parts))
    if call.op.name == "optional_has_value":
        return present
    _require(lowering, call, present, "the optional value is absent")
    return parts[1]
