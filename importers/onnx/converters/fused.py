"""The fused operators that onnxruntime's optimiser writes, taken apart again."""

from collections.abc import Sequence
from typing import Any

from importers.onnx.converters import activations as act
from importers.onnx.converters.convolution import conv
from importers.onnx.converters.matrices import gemm
from importers.onnx.converters.normalization import common_precision, inverse_deviation
from importers.onnx.graph import Node
from importers.onnx.table import converter
from span import ops
from span.ir.dtypes import FLOAT32, INT32
from span.ir.expr import Expr
from span.ops.elementwise import widen

_EPSILON = 1e-12


def _plus(x: Expr, *terms: Expr | None) -> Expr:
    return sum(filter(None, terms), x)


@converter("com.microsoft::FusedConv", since=1)
def fused_conv(
    x: Expr,
    weight: Expr,
    bias: Expr | None = None,
    residual: Expr | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **window: Any,
) -> Expr:
    y = _plus(conv(x, weight, bias, **window), residual)
    if activation == "Clip":
        return ops.clip(y, *activation_params)
    return (
        act.named_activation(activation, iter(activation_params[:1]), iter(activation_params[1:]))(y)
        if activation
        else y
    )


@converter("com.microsoft::NhwcConv", since=1)
def channels_last_conv(x: Expr, weight: Expr, bias: Expr | None = None, **window: Any) -> Expr:
    return ops.move_axis(conv(ops.move_axis(x, -1, 1), ops.move_axis(weight, -1, 1), bias, **window), 1, -1)


@converter("com.microsoft::FusedGemm", since=1)
def fused_gemm(
    a: Expr,
    b: Expr,
    c: Expr | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **attrs: Any,
) -> Expr:
    y = gemm(a, b, c, **attrs)
    second = activation_gamma if activation == "Selu" else activation_beta
    parameters = (iter([] if value is None else [value]) for value in (activation_alpha, second))
    return act.named_activation(activation, *parameters)(y) if activation else y


@converter("com.microsoft::FusedMatMul", "com.microsoft::TransposeMatMul", since=1)
def fused_matmul(
    a: Expr,
    b: Expr,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Expr:
    def arranged(x: Expr, batch_first: int, transposed: int) -> Expr:
        x = ops.move_axis(x, 0, -2) if batch_first else x
        return x.mT if transposed and x.rank > 1 else x

    return act.scaled(arranged(a, transBatchA, transA) @ arranged(b, transBatchB, transB), alpha)


@converter("com.microsoft::Gelu", "com.microsoft::BiasGelu", "com.microsoft::FastGelu", since=1)
def gelu(x: Expr, bias: Expr | None = None, *, node: Node) -> Expr:
    return ops.gelu(_plus(x, bias), approximate=node.op_type.endswith("FastGelu"))


@converter("com.microsoft::QuickGelu", since=1)
def quick_gelu(x: Expr, *, alpha: float = 1.702) -> Expr:
    return act.swish(x, alpha=alpha)


@converter("com.microsoft::BiasSplitGelu", since=1)
def bias_split_gelu(x: Expr, bias: Expr) -> Expr:
    values, gate = ops.split(x + bias, 2, axis=-1)
    return values * ops.gelu(gate)


@converter("com.microsoft::BiasAdd", since=1)
def bias_add(x: Expr, bias: Expr, skip: Expr) -> Expr:
    return x + bias + skip


@converter("com.microsoft::GroupNorm", since=1)
def group_norm(
    x: Expr, scale: Expr, bias: Expr, *, activation: int, groups: int, channels_last: int = 1, epsilon: float = 1e-5
) -> Expr:
    channels = -1 if channels_last else 1
    data, scale, bias = common_precision(ops.move_axis(x, channels, 1), scale, bias)
    y = ops.group_norm(data, scale, bias, groups=groups, epsilon=epsilon)
    return ops.move_axis(ops.cast(ops.silu(y) if activation else y, x.dtype), 1, channels)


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
    total = _plus(x, skip, bias)
    return [
        ops.layer_norm(total, scale, shift, axes=[-1], epsilon=epsilon),
        ops.reduce_mean(widen(total), axes=[-1], keepdims=True) if node.wants(1) else None,
        inverse_deviation(total, [-1], epsilon, centred=True) if node.wants(2) else None,
        total if node.wants(3) else None,
    ]


@converter("com.microsoft::SkipSimplifiedLayerNormalization", since=1)
def skip_rms_norm(
    x: Expr, skip: Expr, scale: Expr, bias: Expr | None = None, *, epsilon: float = _EPSILON, node: Node
) -> list[Expr | None]:
    total = _plus(x, skip, bias)
    return [
        ops.rms_norm(total, scale, axes=[-1], epsilon=epsilon),
        ops.full([*ops.sizes(total)[:-1], 1], 0, FLOAT32) if node.wants(1) else None,
        inverse_deviation(total, [-1], epsilon, centred=False) if node.wants(2) else None,
        total if node.wants(3) else None,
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
    total = _plus(
        ops.gather(word_table, tokens, axis=0),
        ops.gather(position_table, positions or ops.iota(ops.size(tokens, 1)), axis=0),
        segments and segment_table and ops.gather(segment_table, segments, axis=0),
    )
    lengths = None
    if node.wants(1) and mask is None:
        lengths = ops.full([ops.size(tokens, 0)], 0, INT32)
    elif node.wants(1) and mask is not None:
        lengths = ops.reduce_sum(ops.cast(ops.equal(mask, 1), INT32), axes=[1])
    return [ops.layer_norm(total, scale, shift, axes=[-1], epsilon=epsilon), lengths, total if node.wants(2) else None]
