"""Quantising and dequantising, as pt2e, torchao and quantisation-aware training spell it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from importers.common.nodes import Unsupported
from importers.pytorch.axes import flattened, has_sizes, reshaped, wrap
from importers.pytorch.converters.creation import dtype_or
from importers.pytorch.promotion import Scalar, as_tensor, promote_types
from importers.pytorch.table import aten
from span import ops
from span.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, DType, compute_dtype, float_limits, integer_range, is_integer
from span.ir.expr import Expr
from span.ops.elementwise import widen
from span.ops.shapes import Size, along_axis


class _Encoding(NamedTuple):
    """A scale and a zero point in the forms that `ops.quantize` takes."""

    scale: Expr
    zero_point: Expr | None
    axis: int = 0
    block_size: int = 0

    def spread(self, parameter: Expr, x: Expr) -> Expr:
        if self.block_size:
            return ops.gather(parameter, ops.iota(ops.size(x, self.axis)) // self.block_size, axis=self.axis)
        return along_axis(parameter, self.axis, x.rank)

    def zero_in(self, dtype: DType) -> Expr:
        return as_tensor(0, dtype) if self.zero_point is None else ops.cast(self.zero_point, dtype)


def _quantize(x: Expr, encoding: _Encoding, dtype: DType, low: int | None, high: int | None) -> Expr:
    if not is_integer(dtype):
        raise Unsupported(f"quantising to {dtype} is not supported")
    x = ops.cast(x, promote_types(x.dtype, encoding.scale.dtype))
    scale, least, most = ops.cast(encoding.scale, x.dtype), *integer_range(dtype)
    # The op saturates at the ends of its dtype. A narrower range, as of int4 held in int8, is applied to the input.
    for bound, own, limit in ((low, least, ops.maximum), (high, most, ops.minimum)):
        if bound is not None and bound != own:
            x = limit(x, encoding.spread((bound - encoding.zero_in(x.dtype)) * scale, x))
    zero_point = encoding.zero_in(dtype)
    return ops.quantize(x, scale, zero_point, axis=encoding.axis, block_size=encoding.block_size, reciprocal=True)


def _dequantize(x: Expr, encoding: _Encoding, dtype: DType | None) -> Expr:
    dtype = FLOAT32 if dtype is None else dtype
    if encoding.zero_point is not None and not is_integer(encoding.zero_point.dtype):
        # Such a zero point need not be whole.
        x = ops.cast(x, compute_dtype(encoding.zero_point.dtype))
    scale = ops.cast(encoding.scale, promote_types(dtype, encoding.scale.dtype))
    real = ops.dequantize(x, scale, encoding.zero_in(x.dtype), axis=encoding.axis, block_size=encoding.block_size)
    return ops.cast(real, dtype)


def _per_tensor(scale: Scalar, zero_point: Scalar) -> _Encoding:
    return _Encoding(reshaped(as_tensor(scale, FLOAT32), []), reshaped(as_tensor(zero_point, INT64), []))


def _per_block(x: Expr, block: Sequence[Size], scale: Expr, zero_point: Expr | None) -> _Encoding:
    """One scale for each block of this shape."""
    whole, counts = _blocks(x, block)
    split = [axis for axis in range(x.rank) if not whole[axis]]
    if not split or (len(split) == 1 and block[split[0]] == 1):
        sizes = [counts[axis] for axis in split]
        return _Encoding(reshaped(scale, sizes), zero_point and reshaped(zero_point, sizes), *split)
    axis = max((axis for axis in range(x.rank) if block[axis] != 1), default=0)
    if not isinstance(length := block[axis], int):
        raise Unsupported("the size of its blocks must be known at import")

    def along_one_axis(parameter: Expr) -> Expr:
        parameter = reshaped(parameter, counts)
        for other in (other for other in range(axis) if block[other] != 1):
            parameter = ops.gather(parameter, ops.iota(ops.size(x, other)) // block[other], axis=other)
        return parameter

    return _Encoding(along_one_axis(scale), zero_point and along_one_axis(zero_point), axis, length)


def _blocks(x: Expr, block: Sequence[Size]) -> tuple[list[bool], list[Size]]:
    """For each axis, whether one block covers it, and how many do."""
    sizes = ops.sizes(x)
    whole = [has_sizes(x, [*sizes[:axis], length, *sizes[axis + 1 :]]) for axis, length in enumerate(block)]
    return whole, [
        1 if one else size if n == 1 else size // n for one, size, n in zip(whole, sizes, block, strict=True)
    ]


def _per_group(x: Expr, size: Size, scales: Expr, zero_points: Expr | None) -> _Encoding:
    """Groups lie along the last axis, and one that is longer than that is the whole of it."""
    last = x.shape[-1]
    size = min(size, last) if isinstance(size, int) and isinstance(last, int) else size
    return _per_block(x, [*[1] * (x.rank - 1), size], scales, zero_points)


@aten("quantized_decomposed::quantize_per_tensor")
def quantize_per_tensor(
    x: Expr, scale: Scalar, zero_point: Scalar, quant_min: int, quant_max: int, dtype: DType
) -> Expr:
    return _quantize(x, _per_tensor(scale, zero_point), dtype, quant_min, quant_max)


@aten("quantized_decomposed::dequantize_per_tensor", ignored=["quant_min", "quant_max", "dtype"])
def dequantize_per_tensor(x: Expr, scale: Scalar, zero_point: Scalar, out_dtype: DType | None = None) -> Expr:
    return _dequantize(x, _per_tensor(scale, zero_point), out_dtype)


@aten("quantized_decomposed::quantize_per_channel")
def quantize_per_channel(
    x: Expr, scales: Expr, zero_points: Expr, axis: int, quant_min: int, quant_max: int, dtype: DType
) -> Expr:
    encoding = _Encoding(flattened(scales), flattened(zero_points), wrap(axis, x.rank))
    return _quantize(widen(x), encoding, dtype, quant_min, quant_max)


@aten("quantized_decomposed::dequantize_per_channel", ignored=["quant_min", "quant_max", "dtype"])
def dequantize_per_channel(
    x: Expr, scales: Expr, zero_points: Expr | None, axis: int, out_dtype: DType | None = None
) -> Expr:
    encoding = _Encoding(flattened(scales), zero_points and flattened(zero_points), wrap(axis, x.rank))
    return _dequantize(x, encoding, out_dtype)


@aten("quantized_decomposed::quantize_per_token", "quantized_decomposed::quantize_per_channel_group")
def quantize_per_group(
    x: Expr, scales: Expr, zero_points: Expr, quant_min: int, quant_max: int, dtype: DType, group_size: int = 0
) -> Expr:
    encoding = _per_group(x, group_size or ops.size(x, -1), scales, zero_points)
    return _quantize(x, encoding, dtype, quant_min, quant_max)


@aten(
    "quantized_decomposed::dequantize_per_token",
    "quantized_decomposed::dequantize_per_channel_group",
    ignored=["quant_min", "quant_max", "dtype"],
)
def dequantize_per_group(
    x: Expr, scales: Expr, zero_points: Expr | None, output_dtype: DType, group_size: int = 0
) -> Expr:
    return _dequantize(x, _per_group(x, group_size or ops.size(x, -1), scales, zero_points), output_dtype)


aten("quantized_decomposed::convert_element_type")(lambda x, dtype: ops.cast(x, dtype))


@aten("torchao::quantize_affine")
def quantize_affine(
    x: Expr,
    block_size: list[Size],
    scale: Expr,
    zero_point: Expr | None,
    output_dtype: DType,
    quant_min: int | None = None,
    quant_max: int | None = None,
) -> Expr:
    return _quantize(x, _per_block(x, block_size, scale, zero_point), output_dtype, quant_min, quant_max)


@aten("torchao::dequantize_affine", ignored=["input_dtype", "quant_min", "quant_max"])
def dequantize_affine(
    x: Expr, block_size: list[Size], scale: Expr, zero_point: Expr | None, output_dtype: DType | None = None
) -> Expr:
    return _dequantize(x, _per_block(x, block_size, scale, zero_point), output_dtype)


def _rounded(x: Expr, encoding: _Encoding, low: int, high: int) -> Expr:
    if encoding.zero_point is not None and not is_integer(encoding.zero_point.dtype):
        raise Unsupported("its zero points must be integers")
    fitting = (dtype for dtype in map(np.dtype, ("int8", "uint8", "int16", "uint16")) if _holds(dtype, low, high))
    return _dequantize(_quantize(widen(x), encoding, next(fitting, INT32), low, high), encoding, x.dtype)


def _holds(dtype: DType, low: int, high: int) -> bool:
    least, most = integer_range(dtype)
    return least <= low and high <= most


@aten("fake_quantize_per_tensor_affine")
def fake_quantize_per_tensor(x: Expr, scale: Scalar, zero_point: Scalar, quant_min: int, quant_max: int) -> Expr:
    return _rounded(x, _per_tensor(scale, zero_point), quant_min, quant_max)


@aten("fake_quantize_per_channel_affine")
def fake_quantize_per_channel(
    x: Expr, scale: Expr, zero_point: Expr, axis: int, quant_min: int, quant_max: int
) -> Expr:
    return _rounded(x, _Encoding(scale, zero_point, wrap(axis, x.rank)), quant_min, quant_max)


def _extent(x: Expr, axes: Sequence[int], keepdims: bool = False) -> tuple[Expr, Expr]:
    """The least and the greatest value, widened to hold zero."""
    low, high = ops.reduce_min(x, axes=axes, keepdims=keepdims), ops.reduce_max(x, axes=axes, keepdims=keepdims)
    return ops.minimum(low, 0), ops.maximum(high, 0)


def _asymmetric(low: Expr, high: Expr, least: int, most: int, eps: float) -> tuple[Expr, Expr]:
    scale = ops.maximum((high - low) / float(most - least), eps)
    return scale, ops.clip(least - ops.round(low / scale), least, most)


def _symmetric_scale(low: Expr, high: Expr, least: int, most: int, eps: float) -> Expr:
    return ops.maximum(ops.maximum(-low, high) / ((most - least) / 2), eps)


@aten("quantized_decomposed::choose_qparams", ignored=["dtype"])
def choose_per_tensor(x: Expr, quant_min: int, quant_max: int, eps: float) -> list[Expr]:
    scale, zero_point = _asymmetric(*_extent(x, range(x.rank)), quant_min, quant_max, eps)
    return [ops.reshape(ops.cast(scale, FLOAT64), [1]), ops.reshape(ops.cast(zero_point, INT64), [1])]


@aten("quantized_decomposed::choose_qparams_symmetric")
def choose_symmetric(x: Expr, quant_min: int, quant_max: int, eps: float, dtype: DType) -> list[Expr]:
    scale = _symmetric_scale(*_extent(x, range(x.rank)), quant_min, quant_max, eps)
    return [ops.reshape(ops.cast(scale, FLOAT64), [1]), ops.full([1], 128 if dtype == np.uint8 else 0, INT64)]


@aten(
    "quantized_decomposed::choose_qparams_per_token_asymmetric",
    "quantized_decomposed::_choose_qparams_per_token_asymmetric_impl",
    ignored=["dtype"],
)
def choose_per_token(x: Expr) -> list[Expr]:
    """The zero point is measured from whichever end of the range gives it the smaller error."""
    (low, high), least, most = _extent(x, [-1], keepdims=True), -128, 127
    scale = ops.maximum((high - low) / float(most - least), float(np.finfo(np.float32).eps))
    low, high = low / scale, high / scale
    zero_point = ops.where(ops.greater((least + low) + (most + high), 0), least - low, most - high)
    return [ops.cast(scale, FLOAT64), ops.cast(ops.round(ops.clip(zero_point, least, most)), INT64)]


@aten("torchao::choose_qparams_affine")
def choose_affine(
    x: Expr,
    mapping_type: str,
    block_size: list[Size],
    target_dtype: DType,
    quant_min: int | None = None,
    quant_max: int | None = None,
    eps: float | None = None,
    scale_dtype: DType | None = None,
    zero_point_dtype: DType | None = None,
    keepdim: bool = False,
) -> list[Expr]:
    least, most = (
        own if given is None else given
        for given, own in zip((quant_min, quant_max), integer_range(target_dtype), strict=True)
    )
    eps = float(float_limits(x.dtype).smallest_normal) if eps is None else eps
    low, high = _extent_of_blocks(x, block_size, keepdim)
    if mapping_type == "ASYMMETRIC":
        scale, zero_point = _asymmetric(low, high, least, most, eps)
        zero_point_dtype = INT32 if zero_point_dtype is None else zero_point_dtype
    else:
        unclipped = ops.maximum(ops.maximum(low / float(least), high / float(most)), eps)
        scale = _symmetric_scale(low, high, least, most, eps) if mapping_type == "SYMMETRIC" else unclipped
        zero_point = ops.full_like(scale, int((most + least + 1) / 2))
    return [ops.cast(scale, dtype_or(scale_dtype, x.dtype)), ops.cast(zero_point, dtype_or(zero_point_dtype, x.dtype))]


def _extent_of_blocks(x: Expr, block: Sequence[Size], keepdim: bool) -> list[Expr]:
    """Without `keepdim`, an axis that one block covers is dropped, unless that block has size 1."""
    whole, counts = _blocks(x, block)
    blocks = ops.reshape(x, [size for pair in zip(counts, block, strict=True) for size in pair])
    kept = [count for count, one, n in zip(counts, whole, block, strict=True) if keepdim or not one or n == 1]
    return [reshaped(end, kept) for end in _extent(blocks, range(1, 2 * x.rank, 2))]
