"""How a write to a view reaches the memory under it."""

from collections.abc import Callable

from importers.common.nodes import Unsupported
from importers.pytorch.memory.layouts import RESHAPES, op_on
from importers.pytorch.values import Heap, Tensor, View
from span import ops
from span.ir.dtypes import INT64
from span.ir.expr import Call, Expr
from span.ir.known import concrete
from span.ops.shapes import size_product
from span.ops.slicing import END


def write(heap: Heap, tensor: Tensor, value: Expr) -> None:
    """Give `tensor` new elements, and so every view of the same memory."""
    heap.read(tensor)
    views = tensor.views()
    if any(view.repeats for view in views):
        # Step by step, an old copy of a repeated element could be put back over the new one.
        heap.write(tensor.storage, _put_at(views[-1].source, positions(heap, tensor), value))
        return
    for view in views:
        view.expr, value = value, put_back(view, value)
        view.source = value
    for view in views:
        view.root = value
    heap.write(tensor.storage, value)


def positions(heap: Heap, tensor: Tensor) -> Expr:
    """For each element of `tensor`, its place among those of its storage, counted in row-major order."""

    def replay(places: Expr) -> Expr:
        for view in reversed(tensor.views()):
            places = view.replay(places)
        return places

    return _places_taken(heap.read(Tensor(tensor.storage)), replay)


def put_back(view: View, value: Expr) -> Expr:
    """The view's source, with `value` in the place of the view's elements."""
    source, old = view.source, view.expr
    if old is source:
        return value
    name = op_on(old, source)
    if name in RESHAPES:
        return ops.reshape(value, ops.sizes(source))
    if name == "bitcast":
        return ops.bitcast(value, dtype=source.dtype)
    if isinstance(old, Call) and name == "transpose":
        return ops.transpose(value, perm=[old.attrs["perm"].index(axis) for axis in range(source.rank)])
    if isinstance(old, Call) and name == "gather" and old.args[1].rank == 0:
        axis = old.attrs["axis"]
        return _put_along(source, axis, ops.reshape(old.args[1], [1]), ops.expand_dims(value, axes=[axis]))
    if isinstance(old, Call) and name == "slice" and len(old.attrs["axes"]) == 1:
        return _put_slice(source, old, value)
    return _put_at(source, _places_taken(source, view.replay), value)


def _places_taken(source: Expr, replay: Callable[[Expr], Expr]) -> Expr:
    """Any view tells where it takes each element from, if it is taken of the places themselves."""
    places = replay(ops.reshape(ops.iota(size_product(ops.sizes(source))), ops.sizes(source)))
    if places.dtype != INT64:
        raise Unsupported("it writes through overlapping views, one of which has another dtype")
    return places


def _put_at(source: Expr, places: Expr, value: Expr) -> Expr:
    flat = ops.scatter_elements(*(ops.reshape(x, [-1]) for x in (source, places, value)), axis=0)
    return ops.reshape(flat, ops.sizes(source))


def _put_slice(source: Expr, old: Call, value: Expr) -> Expr:
    (axis,) = old.attrs["axes"]
    length, start, stop = source.shape[axis], *map(concrete, old.args[1:3])
    if len(old.args) == 3 and isinstance(length, int) and start is not None and stop is not None:
        taken = range(length)[start.item() : stop.item()]
        before = [ops.slice_axis(source, axis, 0, taken.start)] if taken.start else []
        after = [ops.slice_axis(source, axis, taken.stop, END)] if taken.stop < length else []
        return ops.concat([*before, value, *after], axis) if taken else source
    return _put_along(source, axis, ops.slice(ops.iota(ops.size(source, axis)), *old.args[1:], axes=[0]), value)


def _put_along(source: Expr, axis: int, places: Expr, value: Expr) -> Expr:
    rows = ops.expand_dims(places, axes=[1])
    return ops.move_axis(ops.scatter_nd(ops.move_axis(source, axis, 0), rows, ops.move_axis(value, axis, 0)), 0, axis)
