"""Products and convolutions, as `matmul`, `conv` and `conv_transpose`. They accumulate in the result's dtype."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from importers.common.stablehlo.shapes import inverse, pad, permuted
from span import ops
from span.ir.dtypes import BOOL, INT32, DType, is_float
from span.ir.expr import Expr, const
from span.ops.shapes import Size, size_product


def _summands(x: Expr, dtype: DType) -> Expr:
    return ops.cast(x, INT32 if dtype == BOOL else dtype)


def _sizes(x: Expr, axes: Sequence[int]) -> list[Size]:
    return [ops.size(x, axis) for axis in axes]


def _grouped(x: Expr, singles: Sequence[int], *groups: Sequence[int]) -> Expr:
    """`x` with the axes `singles` first, and then each group of axes as one."""
    ordered = permuted(x, [*singles, *(axis for group in groups for axis in group)])
    if all(len(group) == 1 for group in groups):
        return ordered
    return ops.reshape(ordered, [*_sizes(x, singles), *(size_product(_sizes(x, group)) for group in groups)])


def dot_general(
    lhs: Expr,
    rhs: Expr,
    *,
    lhs_batching_dimensions: Sequence[int],
    rhs_batching_dimensions: Sequence[int],
    lhs_contracting_dimensions: Sequence[int],
    rhs_contracting_dimensions: Sequence[int],
    dtype: DType,
) -> Expr:
    """The result has the batch axes, then the left operand's free axes, then the right one's."""
    rows = [axis for axis in range(lhs.rank) if axis not in (*lhs_batching_dimensions, *lhs_contracting_dimensions)]
    columns = [axis for axis in range(rhs.rank) if axis not in (*rhs_batching_dimensions, *rhs_contracting_dimensions)]
    right = _grouped(_summands(rhs, dtype), rhs_batching_dimensions, rhs_contracting_dimensions, columns)
    if rows and not lhs_batching_dimensions:
        # `matmul` broadcasts a matrix over leading axes, so a dense layer needs no reshaping.
        left = _grouped(_summands(lhs, dtype), rows, lhs_contracting_dimensions)
    else:
        left = _grouped(_summands(lhs, dtype), lhs_batching_dimensions, rows, lhs_contracting_dimensions)
    product, free = left @ right, [*lhs_batching_dimensions, *rows]
    if len(columns) != 1 or product.rank != len(free) + 1:
        product = ops.reshape(product, _sizes(lhs, free) + _sizes(rhs, columns))
    return ops.cast(product, dtype)


def convolution(
    lhs: Expr,
    rhs: Expr,
    *,
    window_strides: Sequence[int] = (),
    padding: Sequence[Sequence[Size]] = (),
    lhs_dilation: Sequence[int] = (),
    rhs_dilation: Sequence[int] = (),
    window_reversal: Sequence[bool] = (),
    input_batch_dimension: int,
    input_feature_dimension: int,
    input_spatial_dimensions: Sequence[int],
    kernel_input_feature_dimension: int,
    kernel_output_feature_dimension: int,
    kernel_spatial_dimensions: Sequence[int],
    output_batch_dimension: int,
    output_feature_dimension: int,
    output_spatial_dimensions: Sequence[int],
    feature_group_count: int = 1,
    batch_group_count: int = 1,
    dtype: DType,
) -> Expr:
    """The data keeps its layout if that has the channels first or last."""
    last = input_feature_dimension == lhs.rank - 1 and batch_group_count == 1

    def layout(batch: int, feature: int, spatial: Sequence[int]) -> list[int]:
        return [batch, *spatial, feature] if last else [batch, feature, *spatial]

    x = _summands(lhs, dtype)
    x = permuted(x, layout(input_batch_dimension, input_feature_dimension, input_spatial_dimensions))
    if batch_group_count > 1:
        # Each group of the batch becomes a group of channels.
        x = ops.concat(ops.split(x, batch_group_count, 0), 1)
    weight = _summands(rhs, dtype)
    if flipped := [axis for axis, flag in zip(kernel_spatial_dimensions, window_reversal, strict=False) if flag]:
        weight = ops.flip(weight, flipped)
    weight = permuted(
        weight, [kernel_output_feature_dimension, kernel_input_feature_dimension, *kernel_spatial_dimensions]
    )
    ones = [1] * (x.rank - 2)
    window = _Window(
        window_strides or ones, padding or [(0, 0)] * len(ones), lhs_dilation or ones, rhs_dilation or ones
    )
    result = _convolved(x, weight, window, feature_group_count * batch_group_count, last)
    order = layout(output_batch_dimension, output_feature_dimension, output_spatial_dimensions)
    return ops.cast(permuted(result, inverse(order)), dtype)


class _Window(NamedTuple):
    strides: Sequence[int]
    padding: Sequence[Any]
    lhs_dilation: Sequence[int]
    rhs_dilation: Sequence[int]


def _convolved(x: Expr, weight: Expr, window: _Window, groups: int, last: bool) -> Expr:
    """As `conv`, which needs a spatial axis and fixed padding, and cannot dilate its data."""
    if x.rank == 2:
        result = ops.conv(ops.expand_dims(x, axes=[2]), ops.expand_dims(weight, axes=[2]), groups=groups)
        return ops.squeeze(result, axes=[2])
    strides, padding, spacing, dilations = window
    is_fixed = all(isinstance(width, int) for pair in padding for width in pair)
    if is_fixed and max(spacing) > 1 and max(strides) == 1 and is_float(x.dtype) and weight.tensor_type.static_shape:
        return _transposed(x, weight, window, groups, last)

    def on_every_axis(spatial: Iterable[Size]) -> list[Size]:
        return [0, *spatial, 0] if last else [0, 0, *spatial]

    zero = const(0, x.dtype)
    x = pad(x, zero, interior_padding=on_every_axis(step - 1 for step in spacing))
    if not is_fixed:
        low, high = map(on_every_axis, zip(*padding, strict=True))
        x, padding = pad(x, zero, edge_padding_low=low, edge_padding_high=high), [(0, 0)] * len(padding)
    return ops.conv(x, weight, strides=strides, padding=padding, dilations=dilations, groups=groups, channels_last=last)


def _transposed(x: Expr, weight: Expr, window: _Window, groups: int, last: bool) -> Expr:
    """Sliding over dilated data is a transposed convolution with the window reversed, which multiplies no zeros."""
    outputs, inputs, *taps = weight.tensor_type.static_shape or ()
    weight = ops.flip(weight, range(2, weight.rank))
    if groups == 1:
        weight = ops.move_axis(weight, 1, 0)
    else:
        by_group = ops.move_axis(ops.reshape(weight, [groups, outputs // groups, inputs, *taps]), 2, 1)
        weight = ops.reshape(by_group, [groups * inputs, outputs // groups, *taps])
    reaches = [(size - 1) * step for size, step in zip(taps, window.rhs_dilation, strict=True)]
    cut = [(reach - low, reach - high) for reach, (low, high) in zip(reaches, window.padding, strict=True)]
    return ops.conv_transpose(
        x,
        weight,
        strides=window.lhs_dilation,
        padding=cut,
        dilations=window.rhs_dilation,
        groups=groups,
        channels_last=last,
    )
