"""Sequences whose length never changes, such as the TensorLists of a recurrent layer, as tensors with one more axis."""

from collections.abc import Sequence

from span import ops
from span.errors import TypeCheckError
from span.ir.expr import Call, Constant, Control, Expr, Function, Var, next_serial
from span.ir.types import SequenceType, is_static, may_match
from span.ir.visit import inherit_span, local_exprs
from span.module import Module
from span.ops.shapes import index_scalar
from span.passes.patterns import is_call


def stack_sequences(mod: Module) -> Module:
    """`mod` itself if any of its sequences cannot become a tensor."""
    if not any(isinstance(expr.type, SequenceType) for expr in mod.exprs()):
        return mod
    try:
        main = _stacked(mod.main, mod.main.params)
    except TypeCheckError:
        return mod
    return mod.replace(main=main) if may_match(main.body.type, mod.main.body.type) else mod


def _stacked(function: Function, params: Sequence[Var]) -> Function:
    done: dict[Expr, Expr] = dict(zip(function.params, params, strict=True))
    for expr in local_exprs(function)[len(params) :]:
        operands, since = [done[operand] for operand in expr.operands if operand in done], next_serial()
        if isinstance(expr, Constant | Var):
            done[expr] = expr
        elif isinstance(expr, Control):
            done[expr] = _control(expr, operands)
        elif isinstance(expr, Call) and (result := _on_tensors(expr, operands)):
            done[expr] = result
        else:
            done[expr] = expr.with_operands(operands, expr.span)
        inherit_span(done[expr], expr.span, since)
    return Function(params, done[function.body], function.span, name=function.name)


def _control(control: Control, operands: list[Expr]) -> Expr:
    """Its functions are typed afresh, since what was a sequence, or was read from one, now has a static shape."""
    lead = len(operands) - len(control.args)
    args = list(map(_filled, operands[lead:], control.functions[0].params))

    def retyped(position: int, param: Var) -> Var:
        arg, is_captured = args[position], position >= control.carried_count
        type_ = param.type if is_static(param.type) else arg.type
        return Var(param.name, type_, param.span, known=arg.known if is_captured else None)

    functions = [_stacked(f, [retyped(*pair) for pair in enumerate(f.params)]) for f in control.functions]
    return control.with_operands([*operands[:lead], *args, *functions], control.span)


def _filled(arg: Expr, param: Var) -> Expr:
    """Only the loop that writes to unset slots knows their shape. They read as zeros."""
    if is_call(arg, "sequence_reserve") and isinstance(param.type, SequenceType):
        sizes = [size for size in param.type.shape if isinstance(size, int)]
        if len(sizes) == len(param.type.shape):
            return ops.full([arg.args[0], *sizes], 0, param.type.dtype)
    return arg


def _on_tensors(call: Call, operands: Sequence[Expr]) -> Expr | None:
    match call.op.name, operands:
        case "sequence", items:
            return ops.stack(items)
        case "sequence_reserve", [length, blank]:
            return ops.broadcast_to(blank, [length, *ops.sizes(blank)])
        case "sequence_split", [x]:
            return ops.move_axis(x, call.attrs["axis"], 0)
        case "sequence_length", [items]:
            return index_scalar(ops.size(items, 0))
        case "sequence_at", [items, position]:
            return ops.select(items, 0, position)
        case "sequence_set", [items, item, position] if not call.attrs["grow"]:
            return ops.scatter_nd(items, ops.reshape(position, [1]), item)
        case "sequence_concat", [items, *_] if call.attrs["new_axis"] and items.shape[0] != 0:
            return ops.move_axis(items, 0, call.attrs["axis"])
    return None
