"""Ordering, searching and counting by value."""

from collections.abc import Sequence

import numpy as np

from importers.common.segments import segment_reduce
from importers.common.static import static_ints
from importers.tensorflow.converters.indexing import where
from importers.tensorflow.converters.table import converter
from importers.tensorflow.nodes import Node
from span import ops
from span.ir.dtypes import FLOAT32, INT32, INT64, DType, is_float
from span.ir.expr import Expr, const, unpack
from span.ops.shapes import Size, index_scalar


@converter("TopKV2", ignored=["sorted"])
def top_k_v2(x: Expr, k: Size, *, index_type: DType = INT32) -> list[Expr]:
    values, indices = ops.top_k(x, k)
    return [values, ops.cast(indices, index_type)]


@converter("TopK", ignored=["sorted"])
def top_k(x: Expr, *, k: int) -> list[Expr]:
    return top_k_v2(x, k)


@converter("NthElement")
def nth_element(x: Expr, n: Expr, *, reverse: bool) -> Expr:
    return ops.select(ops.top_k(x, n + 1, largest=reverse)[0], -1, -1)


@converter("InTopKV2")
def in_top_k_v2(predictions: Expr, targets: Expr, k: Size) -> Expr:
    """Ties count as inside. A row with a value that is not finite, or whose target is out of range, is outside."""
    chosen = ops.one_hot(targets, ops.size(predictions, 1))
    own = ops.reduce_sum(ops.where(chosen, predictions, 0), axes=[1], keepdims=True)
    better = ops.reduce_sum(ops.cast(ops.greater(predictions, own), INT64), axes=[1])
    finite = ops.reduce_all(ops.less(ops.abs(predictions), np.inf), axes=[1])
    return ops.logical_and(ops.less(better, index_scalar(k)), ops.logical_and(finite, ops.reduce_any(chosen, axes=[1])))


@converter("InTopK")
def in_top_k(predictions: Expr, targets: Expr, *, k: int) -> Expr:
    return in_top_k_v2(predictions, targets, k)


@converter("Unique", "UniqueV2", "UniqueWithCounts", "UniqueWithCountsV2")
def unique(x: Expr, axis: Expr | None = None, *, out_idx: DType, node: Node) -> list[Expr]:
    at = [*([] if axis is None else static_ints(axis, "the axis")), 0][0]
    first, groups, counts = unpack(ops.unique(ops.move_axis(x, at, 0), sorted=False))
    results = [ops.gather(x, first, axis=at), ops.cast(groups, out_idx)]
    return [*results, ops.cast(counts, out_idx)] if "Counts" in node.op_type else results


@converter("ListDiff")
def list_diff(x: Expr, y: Expr, *, out_idx: DType) -> list[Expr]:
    absent = ops.reduce_all(ops.not_equal(ops.expand_dims(x, axes=[1]), y), axes=[1])
    positions = ops.squeeze(where(absent), axes=[1])
    return [ops.gather(x, positions, axis=0), ops.cast(positions, out_idx)]


@converter("LowerBound", "UpperBound")
def search_sorted(ordered: Expr, values: Expr, *, out_type: DType, node: Node) -> Expr:
    before = ops.less if node.op_type == "LowerBound" else ops.less_equal
    passed = before(ops.expand_dims(ordered, axes=[1]), ops.expand_dims(values, axes=[2]))
    return ops.reduce_sum(ops.cast(passed, out_type), axes=[2])


@converter("Bucketize")
def bucketize(x: Expr, *, boundaries: Sequence[float]) -> Expr:
    real = x.dtype if is_float(x.dtype) else FLOAT32
    below = ops.less(ops.expand_dims(ops.cast(x, real), axes=[-1]), const(boundaries, real))
    return len(boundaries) - ops.reduce_sum(ops.cast(below, INT32), axes=[-1])


@converter("Bincount")
def bincount(values: Expr, size: Expr, weights: Expr) -> Expr:
    """No weights at all count as ones, and a value past the last bin is dropped."""
    if 0 in weights.shape:
        weights = ops.full_like(values, 1, weights.dtype)
    return segment_reduce(weights, ops.where(ops.less(values, size), values, -1), index_scalar(size), "add")


@converter("DenseBincount")
def dense_bincount(values: Expr, size: Expr, weights: Expr, *, binary_output: bool) -> Expr:
    """A matrix is counted row by row."""
    if values.rank == 2:
        rows = ops.cast(index_scalar(ops.size(values, 0)), size.dtype)
        first_bins = ops.expand_dims(ops.cast(ops.iota(rows), size.dtype) * size, axes=[1])
        spread = ops.where(ops.less(values, size), values + first_bins, -1)
        counts = ops.reshape(bincount(spread, rows * size, weights), [rows, size])
    else:
        counts = bincount(values, size, weights)
    return ops.minimum(counts, 1) if binary_output else counts
