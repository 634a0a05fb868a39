"""The normalisations that onnxruntime's optimiser fuses with the sums before them, which stay in float32."""

from typing import Any

from importers.onnx.converters.fused import plus
from importers.onnx.converters.normalization import common_precision, inverse_deviation
from importers.onnx.converters.operands import flag
from importers.onnx.converters.quantization import dequantize
from importers.onnx.graph import Node
from importers.onnx.table import converter
from span import ops
from span.ir.dtypes import FLOAT32, INT32
from span.ir.expr import Expr
from span.ops.elementwise import widen
from span.ops.shapes import along_axis

_EPSILON = 1e-12


def _wide(*operands: Expr | None) -> list[Expr | None]:
    return [x and widen(x) for x in operands]


@converter("com.microsoft::GroupNorm", since=1)
def group_norm(
    x: Expr, scale: Expr, bias: Expr, *, activation: int, groups: int, channels_last: int = 1, epsilon: float = 1e-5
) -> Expr:
    channels = -1 if channels_last else 1
    data, scale, bias = common_precision(ops.move_axis(x, channels, 1), scale, bias)
    y = ops.group_norm(data, scale, bias, groups=groups, epsilon=epsilon)
    return ops.move_axis(ops.cast(ops.silu(y) if flag("activation", activation) else y, x.dtype), 1, channels)


@converter("com.microsoft::SkipGroupNorm", since=1)
def skip_group_norm(
    x: Expr, scale: Expr, shift: Expr, skip: Expr, bias: Expr | None = None, *, channels_last: int = 1, **attrs: Any
) -> list[Expr]:
    """A skip of rank 2 is (batch, channels)."""
    if skip.rank == 2:
        skip = ops.expand_dims(skip, axes=[1, 2] if channels_last else [2, 3])
    total = plus(x, skip, bias and along_axis(bias, -1 if channels_last else 1, x.rank))
    return [group_norm(total, scale, shift, channels_last=channels_last, **attrs), total]


@converter("com.microsoft::SkipLayerNormalization", since=1)
def skip_layer_norm(
    x: Expr,
    skip: Expr,
    scale: Expr,
    shift: Expr | None = None,
    bias: Expr | None = None,
    *,
    epsilon: float = _EPSILON,
    node: Node,
) -> list[Expr | None]:
    total = plus(widen(x), *_wide(skip, bias))
    return [
        ops.cast(ops.layer_norm(total, *_wide(scale, shift), axes=[-1], epsilon=epsilon), x.dtype),
        ops.reduce_mean(total, axes=[-1], keepdims=True) if node.wants(1) else None,
        inverse_deviation(total, [-1], epsilon, centred=True) if node.wants(2) else None,
        ops.cast(total, x.dtype) if node.wants(3) else None,
    ]


@converter("com.microsoft::SkipSimplifiedLayerNormalization", since=1)
def skip_rms_norm(
    x: Expr, skip: Expr, scale: Expr, bias: Expr | None = None, *, epsilon: float = _EPSILON, node: Node
) -> list[Expr | None]:
    total = plus(widen(x), *_wide(skip, bias))
    return [
        ops.cast(ops.rms_norm(total, widen(scale), axes=[-1], epsilon=epsilon), x.dtype),
        ops.full([*ops.sizes(total)[:-1], 1], 0, FLOAT32) if node.wants(1) else None,
        inverse_deviation(total, [-1], epsilon, centred=False) if node.wants(2) else None,
        ops.cast(total, x.dtype) if node.wants(3) else None,
    ]


# `mask_index_type` only says whether the second output is there.
@converter("com.microsoft::EmbedLayerNormalization", since=1, ignored=["mask_index_type"])
def embed_layer_norm(
    tokens: Expr,
    segments: Expr | None,
    word_table: Expr,
    position_table: Expr,
    segment_table: Expr | None,
    scale: Expr,
    shift: Expr,
    mask: Expr | None = None,
    positions: Expr | None = None,
    *,
    epsilon: float = _EPSILON,
    node: Node,
) -> list[Expr | None]:
    total = plus(
        widen(ops.gather(word_table, tokens, axis=0)),
        *_wide(
            ops.gather(position_table, positions or ops.iota(ops.size(tokens, 1)), axis=0),
            segments and segment_table and ops.gather(segment_table, segments, axis=0),
        ),
    )
    return [
        ops.cast(ops.layer_norm(total, *_wide(scale, shift), axes=[-1], epsilon=epsilon), word_table.dtype),
        _lengths(tokens, mask) if node.wants(1) else None,
        ops.cast(total, word_table.dtype) if node.wants(2) else None,
    ]


def _lengths(tokens: Expr, mask: Expr | None) -> Expr:
    if mask is None:
        return ops.full([ops.size(tokens, 0)], 0, INT32)
    return ops.reduce_sum(ops.cast(ops.equal(mask, 1), INT32), axes=[1])


@converter("com.microsoft::QEmbedLayerNormalization", since=1)
def quantized_embed_layer_norm(
    tokens: Expr, segments: Expr | None, *operands: Any, epsilon: float = _EPSILON, node: Node
) -> list[Expr | None]:
    """The operands are five tensors (three tables, a scale and a shift), a mask, five scales and five zero points."""
    stored, mask, scales, zero_points = operands[:5], operands[5], operands[6:11], operands[11:]

    def real(index: int, rows: Expr | None = None) -> Expr:
        x = stored[index] if rows is None else ops.gather(stored[index], rows, axis=0)
        return dequantize(x, scales[index], zero_points[index])

    total = plus(real(0, tokens), real(1, ops.iota(ops.size(tokens, 1))), segments and real(2, segments))
    y = ops.layer_norm(total, real(3), real(4), axes=[-1], epsilon=epsilon)
    return [y, _lengths(tokens, mask) if node.wants(1) else None]
