"""Weights that are stored as blocks of packed bits: GGUF's formats, and onnxruntime's."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
import onnx

from importers.common.nodes import Unsupported
from importers.onnx.table import converter
from importers.onnx.value_types import dtype_of
from span import ops
from span.ir.attributes import normal_axis
from span.ir.dtypes import FLOAT32, INT32
from span.ir.expr import Expr, const
from span.ops.shapes import Size, along_axis

_NON_LINEAR_STEPS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_TWICE_FLOAT4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


def _fields(packed: Expr, bits: int, axis: int) -> Expr:
    """The fields of each byte, lowest first, along a new `axis`."""
    shifts = along_axis(const(range(0, 8, bits), np.uint8), axis, packed.rank + 1)
    return ops.bitwise_and(ops.shift_right(ops.expand_dims(packed, axes=[axis]), shifts), (1 << bits) - 1)


def unpacked(packed: Expr, bits: int, length: Size) -> Expr:
    """The first `length` fields along the last axis, each as a byte."""
    if bits not in (1, 2, 4, 8):
        raise Unsupported(f"fields of {bits} bits are not supported")
    *lead, count = ops.sizes(packed)
    whole = packed if bits == 8 else ops.reshape(_fields(packed, bits, -1), [*lead, count * (8 // bits)])
    return whole if whole.shape[-1] == length else ops.slice_axis(whole, -1, 0, length)


def _half(blocks: Expr, at: int) -> Expr:
    low, high = (ops.cast(ops.slice_axis(blocks, 1, byte, byte + 1), INT32) for byte in (at, at + 1))
    return ops.cast(ops.bitcast(ops.cast(low + high * 256, np.uint16), dtype=np.float16), FLOAT32)


def _nibbles(blocks: Expr, at: int) -> Expr:
    """The low halves of 16 bytes, then their high halves."""
    return ops.cast(ops.reshape(_fields(ops.slice_axis(blocks, 1, at), 4, 1), [ops.size(blocks, 0), 32]), INT32)


def _linear(blocks: Expr, bits: int, has_minimum: bool) -> Expr:
    start = 4 if has_minimum else 2
    steps = _nibbles(blocks, start if bits == 4 else start + 4)
    if bits == 5:
        steps = steps + ops.cast(unpacked(ops.slice_axis(blocks, 1, start, start + 4), 1, 32), INT32) * 16
    real = ops.cast(steps, FLOAT32)
    return _half(blocks, 0) * real + _half(blocks, 2) if has_minimum else _half(blocks, 0) * (real - 2 ** (bits - 1))


def _signed_bytes(blocks: Expr, start: int) -> Expr:
    return _half(blocks, 0) * ops.cast(ops.bitcast(ops.slice_axis(blocks, 1, start), dtype=np.int8), FLOAT32)


def _looked_up(table: Sequence[float], indices: Expr) -> Expr:
    return ops.gather(const(table, FLOAT32), indices, axis=0)


def _mxfp4(blocks: Expr) -> Expr:
    scales = [2.0 ** (exponent - 128) for exponent in range(256)]
    return _looked_up(scales, ops.slice_axis(blocks, 1, 0, 1)) * _looked_up(_TWICE_FLOAT4, _nibbles(blocks, 1))


# The formats whose blocks hold 32 values: the bytes in a block, and how to decode a matrix of blocks.
_GGUF: dict[str, tuple[int, Callable[[Expr], Expr]]] = {
    "gguf:q4_0": (18, functools.partial(_linear, bits=4, has_minimum=False)),
    "gguf:q4_1": (20, functools.partial(_linear, bits=4, has_minimum=True)),
    "gguf:q5_0": (22, functools.partial(_linear, bits=5, has_minimum=False)),
    "gguf:q5_1": (24, functools.partial(_linear, bits=5, has_minimum=True)),
    "gguf:q8_0": (34, functools.partial(_signed_bytes, start=2)),
    "gguf:q8_1": (36, functools.partial(_signed_bytes, start=4)),
    "gguf:iq4_nl": (18, lambda blocks: _half(blocks, 0) * _looked_up(_NON_LINEAR_STEPS, _nibbles(blocks, 2))),
    "gguf:mxfp4": (17, _mxfp4),
}


@converter("DequantizePacked", since=29)
def dequantize_packed(
    x: Expr, *, format: str, shape: Sequence[int], output_dtype: int = onnx.TensorProto.FLOAT
) -> Expr:
    if format not in _GGUF:
        raise Unsupported(f"its format {format!r} is not supported; these are: {', '.join(_GGUF)}")
    block_bytes, decode = _GGUF[format]
    values = decode(ops.reshape(x, [math.prod(shape) // 32, block_bytes]))
    return ops.cast(ops.reshape(values, shape), dtype_of(output_dtype))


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
        data = unpacked(data, bits, ops.size(data, -1) * 8 // bits)
        zero_points = zero_points and unpacked(zero_points, bits, ops.size(scales, -1))

    def rows(x: Expr) -> Expr:
        return ops.gather(x, indices, axis=gathered)

    if gathered == blocked:
        return rows(_block_values(data, scales, zero_points, bits, blocked, block_size))
    axis = blocked + (indices.rank - 1 if blocked > gathered else 0)
    return _block_values(rows(data), rows(scales), zero_points and rows(zero_points), bits, axis, block_size)
