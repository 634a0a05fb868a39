"""Static shapes for sequences and loops whose length is known.

A sequence becomes a tensor with one more axis. A result that grows in a loop gets its whole size ahead. A loop
whose shapes change in any other way is unrolled. Each function is typed afresh, since what was read from one of
those now has a static shape too.
"""

import contextlib
from collections.abc import Collection, Sequence

from span import ops
from span.backends.c.preparation.growing_results import growing_positions, is_empty_sequence, joined, preallocated
from span.errors import TypeCheckError
from span.ir.expr import Call, Constant, Control, Expr, Function, Tuple, Var, While, next_serial, unpack
from span.ir.known import concrete
from span.ir.types import OptionalType, SequenceType, TensorType, TupleType, Type, is_static, may_match
from span.ir.visit import inherit_span, local_exprs, walk
from span.module import Module
from span.ops.shapes import index_scalar
from span.passes.patterns import is_call

# Expressions in all the rounds of one loop. A C compiler takes about a minute over this many.
_MOST_UNROLLED = 8192


def make_static(mod: Module) -> Module:
    """`mod` itself if that fails, so that the refusal names what the model really holds."""
    if _all_static(mod.main) or not all(_is_fixed(param.type) for param in mod.main.params):
        return mod
    try:
        main = _retyped(mod.main, mod.main.params)
    except TypeCheckError:
        return mod
    return mod.replace(main=main) if may_match(main.body.type, mod.main.body.type) else mod


def _is_fixed(type_: Type) -> bool:
    if isinstance(type_, TupleType):
        return all(map(_is_fixed, type_.fields))
    return _is_fixed(type_.element) if isinstance(type_, OptionalType) else is_static(type_)


def _all_static(root: Expr, since: int = -1) -> bool:
    """Of what is newer than the serial `since`."""
    made = walk([root], lambda expr: expr.serial > since)
    return all(_is_fixed(expr.type) for expr in made if not isinstance(expr, Function))


def _retyped(function: Function, params: Sequence[Var]) -> Function:
    return Function(params, _inlined(function, params), function.span, name=function.name)


def _inlined(function: Function, args: Sequence[Expr]) -> Expr:
    done: dict[Expr, Expr] = dict(zip(function.params, args, strict=True))
    for expr in local_exprs(function)[len(args) :]:
        operands, since = [done[operand] for operand in expr.operands if operand in done], next_serial()
        if isinstance(expr, Constant | Var):
            done[expr] = expr
        elif isinstance(expr, While):
            done[expr] = _loop(expr, operands)
        elif isinstance(expr, Control):
            lead = operands[: len(operands) - len(expr.args)]
            functions = _functions(expr, operands[len(lead) :])
            done[expr] = expr.with_operands([*operands, *functions], expr.span)
        elif isinstance(expr, Call) and (result := _on_tensors(expr, operands)):
            done[expr] = result
        else:
            done[expr] = expr.with_operands(operands, expr.span)
        inherit_span(done[expr], expr.span, since)
    return done[function.body]


def _functions(control: Control, args: Sequence[Expr], unchanged: Collection[int] = ()) -> list[Function]:
    """Those of `control`, with the types of `args`, except at the positions that are to stay `unchanged`."""

    def retyped(position: int, param: Var) -> Var:
        arg, is_captured = args[position], position >= control.carried_count
        type_ = param.type if is_static(param.type) or position in unchanged else arg.type
        return Var(param.name, type_, param.span, known=arg.known if is_captured else None)

    return [_retyped(f, [retyped(*pair) for pair in enumerate(f.params)]) for f in control.functions]


def _loop(loop: While, operands: Sequence[Expr]) -> Expr:
    growing, since = growing_positions(loop), next_serial()
    args = [arg if at in growing else _filled(arg, loop.body.params[at]) for at, arg in enumerate(operands)]
    rolled = None
    # A carried value that changes its shape does not fit the type of its first value.
    with contextlib.suppress(TypeCheckError):
        cond, body = _functions(loop, args, growing)
        rolled = preallocated(cond, body, args, growing, loop.span) if growing else While(cond, body, args, loop.span)
    if rolled is not None and _all_static(rolled, since):
        return rolled
    result = _unrolled(loop, args) or rolled
    if result is None:
        raise TypeCheckError("the shapes in this loop change from round to round", loop.span)
    return result


def _unrolled(loop: While, args: Sequence[Expr]) -> Expr | None:
    """None unless it is known ahead whether each round runs."""
    carried, captures = list(args[: loop.carried_count]), args[loop.carried_count :]
    start = next_serial()
    while next_serial() - start <= _MOST_UNROLLED:
        goes_on = concrete(_inlined(loop.cond, [*carried, *captures]))
        if goes_on is None:
            return None
        if not goes_on:
            return Tuple(carried)
        results = _inlined(loop.body, [*carried, *captures])
        carried = list(results.fields) if isinstance(results, Tuple) else unpack(results)
    return None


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
        case "sequence_insert", [items, item] if is_empty_sequence(items):
            return ops.expand_dims(item, axes=[0])
        case "sequence_concat", [items, if_empty] if is_empty_sequence(items) or _length(items) == 0:
            return if_empty
    is_stacked = operands and call.op.name.startswith("sequence_") and _length(operands[0]) is not None
    return _on_stacked(call, *operands) if is_stacked and isinstance(call.args[0].type, SequenceType) else None


def _on_stacked(call: Call, items: Expr, *rest: Expr) -> Expr | None:
    match call.op.name, rest:
        case "sequence_length", []:
            return index_scalar(ops.size(items, 0))
        case "sequence_at", [position]:
            return ops.select(items, 0, position)
        case "sequence_set", [item, position] if not call.attrs["grow"]:
            return ops.scatter_nd(items, ops.reshape(position, [1]), item)
        case "sequence_insert", [item]:
            return ops.concat([items, ops.expand_dims(item, axes=[0])])
        case "sequence_concat", _ if _length(items):
            axis = call.attrs["axis"]
            return ops.move_axis(items, 0, axis) if call.attrs["new_axis"] else joined(items, axis)
    return None


def _length(items: Expr) -> int | None:
    """That of a sequence that has become a tensor."""
    shape = items.type.static_shape if isinstance(items.type, TensorType) else None
    return shape[0] if shape else None
