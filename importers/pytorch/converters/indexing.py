"""Reading at computed positions."""

from collections.abc import Sequence
from dataclasses import dataclass

from importers.common.nodes import Unsupported
from importers.pytorch.axes import broadcast_all, broadcast_sizes, expanded, flattened, permuted, reshaped, wrap
from importers.pytorch.table import aten
from span import ops
from span.ir.dtypes import BOOL, INT64
from span.ir.expr import Expr
from span.ops.shapes import Size


@dataclass
class Subscript:
    """Advanced indexing: integer `indices` into `axes`, which broadcast together.

    Their shape takes the place of the axes if those are adjacent, and goes first if not.
    """

    axes: list[int]
    indices: list[Expr]

    @staticmethod
    def of(items: Sequence[Expr | None]) -> "Subscript":
        subscript, axis = Subscript([], []), 0
        for item in items:
            is_mask = item is not None and item.dtype in (BOOL, "uint8")
            if item is not None and is_mask and not item.rank:
                raise Unsupported("indexing with a bool that has no axes is not supported")
            columns = [] if item is None else nonzero_columns(item) if is_mask else [item]
            subscript.axes += range(axis, axis + len(columns))
            subscript.indices += columns
            axis += len(columns) or 1
        return subscript

    @property
    def place(self) -> int:
        return self.axes[0] if self.axes[-1] - self.axes[0] < len(self.axes) else 0

    def leading(self, rank: int) -> list[int]:
        """The order of axes that puts the indexed ones first."""
        return [*self.axes, *(axis for axis in range(rank) if axis not in self.axes)]

    def coordinates(self) -> Expr:
        return ops.stack(broadcast_all(*(ops.cast(index, INT64) for index in self.indices)), -1)

    def result_order(self, rank: int) -> list[int]:
        """From the axes that `gather_nd` gives to those of torch's result, which has this `rank`."""
        count = max(index.rank for index in self.indices)
        return [*range(count, count + self.place), *range(count), *range(count + self.place, rank)]


@aten("index", "_unsafe_index")
def index(x: Expr, indices: list[Expr | None]) -> Expr:
    subscript = Subscript.of(indices)
    if len(subscript.axes) < 2:
        return ops.gather(x, subscript.indices[0], axis=subscript.axes[0]) if subscript.axes else x
    picked = ops.gather_nd(permuted(x, subscript.leading(x.rank)), subscript.coordinates())
    return permuted(picked, subscript.result_order(picked.rank))


@aten("index_select")
def index_select(x: Expr, dim: int, index: Expr) -> Expr:
    return ops.gather(x, flattened(index), axis=dim) if x.rank else x


@aten("gather", ignored=["sparse_grad"])
def gather(x: Expr, dim: int, index: Expr) -> Expr:
    if x.rank and index.rank:
        return ops.gather_elements(x, index, axis=dim)
    return ops.gather(flattened(x), index, axis=0)


@aten("take")
def take(x: Expr, index: Expr) -> Expr:
    return ops.gather(flattened(x), index, axis=0)


@aten("take_along_dim")
def take_along_dim(x: Expr, indices: Expr, dim: int | None = None) -> Expr:
    if dim is None:
        return take(x, flattened(indices))
    axis = wrap(dim, x.rank)
    sizes = broadcast_sizes(*(ops.slice_axis(tensor, axis, 0, 1) for tensor in (x, indices)))
    x, indices = (expanded(t, [*sizes[:axis], ops.size(t, axis), *sizes[axis + 1 :]]) for t in (x, indices))
    return ops.gather_elements(x, indices, axis=axis)


@aten("nonzero", "argwhere")
def nonzero(x: Expr) -> Expr:
    return ops.nonzero(x)


@aten("nonzero_numpy", "where.default")
def nonzero_columns(x: Expr) -> list[Expr]:
    found = ops.nonzero(x if x.rank else flattened(x))
    return [ops.select(found, 1, axis) for axis in range(max(x.rank, 1))]


@aten("nonzero_static")
def nonzero_static(x: Expr, size: Size, fill_value: int = -1) -> Expr:
    padded = ops.pad(ops.nonzero(x), [0, 0], [size, 0], fill_value)
    return reshaped(ops.slice_axis(padded, 0, 0, size), [size, x.rank])


@aten("masked_select")
def masked_select(x: Expr, mask: Expr) -> Expr:
    values, chosen = map(flattened, broadcast_all(x, mask))
    return ops.gather(values, nonzero_columns(chosen)[0], axis=0)


@aten("one_hot")
def one_hot(x: Expr, num_classes: Size = -1) -> Expr:
    return ops.cast(ops.one_hot(x, ops.reduce_max(x) + 1 if num_classes == -1 else num_classes), INT64)
