"""Convolution, and its patches laid out as columns."""

import functools
from collections.abc import Sequence

from importers.common.columns import columns_to_image
from importers.pytorch.axes import batched, per_axis
from importers.pytorch.table import aten
from span import ops
from span.ir.expr import Expr
from span.ops.shapes import Size, along_axis, size_product


@aten("convolution", "conv1d", "conv2d", "conv3d", "_convolution_mode")
@aten("_convolution", ignored=["benchmark", "deterministic", "cudnn_enabled", "allow_tf32"])
def convolution(
    x: Expr,
    weight: Expr,
    bias: Expr | None = None,
    stride: Sequence[int] = (1,),
    padding: Sequence[int] | str = (0,),
    dilation: Sequence[int] = (1,),
    transposed: bool = False,
    output_padding: Sequence[int] = (0,),
    groups: int = 1,
) -> Expr:
    count = weight.rank - 2
    pads = per_axis(0 if isinstance(padding, str) else padding, count)
    extra = per_axis(output_padding if transposed else 0, count)
    pairs = [(width, width - more) for width, more in zip(pads, extra, strict=True)]
    return batched(
        x,
        weight.rank,
        lambda images: (ops.conv_transpose if transposed else ops.conv)(
            images,
            weight,
            bias,
            strides=per_axis(stride, count),
            padding="same" if padding == "same" else pairs,
            dilations=per_axis(dilation, count),
            groups=groups,
        ),
    )


@aten("conv_transpose1d", "conv_transpose2d", "conv_transpose3d")
def conv_transpose(
    x: Expr,
    weight: Expr,
    bias: Expr | None = None,
    stride: Sequence[int] = (1,),
    padding: Sequence[int] = (0,),
    output_padding: Sequence[int] = (0,),
    groups: int = 1,
    dilation: Sequence[int] = (1,),
) -> Expr:
    return convolution(x, weight, bias, stride, padding, dilation, True, output_padding, groups)


@aten("im2col")
def im2col(x: Expr, kernel_size: list[int], dilation: list[int], padding: list[int], stride: list[int]) -> Expr:
    kernel, spacing, pads, steps = (per_axis(values, 2) for values in (kernel_size, dilation, padding, stride))
    widths = [*[0] * (x.rank - 2), *pads]
    padded = ops.pad(x, widths, widths) if any(pads) else x
    *batch, channels, height, width = ops.sizes(padded)

    def along(axis: int, length: Size) -> Expr:
        starts = ops.iota((length - spacing[axis] * (kernel[axis] - 1) - 1) // steps[axis] + 1) * steps[axis]
        return along_axis(ops.iota(kernel[axis]) * spacing[axis], axis, 4) + along_axis(starts, 2 + axis, 4)

    positions = along(0, height) * width + along(1, width)
    patches = ops.gather(ops.reshape(padded, [*batch, channels, height * width]), positions, axis=-1)
    return ops.reshape(patches, [*batch, channels * kernel[0] * kernel[1], size_product(ops.sizes(positions)[2:])])


@aten("col2im")
def col2im(
    x: Expr, output_size: list[Size], kernel_size: list[int], dilation: list[int], padding: list[int], stride: list[int]
) -> Expr:
    fold = functools.partial(
        columns_to_image,
        image=per_axis(output_size, 2),
        block=per_axis(kernel_size, 2),
        strides=per_axis(stride, 2),
        dilations=per_axis(dilation, 2),
        padding=[(width, width) for width in per_axis(padding, 2)],
    )
    return batched(x, 3, fold)
