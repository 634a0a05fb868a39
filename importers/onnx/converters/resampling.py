"""Resize and Upsample."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from importers.common.static import try_static
from importers.onnx.converters.operands import as_size, choice, is_given, with_length
from importers.onnx.table import converter
from span import ops
from span.ir.attributes import normal_axes
from span.ir.dims import provably_equal
from span.ir.dtypes import FLOAT32, INT64, integer_range, is_integer
from span.ir.expr import Expr, const
from span.ir.known import concrete, known_dims
from span.ops.elementwise import widen
from span.ops.resampling import sample_axis
from span.ops.shapes import Size, along_axis, index_scalar, vector_sizes

# A scale with a denominator up to this multiplies any real size exactly in float32.
_LARGEST_EXACT_DENOMINATOR = 64
# The new length and the scale of each axis.
_Targets = dict[int, tuple[Size, Expr]]


@converter("Upsample", since=1)
def upsample_image(x: Expr, *, height_scale: float, width_scale: float, mode: str = "nearest") -> Expr:
    return upsample(x, const([1.0, 1.0, height_scale, width_scale]), mode=mode)


@converter("Upsample", since=7)
def upsample_by_attribute(x: Expr, *, scales: Sequence[float], mode: str = "nearest") -> Expr:
    return upsample(x, const(scales, FLOAT32), mode=mode)


@converter("Upsample", since=9)
@converter("Resize", since=10)
def upsample(x: Expr, scales: Expr, *, mode: str = "nearest") -> Expr:
    """Nearest rounds down where it enlarges an axis, and up where it shrinks one."""
    mode = "linear" if mode == "bilinear" else mode
    options: dict[str, Any] = {"mode": mode, "coordinate_transformation_mode": "asymmetric"}
    known = try_static(scales)
    if mode != "nearest" or (known is not None and (known >= 1).all()):
        return resize(x, None, scales, nearest_mode="floor", **options)
    shrunk = resize(x, None, _folded(ops.minimum(scales, 1)), nearest_mode="ceil", **options)
    return resize(shrunk, None, _folded(ops.maximum(scales, 1)), nearest_mode="floor", **options)


@converter("Resize", since=11)
def resize(
    x: Expr,
    roi: Expr | None = None,
    scales: Expr | None = None,
    sizes: Expr | None = None,
    *,
    antialias: int = 0,
    axes: Sequence[int] | None = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Expr:
    axes = normal_axes(range(x.rank) if axes is None else axes, x.rank)
    targets = _targets(x, axes, scales, sizes, keep_aspect_ratio_policy)
    options: dict[str, Any] = {"mode": mode, "rounding": nearest_mode}
    if mode != "nearest":
        options = {"mode": mode, "cubic_coefficient": cubic_coeff_a, "antialias": bool(antialias)}
        options["exclude_outside"] = bool(exclude_outside)
    source = ops.cast(x, FLOAT32) if mode != "nearest" and is_integer(x.dtype) else x
    if coordinate_transformation_mode == "tf_crop_and_resize":
        if roi is None:
            raise ValueError("tf_crop_and_resize needs a region")
        result = _crop_and_resize(source, targets, with_length(roi, 2 * len(axes)), extrapolation_value, options)
    else:
        changed = {axis: (length, scale) for axis, (length, scale) in targets.items() if concrete(scale) != 1}
        if not changed:
            return x
        lengths, factors = zip(*changed.values(), strict=True)
        coordinates = coordinate_transformation_mode
        result = ops.resize(
            source, lengths, _folded(ops.stack(factors)), axes=list(changed), coordinates=coordinates, **options
        )
    if source is not x and (antialias or mode == "cubic"):
        result = ops.clip(ops.round(result), *integer_range(x.dtype))
    return ops.cast(result, x.dtype)


def _targets(x: Expr, axes: Sequence[int], scales: Expr | None, sizes: Expr | None, policy: str) -> _Targets:
    if sizes is not None and is_given(sizes):
        return _by_sizes(x, axes, vector_sizes(with_length(sizes, len(axes))), policy)
    if scales is not None and is_given(scales):
        return _by_scales(x, axes, with_length(scales, len(axes)))
    raise ValueError("it has neither scales nor sizes")


def _folded(x: Expr) -> Expr:
    known = concrete(x)
    return x if known is None else const(known)


def _real(size: Size) -> Expr:
    return ops.cast(index_scalar(size), FLOAT32)


def _by_scales(x: Expr, axes: Sequence[int], scales: Expr) -> _Targets:
    known = try_static(scales)
    targets: _Targets = {}
    for index, axis in enumerate(axes):
        scale = ops.cast(ops.select(scales, 0, index), FLOAT32) if known is None else const(known[index], FLOAT32)
        length = ops.size(x, axis)
        ratio = None if known is None else Fraction(float(known[index]))
        if ratio is not None and ratio <= 0:
            raise ValueError(f"a scale must be positive, not {float(ratio)}")
        if ratio is not None and ratio.denominator <= _LARGEST_EXACT_DENOMINATOR:
            length = length if ratio.numerator == 1 else length * ratio.numerator
            targets[axis] = length if ratio.denominator == 1 else length // ratio.denominator, scale
        else:
            targets[axis] = as_size(ops.cast(_real(length) * scale, INT64)), scale
    return targets


def _by_sizes(x: Expr, axes: Sequence[int], sizes: Sequence[Size], policy: str) -> _Targets:
    def ratio(axis: int, size: Size) -> Expr:
        same = provably_equal(known_dims(index_scalar(size))[0], x.shape[axis])
        return const(1.0) if same else _real(size) / _real(ops.size(x, axis))

    ratios = list(map(ratio, axes, sizes))
    if policy == "stretch":
        return dict(zip(axes, zip(sizes, ratios, strict=True), strict=True))
    pick = choice("keep_aspect_ratio_policy", policy, {"not_larger": ops.reduce_min, "not_smaller": ops.reduce_max})
    scale = pick(ops.stack(ratios))
    return {axis: (as_size(ops.cast(_real(ops.size(x, axis)) * scale + 0.5, INT64)), scale) for axis in axes}


def _crop_and_resize(x: Expr, targets: _Targets, roi: Expr, outside: float, options: dict[str, Any]) -> Expr:
    result = x if options["mode"] == "nearest" else widen(x)
    real = FLOAT32 if options["mode"] == "nearest" else result.dtype
    masks = []
    for index, (axis, (length, scale)) in enumerate(targets.items()):
        start, end = (ops.cast(ops.select(roi, 0, at), real) for at in (index, len(targets) + index))
        if concrete(start) == 0 and concrete(end) == 1 and concrete(scale) == 1:
            continue
        last, steps = (ops.cast(index_scalar(size - 1), real) for size in (ops.size(x, axis), length))
        spread = start * last + ops.cast(ops.iota(length), real) * (end - start) * last / steps
        positions = ops.where(ops.greater(steps, 0), spread, (start + end) * last / 2)
        result = sample_axis(result, axis, positions, ops.cast(scale, real), **options)
        masks.append(along_axis(ops.logical_or(ops.less(positions, 0), ops.greater(positions, last)), axis, x.rank))
    for mask in masks:
        result = ops.where(mask, const(np.array(outside), result.dtype), result)
    return result
