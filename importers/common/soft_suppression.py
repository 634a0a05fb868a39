"""Soft non-maximum suppression, with a Gaussian decay."""

import numpy as np

from span import ops
from span.ir.dtypes import INT32
from span.ir.expr import Expr, const
from span.ops.shapes import index_scalar


def soft_suppression(
    boxes: Expr, scores: Expr, limit: Expr, min_score: Expr, sigma: Expr, max_overlap: Expr | None = None
) -> list[Expr]:
    """The int32 indices of the boxes kept, best first, and their scores.

    A box that overlaps a better one has its score shrunk, and is dropped only from `max_overlap` on.
    """
    first, second = ops.split(boxes, 2, axis=1)
    low, high = ops.minimum(first, second), ops.maximum(first, second)
    areas = ops.reduce_prod(high - low, axes=[1])

    def goes_on(left: Expr, kept: Expr, _: Expr) -> Expr:
        return ops.logical_and(
            ops.less(index_scalar(ops.size(kept, 0)), index_scalar(limit)), ops.greater(ops.reduce_max(left), min_score)
        )

    def take_best(left: Expr, kept: Expr, kept_scores: Expr) -> list[Expr]:
        best = ops.argmax(left, axis=0, keepdims=True)
        own_low, own_high, own_area, score = (ops.gather(x, best, axis=0) for x in (low, high, areas, left))
        shared = ops.reduce_prod(ops.maximum(ops.minimum(high, own_high) - ops.maximum(low, own_low), 0), axes=[1])
        overlaps = ops.where(ops.greater(shared, 0), shared / (areas + own_area - shared), 0)
        alive = ops.logical_and(ops.greater(left, min_score), ops.not_equal(ops.iota(ops.size(left, 0)), best))
        if max_overlap is not None:
            alive = ops.logical_and(alive, ops.less(overlaps, max_overlap))
        left = ops.where(alive, left * ops.exp(overlaps * overlaps * (-0.5 / sigma)), -np.inf)
        return [left, ops.concat([kept, ops.cast(best, INT32)]), ops.concat([kept_scores, score])]

    return ops.while_loop(goes_on, take_best, [scores, const([], INT32), const([], scores.dtype)])[1:]
