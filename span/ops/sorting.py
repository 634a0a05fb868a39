"""Ops that order or select elements by value. Among equals, the earlier one comes first."""

import numpy as np

from span.ir.attributes import Axis
from span.ir.dims import UNKNOWN, provably_at_most
from span.ir.dtypes import INT64, Array
from span.ir.expr import Expr, unpack
from span.ir.op import op
from span.ir.types import TensorType, TupleType
from span.ops.checks import BOOLS, FLOATS, REALS, check_shape, common_dtype, index_value, with_dim
from span.ops.shapes import Size, index_scalar


@op()
def _top_k(x: Expr, k: Expr, *, axis: Axis, largest: bool = True) -> TupleType:
    count = index_value(k, "k")
    if provably_at_most(x.shape[axis] + 1, count):
        raise ValueError(f"k is {count}, but the axis has {x.shape[axis]} elements")
    shape = with_dim(x.shape, axis, count)
    return TupleType((TensorType(shape, common_dtype(x, kinds=REALS | BOOLS)), TensorType(shape, INT64)))


@_top_k.def_kernel
def _run_top_k(x: Array, k: Array, *, axis: int, largest: bool) -> tuple[Array, Array]:
    length = x.shape[axis]
    if not 0 <= k <= length:
        raise ValueError(f"k is {k}, but the axis has {length} elements")
    if largest:
        # Negating would overflow integers and misplace NaN, so sort the reversed axis and read it backwards.
        order = length - 1 - np.flip(np.argsort(np.flip(x, axis), axis, kind="stable"), axis)
    else:
        order = np.argsort(x, axis, kind="stable")
    order = order.take(np.arange(int(k)), axis)
    return np.take_along_axis(x, order, axis), order


def top_k(x: Expr, k: Size, *, axis: int = -1, largest: bool = True) -> list[Expr]:
    """The first `k` values in sorted order, and their indices. NaN is larger than any number."""
    return unpack(_top_k(x, index_scalar(k), axis=axis, largest=largest))


@op()
def unique(x: Expr, *, sorted: bool = True) -> TupleType:
    """Groups the equal slices along axis 0, in sorted order or in that of their first appearance.

    Gives each group's first position, each slice's group, and each group's size.
    """
    if x.rank == 0:
        raise ValueError("it does not take a scalar")
    per_group = TensorType((UNKNOWN,), INT64)
    return TupleType((per_group, TensorType(x.shape[:1], INT64), per_group))


@unique.def_kernel
def _run_unique(x: Array, *, sorted: bool) -> tuple[Array, Array, Array]:
    ranks = np.unique(x, return_inverse=True, equal_nan=False)[1].reshape(x.shape)
    _, first, group, counts = np.unique(ranks, True, True, True, axis=0)
    if sorted:
        return first, group.reshape(-1), counts
    order = np.argsort(first)
    return first[order], np.argsort(order)[group.reshape(-1)], counts[order]


@op()
def non_max_suppression(boxes: Expr, scores: Expr, limit: Expr, max_overlap: Expr, min_score: Expr) -> TensorType:
    """The indices of at most `limit` boxes, best first, for one class of one image.

    `boxes` is (count, 4), two opposite corners each. A box is kept if its score is above `min_score`,
    and its intersection over union with each better box that was kept is at most `max_overlap`.
    """
    common_dtype(boxes, scores, max_overlap, min_score, kinds=FLOATS)
    index_value(limit, "the limit")
    check_shape(scores, (UNKNOWN,), "the scores")
    check_shape(boxes, (scores.shape[0], 4), "the boxes")
    return TensorType((UNKNOWN,), INT64)


@non_max_suppression.def_kernel
def _run_non_max_suppression(boxes: Array, scores: Array, limit: Array, max_overlap: Array, min_score: Array) -> Array:
    low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
    areas = (high - low).prod(axis=1)
    order = np.argsort(-scores, kind="stable")
    order = order[scores[order] > min_score]
    kept: list[int] = []
    while order.size and len(kept) < limit:
        best, order = order[0], order[1:]
        kept.append(best)
        shared = np.maximum(np.minimum(high[best], high[order]) - np.maximum(low[best], low[order]), 0).prod(axis=1)
        order = order[~(shared / (areas[best] + areas[order] - shared) > max_overlap)]
    return np.array(kept, np.int64)
