"""Decoding the output of a network that was trained with connectionist temporal classification."""

from importers.tensorflow.converters.table import converter
from span import ops
from span.ir.dtypes import INT64
from span.ir.expr import Expr
from span.ops.shapes import index_scalar


@converter("CTCGreedyDecoder")
def ctc_greedy_decoder(logits: Expr, lengths: Expr, *, merge_repeated: bool, blank_index: int = -1) -> list[Expr]:
    """From (time, batch, classes), the labels as a sparse tensor, and the negated sum of each path's logits."""
    steps, batch, classes = ops.sizes(logits)
    best = ops.argmax(logits, axis=2).mT
    running = ops.less(ops.iota(steps), ops.expand_dims(ops.cast(lengths, INT64), axes=[1]))
    kept = ops.logical_and(running, ops.not_equal(best, blank_index % classes))
    if merge_repeated:
        kept = ops.logical_and(kept, ops.not_equal(best, ops.pad(best, [0, 1], [0, -1], -1)))
    counts, found = ops.cumsum(ops.cast(kept, INT64), axis=1), ops.nonzero(kept)
    indices = ops.stack([ops.select(found, 1, 0), ops.gather_nd(counts, found) - 1], 1)
    shape = ops.stack([index_scalar(batch), ops.maximum(ops.reduce_max(counts), 0)])
    costs = -ops.reduce_sum(ops.where(running, ops.reduce_max(logits, axes=[2]).mT, 0), axes=[1], keepdims=True)
    return [indices, ops.gather_nd(best, found), shape, costs]
