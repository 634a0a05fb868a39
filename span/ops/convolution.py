"""Convolution and its transpose, over any number of spatial axes.

`channels_last` is the layout of the data alone; the weights always have channels first.
"""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from span.ir.dtypes import Array, Index
from span.ir.expr import Expr
from span.ir.op import op
from span.ir.types import TensorType
from span.ops.checks import REALS, check_shape, common_dtype, same_dim
from span.ops.matrices import multiply_matrices
from span.ops.windows import Padding, PerAxis, Window, channels_first_form, join_layout, place, split_layout

# The most elements that the matrix of patches may hold; a larger job is done a band of rows at a time.
_LARGEST_PATCH_MATRIX = 1 << 24


def _check_weight(x: Expr, weight: Expr, groups: int) -> None:
    if weight.rank != x.rank:
        raise ValueError("the weights must have the rank of the data")
    if groups < 1 or (isinstance(weight.shape[0], int) and weight.shape[0] % groups):
        raise ValueError(f"{weight.shape[0]} channels do not divide into {groups} groups")


@op()
def conv(
    x: Expr,
    weight: Expr,
    bias: Expr | None = None,
    *,
    strides: PerAxis = 1,
    padding: Padding = 0,
    dilations: PerAxis = 1,
    groups: int = 1,
    channels_last: bool = False,
) -> TensorType:
    """`weight` is (outputs, inputs / groups, *window)."""
    _check_weight(x, weight, groups)
    batch, channels, spatial = split_layout(x.shape, channels_last)
    same_dim(channels, weight.shape[1] * groups, "the numbers of input channels")
    if bias is not None:
        check_shape(bias, weight.shape[:1], "the bias")
    outputs = Window(weight.shape[2:], strides, padding, dilations).output_sizes(spatial)
    shape = join_layout(batch, weight.shape[0], outputs, channels_last)
    return TensorType(shape, common_dtype(x, weight, bias, kinds=REALS))


@conv.def_kernel
def _run_conv(
    x: Array, weight: Array, bias: Array | None = None, *, groups: int, channels_last: bool, **geometry: Any
) -> Array:
    window = Window(weight.shape[2:], **geometry)
    first_axis = 1 if channels_last else 2
    channels = x.shape[-1 if channels_last else 1]
    if channels != weight.shape[1] * groups:
        raise ValueError(f"the weights take {weight.shape[1] * groups} channels, not {channels}")
    outputs = window.output_sizes(x.shape[first_axis : first_axis + x.ndim - 2])
    padded = window.padded(x, first_axis, 0)
    per_channel = (-1,) if channels_last else (-1, *[1] * len(outputs))
    if groups == channels == len(weight) or 0 in outputs or not x.size:
        shape: Any = join_layout(len(x), len(weight), outputs, channels_last)
        result = np.zeros(shape, x.dtype)
        filters = np.moveaxis(weight, (0, 1), (-1, -2))
        for tap, index in window.taps(outputs, first_axis) if x.size else ():
            result += padded[index] * filters[tap].reshape(per_channel)
    else:
        result = _multiply_patches(padded, weight, window, groups, channels_last)
    if bias is not None:
        result += bias.reshape(per_channel)
    return result


def _multiply_patches(padded: Array, weight: Array, window: Window, groups: int, channels_last: bool) -> Array:
    count = padded.ndim - 2
    source = np.moveaxis(padded, -1, 1) if channels_last else padded
    patches = sliding_window_view(source, window.extents, tuple(range(2, 2 + count)))
    steps: Index = (..., *(slice(None, None, step) for step in (*window.strides, *window.dilations)))
    patches = patches[steps]
    rows = max(1, _LARGEST_PATCH_MATRIX * patches.shape[2] // patches.size)
    positions, taps = range(2, 2 + count), range(2 + count, 2 + 2 * count)
    batch, depth = len(padded), math.prod(weight.shape[1:])
    bands = []
    for start in range(0, patches.shape[2], rows):
        band = patches[:, :, start : start + rows]
        outputs = band.shape[2 : 2 + count]
        if channels_last and groups == 1:
            matrix = band.transpose(0, *positions, *taps, 1).reshape(-1, depth)
            product = multiply_matrices(matrix, np.moveaxis(weight, 1, -1).reshape(-1, depth).T)
            bands.append(product.reshape(batch, *outputs, -1))
        else:
            columns = band.transpose(0, 1, *taps, *positions).reshape(batch, groups, depth, -1)
            product = multiply_matrices(weight.reshape(groups, -1, depth), columns).reshape(batch, -1, *outputs)
            bands.append(np.moveaxis(product, 1, -1) if channels_last else product)
    return bands[0] if len(bands) == 1 else np.concatenate(bands, 1 if channels_last else 2)


conv.def_decomposition(channels_first_form(conv))


def _transposed_sizes(spatial: Any, window: Window) -> list[Any]:
    return [
        (n - 1) * stride + extent for n, stride, extent in zip(spatial, window.strides, window.extents, strict=True)
    ]


@op()
def conv_transpose(
    x: Expr,
    weight: Expr,
    bias: Expr | None = None,
    *,
    strides: PerAxis = 1,
    padding: Padding = 0,
    dilations: PerAxis = 1,
    groups: int = 1,
    channels_last: bool = False,
) -> TensorType:
    """`weight` is (inputs, outputs / groups, *window).

    `padding` is cut from the full result, and must be numbers. A negative one adds zeros before the
    bias is, which is how other formats' output padding is said.
    """
    _check_weight(x, weight, groups)
    if isinstance(padding, str | int):
        raise ValueError("the padding must be given as numbers")
    batch, channels, spatial = split_layout(x.shape, channels_last)
    same_dim(channels, weight.shape[0], "the numbers of input channels")
    features = weight.shape[1] * groups
    if bias is not None:
        check_shape(bias, (features,), "the bias")
    full = _transposed_sizes(spatial, Window(weight.shape[2:], strides, padding, dilations))
    outputs = [length - low - high for length, (low, high) in zip(full, padding, strict=True)]
    return TensorType(join_layout(batch, features, outputs, channels_last), common_dtype(x, weight, bias, kinds=REALS))


@conv_transpose.def_kernel
def _run_conv_transpose(
    x: Array, weight: Array, bias: Array | None = None, *, groups: int, channels_last: bool, **geometry: Any
) -> Array:
    window = Window(weight.shape[2:], **geometry)
    source = np.moveaxis(x, -1, 1) if channels_last else x
    batch, channels, *spatial = source.shape
    features = weight.shape[1] * groups
    filters = weight.reshape(groups, len(weight) // groups, math.prod(weight.shape[1:])).swapaxes(1, 2)
    product = multiply_matrices(filters, source.reshape(batch, groups, channels // groups, math.prod(spatial)))
    product = product.reshape(batch, features, *window.size, *spatial)
    full = np.zeros((batch, features, *_transposed_sizes(spatial, window)), product.dtype)
    for tap, index in window.taps(spatial, 2):
        full[index] += product[(slice(None), slice(None), *tap)]
    lengths = [length - low - high for length, (low, high) in zip(full.shape[2:], window.padding, strict=True)]
    result = place(full, 2, [-low for low, _ in window.padding], lengths, 0)
    if bias is not None:
        result += bias.reshape(-1, *[1] * len(spatial))
    return np.moveaxis(result, 1, -1) if channels_last else result


conv_transpose.def_decomposition(channels_first_form(conv_transpose))
