"""onnxruntime's operators on blocks of channels, which it writes when it saves a fully optimised model.

Such a tensor is declared as (batch, channels, height, width), with its channels padded to whole blocks, but
holds (batch, blocks, height, width, channels of a block). Values keep that order here, since the nodes between
these operators rely on it. Each converter unblocks its operands, and blocks its result.
"""

from collections.abc import Sequence
from typing import Any

from importers.onnx.channel_blocks import DOMAIN, block_size
from importers.onnx.converters import pooling
from importers.onnx.converters.fused import fused_conv
from importers.onnx.converters.kernel_windows import kernel_average_pool, kernel_max_pool
from importers.onnx.converters.operands import choice
from importers.onnx.converters.resampling import resize
from importers.onnx.graph import Node
from importers.onnx.table import converter
from span import ops
from span.ir.dtypes import FLOAT32
from span.ir.expr import Expr, const
from span.ops.fourier import fit_length


def _blocked(x: Expr, block: int) -> Expr:
    batch, channels, *spatial = ops.sizes(x)
    return ops.reshape(ops.move_axis(ops.reshape(x, [batch, channels // block, block, *spatial]), 2, -1), ops.sizes(x))


def _unblocked(x: Expr, block: int) -> Expr:
    batch, channels, *spatial = ops.sizes(x)
    return ops.reshape(ops.move_axis(ops.reshape(x, [batch, channels // block, *spatial, block]), -1, 2), ops.sizes(x))


def _filters(weight: Expr, block: int, blocks_inputs: bool) -> Expr:
    outputs, inputs, height, width = ops.sizes(weight)
    inner = block if blocks_inputs else 1
    stored = ops.reshape(weight, [outputs // block, inputs // inner, height, width, inner, block])
    return ops.reshape(ops.transpose(stored, perm=(0, 5, 1, 4, 2, 3)), ops.sizes(weight))


@converter(DOMAIN + "ReorderInput", since=1)
def reorder_input(x: Expr, *, channels_last: int = 0, node: Node) -> Expr:
    x, block = ops.move_axis(x, -1 if channels_last else 1, 1), block_size(node.graph)
    return _blocked(fit_length(x, 1, (ops.size(x, 1) + block - 1) // block * block), block)


@converter(DOMAIN + "ReorderOutput", since=1)
def reorder_output(x: Expr, *, channels: int, channels_last: int = 0, node: Node) -> Expr:
    return ops.move_axis(fit_length(_unblocked(x, block_size(node.graph)), 1, channels), 1, -1 if channels_last else 1)


@converter(DOMAIN + "Conv", since=1)
def conv(
    x: Expr, weight: Expr, bias: Expr | None = None, residual: Expr | None = None, *, node: Node, **attrs: Any
) -> Expr:
    """With less than a block of channels, and one group, the input is not blocked."""
    block, inputs = block_size(node.graph), weight.shape[1]
    blocks_inputs = isinstance(inputs, int) and inputs >= block
    if blocks_inputs or attrs.get("group", 1) > 1:
        x = _unblocked(x, block)
    y = fused_conv(x, _filters(weight, block, blocks_inputs), bias, residual and _unblocked(residual, block), **attrs)
    return _blocked(y, block)


def _upsample(
    x: Expr, *, scales: Sequence[int], coordinate_transformation_mode: str = "asymmetric", mode: str = "nearest"
) -> Expr:
    choice("mode", mode, dict.fromkeys(["nearest", "linear"]))
    coordinates = "asymmetric" if mode == "nearest" else coordinate_transformation_mode
    factors = const(scales, FLOAT32)
    return resize(x, None, factors, coordinate_transformation_mode=coordinates, mode=mode, nearest_mode="floor")


_ON_EACH_CHANNEL: dict[str, Any] = {
    DOMAIN + "AveragePool": kernel_average_pool,
    DOMAIN + "GlobalAveragePool": pooling.global_average_pool,
    DOMAIN + "GlobalMaxPool": pooling.global_max_pool,
    DOMAIN + "MaxPool": kernel_max_pool,
    DOMAIN + "Upsample": _upsample,
}


@converter(*_ON_EACH_CHANNEL, since=1)
def on_each_channel(x: Expr, *, storage_order: int = 0, node: Node, **attrs: Any) -> Expr:
    """`storage_order` is about indices, which this MaxPool does not give."""
    block = block_size(node.graph)
    return _blocked(_ON_EACH_CHANNEL[node.op_type](_unblocked(x, block), **attrs), block)
