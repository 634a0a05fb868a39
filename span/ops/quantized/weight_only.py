"""Ops for models that store quantised weights and compute in floats."""

import math
from typing import Literal

import numpy as np

from span.ir.attributes import Axes, Ints
from span.ir.dtypes import FLOAT32, FLOAT64
from span.ir.expr import Expr
from span.ir.op import op
from span.ir.types import TensorType
from span.ops import elementwise as el
from span.ops.activations import clip, float_like
from span.ops.checks import check_shape
from span.ops.quantization import round_ties
from span.ops.reductions import reduce_max, reduce_min
from span.ops.shapes import expand_dims, reshape
from span.ops.slicing import slice_axis


@op()
def unpack_bits(packed: Expr, *, shape: Ints, bits: Literal[2, 4], signed: bool = True) -> TensorType:
    """The narrow integers in a vector of bytes, lowest bits first, each widened to a byte."""
    if packed.dtype != np.uint8:
        raise ValueError("it takes uint8")
    check_shape(packed, ((math.prod(shape) * bits + 7) // 8,), "the bytes")
    return TensorType(shape, np.int8 if signed else np.uint8)


@unpack_bits.def_decomposition
def _expand_unpack_bits(packed: Expr, *, shape: Ints, bits: int, signed: bool) -> Expr:
    shifted = el.shift_right(expand_dims(packed, axes=[1]), np.arange(0, 8, bits, dtype=np.uint8))
    values: Expr = el.bitwise_and(shifted, 2**bits - 1)
    if signed:
        values = el.cast(el.bitwise_xor(values, 2 ** (bits - 1)), np.int8) - 2 ** (bits - 1)
    if math.prod(shape) * bits % 8:
        values = slice_axis(reshape(values, [-1]), 0, 0, math.prod(shape))
    return reshape(values, shape)


@op()
def dynamic_fake_quantize(x: Expr, *, axes: Axes, symmetric: bool) -> TensorType:
    """`x` rounded to int8 and back, with a scale that just covers its values along `axes`."""
    return float_like(x)


@dynamic_fake_quantize.def_decomposition
def _expand_fake_quantize(x: Expr, *, axes: Axes, symmetric: bool) -> Expr:
    wide = el.cast(x, FLOAT32)
    if symmetric:
        extent = _or_one(reduce_max(el.abs(wide), axes=axes, keepdims=True))
        return el.cast(round_ties(wide * (127 / extent), "away") * (extent / 127), x.dtype)
    low = el.cast(el.minimum(reduce_min(wide, axes=axes, keepdims=True), 0), FLOAT64)
    exact_scale = _or_one(el.cast(el.maximum(reduce_max(wide, axes=axes, keepdims=True), 0), FLOAT64) - low) / 255
    scale, zero_point = el.cast(exact_scale, FLOAT32), el.cast(round_ties(-128 - low / exact_scale, "away"), FLOAT32)
    quantized = clip(round_ties(zero_point + wide * (1 / scale), "away"), -128, 127)
    return el.cast((quantized - zero_point) * scale, x.dtype)


def _or_one(extent: Expr) -> Expr:
    return el.where(el.equal(extent, 0), 1, extent)
