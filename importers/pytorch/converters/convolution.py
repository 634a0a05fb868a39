"""Convolution, and its patches laid out as columns."""

from collections.abc import Sequence

from importers.pytorch.axes import batched, per_axis
from importers.pytorch.table import aten
from span import ops
from span.ir.expr import Expr
from span.ops.shapes import Size, along_axis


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


def _patch_positions(image: Sequence[Size], *geometry: list[int]) -> tuple[Expr, list[Size], list[int]]:
    """Where each (tap, patch) lies in the flattened padded image, that image's sizes, and the padding."""
    kernel, dilation, padding, stride = (per_axis(values, 2) for values in geometry)
    padded = [length + 2 * width for length, width in zip(image, padding, strict=True)]

    def along(axis: int) -> Expr:
        starts = ops.iota((padded[axis] - dilation[axis] * (kernel[axis] - 1) - 1) // stride[axis] + 1) * stride[axis]
        return along_axis(ops.iota(kernel[axis]) * dilation[axis], axis, 4) + along_axis(starts, 2 + axis, 4)

    return ops.reshape(along(0) * padded[1] + along(1), [kernel[0] * kernel[1], -1]), padded, padding


@aten("im2col")
def im2col(x: Expr, kernel_size: list[int], dilation: list[int], padding: list[int], stride: list[int]) -> Expr:
    *batch, channels, height, width = ops.sizes(x)
    positions, padded, pads = _patch_positions([height, width], kernel_size, dilation, padding, stride)
    widths = [*[0] * (x.rank - 2), *pads]
    flat = ops.reshape(ops.pad(x, widths, widths) if any(pads) else x, [*batch, channels, padded[0] * padded[1]])
    taps, patches = ops.sizes(positions)
    return ops.reshape(ops.gather(flat, positions, axis=-1), [*batch, channels * taps, patches])


@aten("col2im")
def col2im(
    x: Expr, output_size: list[Size], kernel_size: list[int], dilation: list[int], padding: list[int], stride: list[int]
) -> Expr:
    positions, padded, pads = _patch_positions(per_axis(output_size, 2), kernel_size, dilation, padding, stride)
    *batch, rows, patches = ops.sizes(x)
    taps = ops.size(positions, 0)
    lead = [*batch, rows // taps]
    values = ops.reshape(x, [*lead, taps * patches])
    places = ops.broadcast_to(ops.reshape(positions, [-1]), ops.sizes(values))
    sums = ops.scatter_elements(
        ops.full([*lead, padded[0] * padded[1]], 0, x.dtype), places, values, axis=-1, combine="add"
    )
    crop = [*[0] * len(lead), *(-width for width in pads)]
    return ops.pad(ops.reshape(sums, [*lead, *padded]), crop, crop)
