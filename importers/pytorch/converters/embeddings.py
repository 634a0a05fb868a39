"""Tables of vectors, looked up one by one or in bags."""

from importers.common.nodes import Unsupported
from importers.common.segments import segment_reduce
from importers.pytorch.axes import flattened
from importers.pytorch.converters.reductions import vector_norm
from importers.pytorch.nodes import TorchNode
from importers.pytorch.table import aten
from span import ops
from span.ir.dtypes import INT64
from span.ir.expr import Expr
from span.ops.shapes import along_axis

_MEAN, _MAX = 1, 2


@aten("embedding", ignored=["padding_idx", "scale_grad_by_freq", "sparse"])
def embedding(weight: Expr, indices: Expr) -> Expr:
    return ops.gather(weight, indices, axis=0)


@aten("embedding_renorm")
def renormalised(weight: Expr, indices: Expr, max_norm: float, norm_type: float) -> Expr:
    rows = embedding(weight, flattened(indices))
    norms = vector_norm(rows, norm_type, -1, True)
    limited = ops.where(ops.greater(norms, max_norm), rows * (max_norm / (norms + 1e-7)), rows)
    return ops.scatter_nd(weight, ops.reshape(indices, [-1, 1]), limited)


@aten("embedding_bag", "_embedding_bag", "_embedding_bag_forward_only", ignored=["scale_grad_by_freq", "sparse"])
def embedding_bag(
    weight: Expr,
    indices: Expr,
    offsets: Expr,
    mode: int = 0,
    per_sample_weights: Expr | None = None,
    include_last_offset: bool = False,
    padding_idx: int | None = None,
    *,
    node: TorchNode,
) -> list[Expr | None]:
    if any(map(node.result_is_used, (1, 2, 3))):
        raise Unsupported("the model uses a result that only serves the backward pass")
    count, rows = ops.size(offsets, 0) - include_last_offset, embedding(weight, indices)
    if per_sample_weights is not None:
        rows = rows * along_axis(per_sample_weights, 0, 2)
    blank, starts = ops.full([ops.size(indices, 0) + 1], 0, INT64), ops.cast(offsets, INT64)
    marks = ops.scatter_elements(blank, starts, ops.full_like(starts, 1), axis=0, combine="add")
    bags = ops.slice_axis(ops.cumsum(marks, axis=0), 0, 0, -1) - 1
    bags = ops.where(ops.less(bags, count), bags, -1)
    # The public operator counts a negative padding index from the end. In the inner ones, -1 means none.
    if padding_idx is not None and (padding_idx >= 0 or node.op_type == "aten::embedding_bag"):
        bags = ops.where(ops.equal(ops.cast(indices, INT64), padding_idx % ops.size(weight, 0)), -1, bags)
    result = segment_reduce(rows, bags, count, "max" if mode == _MAX else "add")
    sizes = along_axis(segment_reduce(ops.full_like(bags, 1, weight.dtype), bags, count, "add"), 0, 2)
    if mode in (_MEAN, _MAX):
        result = ops.where(ops.equal(sizes, 0), 0, result / sizes if mode == _MEAN else result)
    return [result, None, None, None]
