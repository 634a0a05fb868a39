"""onnxruntime's operators on weights that are quantised in blocks, several values to a byte."""

import numpy as np

from importers.common.nodes import Unsupported
from importers.onnx.table import converter
from span import ops
from span.ir.attributes import normal_axis
from span.ir.expr import Expr, const
from span.ops.shapes import Size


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


def _block_values(steps: Expr, scales: Expr, zero_points: Expr | None, bits: int, axis: int, block_size: int) -> Expr:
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
    return ops.linear(a, _block_values(steps, scales, zero_points, bits, 1, block_size), bias)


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

    def rows(x: Expr) -> Expr:
        return ops.gather(x, indices, axis=gathered)

    if gathered == blocked:
        return rows(_block_values(data, scales, zero_points, bits, blocked, block_size))
    axis = blocked + (indices.rank - 1 if blocked > gathered else 0)
    return _block_values(rows(data), rows(scales), zero_points and rows(zero_points), bits, axis, block_size)
