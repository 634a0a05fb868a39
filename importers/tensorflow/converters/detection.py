"""Non-maximum suppression."""

import numpy as np

from importers.common.batched_indexing import batched_gather
from importers.common.soft_suppression import soft_suppression
from importers.tensorflow.converters.table import converter
from span import ops
from span.ir.dtypes import FLOAT32, INT32
from span.ir.expr import Expr, const
from span.ops.fourier import fit_length
from span.ops.shapes import index_scalar, size_product


@converter("NonMaxSuppression")
def non_max_suppression(boxes: Expr, scores: Expr, limit: Expr, *, iou_threshold: float) -> Expr:
    return non_max_suppression_v3(boxes, scores, limit, const(iou_threshold))


@converter("NonMaxSuppressionV2", "NonMaxSuppressionV3")
def non_max_suppression_v3(
    boxes: Expr, scores: Expr, limit: Expr, max_overlap: Expr, min_score: Expr | None = None
) -> Expr:
    thresholds = (ops.cast(value, scores.dtype) for value in (max_overlap, min_score or const(-np.inf)))
    return ops.cast(ops.non_max_suppression(boxes, scores, limit, *thresholds), INT32)


@converter("NonMaxSuppressionV4")
def non_max_suppression_v4(
    boxes: Expr, scores: Expr, limit: Expr, max_overlap: Expr, min_score: Expr, *, pad_to_max_output_size: bool
) -> list[Expr]:
    kept = non_max_suppression_v3(boxes, scores, limit, max_overlap, min_score)
    return [_padded(kept, limit) if pad_to_max_output_size else kept, _count(kept)]


@converter("NonMaxSuppressionV5")
def non_max_suppression_v5(
    boxes: Expr,
    scores: Expr,
    limit: Expr,
    max_overlap: Expr,
    min_score: Expr,
    sigma: Expr,
    *,
    pad_to_max_output_size: bool,
) -> list[Expr]:
    def hard() -> list[Expr]:
        kept = non_max_suppression_v3(boxes, scores, limit, max_overlap, min_score)
        return [kept, ops.gather(scores, kept, axis=0)]

    results = ops.cond(ops.greater(sigma, 0), lambda: soft_suppression(boxes, scores, limit, min_score, sigma), hard)
    return [*(_padded(result, limit) if pad_to_max_output_size else result for result in results), _count(results[0])]


@converter("CombinedNonMaxSuppression")
def combined_non_max_suppression(
    boxes: Expr,
    scores: Expr,
    class_limit: Expr,
    total_limit: Expr,
    max_overlap: Expr,
    min_score: Expr,
    *,
    pad_per_class: bool,
    clip_boxes: bool,
) -> list[Expr]:
    """Each class is suppressed alone, and an image keeps the best of all. Gives boxes, scores, classes and count."""
    batch, count, classes = ops.sizes(scores)
    by_class = ops.transpose(ops.broadcast_to(boxes, [batch, count, classes, 4]), perm=[0, 2, 1, 3])
    candidates = ops.reshape(by_class, [batch * classes, count, 4])
    rows = ops.reshape(scores.mT, [batch * classes, count])

    def suppress(row: Expr, surviving: Expr) -> list[Expr]:
        own = ops.select(rows, 0, row)
        kept = ops.non_max_suppression(ops.select(candidates, 0, row), own, class_limit, max_overlap, min_score)
        positions = ops.expand_dims(kept + row * count, axes=[1])
        return [row + 1, ops.scatter_nd(surviving, positions, ops.gather(own, kept, axis=0))]

    nothing = ops.full([size_product([batch, classes, count])], -np.inf, scores.dtype)
    surviving = ops.while_loop(lambda row, _: ops.less(row, batch * classes), suppress, [const(0), nothing])[1]
    slots = index_scalar(total_limit)
    slots = ops.minimum(slots, index_scalar(class_limit) * classes) if pad_per_class else slots
    best, positions = ops.top_k(
        ops.pad(ops.reshape(surviving, [batch, classes * count]), [0, 0], [0, slots], -np.inf), slots
    )
    valid = ops.greater(best, -np.inf)
    positions = ops.where(valid, positions, 0)
    chosen = batched_gather(ops.reshape(by_class, [batch, classes * count, 4]), positions, 1, 1)
    return [
        ops.where(ops.expand_dims(valid, axes=[2]), ops.clip(chosen, 0, 1) if clip_boxes else chosen, 0),
        ops.where(valid, best, 0),
        ops.cast(positions // count, FLOAT32),
        ops.reduce_sum(ops.cast(valid, INT32), axes=[1]),
    ]


def _padded(vector: Expr, length: Expr) -> Expr:
    """The reshape states the length, which the padding alone would leave unknown."""
    return ops.reshape(fit_length(vector, 0, index_scalar(length)), [length])


def _count(vector: Expr) -> Expr:
    return ops.cast(index_scalar(ops.size(vector, 0)), INT32)
