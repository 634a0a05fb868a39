"""Operators that read a shape, or give the same elements another one."""

from collections.abc import Sequence

from importers.common.blocks import depth_to_space, space_to_depth
from importers.common.builder import Builder
from importers.onnx.converters.operands import (
    AxesOperand,
    as_size,
    axis_count,
    axis_mask,
    choice,
    drop_masked_axes,
    known_ints,
    remaining_rank,
    shape_operand,
    vector,
    with_length,
)
from importers.onnx.graph import Node
from importers.onnx.table import converter
from span import ops
from span.ir.attributes import normal_axis
from span.ir.dims import UNKNOWN, provably_different, provably_equal
from span.ir.dtypes import INT64
from span.ir.expr import Expr, const
from span.ir.known import known_dims
from span.ir.types import TensorType
from span.ops.shapes import Size, index_scalar, size_product, vector_sizes

# No size of a valid shape equals this.
_NO_SIZE = -2


@converter("Identity", since=1)
def identity(x: Expr) -> Expr:
    return x


@converter("Shape", since=1)
def shape(x: Expr, *, start: int = 0, end: int | None = None) -> Expr:
    axes = range(x.rank)[start:end]
    whole = ops.shape_of(x)
    return whole if len(axes) == x.rank else ops.slice_axis(whole, 0, axes.start, axes.stop)


@converter("Size", since=1)
def size(x: Expr) -> Expr:
    return index_scalar(size_product(ops.sizes(x)))


@converter("Reshape", since=1)
def reshape_by_attribute(x: Expr, *, shape: Sequence[int], node: Node) -> Expr:
    return reshape(x, const(shape, INT64), node=node)


@converter("Reshape", since=5)
def reshape(x: Expr, shape: Expr, *, allowzero: int = 0, node: Node) -> Expr:
    """A size of 0 copies the input's. One that is a formula of the inputs' sizes is taken at its word."""
    shape = shape_operand(shape, node)
    dims = known_dims(shape)
    may_copy = [axis for axis, dim in enumerate(dims[: x.rank]) if dim == 0 or dim is UNKNOWN]
    if allowzero or not may_copy:
        return ops.reshape(x, shape)
    if UNKNOWN not in dims:
        target = vector_sizes(shape)
        return ops.reshape(x, [ops.size(x, at) if at in may_copy else size for at, size in enumerate(target)])
    zeros = const([0 if axis in may_copy else _NO_SIZE for axis in range(len(dims))], INT64)
    copied = ops.gather(ops.shape_of(x), const([min(axis, x.rank - 1) for axis in range(len(dims))]), axis=0)
    return ops.reshape(x, ops.where(ops.equal(shape, zeros), copied, shape))


@converter("Flatten", since=1)
def flatten(x: Expr, *, axis: int = 1) -> Expr:
    axis = axis if axis == x.rank else normal_axis(axis, x.rank)
    if x.rank == 2 and axis == 1:
        return x
    sizes = ops.sizes(x)
    return ops.reshape(x, [size_product(sizes[:axis]), size_product(sizes[axis:])])


@converter("Squeeze", since=1)
def squeeze_by_attribute(x: Expr, *, axes: Sequence[int] = (), node: Node, builder: Builder) -> Expr:
    return squeeze(x, axes, node=node, builder=builder)


@converter("Squeeze", since=13)
def squeeze(x: Expr, axes: AxesOperand = (), *, node: Node, builder: Builder) -> Expr:
    known = known_ints(axes)
    if known is None:
        assert isinstance(axes, Expr)
        return drop_masked_axes(x, axis_mask(axes, x.rank), remaining_rank(x, axes, node))
    known = sorted({normal_axis(axis, x.rank) for axis in known}) or _axes_of_size_one(x, node, builder)
    return ops.squeeze(x, axes=known) if known else x


def _axes_of_size_one(x: Expr, node: Node, builder: Builder) -> list[int]:
    """Sizes that are not known are taken to differ from 1, unless the declared rank says that none does."""
    maybe = [axis for axis, dim in enumerate(x.shape) if not provably_different(dim, 1)]
    declared = node.graph.declared_type(node.outputs[0])
    if isinstance(declared, TensorType) and len(declared.shape) == x.rank - len(maybe):
        return maybe
    for axis in maybe:
        if x.shape[axis] != 1:
            message = f"Squeeze names no axes, and was imported for an axis {axis} that is not of size 1"
            builder.require(ops.not_equal(ops.size(x, axis), 1), f"{message}; import with this input's shape")
    return [axis for axis in maybe if x.shape[axis] == 1]


@converter("Unsqueeze", since=1)
def unsqueeze_by_attribute(x: Expr, *, axes: Sequence[int]) -> Expr:
    return ops.expand_dims(x, axes=axes)


@converter("Unsqueeze", since=13)
@converter("com.microsoft::ExpandDims", since=1)
def unsqueeze(x: Expr, axes: Expr, *, node: Node) -> Expr:
    known = known_ints(axes)
    if known is not None:
        return ops.expand_dims(x, axes=known) if known else x
    count = vector(axes).shape[0]
    new = axis_mask(axes, x.rank + axis_count(axes) if isinstance(count, int) else node.declared_rank())
    # Position 0 holds the 1 for each new axis; the old sizes follow in order.
    positions = ops.where(new, 0, ops.cumsum(ops.cast(ops.logical_not(new), INT64), axis=0))
    return ops.reshape(x, ops.gather(ops.concat([const([1]), ops.shape_of(x)]), positions, axis=0))


@converter("Transpose", since=1)
def transpose(x: Expr, *, perm: Sequence[int] | None = None) -> Expr:
    return ops.transpose(x, perm=perm or range(x.rank)[::-1])


@converter("Expand", since=8)
def expand(x: Expr, shape: Expr, *, node: Node) -> Expr:
    """Both sides broadcast: a size of 1 in `shape` keeps the input's."""
    shape = vector(shape)
    if not isinstance(shape.shape[0], int):
        rank = node.declared_rank()
        shape = with_length(ops.pad(shape, [rank - ops.size(shape, 0)], [0], 1), rank)
    missing = x.rank - axis_count(shape)
    dims = [1] * missing + known_dims(shape)
    added = len(dims) - x.rank
    pairs = list(zip(x.shape, dims[added:], strict=True))
    if missing <= 0 and all(have == 1 or provably_equal(have, wanted) for have, wanted in pairs):
        return ops.broadcast_to(x, shape)
    target: list[Size] = [1] * missing + vector_sizes(shape)
    for axis, (have, wanted) in enumerate(pairs):
        if wanted == 1:
            target[added + axis] = ops.size(x, axis)
        elif have != 1 and not provably_equal(have, wanted) and not provably_different(wanted, 1):
            given, own = index_scalar(target[added + axis]), index_scalar(ops.size(x, axis))
            target[added + axis] = ops.where(ops.equal(given, 1), own, given)
    return ops.broadcast_to(x, target)


@converter("Tile", since=1)
def tile_one_axis(x: Expr, repeats: Expr, axis: Expr) -> Expr:
    return ops.tile(x, ops.where(axis_mask(axis, x.rank), index_scalar(as_size(repeats)), 1))


@converter("Tile", since=6)
def tile(x: Expr, repeats: Expr) -> Expr:
    return ops.tile(x, with_length(repeats, x.rank))


@converter("Concat", since=1)
def concat(*parts: Expr, axis: int = 1) -> Expr:
    # onnxruntime passes over an empty operand whatever its other sizes, and exporters rely on that.
    filled = [part for part in parts if 0 not in part.shape]
    kept = [part for part in parts if 0 not in part.shape or not filled]
    return kept[0] if len(kept) == 1 else ops.concat(kept, axis)


@converter("DepthToSpace", "SpaceToDepth", since=1)
def move_blocks(x: Expr, *, blocksize: int, mode: str = "DCR", node: Node) -> Expr:
    move = depth_to_space if node.op_type == "DepthToSpace" else space_to_depth
    return move(x, blocksize, channels_last=False, channels_outermost=choice("mode", mode, {"DCR": False, "CRD": True}))
