"""Writing at computed positions."""

from collections.abc import Callable
from typing import Any

from importers.pytorch.axes import broadcast_all, expanded, flattened, permuted, reshaped, scalar_as_vector, wrap
from importers.pytorch.converters import views
from importers.pytorch.converters.arithmetic import multiply
from importers.pytorch.converters.indexing import Subscript
from importers.pytorch.memory.writing import put_back
from importers.pytorch.promotion import Scalar, as_tensor
from importers.pytorch.table import aten
from importers.pytorch.values import View
from span import ops
from span.ir.dtypes import BOOL, INT64, is_float
from span.ir.expr import Expr
from span.ops.indexing import Combine
from span.ops.reductions import value_range
from span.ops.shapes import Size, along_axis

_COMBINE: dict[str | None, Combine] = {
    None: "replace",
    **dict.fromkeys(["add", "sum", "mean"], "add"),
    **dict.fromkeys(["multiply", "prod"], "multiply"),
    "amax": "max",
    "amin": "min",
}


@aten("index_put", "_unsafe_index_put", "_index_put_impl", ignored=["unsafe"])
def index_put(x: Expr, indices: list[Expr | None], values: Expr, accumulate: bool = False) -> Expr:
    values = ops.cast(values, x.dtype)
    *skipped, mask = indices
    if mask is not None and mask.dtype == BOOL and not any(skipped) and all(dim == 1 for dim in values.shape):
        trailing = range(mask.rank, x.rank - len(skipped))
        value = reshaped(values, [])
        return ops.where(
            ops.expand_dims(mask, axes=trailing) if trailing else mask, x + value if accumulate else value, x
        )
    subscript = Subscript.of(indices)
    order, coordinates = subscript.leading(x.rank), subscript.coordinates()
    target = permuted(x, order)
    sizes = [*ops.sizes(coordinates)[:-1], *ops.sizes(target)[len(subscript.axes) :]]
    result_order = subscript.result_order(len(sizes))
    surplus = range(values.rank - len(sizes))
    updates = expanded(ops.squeeze(values, axes=surplus) if surplus else values, [sizes[axis] for axis in result_order])
    written = ops.scatter_nd(
        target, coordinates, permuted(updates, _inverse(result_order)), combine="add" if accumulate else "replace"
    )
    return permuted(written, _inverse(order))


def _inverse(perm: list[int]) -> list[int]:
    return [perm.index(axis) for axis in range(len(perm))]


@aten("scatter", "scatter_reduce")
@scalar_as_vector
def scatter(
    x: Expr,
    dim: int,
    index: Expr,
    src: Scalar = 0,
    value: Scalar | None = None,
    reduce: str | None = None,
    include_self: bool = True,
) -> Expr:
    if 0 in index.shape:
        return x
    index = index if index.rank else flattened(index)
    updates = as_tensor(src if value is None else value, x.dtype)
    if not updates.rank:
        updates = ops.broadcast_to(updates, ops.sizes(index))
    elif updates.shape != index.shape or not updates.tensor_type.static_shape:
        updates = ops.slice(updates, [0] * index.rank, ops.sizes(index))

    def put(target: Expr, values: Expr, combine: Combine) -> Expr:
        return ops.scatter_elements(target, index, values, axis=dim, combine=combine)

    combine = _COMBINE[reduce]
    if not include_self:
        lowest, highest = (False, True) if x.dtype == BOOL else value_range(x.dtype)
        x = put(x, ops.full_like(updates, {"add": 0, "multiply": 1, "max": lowest, "min": highest}[combine]), "replace")
    result = put(x, updates, combine)
    if reduce != "mean":
        return result
    counts = ops.maximum(put(ops.full_like(x, int(include_self)), ops.full_like(updates, 1), "add"), 1)
    return result / counts if is_float(x.dtype) else result // counts


@aten("scatter_add")
def scatter_add(x: Expr, dim: int, index: Expr, src: Expr) -> Expr:
    return scatter(x, dim, index, src, reduce="add")


@aten("index_reduce", "index_copy")
@scalar_as_vector
def index_reduce(
    x: Expr, dim: int, index: Expr, source: Expr, reduce: str | None = None, include_self: bool = True
) -> Expr:
    axis, positions, sizes = wrap(dim, x.rank), flattened(index), ops.sizes(x)
    if include_self and reduce != "mean":
        rows = expanded(source, [*sizes[:axis], ops.size(positions, 0), *sizes[axis + 1 :]])
        front, coordinates = ops.move_axis(x, axis, 0), ops.expand_dims(positions, axes=[1])
        return ops.move_axis(
            ops.scatter_nd(front, coordinates, ops.move_axis(rows, axis, 0), combine=_COMBINE[reduce]), 0, axis
        )
    spread, source = broadcast_all(along_axis(positions, axis, x.rank), source)
    return scatter(x, axis, spread, source, reduce=reduce, include_self=include_self)


@aten("index_add")
def index_add(x: Expr, dim: int, index: Expr, source: Expr, alpha: Scalar = 1) -> Expr:
    return index_reduce(x, dim, index, source if alpha == 1 else multiply(source, as_tensor(alpha, x.dtype)), "add")


@aten("index_fill")
def index_fill(x: Expr, dim: int, index: Expr, value: Scalar) -> Expr:
    return index_reduce(x, dim, index, as_tensor(value, x.dtype))


@aten("put")
def put(x: Expr, index: Expr, source: Expr, accumulate: bool = False) -> Expr:
    flat = ops.scatter_elements(*map(flattened, (x, index, source)), axis=0, combine="add" if accumulate else "replace")
    return reshaped(flat, ops.sizes(x))


@aten("masked_scatter")
def masked_scatter(x: Expr, mask: Expr, source: Expr) -> Expr:
    x, mask = broadcast_all(x, mask)
    # The extra element is read wherever the mask has not been true yet.
    padded = ops.pad(flattened(source), [1], [0])
    taken = ops.gather(padded, ops.cumsum(ops.cast(flattened(mask), INT64), axis=0), axis=0)
    return ops.where(mask, reshaped(taken, ops.sizes(x)), x)


def _into_view(x: Expr, src: Expr, view: Callable[..., Expr], *arguments: Any) -> Expr:
    def replay(source: Expr) -> Expr:
        return view(source, *arguments)

    old = replay(x)
    return put_back(View(None, replay, None, x, old), expanded(ops.cast(src, x.dtype), ops.sizes(old)))


@aten("slice_scatter")
def slice_scatter(
    x: Expr, src: Expr, dim: int = 0, start: Size | None = None, end: Size | None = None, step: Size = 1
) -> Expr:
    return _into_view(x, src, views.slice_, dim, start, end, step)


@aten("select_scatter")
def select_scatter(x: Expr, src: Expr, dim: int, index: Size) -> Expr:
    return _into_view(x, src, views.select, dim, index)


@aten("diagonal_scatter")
def diagonal_scatter(x: Expr, src: Expr, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Expr:
    return _into_view(x, src, views.diagonal, offset, dim1, dim2)


@aten("as_strided_scatter", aliasing="strided copy")
def as_strided_scatter(
    x: Expr, src: Expr, size: list[Size], stride: list[Size], storage_offset: Size | None = None
) -> Expr:
    return _into_view(x, src, views.as_strided, size, stride, storage_offset)
