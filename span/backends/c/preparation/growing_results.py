"""Loops that gather their results by appending or splicing, as loops that fill a tensor of a known size.

ONNX's `Scan` and `Loop` append an item to a sequence in each round, and hand-written loops append one to a tensor.
TFLite's converter writes row i of a Keras layer's results as `concat(rows[:i], row, rows[i + 1:])`.
"""

from collections.abc import Collection, Sequence

from span import ops
from span.backends.c.preparation.counters import run_counters
from span.backends.c.views import static_shape
from span.ir.dtypes import INT32
from span.ir.expr import Call, Expr, Function, Tuple, Var, While, const, unpack
from span.ir.known import concrete
from span.ir.spans import Span
from span.ir.types import TensorType, is_static
from span.ir.visit import local_exprs, substitute
from span.passes.patterns import is_call


def growing_positions(loop: While) -> list[int]:
    """The carried values of open size to which each round appends, or into which it splices."""
    results = loop.body.body.fields if isinstance(loop.body.body, Tuple) else ()
    operands = [operand for function in loop.functions for expr in local_exprs(function) for operand in expr.operands]
    return [
        at
        for at, (result, param) in enumerate(zip(results, loop.body.params, strict=False))
        if not is_static(param.type)
        and loop.cond.params[at] not in [*operands, loop.cond.body]
        and (
            _splices(result, param)
            or (_appends(result, param) and operands.count(param) == operands.count(result) == 1)
        )
    ]


def preallocated(
    cond: Function, body: Function, args: Sequence[Expr], growing: Collection[int], span: Span | None
) -> Expr | None:
    """The results of such a loop. None if its rounds cannot be counted, or what one of them adds has no fixed size."""
    assert isinstance(body.body, Tuple)
    results, starts = list(body.body.fields), list(args)
    # A counter of our own leads the carried values, since the loop's may start anywhere and go by any steps.
    counter = Var("round", TensorType((), INT32))
    params: list[Var] = list(body.params)
    replacements: dict[Expr, Expr] = {}
    appended = [at for at in growing if _appends(results[at], params[at])]
    for at in growing:
        result = results[at]
        assert isinstance(result, Call)
        found = _for_appending(cond, body, args, at, counter) if at in appended else _for_splicing(cond, body, args, at)
        if found is None:
            return None
        starts[at], position, rows = found
        params[at] = replacements[body.params[at]] = Var(params[at].name, starts[at].type, params[at].span)
        rows, position = (substitute(each, replacements) for each in (rows, position))
        written = ops.scatter_nd(params[at], ops.reshape(position, [1]), rows)
        replacements[result] = Call(written.op, written.args, written.attrs, result.span)
    step = Tuple([counter + 1, *(substitute(result, replacements) for result in results)], body.body.span)
    tested = [
        Var(old.name, new.type, old.span) if old.type != new.type else old
        for old, new in zip(cond.params, params, strict=True)
    ]
    test = Function([Var(counter.name, counter.type), *tested], cond.body, cond.span, name=cond.name)
    loop = While(test, Function([counter, *params], step, body.span, name=body.name), [const(0, INT32), *starts], span)
    _, *finals = unpack(loop)
    return Tuple([_after(args[at], final, results[at]) if at in appended else final for at, final in enumerate(finals)])


def is_empty_sequence(items: Expr) -> bool:
    return is_call(items, "sequence_reserve") and concrete(items.args[0]) == 0


def joined(items: Expr, axis: int) -> Expr:
    """The concatenation along `axis` of the tensors that are stacked in `items`."""
    count, *shape = static_shape(items)
    axis %= len(shape)
    shape[axis] *= count
    return ops.reshape(ops.move_axis(items, 0, axis), shape)


def _appends(result: Expr, param: Expr) -> bool:
    return is_call(result, "sequence_insert", "concat") and len(result.args) == 2 and result.args[0] is param


def _splices(result: Expr, param: Expr) -> bool:
    if not is_call(result, "concat") or len(result.args) != 3 or result.attrs["axis"] != 0:
        return False
    ends = result.args[::2]
    return all(is_call(end, "slice") and end.args[0] is param and len(end.args) == 3 for end in ends) and all(
        isinstance(end, Call) and tuple(end.attrs["axes"]) == (0,) for end in ends
    )


def _for_appending(
    cond: Function, body: Function, args: Sequence[Expr], at: int, counter: Expr
) -> tuple[Expr, Expr, Expr] | None:
    """The tensor to fill, the position that a round writes, and what it writes there."""
    item = body.body.operands[at].operands[1]
    rounds = run_counters(cond, body, args)
    if rounds is None or not is_static(item.type) or not (is_static(args[at].type) or is_empty_sequence(args[at])):
        return None
    return ops.full([len(rounds), *static_shape(item)], 0, item.dtype), counter, item


def _for_splicing(cond: Function, body: Function, args: Sequence[Expr], at: int) -> tuple[Expr, Expr, Expr] | None:
    """The same, if in every round the two slices leave out just one row, in whose place the item goes."""
    before, item, after = body.body.operands[at].operands
    if not is_static(args[at].type) or not is_static(item.type) or item.shape != (1, *args[at].shape[1:]):
        return None
    rounds = run_counters(cond, body, args, [*before.operands[1:], *after.operands[1:]])
    rows = range(static_shape(args[at])[0])
    for bounds in rounds or ():
        first, stop, start, last = (int(bound.item()) for bound in bounds)
        if stop not in rows or rows[first:stop] != rows[:stop] or rows[start:last] != rows[stop + 1 :]:
            return None
    return None if rounds is None else (args[at], before.operands[2], ops.squeeze(item, axes=[0]))


def _after(first: Expr, items: Expr, append: Expr) -> Expr:
    """What was there before the loop, followed by the items that it appended."""
    if is_call(append, "concat"):
        return ops.concat([first, joined(items, append.attrs["axis"])], append.attrs["axis"])
    return items if is_empty_sequence(first) else ops.concat([first, items])
