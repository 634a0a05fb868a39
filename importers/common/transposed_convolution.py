"""Transposed convolution that is told the size of its result, as in TensorFlow and TFLite."""

from collections.abc import Sequence
from typing import Any, Literal, TypeVar

from span import ops
from span.ir.dims import Dim
from span.ir.expr import Expr
from span.ir.known import known_dims
from span.ops.shapes import Size, along_axis, index_scalar, vector_sizes
from span.ops.windows import Pairs, Window

_T = TypeVar("_T")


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
    geometry: dict[str, Any] = {
        "strides": strides,
        "dilations": dilations or [1] * (x.rank - 2),
        "channels_last": channels_last,
    }
    cuts = transposed_cuts(x, weight.shape[2:], output_shape, padding=padding, **geometry)
    if cuts is not None:
        return ops.conv_transpose(x, weight, bias, padding=cuts, groups=groups, **geometry)

    full = ops.conv_transpose(x, weight, groups=groups, **geometry)
    before: list[Size] = [0] * x.rank
    after: list[Size] = [0] * x.rank
    for offset, size in enumerate(_spatial(vector_sizes(output_shape), x.rank, channels_last)):
        axis = offset + (1 if channels_last else 2)
        total = index_scalar(ops.size(full, axis) - size)
        low = ops.maximum(total, 0) // 2 if isinstance(padding, str) else _leading(padding, offset)
        before[axis], after[axis] = -low, low - total
    result = ops.pad(full, before, after)
    return result if bias is None else result + along_axis(bias, -1 if channels_last else 1, x.rank)


def transposed_cuts(
    x: Expr,
    window_size: Sequence[Dim],
    output_shape: Expr,
    *,
    strides: Sequence[int],
    padding: Literal["same"] | Pairs | int,
    dilations: Sequence[int] | None = None,
    channels_last: bool = True,
) -> list[tuple[int, int]] | None:
    """The `padding` of `ops.conv_transpose` that gives `output_shape`, or None if it depends on the input."""
    extents = Window(window_size, strides, padding, dilations or [1] * len(strides)).extents
    wanted = _spatial(known_dims(output_shape), x.rank, channels_last)
    cuts = []
    for offset, length in enumerate(_spatial(x.shape, x.rank, channels_last)):
        total = (length - 1) * strides[offset] + extents[offset] - wanted[offset]
        if not isinstance(total, int):
            return None
        low = max(total, 0) // 2 if isinstance(padding, str) else _leading(padding, offset)
        cuts.append((low, total - low))
    return cuts


def _spatial(sizes: Sequence[_T], rank: int, channels_last: bool) -> Sequence[_T]:
    return sizes if len(sizes) == rank - 2 else sizes[1:-1] if channels_last else sizes[2:]


def _leading(padding: Pairs | int, offset: int) -> int:
    return padding if isinstance(padding, int) else padding[offset][0]
