"""Transposed convolution that is told the size of its result, as in TensorFlow and TFLite."""

from collections.abc import Sequence
from typing import Any, Literal

from span import ops
from span.ir.expr import Expr
from span.ir.known import known_dims
from span.ops.shapes import Size, along_axis, index_scalar, vector_sizes
from span.ops.windows import Pairs, Window, split_layout


def conv_transpose_to(
    x: Expr,
    weight: Expr,
    bias: Expr | None,
    output_shape: Expr,
    *,
    strides: Sequence[int],
    padding: Literal["same"] | Pairs | int,
    dilations: Sequence[int] | None = None,
    groups: int = 1,
    channels_last: bool = True,
) -> Expr:
    """The gradient of a convolution with this `padding` whose input had `output_shape`.

    `weight` is (inputs, outputs / groups, *window), as for `ops.conv_transpose`. `output_shape` has
    an entry for every axis, or for the spatial ones alone.
    """
    count = x.rank - 2
    window = Window(weight.shape[2:], strides, padding, dilations or [1] * count)
    options: dict[str, Any] = {"strides": strides, "dilations": window.dilations, "groups": groups}
    pairs = [(padding, padding)] * count if isinstance(padding, int) else padding
    first_axis = 1 if channels_last else 2
    wanted = known_dims(output_shape)
    first = 0 if len(wanted) == count else first_axis
    per_axis = zip(split_layout(x.shape, channels_last)[2], strides, window.extents, wanted[first:], strict=False)
    excess = [(length - 1) * stride + extent - size for length, stride, extent, size in per_axis]
    if all(isinstance(total, int) for total in excess):
        lows = [max(total, 0) // 2 for total in excess] if isinstance(pairs, str) else [low for low, _ in pairs]
        cuts = [(low, total - low) for low, total in zip(lows, excess, strict=True)]
        return ops.conv_transpose(x, weight, bias, padding=cuts, channels_last=channels_last, **options)

    full = ops.conv_transpose(x, weight, channels_last=channels_last, **options)
    before: list[Size] = [0] * x.rank
    after: list[Size] = [0] * x.rank
    for offset, size in enumerate(vector_sizes(output_shape)[first : first + count]):
        axis = first_axis + offset
        total = index_scalar(ops.size(full, axis) - size)
        low = ops.maximum(total, 0) // 2 if isinstance(pairs, str) else pairs[offset][0]
        before[axis], after[axis] = -low, low - total
    result = ops.pad(full, before, after)
    return result if bias is None else result + along_axis(bias, -1 if channels_last else 1, x.rank)
