"""StableHLO's elementwise, shape and product operators, as its specification defines them."""

import string
from collections.abc import Callable, Sequence

from importers.common.nodes import Unsupported
from importers.tflite.converters.indexing import dynamic_update_slice
from importers.tflite.converters.table import converter, plain
from importers.tflite.nodes import Node
from span import ops
from span.ir.dtypes import BOOL, is_float, kind
from span.ir.expr import Expr
from span.ops.shapes import along_axis, index_scalar, index_vector

_ELEMENTWISE: dict[str, Callable[..., Expr]] = {
    "ABS": ops.abs,
    "ADD": lambda a, b: ops.logical_or(a, b) if a.dtype == BOOL else a + b,
    "AND": lambda a, b: ops.logical_and(a, b) if a.dtype == BOOL else ops.bitwise_and(a, b),
    "CBRT": lambda x: ops.sign(x) * ops.power(ops.abs(x), 1 / 3),
    "CLAMP": lambda low, x, high: ops.clip(x, low, high),
    "COSINE": ops.cos,
    "DIVIDE": ops.divide,
    "EXPONENTIAL": ops.exp,
    "FLOOR": ops.floor,
    "LOG": ops.log,
    "LOGISTIC": ops.sigmoid,
    "MAXIMUM": ops.maximum,
    "MINIMUM": ops.minimum,
    "MULTIPLY": lambda a, b: ops.logical_and(a, b) if a.dtype == BOOL else a * b,
    "NEGATE": ops.negative,
    "OR": lambda a, b: ops.logical_or(a, b) if a.dtype == BOOL else ops.bitwise_or(a, b),
    "POWER": ops.power,
    "REMAINDER": ops.fmod,
    "RSQRT": ops.rsqrt,
    "SELECT": ops.where,
    "SHIFT_LEFT": ops.shift_left,
    "SUBTRACT": ops.subtract,
    "TANH": ops.tanh,
}
# In the order of the schema's enums.
_DIRECTIONS = (ops.equal, ops.not_equal, ops.greater_equal, ops.greater, ops.less_equal, ops.less)
_TOTAL_ORDER = 2


def _declared_shape(node: Node) -> Sequence[int]:
    if None in node.output.signature:
        raise Unsupported("its result's shape must be static")
    return node.output.shape


@plain(*(f"STABLEHLO_{name}" for name in _ELEMENTWISE))
def elementwise(*operands: Expr, node: Node) -> Expr:
    return _ELEMENTWISE[node.op_type.removeprefix("STABLEHLO_")](*operands)


@plain("STABLEHLO_COMPARE")
def compare(a: Expr, b: Expr, *, comparison_direction: int, compare_type: int) -> Expr:
    if compare_type == _TOTAL_ORDER and is_float(a.dtype):
        raise Unsupported("the total order of floats is not supported")
    if kind(a.dtype) == "bool":
        a, b = ops.cast(a, "uint8"), ops.cast(b, "uint8")
    return _DIRECTIONS[comparison_direction](a, b)


@plain("STABLEHLO_CONVERT")
def convert(x: Expr, *, node: Node) -> Expr:
    return ops.cast(x, node.dtype)


@plain("STABLEHLO_IOTA")
def iota(*, iota_dimension: int, node: Node) -> Expr:
    shape = _declared_shape(node)
    counts = ops.cast(ops.iota(shape[iota_dimension]), node.dtype)
    return ops.broadcast_to(along_axis(counts, iota_dimension, len(shape)), shape)


@converter("STABLEHLO_RESHAPE")
def reshape(x: Expr, *, node: Node) -> Expr:
    return ops.reshape(x, _declared_shape(node))


@converter("STABLEHLO_TRANSPOSE")
def transpose(x: Expr, *, permutation: list[int]) -> Expr:
    return ops.transpose(x, perm=permutation)


@converter("STABLEHLO_BROADCAST_IN_DIM")
def broadcast_in_dim(x: Expr, *, broadcast_dimensions: list[int], node: Node) -> Expr:
    shape, order = _declared_shape(node), sorted(range(x.rank), key=broadcast_dimensions.__getitem__)
    x = x if order == sorted(order) else ops.transpose(x, perm=order)
    added = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    return ops.broadcast_to(ops.expand_dims(x, axes=added) if added else x, shape)


@plain("STABLEHLO_CONCATENATE")
def concatenate(*parts: Expr, dimension: int) -> Expr:
    return ops.concat(parts, dimension)


@converter("STABLEHLO_SLICE")
def slice_(x: Expr, *, start_indices: list[int], limit_indices: list[int], strides: list[int]) -> Expr:
    return ops.slice(x, start_indices, limit_indices, strides)


@converter("STABLEHLO_DYNAMIC_SLICE")
def dynamic_slice(x: Expr, *starts: Expr, slice_sizes: list[int]) -> Expr:
    """The starts are clamped so that the slice fits."""
    for axis, (start, size) in enumerate(zip(starts, slice_sizes, strict=True)):
        if size != x.shape[axis]:
            first = ops.clip(index_scalar(start), 0, ops.size(x, axis) - size)
            x = ops.gather(x, ops.iota(size) + first, axis=axis)
    return x


@converter("STABLEHLO_DYNAMIC_UPDATE_SLICE")
def update_slice(x: Expr, update: Expr, *starts: Expr) -> Expr:
    return dynamic_update_slice(x, update, index_vector(starts))


@plain("STABLEHLO_DOT_GENERAL", ignored=["precision_config"])
def dot_general(
    a: Expr,
    b: Expr,
    *,
    lhs_batching_dimensions: list[int],
    rhs_batching_dimensions: list[int],
    lhs_contracting_dimensions: list[int],
    rhs_contracting_dimensions: list[int],
    node: Node,
) -> Expr:
    """The result has the batch axes, then the left operand's free axes, then the right one's."""
    left, right = list(string.ascii_lowercase[: a.rank]), list(string.ascii_uppercase[: b.rank])
    paired = lhs_batching_dimensions + lhs_contracting_dimensions
    for own, other in zip(paired, rhs_batching_dimensions + rhs_contracting_dimensions, strict=True):
        right[other] = left[own]
    result = [left[axis] for axis in lhs_batching_dimensions] + [c for c in left + right if (c in left) != (c in right)]
    equation = f"{''.join(left)},{''.join(right)}->{''.join(result)}"
    return ops.einsum(ops.cast(a, node.dtype), ops.cast(b, node.dtype), equation=equation)
