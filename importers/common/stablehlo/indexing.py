"""Gather and scatter. Both address a batch of windows in an operand."""

from collections.abc import Mapping, Sequence

from importers.common.stablehlo.bodies import Body, Traced
from importers.common.stablehlo.shapes import broadcast, dim_of, inverse, permuted
from span import ops
from span.ir.dims import provably_equal
from span.ir.dtypes import BOOL, INT64
from span.ir.expr import Expr, const
from span.ir.op import Op
from span.ops.indexing import Combine
from span.ops.shapes import Size, along_axis, size_product

_COMBINE_OF: dict[Op[...] | None, Combine] = {
    ops.add: "add",
    ops.logical_and: "min",
    ops.logical_or: "max",
    ops.maximum: "max",
    ops.minimum: "min",
    ops.multiply: "multiply",
}


class _Windows:
    """Where windows lie in an operand. Axes that they all take `whole` need no coordinates; the rest are `indexed`.

    `starts` maps some of the operand's axes to a tensor over the batch. `extents` maps those that a window
    keeps to its size there. The windows' elements are held in the order of `shape`, then the whole axes.
    """

    def __init__(self, operand: Expr, batch: Sequence[Size], starts: Mapping[int, Expr], extents: Mapping[int, Size]):
        full = [axis for axis, size in extents.items() if provably_equal(dim_of(size), operand.shape[axis])]
        self.whole = [axis for axis in full if axis not in starts]
        self.indexed = [axis for axis in range(operand.rank) if axis not in self.whole]
        walked = [axis for axis in self.indexed if axis in extents]
        self.shape = [*batch, *(extents[axis] for axis in walked)]
        self._kept, self._held, self._batch_rank = list(extents), walked + self.whole, len(batch)
        self.positions: list[Expr] = []
        for axis in self.indexed:
            position = starts.get(axis, const(0))
            if walked and position.rank:
                position = ops.expand_dims(broadcast(position, batch), axes=range(len(batch), len(self.shape)))
            if axis in walked:
                at = len(batch) + walked.index(axis)
                position = position + along_axis(ops.iota(extents[axis]), at, len(self.shape))
            self.positions.append(broadcast(position, self.shape))

    def order(self, window_dims: Sequence[int]) -> list[int]:
        """For each axis as held here, which it is in a tensor that has the windows' axes at `window_dims`."""
        batch_dims = [at for at in range(self._batch_rank + len(window_dims)) if at not in window_dims]
        return batch_dims + [window_dims[self._kept.index(axis)] for axis in self._held]


def _starts(
    indices: Expr, vector_dim: int, index_map: Sequence[int], operand_batching: Sequence[int], batching: Sequence[int]
) -> tuple[list[Size], dict[int, Expr]]:
    """The shape of the batch of index vectors, and where each starts on the axes that it names."""
    indices = ops.cast(indices, INT64)
    batch = [size for axis, size in enumerate(ops.sizes(indices)) if axis != vector_dim]
    starts: dict[int, Expr] = {
        axis: indices if vector_dim == indices.rank else ops.select(indices, vector_dim, at)
        for at, axis in enumerate(index_map)
    }
    for axis, at in zip(operand_batching, batching, strict=True):
        starts[axis] = along_axis(ops.iota(ops.size(indices, at)), at - (at > vector_dim), len(batch))
    return batch, starts


def gather(
    operand: Expr,
    start_indices: Expr,
    *,
    offset_dims: Sequence[int],
    collapsed_slice_dims: Sequence[int],
    operand_batching_dims: Sequence[int] = (),
    start_indices_batching_dims: Sequence[int] = (),
    start_index_map: Sequence[int],
    index_vector_dim: int,
    slice_sizes: Sequence[Size],
) -> Expr:
    """Starts are clamped so that each slice fits."""
    batching = operand_batching_dims, start_indices_batching_dims
    batch, starts = _starts(start_indices, index_vector_dim, start_index_map, *batching)
    for axis in start_index_map:
        starts[axis] = ops.clip(starts[axis], 0, ops.size(operand, axis) - slice_sizes[axis])
    dropped = {*collapsed_slice_dims, *operand_batching_dims}
    windows = _Windows(operand, batch, starts, {a: size for a, size in enumerate(slice_sizes) if a not in dropped})
    source = permuted(operand, windows.indexed + windows.whole)
    if len(windows.indexed) == 1:
        picked: Expr = ops.gather(source, windows.positions[0], axis=0)
    elif windows.indexed:
        picked = ops.gather_nd(source, ops.stack(windows.positions, -1))
    else:
        picked = ops.broadcast_to(source, [*batch, *ops.sizes(source)])
    return permuted(picked, inverse(windows.order(offset_dims)))


def scatter(
    inputs: Sequence[Expr],
    scatter_indices: Expr,
    updates: Sequence[Expr],
    *,
    update_window_dims: Sequence[int],
    inserted_window_dims: Sequence[int],
    input_batching_dims: Sequence[int] = (),
    scatter_indices_batching_dims: Sequence[int] = (),
    scatter_dims_to_operand_dims: Sequence[int],
    index_vector_dim: int,
    unique_indices: bool = False,
    update_computation: Body,
) -> list[Expr]:
    """The indexed axes are flattened into rows. An element that falls outside goes to one spare row, and is dropped."""
    first, batching = inputs[0], (input_batching_dims, scatter_indices_batching_dims)
    batch, starts = _starts(scatter_indices, index_vector_dim, scatter_dims_to_operand_dims, *batching)
    kept = [axis for axis in range(first.rank) if axis not in (*inserted_window_dims, *input_batching_dims)]
    extents = {axis: ops.size(updates[0], at) for axis, at in zip(kept, update_window_dims, strict=True)}
    windows = _Windows(first, batch, starts, extents)
    indexed, whole = ([ops.size(first, axis) for axis in axes] for axes in (windows.indexed, windows.whole))
    perm, count, order = windows.indexed + windows.whole, size_product(indexed), windows.order(update_window_dims)
    targets = ops.reshape(_row_numbers(windows, indexed), [size_product(windows.shape), 1])
    spare = [0] * (1 + len(whole)), [1] + [0] * len(whole)
    tables = [ops.pad(ops.reshape(permuted(x, perm), [count, *whole]), *spare) for x in inputs]
    rows = [ops.reshape(permuted(x, order), [ops.size(targets, 0), *whole]) for x in updates]
    written = _written(tables, targets, rows, Traced(update_computation, [*inputs, *updates]), unique_indices)
    return [permuted(ops.reshape(ops.slice_axis(x, 0, 0, -1), indexed + whole), inverse(perm)) for x in written]


def _row_numbers(windows: _Windows, sizes: Sequence[Size]) -> Expr:
    flat, inside = ops.full(windows.shape, 0, INT64), ops.full([], True, BOOL)
    for position, size in zip(windows.positions, sizes, strict=True):
        flat = flat * size + position
        inside = ops.logical_and(inside, ops.logical_and(ops.greater_equal(position, 0), ops.less(position, size)))
    return ops.where(inside, flat, size_product(sizes))


def _written(tables: Sequence[Expr], targets: Expr, rows: Sequence[Expr], body: Traced, unique: bool) -> list[Expr]:
    if list(body.results) == body.arguments[len(tables) :]:
        return [ops.scatter_nd(x, targets, new) for x, new in zip(tables, rows, strict=True)]
    if combine := _COMBINE_OF.get(body.only_op):
        dtype = "uint8" if tables[0].dtype == BOOL else tables[0].dtype
        result = ops.scatter_nd(ops.cast(tables[0], dtype), targets, ops.cast(rows[0], dtype), combine=combine)
        return [ops.cast(result, tables[0].dtype)]

    def updated(current: Sequence[Expr], at: Expr, given: Sequence[Expr]) -> list[Expr]:
        results = body.everywhere([*(ops.gather_nd(x, at) for x in current), *given])
        return [ops.scatter_nd(x, at, new) for x, new in zip(current, results, strict=True)]

    if unique:
        return updated(tables, targets, rows)

    def step(done: Expr, *current: Expr) -> list[Expr]:
        return [done + 1, *updated(current, ops.select(targets, 0, done), [ops.select(x, 0, done) for x in rows])]

    # A later update may have to see an earlier one's result.
    return ops.while_loop(lambda done, *_: ops.less(done, ops.size(targets, 0)), step, [const(0), *tables])[1:]
