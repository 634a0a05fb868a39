"""Reductions over the slices that share a segment number."""

from typing import Literal

from span import ops
from span.ir.dtypes import INT64, float_limits, integer_range, is_float
from span.ir.expr import Expr
from span.ops.shapes import Size, along_axis, index_scalar

Combine = Literal["add", "multiply", "max", "min"]


def segment_reduce(data: Expr, ids: Expr, count: Size, combine: Combine) -> Expr:
    """`count` segments, from `ids` in any order that cover the leading axes of `data`.

    A slice with a negative id is dropped. An empty segment holds 0, 1, or the dtype's lowest or
    highest finite value.
    """
    ids = ops.cast(ids, INT64)
    # Dropped slices go to one more segment, which is then cut off.
    positions = ops.expand_dims(ops.where(ops.less(ids, 0), index_scalar(count), ids), axes=[-1])
    blank = ops.full([count + 1, *ops.sizes(data)[ids.rank :]], _neutral(data, combine), data.dtype)
    return ops.slice_axis(ops.scatter_nd(blank, positions, data, combine=combine), 0, 0, count)


def sorted_segment_count(ids: Expr) -> Expr:
    """One more than the greatest id, or 0 if there are none."""
    return ops.maximum(ops.reduce_max(ops.cast(ids, INT64)), -1) + 1


def segment_sizes(ids: Expr, count: Size, rank: int) -> Expr:
    """How many slices each segment has, shaped to broadcast against a result of that `rank`."""
    return along_axis(segment_reduce(ops.full_like(ids, 1, INT64), ids, count, "add"), 0, rank)


def _neutral(data: Expr, combine: Combine) -> float:
    if combine in ("add", "multiply"):
        return int(combine == "multiply")
    if not is_float(data.dtype):
        return integer_range(data.dtype)[combine == "min"]
    return float(float_limits(data.dtype).max) * (1 if combine == "min" else -1)
