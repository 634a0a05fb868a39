"""Resampling along any axes. It is a composite of gathers, so every back end agrees on the coordinates."""

from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeAlias

from span.ir.attributes import Axes
from span.ir.dtypes import FLOAT32, INT64, compute_dtype, is_float
from span.ir.expr import Expr
from span.ir.op import op
from span.ir.types import TensorType
from span.ops import elementwise as el
from span.ops.activations import clip
from span.ops.checks import ANY_KIND, FLOATS, check_shape, common_dtype, index_values
from span.ops.indexing import gather, select
from span.ops.reductions import reduce_sum
from span.ops.shapes import (
    IndexVector,
    Size,
    along_axis,
    expand_dims,
    index_scalar,
    index_vector,
    iota,
    move_axis,
    size,
    vector_sizes,
)

Interpolation: TypeAlias = Literal["nearest", "linear", "cubic"]
# How an output position maps to an input position; the names and formulas are ONNX's, whose
# "tf_half_pixel_for_nn" is (position + 0.5) / scale.
Coordinates: TypeAlias = Literal[
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric", "tf_half_pixel_for_nn"
]
Rounding: TypeAlias = Literal["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]


@op()
def _resize(
    x: Expr,
    sizes: Expr,
    scales: Expr | None = None,
    *,
    axes: Axes,
    mode: Interpolation,
    coordinates: Coordinates = "half_pixel",
    rounding: Rounding = "floor",
    cubic_coefficient: float = -0.75,
    exclude_outside: bool = False,
    antialias: bool = False,
) -> TensorType:
    if scales is not None:
        check_shape(scales, (len(axes),), "the scales")
    resized = dict(zip(axes, index_values(sizes, "the sizes", len(axes)), strict=True))
    dtype = common_dtype(x, kinds=ANY_KIND if mode == "nearest" else FLOATS)
    return TensorType([resized.get(axis, dim) for axis, dim in enumerate(x.shape)], dtype)


def resize(x: Expr, sizes: IndexVector, scales: Expr | None = None, *, axes: Sequence[int], **options: Any) -> Expr:
    """Resamples `axes` to `sizes`. The options are `mode`, `coordinates`, `rounding` (for "nearest"),
    `cubic_coefficient`, `exclude_outside` and `antialias`, as in ONNX.

    With `scales`, positions are divided by them, as onnxruntime does. Without, they are multiplied by
    input size over output size, as TensorFlow and PyTorch do. The two differ in float32, on ties.
    """
    return _resize(x, index_vector(sizes), scales, axes=axes, **options)


@_resize.def_decomposition
def _expand_resize(
    x: Expr, sizes: Expr, scales: Expr | None = None, *, axes: Sequence[int], coordinates: Coordinates, **options: Any
) -> Expr:
    result = x if options["mode"] == "nearest" else el.widen(x)
    real = compute_dtype(x.dtype) if is_float(x.dtype) else FLOAT32
    for index, (axis, count) in enumerate(zip(axes, vector_sizes(sizes), strict=True)):
        old, new = (el.cast(index_scalar(length), real) for length in (size(x, axis), count))
        scale = None if scales is None else el.cast(select(scales, 0, index), real)
        positions = _source_positions(el.cast(iota(count), real), old, new, scale, coordinates)
        result = sample_axis(result, axis, positions, new / old if scale is None else scale, **options)
    return el.cast(result, x.dtype)


def _source_positions(at: Expr, old: Expr, new: Expr, scale: Expr | None, coordinates: Coordinates) -> Expr:
    if coordinates == "align_corners":
        intervals = el.maximum(new - 1, 1)
        return at * ((old - 1) / intervals) if scale is None else at * (old - 1) / intervals
    at = at if coordinates == "asymmetric" else at + 0.5
    scaled = at * (old / new) if scale is None else at / scale
    if coordinates in ("asymmetric", "tf_half_pixel_for_nn"):
        return scaled
    if coordinates == "pytorch_half_pixel":
        return el.where(el.greater(new, 1), scaled - 0.5, 0.0)
    if coordinates == "half_pixel_symmetric" and scale is not None:
        return scaled - 0.5 + old / 2 * (1 - new / (old * scale))
    return scaled - 0.5


def sample_axis(
    x: Expr,
    axis: int,
    positions: Expr,
    scale: Expr,
    *,
    mode: Interpolation,
    rounding: Rounding = "floor",
    cubic_coefficient: float = -0.75,
    exclude_outside: bool = False,
    antialias: bool = False,
) -> Expr:
    """`x` read along `axis` at a vector of fractional positions. Beyond the ends, the edge repeats.

    With `exclude_outside`, taps beyond the ends get no weight instead. `scale` widens the filter for `antialias`.
    """
    length = size(x, axis)

    def at(position: Expr) -> Expr:
        return gather(x, clip(el.cast(position, INT64), 0, length - 1), axis=axis)

    def weight(distance: Expr) -> Expr:
        return el.maximum(1 - el.abs(distance), 0) if mode == "linear" else cubic_weight(distance, cubic_coefficient)

    if mode == "nearest":
        shifted = positions + {"round_prefer_floor": -0.5, "round_prefer_ceil": 0.5}.get(rounding, 0.0)
        return at(el.ceil(shifted) if rounding in ("ceil", "round_prefer_floor") else el.floor(shifted))
    if antialias or exclude_outside:
        stretch = el.minimum(scale, 1) if antialias else None
        return move_axis(
            _filter_rows(move_axis(x, axis, -1), positions, length, weight, stretch, exclude_outside), -1, axis
        )
    base = el.floor(positions)
    if mode == "linear":
        low, high = at(base), at(base + 1)
        return low + (high - low) * along_axis(positions - base, axis, x.rank)
    terms = [at(base + tap) * along_axis(weight(positions - base - tap), axis, x.rank) for tap in (-1, 0, 1, 2)]
    return sum(terms[1:], terms[0])


def cubic_weight(distance: Expr, a: float) -> Expr:
    """Keys' cubic convolution filter."""
    d = el.abs(distance)
    far = el.where(el.less(d, 2), (((d - 5) * d + 8) * d - 4) * a, 0.0)
    return el.where(el.less_equal(d, 1), (d * (a + 2) - (a + 3)) * d * d + 1, far)


def _filter_rows(
    x: Expr, positions: Expr, length: Size, weight: Callable[[Expr], Expr], stretch: Expr | None, exclude_outside: bool
) -> Expr:
    """Filters the last axis with a dense matrix, since the number of taps depends on the scale."""
    margin: Size = 0
    if not exclude_outside:
        assert stretch is not None
        margin = el.cast(el.ceil(2 / stretch), INT64) + 1
    taps = iota(length + 2 * margin) - margin
    distance = expand_dims(el.cast(taps, x.dtype), axes=[1]) - positions
    weights = weight(distance if stretch is None else distance * stretch)
    source = x if exclude_outside else gather(x, clip(taps, 0, length - 1), axis=-1)
    return source @ (weights / reduce_sum(weights, axes=[0]))
