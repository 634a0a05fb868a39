"""Pooling."""

from collections.abc import Sequence
from typing import Any

from importers.common.static import static_ints
from importers.tensorflow.converters.table import converter
from importers.tensorflow.converters.windows import is_channels_last, padding_of, spatial
from span import ops
from span.ir.dtypes import DType
from span.ir.expr import Expr
from span.ops.shapes import along_axis, size_product


@converter("MaxPool", "MaxPool3D")
def max_pool(
    x: Expr,
    *,
    ksize: Sequence[int],
    strides: Sequence[int],
    padding: str,
    data_format: str,
    explicit_paddings: Sequence[int] = (),
) -> Expr:
    if data_format == "NHWC" and ksize[-1] > 1 and tuple(ksize) == tuple(strides) == (1, 1, 1, ksize[-1]):
        *pixels, channels = ops.sizes(x)
        return ops.reduce_max(ops.reshape(x, [*pixels, channels // ksize[-1], ksize[-1]]), axes=[-1])
    return ops.max_pool(x, **_geometry(ksize, strides, padding, data_format, explicit_paddings))


@converter("MaxPoolV2")
def max_pool_v2(x: Expr, ksize: Expr, strides: Expr, *, padding: str, data_format: str) -> Expr:
    window, steps = static_ints(ksize, "the window"), static_ints(strides, "the strides")
    return max_pool(x, ksize=window, strides=steps, padding=padding, data_format=data_format)


@converter("AvgPool", "AvgPool3D")
def avg_pool(x: Expr, *, ksize: Sequence[int], strides: Sequence[int], padding: str, data_format: str) -> Expr:
    return ops.avg_pool(x, **_geometry(ksize, strides, padding, data_format))


@converter("MaxPoolWithArgmax")
def max_pool_with_argmax(
    x: Expr, *, ksize: Sequence[int], strides: Sequence[int], padding: str, Targmax: DType, include_batch_in_index: bool
) -> list[Expr]:
    """A position counts over an image's pixels and channels, or over the whole batch."""
    geometry = _geometry(ksize, strides, padding, "NHWC")
    batch, *image = ops.sizes(x)
    positions = ops.argmax_pool(x, **geometry) * image[-1] + ops.iota(image[-1])
    if include_batch_in_index:
        positions = positions + along_axis(ops.iota(batch) * size_product(image), 0, x.rank)
    return [ops.max_pool(x, **geometry), ops.cast(positions, Targmax)]


def _geometry(
    ksize: Sequence[int], strides: Sequence[int], padding: str, data_format: str, explicit_paddings: Sequence[int] = ()
) -> dict[str, Any]:
    return {
        "window": spatial(ksize, data_format, "window"),
        "strides": spatial(strides, data_format, "strides"),
        "padding": padding_of(padding, explicit_paddings, data_format),
        "channels_last": is_channels_last(data_format),
    }
