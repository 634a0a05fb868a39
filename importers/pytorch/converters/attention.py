"""Attention, and the fused layers that torch.nn uses in eval mode."""

import math

from importers.common.nodes import Unsupported
from importers.pytorch.converters.joining import repeat_interleave
from importers.pytorch.table import aten
from span import ops
from span.ir.dtypes import BOOL
from span.ir.expr import Expr


@aten("scaled_dot_product_attention")
def attention(
    query: Expr,
    key: Expr,
    value: Expr,
    attn_mask: Expr | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Expr:
    if dropout_p:
        raise Unsupported("it drops attention weights at random; call eval() before exporting")
    if enable_gqa:
        shares = [ops.size(query, -3) // ops.size(x, -3) for x in (key, value)]
        key, value = (x if n == 1 else repeat_interleave(x, n, -3) for x, n in zip((key, value), shares, strict=True))
    mask = attn_mask if attn_mask is None or attn_mask.dtype == BOOL else ops.cast(attn_mask, query.dtype)
    return ops.attention(query, key, value, mask, scale=scale, causal=is_causal)


@aten("_native_multi_head_attention")
def multi_head_attention(
    query: Expr,
    key: Expr,
    value: Expr,
    embed_dim: int,
    num_head: int,
    qkv_weight: Expr,
    qkv_bias: Expr,
    proj_weight: Expr,
    proj_bias: Expr,
    mask: Expr | None = None,
    need_weights: bool = True,
    average_attn_weights: bool = True,
    mask_type: int | None = None,
) -> list[Expr | None]:
    def heads(x: Expr, weight: Expr, bias: Expr) -> Expr:
        return ops.move_axis(
            ops.reshape(ops.linear(x, weight, bias), [*ops.sizes(x)[:2], num_head, embed_dim // num_head]), 2, 1
        )

    q, k, v = map(heads, (query, key, value), ops.split(qkv_weight, 3), ops.split(qkv_bias, 3))
    # Whatever is not zero in the mask is hidden. Type 1 has a row for each batch entry.
    allowed = mask and ops.logical_not(ops.cast(mask, BOOL))
    if allowed is not None and mask_type == 1 and allowed.rank == 2:
        allowed = ops.expand_dims(allowed, axes=[1, 2])
    scores = q @ k.mT / math.sqrt(embed_dim // num_head)
    weights = ops.softmax(scores if allowed is None else ops.where(allowed, scores, -math.inf), axis=-1)
    mixed = weights @ v if need_weights or allowed else ops.attention(q, k, v)
    result = ops.linear(ops.reshape(ops.move_axis(mixed, 1, 2), ops.sizes(query)), proj_weight, proj_bias)
    return [
        result,
        None if not need_weights else ops.reduce_mean(weights, axes=[1]) if average_attn_weights else weights,
    ]


@aten("_transformer_encoder_layer_fwd")
def encoder_layer(
    x: Expr,
    embed_dim: int,
    num_heads: int,
    qkv_weight: Expr,
    qkv_bias: Expr,
    proj_weight: Expr,
    proj_bias: Expr,
    use_gelu: bool,
    norm_first: bool,
    eps: float,
    norm_weight_1: Expr,
    norm_bias_1: Expr,
    norm_weight_2: Expr,
    norm_bias_2: Expr,
    ffn_weight_1: Expr,
    ffn_bias_1: Expr,
    ffn_weight_2: Expr,
    ffn_bias_2: Expr,
    mask: Expr | None = None,
    mask_type: int | None = None,
) -> Expr:
    def attend(x: Expr) -> Expr:
        weights = qkv_weight, qkv_bias, proj_weight, proj_bias
        result = multi_head_attention(x, x, x, embed_dim, num_heads, *weights, mask, False, mask_type=mask_type)[0]
        assert result is not None
        return result

    def feed_forward(x: Expr) -> Expr:
        hidden = ops.linear(x, ffn_weight_1, ffn_bias_1)
        return ops.linear(ops.gelu(hidden) if use_gelu else ops.relu(hidden), ffn_weight_2, ffn_bias_2)

    for block, scale, bias in ((attend, norm_weight_1, norm_bias_1), (feed_forward, norm_weight_2, norm_bias_2)):
        if norm_first:
            x = x + block(ops.layer_norm(x, scale, bias, axes=[-1], epsilon=eps))
        else:
            x = ops.layer_norm(x + block(x), scale, bias, axes=[-1], epsilon=eps)
    return x
