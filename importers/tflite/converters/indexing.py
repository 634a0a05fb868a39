"""Slicing, and reading or writing at computed positions."""

from typing import Any

from importers.common import batched_indexing, diagonals
from importers.common.strided_slice import sized_slice, strided_slice
from importers.tflite.converters.quantization import dequantized, hybrid_weight, parameters
from importers.tflite.converters.table import converter, plain
from importers.tflite.nodes import Node
from span import ops
from span.ir.dtypes import is_float
from span.ir.expr import Expr


@converter("SLICE")
def slice_(x: Expr, begin: Expr, size: Expr) -> Expr:
    return sized_slice(x, begin, size)


@converter("STRIDED_SLICE")
def strided_slice_(
    x: Expr,
    begin: Expr,
    end: Expr,
    strides: Expr,
    *,
    begin_mask: int = 0,
    end_mask: int = 0,
    ellipsis_mask: int = 0,
    new_axis_mask: int = 0,
    shrink_axis_mask: int = 0,
    offset: bool = False,
) -> Expr:
    """With `offset`, `end` counts from `begin`."""
    return strided_slice(
        x,
        begin,
        begin + end if offset else end,
        strides,
        begin_mask=begin_mask,
        end_mask=end_mask,
        ellipsis_mask=ellipsis_mask,
        new_axis_mask=new_axis_mask,
        shrink_axis_mask=shrink_axis_mask,
    )


@converter("GATHER")
def gather(x: Expr, indices: Expr, *, axis: int = 0, batch_dims: int = 0) -> Expr:
    return batched_indexing.batched_gather(x, indices, axis, batch_dims)


@converter("GATHER_ND")
def gather_nd(x: Expr, indices: Expr) -> Expr:
    return ops.gather_nd(x, indices)


@converter("EMBEDDING_LOOKUP")
def embedding_lookup(ids: Expr, table: Expr, *, node: Node) -> Expr:
    """Of a quantised table, only the rows that are read become floats."""
    rows = ops.gather(table, ids, axis=0)
    if is_float(table.dtype) or not is_float(node.dtype):
        return ops.cast(rows, node.dtype)
    given = parameters(node, node.input(1))
    if not given.scale.rank or (given.axis and not given.block_size):
        return ops.cast(hybrid_weight(rows, node, 1), node.dtype)
    scale, zero_point = (ops.gather(part, ids, axis=0) if part.rank else part for part in given[:2])
    return ops.cast(dequantized(rows, given._replace(scale=scale, zero_point=zero_point)), node.dtype)


def find_keys(wanted: Expr, keys: Expr, values: Expr, default: Any) -> tuple[Expr, Expr]:
    """The value of each wanted key's first entry, and whether it has one."""
    matches = ops.equal(ops.expand_dims(wanted, axes=[-1]), keys)
    found = ops.reduce_any(matches, axes=[-1])
    mask = ops.expand_dims(found, axes=range(found.rank, found.rank + values.rank - 1)) if values.rank > 1 else found
    return ops.where(mask, ops.gather(values, ops.argmax(matches, axis=-1), axis=0), default), found


@plain("HASHTABLE_LOOKUP")
def hashtable_lookup(wanted: Expr, keys: Expr, values: Expr) -> list[Expr]:
    rows, found = find_keys(wanted, keys, values, 0)
    return [rows, ops.cast(found, "uint8")]


@converter("SCATTER_ND")
def scatter_nd(indices: Expr, updates: Expr, shape: Expr) -> Expr:
    return ops.scatter_nd(ops.full(shape, 0, updates.dtype), indices, updates, combine="add")


@converter("SPARSE_TO_DENSE", ignored=["validate_indices"])
def sparse_to_dense(indices: Expr, shape: Expr, values: Expr, default: Expr) -> Expr:
    coordinates = indices if indices.rank == 2 else ops.reshape(indices, [-1, 1])
    blank = ops.broadcast_to(ops.reshape(default, []), shape)
    return ops.scatter_nd(blank, coordinates, ops.broadcast_to(values, [ops.size(coordinates, 0)]))


@converter("ONE_HOT")
def one_hot(indices: Expr, depth: Expr, on: Expr, off: Expr, *, axis: int = 0) -> Expr:
    on, off = (ops.reshape(value, []) if value.rank else value for value in (on, off))
    return ops.where(ops.one_hot(indices, depth, axis), on, off)


@converter("WHERE")
def where(condition: Expr) -> Expr:
    return ops.nonzero(condition)


@converter("REVERSE_SEQUENCE")
def reverse_sequence(x: Expr, lengths: Expr, *, seq_dim: int, batch_dim: int) -> Expr:
    return batched_indexing.reverse_sequence(x, lengths, time_axis=seq_dim, batch_axis=batch_dim)


@converter("MATRIX_DIAG")
def matrix_diag(diagonal: Expr) -> Expr:
    return diagonals.diagonal_matrix(diagonal)


@converter("MATRIX_SET_DIAG")
def matrix_set_diag(x: Expr, diagonal: Expr) -> Expr:
    return diagonals.set_diagonal(x, diagonal)
