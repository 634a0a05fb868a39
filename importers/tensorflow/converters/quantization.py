"""Simulated quantisation, and weights that are stored quantised."""

from typing import Any

import numpy as np

from importers.common.static import static_int
from importers.tensorflow.converters.table import converter
from span import ops
from span.ir.dtypes import FLOAT32, DType, integer_range
from span.ir.expr import Expr, const
from span.ops.quantization import round_ties
from span.ops.shapes import along_axis


@converter("FakeQuantWithMinMaxVars", "FakeQuantWithMinMaxVarsPerChannel")
def fake_quant(x: Expr, low: Expr, high: Expr, *, num_bits: int, narrow_range: bool) -> Expr:
    """The range is first nudged so that zero is one of its steps. The range [0, 0] gives zeros."""
    first, last = int(narrow_range), 2**num_bits - 1
    scale, inverse = (high - low) / (last - first), (last - first) / (high - low)
    zero_point = round_ties(ops.clip(first - low / scale, first, last), "away")
    nudged_low, nudged_high = (first - zero_point) * scale, (last - zero_point) * scale
    steps = (ops.clip(x, nudged_low, nudged_high) - nudged_low) * inverse - (zero_point - first)
    return ops.where(ops.equal(low, high), 0, ops.floor(steps + 0.5) * scale)


@converter("FakeQuantWithMinMaxArgs")
def fake_quant_by_attributes(x: Expr, *, min: float, max: float, num_bits: int, narrow_range: bool) -> Expr:
    return fake_quant(x, const(min), const(max), num_bits=num_bits, narrow_range=narrow_range)


@converter("QuantizeAndDequantizeV2", "QuantizeAndDequantizeV4")
def quantize_and_dequantize(
    x: Expr,
    low: Expr,
    high: Expr,
    *,
    signed_input: bool,
    num_bits: int,
    range_given: bool,
    narrow_range: bool,
    axis: int,
    round_mode: str = "HALF_TO_EVEN",
) -> Expr:
    """Symmetric: the side of the range that needs the coarser step decides the scale."""
    first = int(narrow_range) - 2 ** (num_bits - 1) if signed_input else 0
    last = 2 ** (num_bits - signed_input) - 1
    if range_given:
        low, high = along_axis(low, axis, x.rank), along_axis(high, axis, x.rank)
    else:
        axes = [other for other in range(x.rank) if other != axis]
        low, high = ops.reduce_min(x, axes=axes, keepdims=True), ops.reduce_max(x, axes=axes, keepdims=True)
    finest = float(np.finfo(np.float32).max)
    from_low, from_high = (
        ops.where(ops.greater(end * edge, 0), edge / end, finest) for end, edge in ((low, first), (high, last))
    )
    by_low = ops.less(from_low, from_high)
    step = ops.where(by_low, low / first, high / last)
    if range_given:
        x = ops.clip(x, ops.where(by_low, low, step * first), ops.where(by_low, step * last, high))
    scaled = x * ops.minimum(from_low, from_high)
    return (ops.round(scaled) if round_mode == "HALF_TO_EVEN" else ops.floor(scaled + 0.5)) * step


@converter("QuantizeAndDequantizeV3")
def quantize_and_dequantize_v3(x: Expr, low: Expr, high: Expr, num_bits: Expr, **options: Any) -> Expr:
    return quantize_and_dequantize(x, low, high, num_bits=static_int(num_bits, "the number of bits"), **options)


@converter("Dequantize")
def dequantize(x: Expr, low: Expr, high: Expr, *, mode: str, narrow_range: bool, axis: int, dtype: DType) -> Expr:
    first, last = integer_range(x.dtype)
    low, high, stored = along_axis(low, axis, x.rank), along_axis(high, axis, x.rank), ops.cast(x, FLOAT32)
    if mode == "SCALED":
        return ops.cast(
            stored * (ops.maximum(low / (first + narrow_range), high / last) if first else high / last), dtype
        )
    scale = (high - low) / (last - first)
    if mode == "MIN_FIRST":
        low = ops.where(ops.equal(low, high), low, round_ties(low / scale, "away") * scale)
    return ops.cast((stored - first if first else stored) * scale + low, dtype)
