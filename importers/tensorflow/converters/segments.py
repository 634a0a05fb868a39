"""Reductions over segments."""

import re

from importers.common.segments import Combine, segment_reduce, segment_sizes, sorted_segment_count
from importers.tensorflow.converters.table import converter
from importers.tensorflow.nodes import Node
from span import ops
from span.ir.expr import Expr
from span.ops.shapes import index_scalar

_COMBINE: dict[str, Combine] = {
    "Sum": "add",
    "Prod": "multiply",
    "Max": "max",
    "Min": "min",
    "Mean": "add",
    "SqrtN": "add",
}
_REDUCTION = re.compile("|".join(_COMBINE))
_PLAIN = ("Sum", "Prod", "Max", "Min")
_AVERAGED = ("Sum", "Mean", "SqrtN")


@converter(*(f"UnsortedSegment{how}" for how in _PLAIN), *(f"Segment{how}V2" for how in _PLAIN))
@converter(*(f"Segment{how}" for how in (*_PLAIN, "Mean")))
def segments(data: Expr, ids: Expr, count: Expr | None = None, *, node: Node) -> Expr:
    """Where the count is not given, an empty segment's maximum or minimum is 0."""
    (how,) = _REDUCTION.findall(node.op_type)
    total = sorted_segment_count(ids) if count is None else index_scalar(count)
    reduced = segment_reduce(data, ids, total, _COMBINE[how])
    if how in ("Sum", "Prod") or (how in _PLAIN and count is not None):
        return reduced
    sizes = segment_sizes(ids, total, reduced.rank)
    if how in _PLAIN:
        return ops.where(ops.equal(sizes, 0), 0, reduced)
    divisors = ops.cast(ops.maximum(sizes, 1), data.dtype)
    return reduced / (divisors if how == "Mean" else ops.sqrt(divisors))


@converter(
    *(f"SparseSegment{how}{end}" for how in _AVERAGED for end in ("", "WithNumSegments")), ignored=["sparse_gradient"]
)
def sparse_segments(data: Expr, indices: Expr, ids: Expr, count: Expr | None = None, *, node: Node) -> Expr:
    return segments(ops.gather(data, indices, axis=0), ids, count, node=node)
