"""onnxruntime's operators on weights that are quantised in blocks, several values to a byte."""

import numpy as np

from importers.common.nodes import Unsupported
from importers.common.static import static_int
from importers.onnx.converters.fused import plus
from importers.onnx.converters.operands import choice, refuse_if_set
from importers.onnx.table import converter
from span import ops
from span.ir.attributes import normal_axis
from span.ir.dtypes import INT32, is_float
from span.ir.expr import Expr, const
from span.ops.fourier import fit_length
from span.ops.shapes import Size, index_scalar

# The values of bitsandbytes' two four-bit types.
_FP4 = [sign * level for sign in (1, -1) for level in (0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4)]
_NF4 = [
    -1.0, -0.6961928009986877, -0.5250730514526367, -0.39491748809814453, -0.28444138169288635, -0.18477343022823334,
    -0.09105003625154495, 0.0, 0.07958029955625534, 0.16093020141124725, 0.24611230194568634, 0.33791524171829224,
    0.44070982933044434, 0.5626170039176941, 0.7229568362236023, 1.0,
]  # fmt: skip


def unpacked(packed: Expr, bits: int, length: Size | None = None, run: int = 1) -> Expr:
    """The fields of the bytes along the last axis, lowest first, each as a byte, up to `length` of them.

    A `run` of bytes gives the first field of each, then the second of each, and so on.
    """
    if bits not in (1, 2, 4, 8):
        raise Unsupported(f"fields of {bits} bits are not supported")
    *lead, count = ops.sizes(packed)
    if bits < 8:
        runs = ops.reshape(packed, [*lead, count // run, 1, run])
        shifted = ops.shift_right(runs, const([[shift] for shift in range(0, 8, bits)], np.uint8))
        packed = ops.reshape(ops.bitwise_and(shifted, (1 << bits) - 1), [*lead, count * (8 // bits)])
    return packed if length is None or length == packed.shape[-1] else ops.slice_axis(packed, -1, 0, length)


def block_values(steps: Expr, scales: Expr, zero_points: Expr | None, bits: int, axis: int, block_size: int) -> Expr:
    """Unsigned steps lie around the middle of their range, unless zero points say otherwise."""
    if zero_points is None:
        zero_points = const(1 << bits - 1 if steps.dtype == np.uint8 else 0, steps.dtype)
    return ops.dequantize(ops.cast(steps, zero_points.dtype), scales, zero_points, axis=axis, block_size=block_size)


# `accuracy_level` allows a runtime to compute less precisely, and never requires it to.
@converter("com.microsoft::MatMulNBits", since=1, ignored=["accuracy_level"])
def matmul_n_bits(
    a: Expr,
    packed: Expr,
    scales: Expr,
    zero_points: Expr | None = None,
    groups: Expr | None = None,
    bias: Expr | None = None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    weight_prepacked: int = 0,
) -> Expr:
    if weight_prepacked:
        raise Unsupported("its weights are laid out for one kind of processor")
    if 0 in packed.shape:
        # This stands for a projection that is left out.
        return plus(ops.full([*ops.sizes(a)[:-1], N], 0, a.dtype), bias)
    if groups is not None and zero_points is not None and zero_points.dtype == np.uint8:
        raise Unsupported("with g_idx, onnxruntime's CPU kernel does not apply packed zero points as defined")
    blocks = (K + block_size - 1) // block_size
    steps, scales = unpacked(ops.reshape(packed, [N, -1]), bits, K), ops.reshape(scales, [N, blocks])
    if zero_points is not None:
        zero_points = ops.reshape(zero_points, [N, -1])
        zero_points = unpacked(zero_points, bits, blocks) if zero_points.dtype == np.uint8 else zero_points
    if groups is not None:
        groups, block_size = ops.slice_axis(groups, 0, 0, K), 1
        scales, zero_points = (
            ops.gather(scales, groups, axis=1),
            zero_points and ops.gather(zero_points, groups, axis=1),
        )
    return ops.linear(a, block_values(steps, scales, zero_points, bits, 1, block_size), bias)


# `training_mode` only stops onnxruntime from rearranging the weights.
@converter("com.microsoft::MatMulBnb4", since=1, ignored=["training_mode"])
def matmul_bnb4(
    a: Expr, packed: Expr, largest: Expr, *, K: int, N: int, block_size: int, quant_type: int, transB: int = 1
) -> Expr:
    """Each field, highest first, picks a fraction of its block's largest magnitude. Blocks run on across rows."""
    refuse_if_set(transB=transB != 1)
    levels = const(choice("quant_type", quant_type, {0: _FP4, 1: _NF4}), a.dtype)
    pairs = ops.stack([ops.shift_right(packed, 4), ops.bitwise_and(packed, 15)], -1)
    fractions = ops.gather(levels, ops.cast(fit_length(ops.reshape(pairs, [-1]), 0, N * K), INT32), axis=0)
    shape = [N, K] if K % block_size == 0 else [N * K]
    scales = ops.reshape(largest, [*shape[:-1], -1])
    weight = block_values(ops.reshape(fractions, shape), scales, None, 4, len(shape) - 1, block_size)
    return ops.linear(a, weight if weight.rank == 2 else ops.reshape(weight, [N, K]))


@converter("com.microsoft::GatherBlockQuantized", since=1)
def gather_block_quantized(
    data: Expr,
    indices: Expr,
    scales: Expr,
    zero_points: Expr | None = None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Expr:
    gathered, blocked = normal_axis(gather_axis, data.rank), normal_axis(quantize_axis, data.rank)
    if data.dtype == np.uint8:
        data = unpacked(data, bits)
        zero_points = zero_points and unpacked(zero_points, bits, ops.size(scales, -1))
    if is_float(data.dtype):
        # Narrow floats may have one block for the whole axis, and share their scales along the others.
        block_size = block_size or static_int(index_scalar(ops.size(data, blocked)), "the size of a block")
        scales = ops.broadcast_to(scales, [ops.size(scales if at == blocked else data, at) for at in range(data.rank)])
    count = ops.size(data, gathered)
    inside = ops.logical_and(ops.greater_equal(indices, -count), ops.less(indices, count))
    safe = ops.where(inside, indices, 0)

    def rows(x: Expr) -> Expr:
        return ops.gather(x, safe, axis=gathered)

    if gathered == blocked:
        y = rows(block_values(data, scales, zero_points, bits, blocked, block_size))
    else:
        axis = blocked + (indices.rank - 1 if blocked > gathered else 0)
        y = block_values(rows(data), rows(scales), zero_points and rows(zero_points), bits, axis, block_size)
    # Unlike Gather's, an index out of range gives zeros.
    return ops.where(ops.reshape(inside, [*ops.sizes(indices), *[1] * (data.rank - gathered - 1)]), y, 0)
