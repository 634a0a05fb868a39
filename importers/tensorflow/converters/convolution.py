"""Convolutions. TensorFlow's filters are (*window, inputs, outputs), whatever the data's layout."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from importers.common.blocks import padding_sides
from importers.common.nodes import Unsupported
from importers.common.transposed_convolution import conv_transpose_to
from importers.tensorflow.converters.table import converter
from importers.tensorflow.converters.windows import is_channels_last, padding_of, spatial, taps
from importers.tensorflow.nodes import Node
from span import ops
from span.ir.dtypes import integer_range, is_float
from span.ir.expr import Expr
from span.ir.known import known_dims


@converter("Conv2D", "Conv3D", "DepthwiseConv2dNative")
def convolution(
    x: Expr,
    filters: Expr,
    *,
    node: Node,
    strides: Sequence[int],
    padding: str,
    data_format: str = "NHWC",
    dilations: Sequence[int] = (),
    explicit_paddings: Sequence[int] = (),
) -> Expr:
    """Filters with fewer inputs than the data has channels make a grouped convolution."""
    weight, groups = _weight(filters, node)
    channels, per_group = x.shape[-1 if is_channels_last(data_format) else 1], weight.shape[1]
    if isinstance(channels, int) and isinstance(per_group, int):
        groups = max(channels // per_group, 1)
    return ops.conv(x, weight, groups=groups, **_geometry(strides, padding, data_format, dilations, explicit_paddings))


@converter("Conv", ignored=["groups"])
def general_convolution(x: Expr, filters: Expr, *, batch_dims: int, node: Node, **geometry: Any) -> Expr:
    if batch_dims != 1:
        raise Unsupported(f"it has {batch_dims} batch axes")
    return convolution(x, filters, node=node, **geometry)


@converter("FusedPadConv2D")
def padded_convolution(x: Expr, paddings: Expr, filters: Expr, *, mode: str, node: Node, **geometry: Any) -> Expr:
    padded = ops.pad(x, *padding_sides(paddings), mode="reflect" if mode == "REFLECT" else "symmetric")
    return convolution(padded, filters, node=node, **geometry)


@converter("Conv2DBackpropInput", "Conv3DBackpropInputV2", "DepthwiseConv2dNativeBackpropInput")
def transposed_convolution(
    output_shape: Expr,
    filters: Expr,
    x: Expr,
    *,
    node: Node,
    strides: Sequence[int],
    padding: str,
    data_format: str,
    dilations: Sequence[int],
    explicit_paddings: Sequence[int] = (),
) -> Expr:
    weight, groups = _weight(filters, node)
    wanted = known_dims(output_shape)
    if len(wanted) == x.rank:
        channels, per_group = wanted[-1 if is_channels_last(data_format) else 1], weight.shape[1]
        groups = channels // per_group if isinstance(channels, int) and isinstance(per_group, int) else groups
    geometry = _geometry(strides, padding, data_format, dilations, explicit_paddings)
    return conv_transpose_to(x, weight, None, output_shape, groups=groups, **geometry)


@converter("Dilation2D")
def dilation(x: Expr, filters: Expr, *, strides: Sequence[int], rates: Sequence[int], padding: str) -> Expr:
    """Greyscale morphology: the maximum of sums, where a convolution has the sum of products."""
    window = _static_sizes(filters)[:2]
    lowest = -np.inf if is_float(x.dtype) else integer_range(x.dtype)[0] // 2
    seen = taps(x, window, spatial(strides, "NHWC", "strides"), spatial(rates, "NHWC", "rates"), padding, lowest)
    return ops.reduce_max(ops.stack(seen, 3) + ops.reshape(filters, [len(seen), -1]), axes=[3])


@converter("ExtractImagePatches", "ExtractVolumePatches")
def patches(x: Expr, *, ksizes: Sequence[int], strides: Sequence[int], padding: str, rates: Sequence[int] = ()) -> Expr:
    window, steps, gaps = (spatial(values, "NHWC", "sizes") for values in (ksizes, strides, rates or [1] * x.rank))
    return ops.concat(taps(x, window, steps, gaps, padding, 0), -1)


def _weight(filters: Expr, node: Node) -> tuple[Expr, int]:
    """The filters as (outputs, inputs / groups, *window), and the groups as far as they alone tell."""
    groups = 1
    if "Depthwise" in node.op_type:
        *window, groups, multiplier = _static_sizes(filters)
        filters = ops.reshape(filters, [*window, 1, groups * multiplier])
    return ops.transpose(filters, perm=[-1, -2, *range(filters.rank - 2)]), groups


def _geometry(
    strides: Sequence[int], padding: str, data_format: str, dilations: Sequence[int], explicit_paddings: Sequence[int]
) -> dict[str, Any]:
    return {
        "strides": spatial(strides, data_format, "strides"),
        "padding": padding_of(padding, explicit_paddings, data_format),
        "dilations": spatial(dilations or [1] * len(strides), data_format, "dilations"),
        "channels_last": is_channels_last(data_format),
    }


def _static_sizes(filters: Expr) -> tuple[int, ...]:
    if (sizes := filters.tensor_type.static_shape) is None:
        raise Unsupported("the shape of its filters must be known at import")
    return sizes
