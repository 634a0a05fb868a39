"""Weighted averages of quantised values: pooling, reductions and bilinear resizing."""

import functools
import math
import operator
from typing import Any, Literal, TypeAlias

from span.ir.attributes import Axes
from span.ir.dtypes import FLOAT32, INT32, INT64
from span.ir.expr import Expr
from span.ir.op import Op, op
from span.ir.types import TensorType
from span.ops import elementwise as el
from span.ops.checks import INTEGERS, common_dtype, index_values
from span.ops.convolution import conv
from span.ops.indexing import gather
from span.ops.pooling import avg_pool, max_pool
from span.ops.quantized.encoding import Bounds, Encoding, double, real, real_form, steps, stored
from span.ops.quantized.fixed_point import bit_length, multiply_split, settled, shift_ties_away, split_multiplier
from span.ops.reductions import Reduction, reduce_mean, reduce_sum
from span.ops.resampling import resize
from span.ops.shapes import (
    Size,
    along_axis,
    expand_dims,
    full,
    index_scalar,
    iota,
    size,
    size_product,
    squeeze,
    vector_sizes,
)
from span.ops.windows import Padding, PerAxis

_Coordinates: TypeAlias = Literal["asymmetric", "half_pixel", "align_corners"]
_UNIT = 1 << 10  # of a position, in the integer resize kernel


@op()
def quantized_avg_pool(
    x: Expr, *, window: PerAxis, strides: PerAxis = 1, padding: Padding = 0, input: Encoding, bounds: Bounds = None
) -> TensorType:
    """The stored values' mean, rounded away from zero, in the same encoding. Channels are last."""
    common_dtype(x, kinds=INTEGERS)
    return max_pool(x, window=window, strides=strides, padding=padding, channels_last=True).tensor_type


@quantized_avg_pool.def_decomposition
def _expand_avg_pool(x: Expr, *, input: Encoding, bounds: Bounds, **geometry: Any) -> Expr:
    wide = INT32 if x.dtype.itemsize <= 2 else INT64
    total = _window_sums(el.cast(x, wide), **geometry)
    count: Expr | int = math.prod(geometry["window"])
    if geometry["padding"] != ((0, 0),) * (x.rank - 2):
        count = el.maximum(
            _window_sums(full([1, *(size(x, axis) for axis in range(1, x.rank - 1)), 1], 1, wide), **geometry), 1
        )
    return stored((total + el.sign(total) * (count // 2)) / count, 0, x.dtype, bounds)


def _window_sums(x: Expr, *, window: Any, strides: Any, padding: Any) -> Expr:
    channels, spatial = x.shape[-1], range(1, x.rank - 1)
    if x.shape[1:-1] == window and padding == ((0, 0),) * len(spatial):
        return reduce_sum(x, axes=spatial, keepdims=True)
    if not isinstance(channels, int):
        # A convolution's groups are a fixed number, so the channels become one more spatial axis.
        padding = padding if isinstance(padding, str) else (*padding, (0, 0))
        sums = _window_sums(expand_dims(x, axes=[-1]), window=(*window, 1), strides=(*strides, 1), padding=padding)
        return squeeze(sums, axes=[-1])
    ones = full([channels, 1, *window], 1, x.dtype)
    return conv(x, ones, strides=strides, padding=padding, groups=channels, channels_last=True)


real_form(quantized_avg_pool)(lambda x, *, input, **geometry: avg_pool(real(x, input), **geometry, channels_last=True))


def _reduction(name: str, reduction: Reduction) -> Op[...]:
    def rule(x: Expr, *, axes: Axes, keepdims: bool = False, input: Encoding, output: Encoding) -> TensorType:
        common_dtype(x, kinds=INTEGERS)
        return reduction(x, axes=axes, keepdims=keepdims).tensor_type

    def expand(x: Expr, *, axes: Axes, keepdims: bool, input: Encoding, output: Encoding) -> Expr:
        fraction, exponent = split_multiplier(double(input) / double(output))
        if reduction is reduce_mean:
            count = el.maximum(index_scalar(size_product(size(x, axis) for axis in axes)), 1)
            shift = el.minimum(bit_length(count) - 1, 31 + exponent)
            fraction, exponent = settled(el.shift_left(fraction, shift) // count), settled(exponent - shift)
        total = reduce_sum(steps(x, input[1]), axes=axes, keepdims=keepdims)
        return stored(multiply_split(total, fraction, exponent), output[1], x.dtype)

    made = Op(name, rule, decomposition=expand)
    real_form(made)(lambda x, *, input, **attrs: reduction(real(x, input), **attrs))
    return made


quantized_sum = _reduction("quantized_sum", reduce_sum)
quantized_mean = _reduction("quantized_mean", reduce_mean)


@op()
def quantized_resize(x: Expr, sizes: Expr, *, coordinates: _Coordinates, input: Encoding) -> TensorType:
    """Bilinear resizing of (batch, height, width, channels), in the same encoding."""
    if x.rank != 4:
        raise ValueError("it takes data of rank 4")
    return TensorType((x.shape[0], *index_values(sizes, "the sizes", 2), x.shape[3]), common_dtype(x, kinds=INTEGERS))


@quantized_resize.def_decomposition
def _expand_resize(x: Expr, sizes: Expr, *, coordinates: _Coordinates, input: Encoding) -> Expr:
    """uint8 is weighed in float32, in this very order; signed values in fixed point."""
    in_floats = x.dtype.kind == "u"
    taps = _float_taps if in_floats else _integer_taps
    rows, columns = (taps(size(x, axis), new, coordinates) for axis, new in enumerate(vector_sizes(sizes), 1))
    wide = el.cast(x, FLOAT32 if in_floats else INT64)
    bands = [gather(wide, index, axis=1) * along_axis(weight, 1, 4) for index, weight in rows]
    terms = (gather(band, index, axis=2) * along_axis(weight, 2, 4) for index, weight in columns for band in bands)
    total = functools.reduce(operator.add, terms)
    return el.cast(total + 0.5 if in_floats else shift_ties_away(total, 20), x.dtype)


def _spans(old: Size, new: Size, coordinates: _Coordinates) -> tuple[Expr, Expr]:
    """Two lengths whose ratio is the step between samples."""
    if coordinates == "align_corners":
        return index_scalar(old - 1), el.maximum(index_scalar(new - 1), 1)
    return index_scalar(old), index_scalar(new)


def _float_taps(old: Size, new: Size, coordinates: _Coordinates) -> list[tuple[Expr, Expr]]:
    source, target = (el.cast(length, FLOAT32) for length in _spans(old, new, coordinates))
    at, step = el.cast(iota(new), FLOAT32), source / target
    positions = (at + 0.5) * step - 0.5 if coordinates == "half_pixel" else at * step
    low = el.maximum(el.floor(positions), 0)
    high = el.minimum(el.cast(el.ceil(positions), INT64), old - 1)
    return [(el.cast(low, INT64), 1 - (positions - low)), (high, positions - low)]


def _integer_taps(old: Size, new: Size, coordinates: _Coordinates) -> list[tuple[Expr, Expr]]:
    source, target = _spans(old, new, coordinates)
    step = (source * _UNIT + target // 2) // target
    positions = iota(new) * step + (step // 2 - _UNIT // 2) if coordinates == "half_pixel" else iota(new) * step
    low = el.maximum(positions // _UNIT, 0)
    high, weight = el.minimum((positions + (_UNIT - 1)) // _UNIT, old - 1), positions - low * _UNIT
    return [(el.minimum(low, old - 1), _UNIT - weight), (high, weight)]


@real_form(quantized_resize, lambda call: call.args[0].dtype.kind == "u")
def _resize_in_floats(x: Expr, sizes: Expr, *, coordinates: _Coordinates, input: Encoding) -> Expr:
    return resize(real(x, input), sizes, axes=[1, 2], mode="linear", coordinates=coordinates)
