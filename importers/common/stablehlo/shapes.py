"""Making, padding and slicing tensors."""

from collections.abc import Sequence

from span import ops
from span.ir.dims import provably_equal
from span.ir.dtypes import DTypeLike
from span.ir.expr import Expr
from span.ops.shapes import Size, along_axis, index_scalar


def permuted(x: Expr, perm: Sequence[int]) -> Expr:
    return x if list(perm) == list(range(x.rank)) else ops.transpose(x, perm=perm)


def inverse(perm: Sequence[int]) -> list[int]:
    return sorted(range(len(perm)), key=perm.__getitem__)


def at_least_zero(size: Size) -> Size:
    return max(size, 0) if isinstance(size, int) else ops.maximum(size, 0)


def iota(*, iota_dimension: int, shape: Sequence[Size], dtype: DTypeLike) -> Expr:
    counts = ops.cast(ops.iota(shape[iota_dimension]), dtype)
    return ops.broadcast_to(along_axis(counts, iota_dimension, len(shape)), shape)


def broadcast_in_dim(operand: Expr, *, broadcast_dimensions: Sequence[int], shape: Sequence[Size]) -> Expr:
    ordered = permuted(operand, inverse(broadcast_dimensions))
    added = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    return ops.broadcast_to(ops.expand_dims(ordered, axes=added) if added else ordered, shape)


def pad(
    operand: Expr,
    padding_value: Expr,
    *,
    edge_padding_low: Sequence[int] = (),
    edge_padding_high: Sequence[int] = (),
    interior_padding: Sequence[Size] = (),
) -> Expr:
    """A negative edge crops, after the interior is padded."""
    value = ops.reshape(padding_value, []) if padding_value.rank else padding_value
    for axis, gap in enumerate(interior_padding):
        if gap != 0:
            positions = ops.iota(at_least_zero((ops.size(operand, axis) - 1) * (gap + 1) + 1))
            original = along_axis(ops.equal(positions % (gap + 1), 0), axis, operand.rank)
            operand = ops.where(original, ops.gather(operand, positions // (gap + 1), axis=axis), value)
    edges = (*edge_padding_low, *edge_padding_high)
    return ops.pad(operand, edge_padding_low, edge_padding_high, value) if any(edges) else operand


def dynamic_slice(operand: Expr, start_indices: Sequence[Size], *, slice_sizes: Sequence[int]) -> Expr:
    """The starts are clamped so that the slice fits."""
    for axis, (start, size) in enumerate(zip(start_indices, slice_sizes, strict=True)):
        if size != operand.shape[axis]:
            first = ops.clip(index_scalar(start), 0, ops.size(operand, axis) - size)
            operand = ops.gather(operand, ops.iota(size) + first, axis=axis)
    return operand


def dynamic_update_slice(operand: Expr, update: Expr, start_indices: Sequence[Size]) -> Expr:
    """The starts are clamped so that the update fits. Gathering it into place keeps the shapes static."""
    if 0 in update.shape:
        return operand
    inside: Expr | None = None
    for axis, start in enumerate(start_indices):
        if not provably_equal(operand.shape[axis], update.shape[axis]):
            whole, part = ops.size(operand, axis), ops.size(update, axis)
            offsets = ops.iota(whole) - ops.clip(index_scalar(start), 0, whole - part)
            nearest = ops.clip(offsets, 0, part - 1)
            covered = along_axis(ops.equal(offsets, nearest), axis, operand.rank)
            update = update if part == 1 else ops.gather(update, nearest, axis=axis)
            inside = covered if inside is None else ops.logical_and(inside, covered)
    return update if inside is None else ops.where(inside, update, operand)
