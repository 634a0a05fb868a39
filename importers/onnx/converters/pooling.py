"""Pooling, and its inverse."""

from collections.abc import Sequence

from importers.common.nodes import Unsupported
from importers.onnx.converters.convolution import pad_pairs, placement
from importers.onnx.converters.operands import with_length
from importers.onnx.graph import Node
from importers.onnx.table import converter
from span import ops
from span.ir.expr import Expr
from span.ops.elementwise import widen
from span.ops.shapes import Size, size_product, vector_sizes


@converter("AveragePool", since=1)
def average_pool(
    x: Expr,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Expr:
    place = placement(x, auto_pad, pads, strides, dilations)
    if ceil_mode and count_include_pad and not pads and auto_pad == "NOTSET" and max(dilations, default=1) > 1:
        raise Unsupported(
            "the standard's test cases and onnxruntime disagree on the divisor of a dilated window that hangs "
            "over the end when `pads` is left out; they agree once it is written out as zeros"
        )
    return ops.avg_pool(
        x, window=kernel_shape, ceil_mode=bool(ceil_mode), count_padding=bool(count_include_pad), **place
    )


@converter("LpPool", since=1)
def lp_pool(
    x: Expr,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] = (),
    p: float = 2,
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Expr:
    place = placement(x, auto_pad, pads, strides, dilations)
    total = ops.avg_pool(_powers(x, p), window=kernel_shape, ceil_mode=bool(ceil_mode), divisor=1, **place)
    return ops.cast(ops.power(total, 1 / p), x.dtype)


def _powers(x: Expr, p: float) -> Expr:
    return ops.power(ops.abs(widen(x)), p)


@converter("MaxPool", since=1)
def max_pool(
    x: Expr,
    *,
    kernel_shape: Sequence[int],
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sequence[int] = (),
    pads: Sequence[int] = (),
    storage_order: int = 0,
    strides: Sequence[int] = (),
    node: Node,
) -> list[Expr]:
    window = {"window": kernel_shape, "ceil_mode": ceil_mode, **placement(x, auto_pad, pads, strides, dilations)}
    values = ops.max_pool(x, **window)
    if not node.wants(1):
        return [values]
    batch, channels, *spatial = ops.sizes(x)
    found: Expr = ops.argmax_pool(x, **window)
    planes = ops.reshape(ops.iota(batch * channels), [batch, channels, *[1] * len(spatial)])
    return [values, planes * size_product(spatial) + (_column_major(found, spatial) if storage_order else found)]


def _column_major(index: Expr, sizes: Sequence[Size]) -> Expr:
    result = index % sizes[-1]
    for axis in reversed(range(len(sizes) - 1)):
        index = index // sizes[axis + 1]
        result = result * sizes[axis] + index % sizes[axis]
    return result


@converter("MaxUnpool", since=9)
def max_unpool(
    x: Expr,
    indices: Expr,
    output_shape: Expr | None = None,
    *,
    kernel_shape: Sequence[int],
    pads: Sequence[int] = (),
    strides: Sequence[int] = (),
) -> Expr:
    batch, channels, *spatial = ops.sizes(x)
    per_axis = zip(spatial, strides or [1] * len(spatial), kernel_shape, pad_pairs(pads, len(spatial)), strict=True)
    shape = [batch, channels, *((n - 1) * stride + size - sum(pad) for n, stride, size, pad in per_axis)]
    if output_shape is not None:
        shape = vector_sizes(with_length(output_shape, x.rank))
    blank = ops.full([size_product(shape)], 0, x.dtype)
    return ops.reshape(ops.scatter_elements(blank, ops.reshape(indices, [-1]), ops.reshape(x, [-1]), axis=0), shape)


@converter("GlobalAveragePool", since=1)
def global_average_pool(x: Expr) -> Expr:
    return ops.reduce_mean(x, axes=range(2, x.rank), keepdims=True)


@converter("GlobalMaxPool", since=1)
def global_max_pool(x: Expr) -> Expr:
    return ops.reduce_max(x, axes=range(2, x.rank), keepdims=True)


@converter("GlobalLpPool", since=1)
def global_lp_pool(x: Expr, *, p: float = 2) -> Expr:
    return ops.cast(ops.power(ops.reduce_sum(_powers(x, p), axes=range(2, x.rank), keepdims=True), 1 / p), x.dtype)
