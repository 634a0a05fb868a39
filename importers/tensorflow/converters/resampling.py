"""Resizing and cropping images. All but the nearest-neighbour resize give float32."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from importers.common.grid_sampling import sample_points
from importers.common.image_resize import resize_image
from importers.common.nodes import Unsupported
from importers.tensorflow.converters.table import converter
from span import ops
from span.ir.dtypes import FLOAT32, INT64, is_float
from span.ir.expr import Expr, const
from span.ops.quantization import round_ties
from span.ops.resampling import cubic_weight, sample_axis
from span.ops.shapes import Size, along_axis, size_product, vector_sizes

# The bicubic kernel reads its weights from a table with this many steps between two pixels.
_CUBIC_STEPS = 1024
_LEAST_TOTAL_WEIGHT = 1000 * float(np.finfo(np.float32).tiny)


@converter("ResizeBilinear")
def resize_bilinear(x: Expr, size: Expr, *, align_corners: bool, half_pixel_centers: bool) -> Expr:
    x = ops.cast(x, FLOAT32)
    return resize_image(x, size, "linear", align_corners=align_corners, half_pixel_centers=half_pixel_centers)


@converter("ResizeNearestNeighbor")
def resize_nearest(x: Expr, size: Expr, *, align_corners: bool, half_pixel_centers: bool) -> Expr:
    return resize_image(x, size, "nearest", align_corners=align_corners, half_pixel_centers=half_pixel_centers)


@converter("ResizeBicubic")
def resize_bicubic(x: Expr, size: Expr, *, align_corners: bool, half_pixel_centers: bool) -> Expr:
    x = ops.cast(x, FLOAT32)
    for axis, count in enumerate(vector_sizes(size), 1):
        step, at = _step(ops.size(x, axis), count, align_corners), _counted(count)
        exact = (at + 0.5) * step - 0.5 if half_pixel_centers else at * step
        whole = ops.floor(exact)
        positions = whole + ops.round((exact - whole) * _CUBIC_STEPS) / _CUBIC_STEPS
        sharpness = -0.5 if half_pixel_centers else -0.75
        x = sample_axis(
            x, axis, positions, step, mode="cubic", cubic_coefficient=sharpness, exclude_outside=half_pixel_centers
        )
    return x


@converter("ResizeArea")
def resize_area(x: Expr, size: Expr, *, align_corners: bool) -> Expr:
    """Each output is the mean of the stretch of input that it covers. The last pixel goes on past the edge."""
    x = ops.cast(x, FLOAT32)
    for axis, count in enumerate(vector_sizes(size), 1):
        length = ops.size(x, axis)
        step, at = _step(length, count, align_corners), _counted(count)
        starts = ops.expand_dims(_counted(length), axes=[1])
        ends = ops.where(ops.less(starts + 1, _real(length)), starts + 1, np.inf)
        overlaps = ops.minimum(ends, (at + 1) * step) - ops.maximum(starts, at * step)
        x = _filtered(x, axis, ops.maximum(overlaps, 0) / step)
    return x


def _lanczos(radius: int, d: Expr) -> Expr:
    angle = d * math.pi
    wave = ops.sin(angle) * ops.sin(angle / radius) * radius / (angle * angle)
    return ops.where(ops.greater(d, radius), 0, ops.where(ops.less_equal(d, 1e-3), 1, wave))


def _mitchell(d: Expr) -> Expr:
    far = ops.where(ops.less(d, 2), ((d * (-7 / 18) + 2) * d - 10 / 3) * d + 16 / 9, 0)
    return ops.where(ops.less(d, 1), (d * (7 / 6) - 2) * d * d + 8 / 9, far)


_FILTERS: dict[str, Callable[[Expr], Expr]] = {
    "lanczos1": partial(_lanczos, 1),
    "lanczos3": partial(_lanczos, 3),
    "lanczos5": partial(_lanczos, 5),
    "gaussian": lambda d: ops.where(ops.less(d, 1.5), ops.exp(d * d * -2), 0),
    "box": lambda d: (ops.sign(0.5 - d) + 1) / 2,
    "triangle": lambda d: ops.maximum(1 - d, 0),
    "keyscubic": lambda d: cubic_weight(d, -0.5),
    "mitchellcubic": _mitchell,
}


@converter("ScaleAndTranslate")
def scale_and_translate(
    x: Expr, size: Expr, scale: Expr, translation: Expr, *, kernel_type: str, antialias: bool
) -> Expr:
    if kernel_type.lower() not in _FILTERS:
        raise Unsupported(f"its filter is {kernel_type!r}")
    x = ops.cast(x, FLOAT32)
    for axis, count in enumerate(vector_sizes(size), 1):
        length, step = ops.size(x, axis), 1 / ops.select(scale, 0, axis - 1)
        centres = (_counted(count) + 0.5) * step - step * ops.select(translation, 0, axis - 1)
        distances = ops.abs(ops.expand_dims(_counted(length) + 0.5, axes=[1]) - centres)
        weights = _FILTERS[kernel_type.lower()](distances * (1 / ops.maximum(step, 1)) if antialias else distances)
        totals = ops.reduce_sum(weights, axes=[0])
        used = ops.logical_and(_within(centres, _real(length)), ops.greater_equal(ops.abs(totals), _LEAST_TOTAL_WEIGHT))
        x = _filtered(x, axis, ops.where(used, weights / totals, 0))
    return x


@converter("CropAndResize")
def crop_and_resize(
    images: Expr, boxes: Expr, box_images: Expr, size: Expr, *, method: str, extrapolation_value: float
) -> Expr:
    """A box is (top, left, bottom, right), where 0 and 1 are the centres of the first and the last pixel."""
    batch, height, width, channels = ops.sizes(images)
    pixels = ops.reshape(ops.cast(images, FLOAT32), [size_product([batch, height, width]), channels])
    top, left, bottom, right = ops.split(boxes, 4, axis=1)
    crop_height, crop_width = vector_sizes(size)
    ys = ops.expand_dims(_crop_positions(top, bottom, height, crop_height), axes=[2])
    xs = ops.expand_dims(_crop_positions(left, right, width, crop_width), axes=[1])
    first_rows = along_axis(ops.cast(box_images, INT64) * height, 0, 3)

    def at(y: Expr, x: Expr) -> Expr:
        row, column = (ops.clip(ops.cast(v, INT64), 0, length - 1) for v, length in ((y, height), (x, width)))
        return ops.gather(pixels, (first_rows + row) * width + column, axis=0)

    def between(read: Callable[[Expr], Expr], position: Expr) -> Expr:
        whole = ops.floor(position)
        low = read(whole)
        return low + (read(ops.ceil(position)) - low) * ops.expand_dims(position - whole, axes=[3])

    if method == "nearest":
        crops = at(round_ties(ys, "away"), round_ties(xs, "away"))
    else:
        crops = between(lambda y: between(partial(at, y), xs), ys)
    inside = ops.logical_and(_within(ys, _real(height - 1)), _within(xs, _real(width - 1)))
    return ops.where(ops.expand_dims(inside, axes=[3]), crops, extrapolation_value)


@converter("ImageProjectiveTransformV2", "ImageProjectiveTransformV3")
def projective_transform(
    images: Expr, transforms: Expr, size: Expr, fill: Expr | None = None, *, interpolation: str, fill_mode: str
) -> Expr:
    """Each row of `transforms` is the first eight entries of a matrix that maps an output pixel to its source."""
    if fill_mode not in ("CONSTANT", "NEAREST") or not is_float(images.dtype):
        raise Unsupported(f"it has the fill mode {fill_mode}, on {images.dtype}")
    rows, columns = vector_sizes(size)
    y, x = ops.expand_dims(_counted(rows), axes=[1]), _counted(columns)
    m = ops.split(ops.reshape(ops.broadcast_to(transforms, [ops.size(images, 0), 8]), [-1, 1, 8]), 8, axis=2)
    depth = m[6] * x + m[7] * y + 1
    positions = [(m[first] * x + m[first + 1] * y + m[first + 2]) / depth for first in (3, 0)]
    if fill_mode == "NEAREST":
        positions = [ops.clip(at, 0, _real(ops.size(images, axis) - 1)) for axis, at in enumerate(positions, 1)]
    if interpolation == "NEAREST":
        positions = [round_ties(at, "away") for at in positions]
    # Sampling gives zeros outside, so it works on the differences from the fill.
    outside = fill or const(0.0)
    source = ops.move_axis(ops.cast(images, FLOAT32) - outside, -1, 1)
    sampled = sample_points(source, positions, "nearest" if interpolation == "NEAREST" else "linear")
    return ops.cast(ops.move_axis(sampled, 1, -1) + outside, images.dtype)


def _crop_positions(first: Expr, last: Expr, length: Size, count: Size) -> Expr:
    extent, intervals = _real(length - 1), _real(count - 1)
    spread = first * extent + _counted(count) * ((last - first) * extent / ops.maximum(intervals, 1))
    return ops.where(ops.greater(intervals, 0), spread, (first + last) * 0.5 * extent)


def _step(old: Size, new: Size, align_corners: bool) -> Expr:
    """How far apart two neighbouring outputs are in the input."""
    plain = _real(old) / _real(new)
    return ops.where(ops.greater(_real(new), 1), _real(old - 1) / _real(new - 1), plain) if align_corners else plain


def _filtered(x: Expr, axis: int, weights: Expr) -> Expr:
    return ops.move_axis(ops.move_axis(x, axis, -1) @ weights, -1, axis)


def _within(positions: Expr, last: Expr) -> Expr:
    return ops.logical_and(ops.greater_equal(positions, 0), ops.less_equal(positions, last))


def _real(size: Size) -> Expr:
    return const(size, FLOAT32) if isinstance(size, int) else ops.cast(size, FLOAT32)


def _counted(count: Size) -> Expr:
    return ops.cast(ops.iota(count), FLOAT32)
