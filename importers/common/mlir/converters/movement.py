"""Constants, and operations that only move elements."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from importers.common import stablehlo
from importers.common.mlir.converters.table import converter
from importers.common.mlir.nodes import Operation
from importers.common.stablehlo.shapes import permuted
from span import ops
from span.ir.dtypes import INT32, Array, is_integer
from span.ir.expr import Call, Constant, Expr
from span.ops.shapes import index_scalar, vector_sizes

# A vector up to this length is printed in full, and needs no name.
_LONGEST_LITERAL = 8


@converter("stablehlo.constant", "chlo.constant", "sdy.constant", "arith.constant")
def constant(*, value: Array, node: Operation) -> Expr:
    """A value that fills its tensor arrives as a scalar, and stays one. A weight is named after its module."""
    if value.ndim != len(node.shape):
        is_sizes = is_integer(value.dtype) and len(node.shape) == 1 and node.shape[0] <= _LONGEST_LITERAL
        return Constant(np.full(node.shape, value)) if is_sizes else ops.broadcast_to(Constant(value), node.shape)
    is_weight = node.scope and (value.ndim > 1 or value.size > _LONGEST_LITERAL)
    return Constant(value, name=f"{node.scope.replace('/', '.')}.const" if is_weight else None)


@converter("stablehlo.get_dimension_size")
def get_dimension_size(operand: Expr, *, dimension: int) -> Expr:
    return ops.cast(index_scalar(ops.size(operand, dimension)), INT32)


@converter("stablehlo.iota")
def iota(*, iota_dimension: int, node: Operation) -> Expr:
    return stablehlo.iota(iota_dimension=iota_dimension, shape=node.shape, dtype=node.dtype)


@converter("stablehlo.dynamic_iota")
def dynamic_iota(output_shape: Expr, *, iota_dimension: int, node: Operation) -> Expr:
    return stablehlo.iota(iota_dimension=iota_dimension, shape=vector_sizes(output_shape), dtype=node.dtype)


@converter("stablehlo.reshape", "stablehlo.dynamic_reshape")
def reshape(operand: Expr, output_shape: Expr | None = None, *, node: Operation) -> Expr:
    if not node.type.shape and not operand.rank:
        return operand
    return stablehlo.reshape(operand, shape=output_shape or node.shape)


@converter("stablehlo.broadcast_in_dim", "stablehlo.dynamic_broadcast_in_dim")
def broadcast_in_dim(
    operand: Expr, output_dimensions: Expr | None = None, *, broadcast_dimensions: Sequence[int], node: Operation
) -> Expr:
    if not node.type.shape:
        return operand
    shape = output_dimensions or node.shape
    return stablehlo.broadcast_in_dim(operand, broadcast_dimensions=broadcast_dimensions, shape=shape)


@converter("stablehlo.broadcast")
def broadcast(operand: Expr, *, broadcast_sizes: Sequence[int]) -> Expr:
    return ops.broadcast_to(operand, [*broadcast_sizes, *ops.sizes(operand)])


@converter("stablehlo.transpose")
def transpose(operand: Expr, *, permutation: Sequence[int]) -> Expr:
    return permuted(operand, permutation)


@converter("stablehlo.reverse")
def reverse(operand: Expr, *, dimensions: Sequence[int]) -> Expr:
    return ops.flip(operand, dimensions) if dimensions else operand


@converter("stablehlo.concatenate")
def concatenate(*inputs: Expr, dimension: int) -> Expr:
    return ops.concat(inputs, dimension) if len(inputs) > 1 else inputs[0]


converter("stablehlo.pad")(stablehlo.pad)
converter("stablehlo.slice")(stablehlo.slice_)
converter("stablehlo.gather")(stablehlo.gather)


@converter("stablehlo.dynamic_pad")
def dynamic_pad(operand: Expr, padding_value: Expr, *widths: Expr) -> Expr:
    low, high, interior = map(vector_sizes, widths)
    return stablehlo.pad(
        operand, padding_value, edge_padding_low=low, edge_padding_high=high, interior_padding=interior
    )


@converter("stablehlo.real_dynamic_slice")
def real_dynamic_slice(operand: Expr, start_indices: Expr, limit_indices: Expr, strides: Expr) -> Expr:
    """JAX writes a `dynamic_slice` of symbolic sizes so. Its sizes would be lost in the limits."""
    starts, steps = vector_sizes(start_indices), vector_sizes(strides)
    is_sum = isinstance(limit_indices, Call) and limit_indices.op is ops.add
    if is_sum and limit_indices.operands[0] is start_indices and set(steps) <= {1}:
        sizes = ops.broadcast_to(limit_indices.operands[1], [operand.rank])
        return stablehlo.dynamic_slice(operand, starts, slice_sizes=vector_sizes(sizes))
    return stablehlo.slice_(operand, start_indices=starts, limit_indices=vector_sizes(limit_indices), strides=steps)


@converter("stablehlo.dynamic_slice")
def dynamic_slice(operand: Expr, *start_indices: Expr, slice_sizes: Sequence[int]) -> Expr:
    return stablehlo.dynamic_slice(operand, start_indices, slice_sizes=slice_sizes)


@converter("stablehlo.dynamic_update_slice")
def dynamic_update_slice(operand: Expr, update: Expr, *start_indices: Expr) -> Expr:
    return stablehlo.dynamic_update_slice(operand, update, start_indices)


@converter("stablehlo.dynamic_gather")
def dynamic_gather(operand: Expr, start_indices: Expr, slice_sizes: Expr, **dimensions: Any) -> Expr:
    return stablehlo.gather(operand, start_indices, **dimensions, slice_sizes=vector_sizes(slice_sizes))
