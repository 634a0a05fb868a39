"""Interpolation to another size."""

from collections.abc import Sequence
from typing import Any

from importers.common import grid_sampling
from importers.pytorch.axes import per_axis
from importers.pytorch.table import aten
from span import ops
from span.ir.dtypes import FLOAT32, FLOAT64, INT64, compute_dtype, is_float
from span.ir.expr import Expr, const
from span.ops.elementwise import widen
from span.ops.resampling import Interpolation, sample_axis
from span.ops.shapes import Size, index_scalar

# Up to this height plus width, torch's nearest resampling takes a path with shortcuts of its own.
_SMALL_IMAGE = 128
_GRID_MODES: list[Interpolation] = ["linear", "nearest", "cubic"]
_GRID_OUTSIDE: list[grid_sampling.Outside] = ["zeros", "border", "reflection"]


def _scaled(length: Size, scale: float) -> Size:
    if isinstance(length, int):
        return int(length * scale)
    if float(scale).is_integer():
        return length * int(scale)
    return (
        length // round(1 / scale)
        if scale in (0.5, 0.25, 0.125)
        else ops.cast(ops.cast(length, FLOAT64) * scale, INT64)
    )


def _resample(
    x: Expr, sizes: Sequence[Size], scales: Sequence[float | None], coordinates: str, options: dict[str, Any]
) -> Expr:
    """A scale factor that does not give a whole size is still what positions are divided by."""
    axes, nearest = range(2, x.rank), options["mode"] == "nearest"
    ratios = list(map(_is_ratio_of_sizes, ops.sizes(x)[2:], sizes, scales))
    if coordinates == "align_corners" or all(ratios):
        return ops.resize(x, sizes, axes=axes, coordinates=coordinates, **options)
    small = nearest and coordinates == "asymmetric" and x.rank == 4
    real = compute_dtype(x.dtype) if is_float(x.dtype) else FLOAT32
    result = x if nearest else widen(x)
    for axis, count, scale in zip(axes, sizes, scales, strict=True):
        old, new = index_scalar(ops.size(x, axis)), index_scalar(count)
        ratio = ops.cast(old, real) / ops.cast(new, real)
        step = const(1 / scale, real) if scale else ratio
        if small:
            shortcut = ops.logical_or(ops.equal(old, new), ops.equal(old * 2, new))
            step = ops.where(
                ops.logical_and(shortcut, ops.less_equal(index_scalar(sizes[0] + sizes[1]), _SMALL_IMAGE)), ratio, step
            )
        elif options["mode"] == "linear" or options.get("antialias"):
            step = ops.where(ops.equal(old, new), ratio, step)
        at = ops.cast(ops.iota(count), real)
        positions = at * step if coordinates == "asymmetric" else (at + 0.5) * step
        result = sample_axis(result, axis, positions if nearest else positions - 0.5, 1 / step, **options)
    return ops.cast(result, x.dtype)


def _is_ratio_of_sizes(old: Size, new: Size, scale: float | None) -> bool:
    if not scale:
        return True
    return old * scale == new if isinstance(old, int) and isinstance(new, int) else float(scale).is_integer()


def _add_converter(name: str, coordinates: str, **options: Any) -> None:
    @aten(name)
    def convert(
        x: Expr,
        output_size: list[Size] | None,
        align_corners: bool = False,
        scale_factors: list[float] | None = None,
        scales: float | None = None,
        scales_d: float | None = None,
        scales_h: float | None = None,
        scales_w: float | None = None,
    ) -> Expr:
        count = x.rank - 2
        named = [scales] if count == 1 else [scales_d, scales_h, scales_w][-count:]
        sizes = (
            per_axis(output_size, count) if output_size else list(map(_scaled, ops.sizes(x)[2:], scale_factors or ()))
        )
        if align_corners and options.get("antialias"):
            return _antialias_corners(x, sizes, options)
        return _resample(x, sizes, scale_factors or named, "align_corners" if align_corners else coordinates, options)


def _antialias_corners(x: Expr, sizes: Sequence[Size], options: dict[str, Any]) -> Expr:
    """The step is that of aligned corners, but the positions are still pixel centres."""
    result = widen(x)
    for axis, count in enumerate(sizes, 2):
        old, new = (ops.cast(index_scalar(length - 1), result.dtype) for length in (ops.size(x, axis), count))
        step = ops.where(ops.greater(new, 0), old / new, 0)
        positions = (ops.cast(ops.iota(count), result.dtype) + 0.5) * step - 0.5
        result = sample_axis(result, axis, positions, 1 / step, **options)
    return ops.cast(result, x.dtype)


for _count, _linear in enumerate(["linear", "bilinear", "trilinear"], 1):
    _add_converter(f"upsample_nearest{_count}d", "asymmetric", mode="nearest")
    _add_converter(f"_upsample_nearest_exact{_count}d", "tf_half_pixel_for_nn", mode="nearest")
    _add_converter(f"upsample_{_linear}{_count}d", "half_pixel", mode="linear")
_add_converter("upsample_bicubic2d", "half_pixel", mode="cubic")
_add_converter("_upsample_bilinear2d_aa", "half_pixel", mode="linear", antialias=True, exclude_outside=True)
_add_converter(
    "_upsample_bicubic2d_aa", "half_pixel", mode="cubic", antialias=True, exclude_outside=True, cubic_coefficient=-0.5
)


@aten("grid_sampler", "grid_sampler_2d", "grid_sampler_3d")
def grid_sampler(x: Expr, grid: Expr, interpolation_mode: int, padding_mode: int, align_corners: bool) -> Expr:
    mode, outside = _GRID_MODES[interpolation_mode], _GRID_OUTSIDE[padding_mode]
    return grid_sampling.grid_sample(x, grid, mode=mode, outside=outside, align_corners=align_corners)


@aten("affine_grid_generator")
def affine_grid(theta: Expr, size: list[Size], align_corners: bool) -> Expr:
    return grid_sampling.affine_grid(theta, size[2:], align_corners=align_corners)
