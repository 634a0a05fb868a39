"""Sparse tensors, each of which is three dense ones: indices, values and a shape."""

from importers.common.running_totals import running_total
from importers.common.segments import segment_reduce
from importers.tensorflow.converters.elementwise import conjugate
from importers.tensorflow.converters.table import converter
from span import ops
from span.ir.expr import Expr
from span.ops.shapes import vector_sizes


@converter("SparseToDense", ignored=["validate_indices"])
def sparse_to_dense(indices: Expr, shape: Expr, values: Expr, default: Expr) -> Expr:
    indices = indices if indices.rank == 2 else ops.reshape(indices, [-1, 1])
    return ops.scatter_nd(ops.broadcast_to(default, shape), indices, ops.broadcast_to(values, [ops.size(indices, 0)]))


@converter("SparseTensorDenseAdd")
def sparse_dense_add(indices: Expr, values: Expr, shape: Expr, dense: Expr) -> Expr:
    return ops.scatter_nd(dense, indices, values, combine="add")


@converter("SparseTensorDenseMatMul")
def sparse_dense_matmul(
    indices: Expr, values: Expr, shape: Expr, dense: Expr, *, adjoint_a: bool, adjoint_b: bool
) -> Expr:
    row_axis = int(adjoint_a)
    rows, columns = ops.select(indices, 1, row_axis), ops.select(indices, 1, 1 - row_axis)
    factors = ops.expand_dims(conjugate(values) if adjoint_a else values, axes=[1])
    terms = ops.gather(conjugate(dense.mT) if adjoint_b else dense, columns, axis=0) * factors
    return segment_reduce(terms, rows, vector_sizes(shape)[row_axis], "add")


@converter("SparseReshape")
def sparse_reshape(indices: Expr, shape: Expr, new_shape: Expr) -> list[Expr]:
    rest = ops.reduce_prod(shape) // ops.abs(ops.reduce_prod(new_shape))
    new_shape = ops.where(ops.less(new_shape, 0), rest, new_shape)
    positions = ops.expand_dims(_flat_positions(indices, shape), axes=[1])
    return [positions // _strides(new_shape) % new_shape, new_shape]


@converter("SparseReorder")
def sparse_reorder(indices: Expr, values: Expr, shape: Expr) -> list[Expr]:
    order = _ascending(_flat_positions(indices, shape))
    return [ops.gather(indices, order, axis=0), ops.gather(values, order, axis=0)]


@converter("SparseFillEmptyRows")
def sparse_fill_empty_rows(indices: Expr, values: Expr, shape: Expr, default: Expr) -> list[Expr]:
    """Also gives which rows were empty, and where each entry went."""
    rows, count = ops.select(indices, 1, 0), vector_sizes(shape)[0]
    empty = ops.equal(segment_reduce(ops.full_like(rows, 1), rows, count, "add"), 0)
    added = ops.pad(ops.nonzero(empty), [0, 0], [0, ops.size(indices, 1) - 1])
    all_indices = ops.concat([indices, added])
    all_values = ops.concat([values, ops.broadcast_to(default, [ops.size(added, 0)])])
    order = _ascending(ops.select(all_indices, 1, 0))
    moved_to = ops.slice_axis(_ascending(order), 0, 0, ops.size(values, 0))
    return [ops.gather(all_indices, order, axis=0), ops.gather(all_values, order, axis=0), empty, moved_to]


def _strides(shape: Expr) -> Expr:
    return running_total(shape, 0, product=True, exclusive=True, reverse=True)


def _flat_positions(indices: Expr, shape: Expr) -> Expr:
    return ops.reduce_sum(indices * _strides(shape), axes=[1])


def _ascending(keys: Expr) -> Expr:
    return ops.top_k(keys, ops.size(keys, 0), largest=False)[1]
