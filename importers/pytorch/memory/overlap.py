"""Writes whose result depends on the order in which torch's kernel visits the elements.

The IR computes a whole result from the old values and then stores it. A kernel stores as it goes, so the two
agree only if no element is written twice, and none is read after it was written.
"""

import functools

import numpy as np

from importers.common.builder import Builder
from importers.common.nodes import Unsupported
from importers.common.static import try_static
from importers.pytorch.memory.layouts import ABOUT_SIZES, op_on
from importers.pytorch.memory.writing import positions
from importers.pytorch.values import Heap, Tensor
from span import ops
from span.ir.dtypes import BOOL, INT64
from span.ir.expr import Call, Constant, Expr
from span.ir.known import concrete
from span.ir.visit import walk
from span.ops.shapes import Size, size_product

_WRITTEN_TWICE = "it changes in place a view in which several elements are one; clone() that view first"
_READ_AFTER_WRITE = "it reads memory that it also overwrites, in an order that torch leaves open; clone() the operand"
# Besides the elementwise ops, these leave each element where broadcasting would put it.
_KEEP_PLACES = ("broadcast_to", "squeeze")


def check_written_once(builder: Builder, heap: Heap, target: Tensor) -> None:
    if any(view.repeats for view in target.views()):
        places = ops.reshape(positions(heap, target), [-1])
        blank = ops.full([_element_count(heap, target)], 0, INT64)
        writes = ops.scatter_elements(blank, places, ops.full_like(places, 1), axis=0, combine="add")
        _forbid(builder, ops.greater(writes, 1), _WRITTEN_TWICE)


def check_read_first(builder: Builder, heap: Heap, target: Tensor, operand: Tensor, result: Expr, since: int) -> None:
    """`result` was computed from `operand` by the expressions newer than `since`, and will go into `target`."""
    if operand.storage is not target.storage:
        if (operand.view or target.view) and operand.storage in target.storage.all_peers():
            raise Unsupported(_READ_AFTER_WRITE)
        return
    pointwise = _is_pointwise(result, heap.read(operand), since)
    if (pointwise and _is_same_view(heap.read(target), heap.read(operand))) or _are_apart(target, operand):
        return
    written, read = positions(heap, target), positions(heap, operand)
    flat = ops.reshape(written, [-1])
    blank = ops.full([_element_count(heap, target)], False, BOOL)
    clashes = ops.gather(ops.scatter_elements(blank, flat, ops.full_like(flat, True, BOOL), axis=0), read, axis=0)
    if pointwise:
        clashes = ops.logical_and(clashes, _lies_behind(read, written, ops.sizes(heap.read(Tensor(target.storage)))))
    _forbid(builder, clashes, _READ_AFTER_WRITE)


def _element_count(heap: Heap, tensor: Tensor) -> Size:
    return size_product(ops.sizes(heap.read(Tensor(tensor.storage))))


def _forbid(builder: Builder, faults: Expr, message: str) -> None:
    """Refuse now if any of `faults` is true, or else in the run whose sizes make it so."""
    none = ops.equal(ops.reduce_sum(ops.cast(faults, INT64)), 0)
    known = try_static(none)
    if known is None:
        builder.require(none, message)
    elif not known:
        raise Unsupported(message)


def _lies_behind(read: Expr, written: Expr, sizes: list[Size]) -> Expr:
    """A kernel moves forward along every axis, whatever the layout, so shifting a cache towards its start is sound."""
    behind = [ops.less(read, written)]
    for size in reversed(sizes):
        behind.append(ops.less(read % size, written % size))
        read, written = read // size, written // size
    return functools.reduce(ops.logical_or, behind)


def _is_pointwise(result: Expr, operand: Expr, since: int) -> bool:
    reached = {operand}
    for expr in walk([result], lambda expr: expr.serial > since):
        if reached.isdisjoint(expr.operands) or op_on(expr, expr.operands[0]) in ABOUT_SIZES:
            continue
        if not isinstance(expr, Call) or not (expr.op.elementwise or expr.op.name in _KEEP_PLACES):
            return False
        reached.add(expr)
    return True


def _is_same_view(a: Expr, b: Expr) -> bool:
    """`y[i] += 1` takes the same view of `y` twice."""
    if a is b:
        return True
    if isinstance(a, Constant) and isinstance(b, Constant):
        return np.array_equal(a.data, b.data)
    if isinstance(a, Call) and isinstance(b, Call) and (a.op, a.attrs, len(a.args)) == (b.op, b.attrs, len(b.args)):
        return all(map(_is_same_view, a.args, b.args))
    return False


def _are_apart(a: Tensor, b: Tensor) -> bool:
    """Whether they lie in different parts of an axis of fixed size, as two columns do for any number of rows."""
    ours, theirs = _extents(a), _extents(b)
    return any(
        ours[axis].stop <= theirs[axis].start or theirs[axis].stop <= ours[axis].start
        for axis in ours.keys() & theirs.keys()
    )


def _extents(tensor: Tensor) -> dict[int, range]:
    """For axes of the storage, a range that holds the tensor, as far as its first slices and selections tell."""
    views = [view for view in reversed(tensor.views()) if view.expr is not view.source]
    axes = list(range(views[0].source.rank)) if views else []
    extents: dict[int, range | None] = {}
    for view in views:
        step, name = view.expr, op_on(view.expr, view.source)
        if isinstance(step, Call) and name == "gather" and not step.args[1].rank:
            extents.setdefault(axes.pop(step.attrs["axis"]), _range_taken(step, step.attrs["axis"]))
        elif isinstance(step, Call) and name == "slice" and len(step.attrs["axes"]) == 1:
            extents.setdefault(axes[step.attrs["axes"][0]], _range_taken(step, step.attrs["axes"][0]))
        else:
            break
    return {axis: taken for axis, taken in extents.items() if taken is not None}


def _range_taken(step: Call, axis: int) -> range | None:
    length = step.args[0].shape[axis]
    bounds = [bound.item() for bound in map(concrete, step.args[1:3]) if bound is not None]
    if not isinstance(length, int) or not length or len(bounds) != len(step.args[1:3]):
        return None
    if step.op.name == "gather":
        return range(bounds[0] % length, bounds[0] % length + 1)
    return range(length)[bounds[0] : bounds[1]]
