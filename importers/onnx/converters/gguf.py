"""DequantizePacked: GGUF's block formats, decoded with ordinary ops from a matrix that has a block in each row."""

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np
import onnx

from importers.common.nodes import Unsupported
from importers.onnx.converters.packed import unpacked
from importers.onnx.table import converter
from importers.onnx.value_types import dtype_of
from span import ops
from span.ir.dtypes import FLOAT32
from span.ir.expr import Expr, const

_NON_LINEAR_STEPS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_TWICE_FLOAT4 = (0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12)


def _fields(blocks: Expr, start: int, stop: int, bits: int = 8, run: int = 1) -> Expr:
    return unpacked(ops.slice_axis(blocks, 1, start, stop), bits, run=run)


def _real(x: Expr) -> Expr:
    return ops.cast(x, FLOAT32)


def _signed(blocks: Expr, start: int, stop: int) -> Expr:
    return _real(ops.bitcast(_fields(blocks, start, stop), dtype=np.int8))


def _half(blocks: Expr, at: int) -> Expr:
    low, high = (ops.cast(_fields(blocks, byte, byte + 1), np.uint16) for byte in (at, at + 1))
    return _real(ops.bitcast(low + high * 256, dtype=np.float16))


def _looked_up(table: Sequence[float], indices: Expr) -> Expr:
    return ops.gather(const(table, FLOAT32), indices, axis=0)


def _per_group(values: Expr) -> Expr:
    """A value for each group of a block of 256, repeated for the group's elements."""
    return ops.gather(values, ops.iota(256) // (256 // ops.size(values, 1)), axis=1)


def _small_block(blocks: Expr, bits: int, has_minimum: bool) -> Expr:
    start = 4 if has_minimum else 2
    if bits == 4:
        steps = _real(_fields(blocks, start, start + 16, 4, run=16))
    else:
        steps = _real(_fields(blocks, start + 4, start + 20, 4, run=16) + _fields(blocks, start, start + 4, 1) * 16)
    return _half(blocks, 0) * steps + _half(blocks, 2) if has_minimum else _half(blocks, 0) * (steps - 2 ** (bits - 1))


def _mxfp4(blocks: Expr) -> Expr:
    scale = _looked_up([2.0 ** (exponent - 128) for exponent in range(256)], _fields(blocks, 0, 1))
    return scale * _looked_up(_TWICE_FLOAT4, _fields(blocks, 1, 17, 4, run=16))


def _affine_groups(blocks: Expr, at: int, scales: Expr, minimums: Expr, steps: Expr) -> Expr:
    scale, minimum = _half(blocks, at) * _real(scales), _half(blocks, at + 2) * _real(minimums)
    return _per_group(scale) * _real(steps) - _per_group(minimum)


def _q2_k(blocks: Expr) -> Expr:
    scales, minimums = ops.split(_fields(blocks, 0, 16, 4, run=16), 2, axis=1)
    return _affine_groups(blocks, 80, scales, minimums, _fields(blocks, 16, 80, 2, run=32))


def _q3_k(blocks: Expr) -> Expr:
    scales = _real(_fields(blocks, 96, 104, 4, run=8) + _fields(blocks, 104, 108, 2, run=4) * 16) - 32
    steps = _real(_fields(blocks, 32, 96, 2, run=32) + _fields(blocks, 0, 32, 1, run=32) * 4) - 4
    return _per_group(_half(blocks, 108) * scales) * steps


def _q4_or_q5_k(blocks: Expr, bits: int) -> Expr:
    """Scales and minimums have six bits. The last four of each borrow their top two from the first four's bytes."""
    nibbles = ops.split(_fields(blocks, 12, 16, 4, run=4), 2, axis=1)
    firsts = _fields(blocks, 4, 8), _fields(blocks, 8, 12)
    scales, minimums = (
        ops.concat([first % 64, low + first // 64 * 16], axis=1) for first, low in zip(firsts, nibbles, strict=True)
    )
    if bits == 4:
        steps = _fields(blocks, 16, 144, 4, run=32)
    else:
        steps = _fields(blocks, 48, 176, 4, run=32) + _fields(blocks, 16, 48, 1, run=32) * 16
    return _affine_groups(blocks, 0, scales, minimums, steps)


def _q6_k(blocks: Expr) -> Expr:
    steps = _real(_fields(blocks, 0, 128, 4, run=64) + _fields(blocks, 128, 192, 2, run=32) * 16) - 32
    return _per_group(_half(blocks, 208) * _signed(blocks, 192, 208)) * steps


# The values and the bytes in a block, and how to decode it.
FORMATS: dict[str, tuple[int, int, Callable[[Expr], Expr]]] = {
    "gguf:q4_0": (32, 18, functools.partial(_small_block, bits=4, has_minimum=False)),
    "gguf:q4_1": (32, 20, functools.partial(_small_block, bits=4, has_minimum=True)),
    "gguf:q5_0": (32, 22, functools.partial(_small_block, bits=5, has_minimum=False)),
    "gguf:q5_1": (32, 24, functools.partial(_small_block, bits=5, has_minimum=True)),
    "gguf:q8_0": (32, 34, lambda blocks: _half(blocks, 0) * _signed(blocks, 2, 34)),
    "gguf:q8_1": (32, 36, lambda blocks: _half(blocks, 0) * _signed(blocks, 4, 36)),
    "gguf:q2_k": (256, 84, _q2_k),
    "gguf:q3_k": (256, 110, _q3_k),
    "gguf:q4_k": (256, 144, functools.partial(_q4_or_q5_k, bits=4)),
    "gguf:q5_k": (256, 176, functools.partial(_q4_or_q5_k, bits=5)),
    "gguf:q6_k": (256, 210, _q6_k),
    "gguf:iq4_nl": (32, 18, lambda b: _half(b, 0) * _looked_up(_NON_LINEAR_STEPS, _fields(b, 2, 18, 4, run=16))),
    "gguf:mxfp4": (32, 17, _mxfp4),
}


@converter("DequantizePacked", since=29)
def dequantize_packed(
    x: Expr, *, format: str, shape: Sequence[int], output_dtype: int = onnx.TensorProto.FLOAT
) -> Expr:
    if format not in FORMATS:
        raise Unsupported(f"its format {format!r} is not supported; these are: {', '.join(FORMATS)}")
    values, size, decode = FORMATS[format]
    decoded = decode(ops.reshape(x, [math.prod(shape) // values, size]))
    return ops.cast(ops.reshape(decoded, shape), dtype_of(output_dtype))
