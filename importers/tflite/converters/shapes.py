"""Reading shapes, making tensors, and rearranging their elements."""

from collections.abc import Sequence

import numpy as np

from importers.common import blocks
from importers.common.nodes import Unsupported
from importers.common.static import static_int, static_ints
from importers.tflite.converters.activations import no_activation
from importers.tflite.converters.table import converter, plain
from importers.tflite.nodes import Node, encoding_of
from span import ops
from span.ir.dtypes import FLOAT32, INT32
from span.ir.expr import Expr, const
from span.ops.quantized.encoding import Encoding
from span.ops.shapes import Size, vector_sizes


@converter("SHAPE", ignored=["out_type"])
def shape(x: Expr, *, node: Node) -> Expr:
    return ops.cast(ops.shape_of(x), node.dtype)


@converter("RANK")
def rank(x: Expr) -> Expr:
    return const(x.rank, INT32)


@plain("BROADCAST_ARGS")
def broadcast_args(a: Expr, b: Expr) -> Expr:
    length = max(len(vector_sizes(a)), len(vector_sizes(b)))
    a, b = (x if x.shape[0] == length else ops.pad(x, [length - ops.size(x, 0)], [0], 1) for x in (a, b))
    return ops.where(ops.equal(a, 1), b, a)


@converter("FILL")
def fill(shape: Expr, value: Expr) -> Expr:
    return ops.broadcast_to(value, shape)


@converter("ZEROS_LIKE")
def zeros_like(x: Expr) -> Expr:
    return ops.full_like(x, 0)


@plain("RANGE")
def range_(start: Expr, limit: Expr, delta: Expr) -> Expr:
    return ops.arange(start, limit, delta)


@converter("RESHAPE")
def reshape(x: Expr, shape: Expr | None = None, *, new_shape: Sequence[int] = ()) -> Expr:
    """Older files give the shape as an option, in which [0] is a scalar's."""
    if shape is not None and shape.rank == 1:
        return ops.reshape(x, shape)
    return ops.reshape(x, [] if list(new_shape) == [0] else new_shape)


@converter("SQUEEZE")
def squeeze(x: Expr, *, squeeze_dims: Sequence[int] = (), node: Node) -> Expr:
    axes = {axis + x.rank if axis < 0 else axis for axis in squeeze_dims}
    if not axes:
        axes = {axis for axis, size in enumerate(x.shape) if size == 1}
        if x.tensor_type.static_shape is None and x.rank - len(axes) != len(node.output.shape):
            raise Unsupported("which axes have size 1 must be known at import; give the input's shape")
    return ops.squeeze(x, axes=sorted(axes)) if axes else x


@converter("EXPAND_DIMS")
def expand_dims(x: Expr, axis: Expr) -> Expr:
    return ops.expand_dims(x, axes=[static_int(axis, "its axis")])


@converter("TRANSPOSE")
def transpose(x: Expr, perm: Expr) -> Expr:
    return ops.transpose(x, perm=static_ints(perm, "its permutation"))


@converter("BROADCAST_TO")
def broadcast_to(x: Expr, shape: Expr) -> Expr:
    return ops.broadcast_to(x, shape)


@converter("TILE")
def tile(x: Expr, repeats: Expr) -> Expr:
    return ops.tile(x, repeats)


@converter("CONCATENATION")
def concatenation(*parts: Expr, axis: int = 0, fused_activation_function: str = "NONE", node: Node) -> Expr:
    no_activation(fused_activation_function)
    if parts[0].rank == 0:
        return ops.stack(parts)
    if node.output.quantization and node.dtype.itemsize <= 2:
        target = encoding_of(node.output)
        parts = tuple(_rescaled(part, encoding_of(node.input(at)), target, node) for at, part in enumerate(parts))
    return ops.concat(parts, axis)


def _rescaled(x: Expr, old: Encoding, new: Encoding, node: Node) -> Expr:
    """Only the uint8 kernel accepts parts in other encodings, and converts them in float32."""
    if old == new or x.dtype == np.int16:
        return x
    if x.dtype != np.uint8:
        raise Unsupported("its int8 parts must have the scale and zero point of the result")
    node.needs_floats()
    factor = np.float32(old[0]) * (1 / np.float32(new[0]))
    return ops.quantize(
        ops.cast(x, FLOAT32) * factor + -old[1] * factor, const(1.0), const(new[1], x.dtype), ties="away"
    )


@converter("PACK", ignored=["values_count"])
def pack(*parts: Expr, axis: int = 0) -> Expr:
    return ops.stack(parts, axis)


@converter("UNPACK", ignored=["num"])
def unpack(x: Expr, *, axis: int = 0, node: Node) -> list[Expr]:
    parts = ops.split(x, [1] * len(node.operator.outputs), axis) if len(node.operator.outputs) > 1 else [x]
    return [ops.squeeze(part, axes=[axis]) for part in parts]


@converter("SPLIT", ignored=["num_splits"])
def split(axis: Expr, x: Expr, *, node: Node) -> list[Expr]:
    return ops.split(x, len(node.operator.outputs), static_int(axis, "its axis"))


@converter("SPLIT_V", ignored=["num_splits"])
def split_v(x: Expr, lengths: Expr, axis: Expr) -> list[Expr]:
    """One length may be -1, which takes what is left."""
    along, given = static_int(axis, "its axis"), vector_sizes(lengths)
    if all(isinstance(length, int) and length >= 0 for length in given):
        return ops.split(x, lengths, along)
    rest: Size = ops.size(x, along) - 1
    for length in given:
        rest = rest - length
    resolved = [ops.where(ops.less(n, 0), rest, n) if isinstance(n, Expr) else rest if n < 0 else n for n in given]
    return ops.split(x, resolved, along)


@converter("REVERSE_V2")
def reverse(x: Expr, axes: Expr) -> Expr:
    return ops.flip(x, static_ints(axes, "its axes"))


def _zero(node: Node) -> Expr | None:
    return const(encoding_of(node.output)[1], node.dtype) if node.output.quantization else None


@converter("PAD", "PADV2")
def pad(x: Expr, widths: Expr, value: Expr | None = None, *, node: Node) -> Expr:
    filler = _zero(node) if value is None else ops.reshape(value, []) if value.rank else value
    return ops.pad(x, *blocks.padding_sides(widths), filler)


@converter("MIRROR_PAD")
def mirror_pad(x: Expr, widths: Expr, *, mode: str = "REFLECT") -> Expr:
    return ops.pad(x, *blocks.padding_sides(widths), mode="reflect" if mode == "REFLECT" else "symmetric")


@converter("SPACE_TO_BATCH_ND")
def space_to_batch(x: Expr, block: Expr, widths: Expr, *, node: Node) -> Expr:
    """On int8, TFLite Micro pads with a stored 0, whatever the zero point."""
    filler = None if node.for_micro and x.dtype == np.int8 else _zero(node)
    return blocks.space_to_batch(x, static_ints(block, "its block"), *blocks.padding_sides(widths), filler)


@converter("BATCH_TO_SPACE_ND")
def batch_to_space(x: Expr, block: Expr, crops: Expr) -> Expr:
    return blocks.batch_to_space(x, static_ints(block, "its block"), *blocks.padding_sides(crops))


@converter("SPACE_TO_DEPTH")
def space_to_depth(x: Expr, *, block_size: int) -> Expr:
    return blocks.space_to_depth(x, block_size, channels_last=True)


@converter("DEPTH_TO_SPACE")
def depth_to_space(x: Expr, *, block_size: int) -> Expr:
    return blocks.depth_to_space(x, block_size, channels_last=True)
