"""Products and convolutions, as `matmul` and `conv`. Both accumulate in the result's dtype."""

from collections.abc import Sequence

from importers.common.stablehlo.shapes import inverse, pad, permuted
from span import ops
from span.ir.dtypes import BOOL, INT32, DType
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
    padding: Sequence[tuple[int, int]] = (),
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

    gaps = dict(zip(input_spatial_dimensions, (step - 1 for step in lhs_dilation), strict=False))
    x = _summands(lhs, dtype)
    x = pad(x, const(0, x.dtype), interior_padding=[gaps.get(axis, 0) for axis in range(x.rank)])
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
    result = _convolved(x, weight, window_strides, padding, rhs_dilation, feature_group_count * batch_group_count, last)
    order = layout(output_batch_dimension, output_feature_dimension, output_spatial_dimensions)
    return ops.cast(permuted(result, inverse(order)), dtype)


def _convolved(
    x: Expr,
    weight: Expr,
    strides: Sequence[int],
    padding: Sequence[tuple[int, int]],
    dilations: Sequence[int],
    groups: int,
    channels_last: bool,
) -> Expr:
    """As `conv`, which needs a spatial axis."""
    if x.rank == 2:
        result = ops.conv(ops.expand_dims(x, axes=[2]), ops.expand_dims(weight, axes=[2]), groups=groups)
        return ops.squeeze(result, axes=[2])
    return ops.conv(
        x,
        weight,
        strides=strides or 1,
        padding=padding or 0,
        dilations=dilations or 1,
        groups=groups,
        channels_last=channels_last,
    )
