"""Operators that warp, assemble or decode images."""

from collections.abc import Sequence

from importers.common import grid_sampling
from importers.common.columns import columns_to_image
from importers.onnx.converters.convolution import check_kernel_shape, pad_pairs
from importers.onnx.converters.operands import axis_count, choice, with_length
from importers.onnx.table import converter
from span import ops
from span.ir.dtypes import FLOAT32, is_float
from span.ir.expr import Expr
from span.ops.elementwise import widen
from span.ops.images import decode_image
from span.ops.resampling import Interpolation
from span.ops.shapes import along_axis, size_product, vector_sizes

_INTERPOLATIONS: dict[str, Interpolation] = {
    "nearest": "nearest",
    "linear": "linear",
    "bilinear": "linear",
    "cubic": "cubic",
    "bicubic": "cubic",
}
_OUTSIDES: dict[str, grid_sampling.Outside] = {"zeros": "zeros", "border": "border", "reflection": "reflection"}


@converter("GridSample", since=16)
@converter("com.microsoft::GridSample", since=1)
def grid_sample(
    x: Expr, grid: Expr, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> Expr:
    source = x if mode == "nearest" or is_float(x.dtype) else ops.cast(x, FLOAT32)
    sampled = grid_sampling.grid_sample(
        source,
        grid,
        mode=choice("mode", mode, _INTERPOLATIONS),
        outside=choice("padding_mode", padding_mode, _OUTSIDES),
        align_corners=bool(align_corners),
    )
    return ops.cast(sampled, x.dtype)


@converter("AffineGrid", since=20)
def affine_grid(theta: Expr, size: Expr, *, align_corners: int = 0) -> Expr:
    return grid_sampling.affine_grid(
        theta, vector_sizes(with_length(size, axis_count(size)))[2:], align_corners=bool(align_corners)
    )


@converter("Col2Im", since=18)
def col2im(
    x: Expr,
    image: Expr,
    block: Expr,
    *,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Expr:
    count = axis_count(image)
    return columns_to_image(
        x,
        vector_sizes(image),
        vector_sizes(with_length(block, count)),
        strides=strides or [1] * count,
        dilations=dilations or [1] * count,
        padding=pad_pairs(pads, count),
    )


@converter("DeformConv", since=19)
def deform_conv(
    x: Expr,
    weight: Expr,
    offset: Expr,
    bias: Expr | None = None,
    mask: Expr | None = None,
    *,
    dilations: Sequence[int] = (),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    offset_group: int = 1,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Expr:
    """Samples every tap at its shifted place; what is left is a convolution with a window of one."""
    check_kernel_shape(weight, kernel_shape)
    batch, channels, *spatial = ops.sizes(x)
    count, window, outputs = len(spatial), ops.sizes(weight)[2:], ops.sizes(offset)[2:]
    shifts = ops.reshape(widen(offset), [batch * offset_group, *window, count, *outputs])
    positions = []
    per_axis = zip(dilations or [1] * count, strides or [1] * count, pad_pairs(pads, count), strict=True)
    for axis, (dilation, stride, (before, _)) in enumerate(per_axis):
        taps = along_axis(ops.iota(window[axis]) * dilation, axis, 2 * count)
        places = taps + along_axis(ops.iota(outputs[axis]) * stride - before, count + axis, 2 * count)
        positions.append(ops.select(shifts, 1 + count, axis) + ops.cast(places, shifts.dtype))
    grouped = ops.reshape(widen(x), [batch * offset_group, channels // offset_group, *spatial])
    sampled = ops.cast(grid_sampling.sample_points(grouped, positions, "linear"), x.dtype)
    if mask is not None:
        sampled = sampled * ops.reshape(mask, [batch * offset_group, 1, *window, *outputs])
    columns = ops.reshape(sampled, [batch, channels * size_product(window), *outputs])
    return ops.conv(columns, ops.reshape(weight, [ops.size(weight, 0), -1, *[1] * count]), bias, groups=group)


@converter("ImageDecoder", since=20)
def image_decoder(encoded: Expr, *, pixel_format: str = "RGB") -> Expr:
    image = decode_image(
        encoded, grey=choice("pixel_format", pixel_format, {"RGB": False, "BGR": False, "Grayscale": True})
    )
    return ops.flip(image, [2]) if pixel_format == "BGR" else image
