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
from span.ops.images import decode_image
from span.ops.resampling import Interpolation
from span.ops.shapes import vector_sizes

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
    check_kernel_shape(weight, kernel_shape)
    count = x.rank - 2
    return grid_sampling.deformable_conv(
        x,
        weight,
        offset,
        bias,
        mask,
        strides=strides or [1] * count,
        dilations=dilations or [1] * count,
        padding=[before for before, _ in pad_pairs(pads, count)],
        groups=group,
        offset_groups=offset_group,
    )


@converter("ImageDecoder", since=20)
def image_decoder(encoded: Expr, *, pixel_format: str = "RGB") -> Expr:
    image = decode_image(
        encoded, grey=choice("pixel_format", pixel_format, {"RGB": False, "BGR": False, "Grayscale": True})
    )
    return ops.flip(image, [2]) if pixel_format == "BGR" else image
