"""Reading shapes, and rearranging elements."""

from collections.abc import Sequence

from importers.common import blocks
from importers.common.builder import Builder
from importers.common.static import static_int, static_ints
from importers.tensorflow.converters.elementwise import conjugate
from importers.tensorflow.converters.table import converter
from span import ops
from span.ir.attributes import normal_axis
from span.ir.dims import provably_different
from span.ir.dtypes import INT32, DType
from span.ir.expr import Expr, const
from span.ir.known import known_dims
from span.ops.shapes import size_product


@converter("Shape")
def shape(x: Expr, *, out_type: DType) -> Expr:
    return ops.cast(ops.shape_of(x), out_type)


@converter("ShapeN")
def shape_n(inputs: list[Expr], *, out_type: DType) -> list[Expr]:
    return [shape(x, out_type=out_type) for x in inputs]


@converter("Size")
def size(x: Expr, *, out_type: DType) -> Expr:
    count = size_product(ops.sizes(x))
    return const(count, out_type) if isinstance(count, int) else ops.cast(count, out_type)


@converter("Rank")
def rank(x: Expr) -> Expr:
    return const(x.rank, INT32)


@converter("Reshape")
def reshape(x: Expr, shape: Expr) -> Expr:
    return ops.reshape(x, shape if shape.rank else [shape])


@converter("Squeeze")
def squeeze(x: Expr, *, squeeze_dims: Sequence[int], builder: Builder) -> Expr:
    """With no axes given, the rank would depend on a dynamic size. Such a size is kept, and must not be 1."""
    axes = {normal_axis(axis, x.rank) for axis in squeeze_dims}
    for axis, dim in enumerate(() if axes else x.shape):
        if dim == 1:
            axes.add(axis)
        elif not provably_different(dim, 1):
            message = f"axis {axis} has size 1, so this Squeeze changes the rank; import with this input's shape"
            builder.require(ops.not_equal(ops.size(x, axis), 1), message)
    return ops.squeeze(x, axes=sorted(axes)) if axes else x


@converter("ExpandDims")
def expand_dims(x: Expr, axis: Expr) -> Expr:
    return ops.expand_dims(x, axes=[static_int(axis, "the axis")])


@converter("Transpose")
def transpose(x: Expr, perm: Expr) -> Expr:
    return ops.transpose(x, perm=static_ints(perm, "the permutation"))


@converter("ConjugateTranspose")
def conjugate_transpose(x: Expr, perm: Expr) -> Expr:
    return conjugate(transpose(x, perm))


@converter("ConcatV2")
def concat_v2(values: list[Expr], axis: Expr) -> Expr:
    return ops.concat(values, static_int(axis, "the axis"))


@converter("Concat")
def concat(axis: Expr, values: list[Expr]) -> Expr:
    return concat_v2(values, axis)


@converter("Pack")
def pack(values: list[Expr], *, axis: int) -> Expr:
    return ops.stack(values, axis)


@converter("Tile")
def tile(x: Expr, multiples: Expr) -> Expr:
    return ops.tile(x, multiples)


@converter("BroadcastTo")
def broadcast_to(x: Expr, shape: Expr) -> Expr:
    return ops.broadcast_to(x, shape)


@converter("BroadcastArgs")
def broadcast_args(first: Expr, second: Expr) -> Expr:
    length = max(len(known_dims(first)), len(known_dims(second)))
    first, second = (ops.pad(shape, [length - ops.size(shape, 0)], [0], 1) for shape in (first, second))
    return ops.where(ops.equal(first, 1), second, first)


@converter("SpaceToBatchND")
def space_to_batch_nd(x: Expr, block: Expr, paddings: Expr) -> Expr:
    return blocks.space_to_batch(x, static_ints(block, "the block's shape"), *blocks.padding_sides(paddings))


@converter("BatchToSpaceND")
def batch_to_space_nd(x: Expr, block: Expr, crops: Expr) -> Expr:
    return blocks.batch_to_space(x, static_ints(block, "the block's shape"), *blocks.padding_sides(crops))


@converter("SpaceToBatch")
def space_to_batch(x: Expr, paddings: Expr, *, block_size: int) -> Expr:
    return blocks.space_to_batch(x, [block_size] * 2, *blocks.padding_sides(paddings))


@converter("BatchToSpace")
def batch_to_space(x: Expr, crops: Expr, *, block_size: int) -> Expr:
    return blocks.batch_to_space(x, [block_size] * 2, *blocks.padding_sides(crops))


@converter("SpaceToDepth")
def space_to_depth(x: Expr, *, block_size: int, data_format: str) -> Expr:
    return blocks.space_to_depth(x, block_size, channels_last=data_format == "NHWC")


@converter("DepthToSpace")
def depth_to_space(x: Expr, *, block_size: int, data_format: str) -> Expr:
    return blocks.depth_to_space(x, block_size, channels_last=data_format == "NHWC")
