"""Making, padding and slicing tensors."""

from collections.abc import Sequence

from span import ops
from span.ir.dims import Dim, provably_equal
from span.ir.dtypes import DTypeLike
from span.ir.expr import Expr
from span.ir.known import concrete, known_dims
from span.ops.shapes import IndexVector, Size, along_axis, index_scalar


def permuted(x: Expr, perm: Sequence[int]) -> Expr:
    return x if list(perm) == list(range(x.rank)) else ops.transpose(x, perm=perm)


def inverse(perm: Sequence[int]) -> list[int]:
    return sorted(range(len(perm)), key=perm.__getitem__)


def at_least_zero(size: Size) -> Size:
    return max(size, 0) if isinstance(size, int) else ops.maximum(size, 0)


def scalar(x: Expr) -> Expr:
    return ops.reshape(x, []) if x.rank else x


def dim_of(size: Size) -> Dim:
    """What is known of a size."""
    return size if isinstance(size, int) else known_dims(size)[0]


def has_shape(x: Expr, shape: IndexVector) -> bool:
    dims = known_dims(shape) if isinstance(shape, Expr) else list(map(dim_of, shape))
    return len(dims) == x.rank and all(map(provably_equal, x.shape, dims))


def broadcast(x: Expr, shape: IndexVector) -> Expr:
    return x if has_shape(x, shape) else ops.broadcast_to(x, shape)


def reshape(operand: Expr, *, shape: IndexVector) -> Expr:
    return operand if has_shape(operand, shape) else ops.reshape(operand, shape)


def iota(*, iota_dimension: int, shape: Sequence[Size], dtype: DTypeLike) -> Expr:
    counts = ops.cast(ops.iota(shape[iota_dimension]), dtype)
    return broadcast(along_axis(counts, iota_dimension, len(shape)), shape)


def broadcast_in_dim(operand: Expr, *, broadcast_dimensions: Sequence[int], shape: IndexVector) -> Expr:
    """Axes that are added in front need no step of their own: broadcasting adds them."""
    rank = len(known_dims(shape) if isinstance(shape, Expr) else shape)
    first = min(broadcast_dimensions, default=rank)
    ordered = permuted(operand, inverse(broadcast_dimensions))
    added = [axis - first for axis in range(first, rank) if axis not in broadcast_dimensions]
    return broadcast(ops.expand_dims(ordered, axes=added) if added else ordered, shape)


def pad(
    operand: Expr,
    padding_value: Expr,
    *,
    edge_padding_low: Sequence[Size] = (),
    edge_padding_high: Sequence[Size] = (),
    interior_padding: Sequence[Size] = (),
) -> Expr:
    """A negative edge crops, after the interior is padded."""
    value = scalar(padding_value)
    for axis, gap in enumerate(interior_padding):
        if gap != 0:
            operand = _spread_out(operand, axis, gap, value)
    edges = (*edge_padding_low, *edge_padding_high)
    return ops.pad(operand, edge_padding_low, edge_padding_high, value) if any(edges) else operand


def _spread_out(x: Expr, axis: int, gap: Size, value: Expr) -> Expr:
    """Each element is followed by a gap, and then the last gap is cut off."""
    shape, after = ops.sizes(x), [gap if at == axis + 1 else 0 for at in range(x.rank + 1)]
    padded = ops.pad(ops.expand_dims(x, axes=[axis + 1]), [0] * (x.rank + 1), after, value)
    shape[axis] = shape[axis] * (gap + 1)
    return ops.slice_axis(ops.reshape(padded, shape), axis, 0, at_least_zero(shape[axis] - gap))


def slice_(
    operand: Expr, *, start_indices: Sequence[Size], limit_indices: Sequence[Size], strides: Sequence[Size]
) -> Expr:
    """Only the axes that lose something are named."""
    bounds = list(zip(start_indices, limit_indices, strides, strict=True))
    axes = [
        axis
        for axis, (start, limit, stride) in enumerate(bounds)
        if (start, stride) != (0, 1) or not provably_equal(dim_of(limit), operand.shape[axis])
    ]
    if not axes:
        return operand
    starts, limits, steps = zip(*(bounds[axis] for axis in axes), strict=True)
    return ops.slice(operand, starts, limits, steps, axes=axes)


def dynamic_slice(operand: Expr, start_indices: Sequence[Size], *, slice_sizes: Sequence[Size]) -> Expr:
    """The starts are clamped so that the slice fits. Gathering keeps the shape static where a start is not."""
    for axis, (start, size) in enumerate(zip(start_indices, slice_sizes, strict=True)):
        if not provably_equal(dim_of(size), operand.shape[axis]):
            first = ops.clip(index_scalar(start), 0, ops.size(operand, axis) - size)
            if (known := concrete(first)) is not None and isinstance(size, int):
                operand = ops.slice_axis(operand, axis, int(known), int(known) + size)
            else:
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
