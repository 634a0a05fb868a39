"""Reading and writing at computed positions, and selecting elements by value."""

from collections.abc import Callable

from importers.common import batched_indexing
from importers.onnx.converters.operands import as_size, choice, vector, with_length
from importers.onnx.graph import Node
from importers.onnx.table import converter
from span import ops
from span.ir.dtypes import FLOAT64, INT64, STRING, is_float
from span.ir.expr import Expr, const, unpack
from span.ops.indexing import Combine
from span.ops.shapes import along_axis

_COMBINE: dict[str, Combine] = {"none": "replace", "add": "add", "mul": "multiply", "max": "max", "min": "min"}


@converter("Gather", since=1)
def gather(x: Expr, indices: Expr, *, axis: int = 0) -> Expr:
    return ops.gather(x, indices, axis=axis)


@converter("GatherElements", since=11)
def gather_elements(x: Expr, indices: Expr, *, axis: int = 0) -> Expr:
    return ops.gather_elements(x, indices, axis=axis)


@converter("GatherND", since=11)
@converter("com.microsoft::GatherND", since=1)
def gather_nd(x: Expr, indices: Expr, *, batch_dims: int = 0, node: Node) -> Expr:
    if not isinstance(indices.shape[-1], int):
        indices = _with_depth(indices, indices.rank - 1 + x.rank - batch_dims - node.declared_rank())
    return ops.gather_nd(x, indices, batch_dims=batch_dims)


@converter("Scatter", since=9)
@converter("ScatterElements", since=11)
def scatter_elements(x: Expr, indices: Expr, updates: Expr, *, axis: int = 0, reduction: str = "none") -> Expr:
    return _scattered(
        lambda x, new, how: ops.scatter_elements(x, indices, new, axis=axis, combine=how), x, updates, reduction
    )


@converter("ScatterND", since=11)
def scatter_nd(x: Expr, indices: Expr, updates: Expr, *, reduction: str = "none") -> Expr:
    if not isinstance(indices.shape[-1], int):
        indices = _with_depth(indices, indices.rank - 1 + x.rank - updates.rank)
    return _scattered(lambda x, new, how: ops.scatter_nd(x, indices, new, combine=how), x, updates, reduction)


def _with_depth(indices: Expr, depth: int) -> Expr:
    """Indices whose number of coordinates follows from the ranks."""
    return ops.reshape(indices, [*ops.sizes(indices)[:-1], depth])


def _scattered(scatter: Callable[[Expr, Expr, Combine], Expr], x: Expr, updates: Expr, reduction: str) -> Expr:
    if reduction != "mean":
        return scatter(x, updates, choice("reduction", reduction, _COMBINE))
    wide = FLOAT64 if is_float(x.dtype) else x.dtype if x.dtype.itemsize == INT64.itemsize else INT64
    total = scatter(ops.cast(x, wide), ops.cast(updates, wide), "add")
    count = scatter(ops.full_like(x, 1, wide), ops.full_like(updates, 1, wide), "add")
    return ops.cast(total / count if is_float(x.dtype) else total // count, x.dtype)


@converter("TensorScatter", since=24)
def tensor_scatter(
    cache: Expr, update: Expr, starts: Expr | None = None, *, axis: int = -2, mode: str = "linear"
) -> Expr:
    positions = along_axis(ops.iota(ops.size(update, axis)), axis, cache.rank)
    if starts is not None:
        positions = positions + along_axis(ops.cast(starts, INT64), 0, cache.rank)
    if choice("mode", mode, {"linear": False, "circular": True}):
        positions = positions % ops.size(cache, axis)
    return ops.scatter_elements(cache, ops.broadcast_to(positions, ops.sizes(update)), update, axis=axis)


@converter("OneHot", since=9)
def one_hot(indices: Expr, depth: Expr, values: Expr, *, axis: int = -1) -> Expr:
    count, indices = as_size(depth), ops.cast(indices, INT64)
    hot = ops.one_hot(ops.where(ops.less(indices, 0), indices + count, indices), count, axis)
    values = with_length(values, 2)
    return ops.where(hot, ops.select(values, 0, 1), ops.select(values, 0, 0))


@converter("ReverseSequence", since=10)
def reverse_sequence(x: Expr, lengths: Expr, *, batch_axis: int = 1, time_axis: int = 0) -> Expr:
    return batched_indexing.reverse_sequence(x, lengths, time_axis=time_axis, batch_axis=batch_axis)


@converter("NonZero", since=9)
def nonzero(x: Expr) -> Expr:
    return ops.transpose(ops.nonzero(ops.not_equal(x, const("")) if x.dtype == STRING else x), perm=(1, 0))


@converter("Compress", since=9)
def compress(x: Expr, condition: Expr, *, axis: int | None = None) -> Expr:
    positions = ops.squeeze(ops.nonzero(condition), axes=[1])
    return ops.gather(vector(x), positions, axis=0) if axis is None else ops.gather(x, positions, axis=axis)


@converter("Unique", since=11)
def unique(x: Expr, *, axis: int | None = None, sorted: int = 1) -> list[Expr]:
    x, axis = (vector(x), 0) if axis is None else (x, axis)
    first, groups, counts = unpack(ops.unique(ops.move_axis(x, axis, 0), sorted=bool(sorted)))
    return [ops.gather(x, first, axis=axis), first, groups, counts]


@converter("TopK", since=1)
def top_k_by_attribute(x: Expr, *, k: int, axis: int = -1) -> list[Expr]:
    return ops.top_k(x, k, axis=axis)


# With `sorted=0` any order will do, so the sorted one does.
@converter("TopK", since=10, ignored=["sorted"])
def top_k(x: Expr, k: Expr, *, axis: int = -1, largest: int = 1) -> list[Expr]:
    return ops.top_k(x, as_size(k), axis=axis, largest=bool(largest))
