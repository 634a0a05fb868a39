"""Reading positions that differ from one batch entry to the next."""

from span import ops
from span.ir.attributes import normal_axis
from span.ir.dtypes import INT64
from span.ir.expr import Expr
from span.ops.shapes import along_axis


def batched_gather(x: Expr, indices: Expr, axis: int, batch_dims: int = 0) -> Expr:
    """`gather`, where the first `batch_dims` axes of `x` and of `indices` go together."""
    batch_dims += indices.rank if batch_dims < 0 else 0
    axis = normal_axis(axis, x.rank)
    if batch_dims == 0:
        return ops.gather(x, indices, axis=axis)
    if axis < batch_dims:
        raise ValueError(f"axis {axis} is one of the {batch_dims} batch axes")
    coordinates = ops.expand_dims(indices, axes=[-1])
    picked = ops.gather_nd(ops.move_axis(x, axis, batch_dims), coordinates, batch_dims=batch_dims)
    between = range(indices.rank, indices.rank + axis - batch_dims)
    perm = [*range(batch_dims), *between, *range(batch_dims, indices.rank), *range(between.stop, picked.rank)]
    return picked if perm == sorted(perm) else ops.transpose(picked, perm=perm)


def reverse_sequence(x: Expr, lengths: Expr, *, time_axis: int, batch_axis: int) -> Expr:
    """Reverses the first `lengths[b]` steps of each batch entry, and leaves the rest."""
    times = along_axis(ops.iota(ops.size(x, time_axis)), time_axis, x.rank)
    limits = along_axis(ops.cast(lengths, INT64), batch_axis, x.rank)
    sources = ops.where(ops.less(times, limits), limits - 1 - times, times)
    return ops.gather_elements(x, ops.broadcast_to(sources, ops.sizes(x)), axis=time_axis)
