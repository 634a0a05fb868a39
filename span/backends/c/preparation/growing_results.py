"""Loops that gather their results by appending or splicing, as loops that fill a tensor of a known size.

ONNX's `Scan` and `Loop` append an item to a sequence in each round, and hand-written loops append one to a tensor.
TFLite's converter writes row i of a Keras layer's results as `concat(rows[:i], row, rows[i + 1:])`.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from span import ops
from span.backends.c.preparation.counters import run_counters
from span.backends.c.views import static_shape
from span.ir.dtypes import INT32
from span.ir.expr import Expr, Function, Tuple, Var, While, const, unpack
from span.ir.known import concrete
from span.ir.spans import Span
from span.ir.types import TensorType, is_static
from span.ir.visit import local_exprs, substitute
from span.passes.patterns import is_call


class _Filling(NamedTuple):
    """The tensor as it is before the loop, the row that a round writes, and what it writes there."""

    start: Expr
    position: Expr
    item: Expr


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
    results = body.body.fields
    # A counter of our own leads the carried values, since the loop's may start anywhere and go by any steps.
    counter = Var("round", TensorType((), INT32))
    appended = [at for at in growing if _appends(results[at], body.params[at])]
    fillings = {}
    for at in growing:
        found = _for_appending(cond, body, args, at, counter) if at in appended else _for_splicing(cond, body, args, at)
        if found is None:
            return None
        fillings[at] = found
    starts = [const(0, INT32), *(fillings[at].start if at in fillings else arg for at, arg in enumerate(args))]
    tested = [Var(counter.name, counter.type), *_with_filled(cond.params, fillings)]
    test = Function(tested, cond.body, cond.span, name=cond.name)
    _, *finals = unpack(While(test, _filling_body(body, counter, fillings), starts, span))
    return Tuple([_after(args[at], final, results[at]) if at in appended else final for at, final in enumerate(finals)])


def _with_filled(params: Sequence[Var], fillings: Mapping[int, _Filling]) -> list[Var]:
    return [
        Var(old.name, fillings[at].start.type, old.span) if at in fillings else old for at, old in enumerate(params)
    ]


def _filling_body(body: Function, counter: Var, fillings: Mapping[int, _Filling]) -> Function:
    params, results = _with_filled(body.params, fillings), body.body.operands
    replacements: dict[Expr, Expr] = dict(zip(body.params, params, strict=True))
    # In the order in which they were made, since one may read another.
    for at in sorted(fillings, key=lambda at: results[at].serial):
        position, item = (substitute(each, replacements) for each in (fillings[at].position, fillings[at].item))
        written = ops.scatter_nd(params[at], ops.reshape(position, [1]), item)
        replacements[results[at]] = written.with_operands(written.operands, results[at].span)
    step = substitute(Tuple([counter + 1, *results], body.body.span), replacements)
    return Function([counter, *params], step, body.span, name=body.name)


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
    return all(
        is_call(end, "slice") and end.args[0] is param and len(end.args) == 3 and tuple(end.attrs["axes"]) == (0,)
        for end in result.args[::2]
    )


def _for_appending(cond: Function, body: Function, args: Sequence[Expr], at: int, counter: Expr) -> _Filling | None:
    item = body.body.operands[at].operands[1]
    rounds = run_counters(cond, body, args)
    if rounds is None or not is_static(item.type) or not (is_static(args[at].type) or is_empty_sequence(args[at])):
        return None
    return _Filling(ops.full([len(rounds), *static_shape(item)], 0, item.dtype), counter, item)


def _for_splicing(cond: Function, body: Function, args: Sequence[Expr], at: int) -> _Filling | None:
    """None unless in every round the two slices leave out just one row, in whose place the item goes."""
    before, item, after = body.body.operands[at].operands
    if not is_static(args[at].type) or not is_static(item.type) or item.shape != (1, *args[at].shape[1:]):
        return None
    rounds = run_counters(cond, body, args, [*before.operands[1:], *after.operands[1:]])
    rows = range(static_shape(args[at])[0])
    for bounds in rounds or ():
        first, stop, start, last = (int(bound.item()) for bound in bounds)
        if stop not in rows or rows[first:stop] != rows[:stop] or rows[start:last] != rows[stop + 1 :]:
            return None
    return None if rounds is None else _Filling(args[at], before.operands[2], ops.squeeze(item, axes=[0]))


def _after(first: Expr, items: Expr, append: Expr) -> Expr:
    """What was there before the loop, followed by the items that it appended."""
    if is_call(append, "concat"):
        return ops.concat([first, joined(items, append.attrs["axis"])], append.attrs["axis"])
    return items if is_empty_sequence(first) else ops.concat([first, items])
