"""onnxruntime's Attention, QAttention and MultiHeadAttention, as its CPU kernels compute them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from importers.common.nodes import Unsupported
from importers.onnx.converters.heads import merge_heads, scaled_scores, split_heads
from importers.onnx.converters.operands import flag, refuse_if_set
from importers.onnx.converters.qlinear import matmul_integer_to_float
from importers.onnx.graph import Node
from importers.onnx.table import converter
from span import ops
from span.ir.dtypes import INT64
from span.ir.expr import Expr, const
from span.ops.elementwise import widen
from span.ops.fourier import fit_length
from span.ops.indexing import lower_triangle
from span.ops.shapes import Size, along_axis

_MASKED_SCORE = -10000.0
_FUTURE_SCORE = float(np.finfo(np.float32).min)


def _allowed_keys(mask: Expr, query: Expr, key: Expr) -> Expr:
    """A mask is flags for each key, or else each sequence's end.

    With two numbers for each sequence, the starts follow the ends. With three and two more, what follows
    are offsets for kernels that pack the batch.
    """
    if mask.rank in (2, 3):
        return ops.expand_dims(ops.greater(mask, 0), axes=range(1, 5 - mask.rank))
    if mask.rank != 1:
        raise Unsupported(f"a mask of rank {mask.rank} is not supported")
    batch = ops.size(query, 0)
    bounds = ops.split(fit_length(ops.cast(mask, INT64), 0, 2 * batch), [batch, batch])
    end, start = (along_axis(bound, 0, 4) for bound in bounds)
    has_starts = ops.equal(ops.select(ops.shape_of(mask), 0, 0), 2 * batch)
    keys = ops.iota(ops.size(key, 2))
    return ops.logical_and(ops.less(keys, end), ops.greater_equal(keys, ops.where(has_starts, start, 0)))


def _earlier_keys(query: Expr, key: Expr, past_length: Size) -> Expr:
    """The last query sees every key, even where there are more new keys than queries."""
    queries, keys = ops.size(query, 2), ops.size(key, 2)
    is_last = ops.equal(along_axis(ops.iota(queries), 0, 2), queries - 1)
    return ops.logical_or(lower_triangle(queries, keys, past_length), is_last)


def _attend(
    query: Expr,
    key: Expr,
    value: Expr,
    mask: Expr | None,
    bias: Expr | None,
    *,
    past_length: Size,
    mask_filter_value: float = _MASKED_SCORE,
    scale: float = 0.0,
    unidirectional: int = 0,
) -> Expr:
    earlier = _earlier_keys(query, key, past_length) if flag("unidirectional", unidirectional) else None
    if mask is None:
        if earlier is not None:
            bias = earlier if bias is None else ops.where(earlier, bias, -math.inf)
        return merge_heads(ops.attention(query, key, value, bias, scale=scale or None))
    # Both penalties are added in float32, and their sizes decide what a query sees whose keys are all masked.
    dtype, query, key, value = query.dtype, widen(query), widen(key), widen(value)
    penalty: Expr = ops.where(_allowed_keys(mask, query, key), 0, const(mask_filter_value, query.dtype))
    penalty = penalty if earlier is None else ops.where(earlier, penalty, _FUTURE_SCORE)
    penalty = penalty if bias is None else penalty + widen(bias)
    if math.isfinite(mask_filter_value):
        y: Expr = ops.attention(query, key, value, penalty, scale=scale or None)
    else:
        # Such a query gives NaN, where the IR's op gives zeros.
        y = ops.softmax(scaled_scores(query, key, scale) + penalty, axis=3) @ value
    return merge_heads(ops.cast(y, dtype))


def _self_attention(
    projected: Expr,
    mask: Expr | None,
    past: Expr | None,
    bias: Expr | None,
    *,
    num_heads: int,
    do_rotary: int = 0,
    past_present_share_buffer: int = 0,
    qkv_hidden_sizes: Sequence[int] = (),
    node: Node,
    **attrs: Any,
) -> list[Expr]:
    refuse_if_set(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    query, key, value = (split_heads(x, num_heads) for x in ops.split(projected, qkv_hidden_sizes or 3, axis=2))
    if past is not None:
        key, value = (ops.concat([ops.select(past, 0, index), x], axis=2) for index, x in enumerate((key, value)))
    y = _attend(query, key, value, mask, bias, past_length=0 if past is None else ops.size(past, 3), **attrs)
    return [y, ops.stack([key, value])] if node.wants(1) else [y]


# This attribute, and `past_length`, matter only along with settings that are refused.
@converter("com.microsoft::Attention", since=1, ignored=["rotary_embedding_dim"])
def projecting_attention(
    x: Expr,
    weight: Expr,
    bias: Expr | None = None,
    mask: Expr | None = None,
    past: Expr | None = None,
    score_bias: Expr | None = None,
    past_length: Expr | None = None,
    *,
    node: Node,
    **attrs: Any,
) -> list[Expr]:
    return _self_attention(
        x @ weight if bias is None else x @ weight + bias, mask, past, score_bias, node=node, **attrs
    )


@converter("com.microsoft::QAttention", since=1)
def quantized_attention(
    x: Expr,
    weight: Expr,
    bias: Expr,
    x_scale: Expr,
    weight_scale: Expr,
    mask: Expr | None = None,
    x_zero: Expr | None = None,
    weight_zero: Expr | None = None,
    past: Expr | None = None,
    *,
    node: Node,
    **attrs: Any,
) -> list[Expr]:
    projected = matmul_integer_to_float(x, weight, x_scale, weight_scale, x_zero, weight_zero, bias)
    return _self_attention(projected, mask, past, None, node=node, **attrs)


@converter("com.microsoft::MultiHeadAttention", since=1)
def multi_head_attention(
    query: Expr,
    key: Expr | None = None,
    value: Expr | None = None,
    bias: Expr | None = None,
    mask: Expr | None = None,
    score_bias: Expr | None = None,
    past_key: Expr | None = None,
    past_value: Expr | None = None,
    *shared_cache: Expr | None,
    num_heads: int,
    node: Node,
    **attrs: Any,
) -> list[Expr | None]:
    refuse_if_set(past_sequence_length=shared_cache, qk=node.wants(3))
    parts = _unpacked(query, key, value)
    if bias is not None:
        hidden = ops.size(parts[0], 2)
        biases = ops.split(bias, [hidden, hidden, ops.size(bias, 0) - 2 * hidden])
        # Keys and values that come split into heads already have their bias.
        parts = [x + own if x.rank == 3 else x for x, own in zip(parts, biases, strict=True)]
    query, key, value = (split_heads(x, num_heads) if x.rank == 3 else x for x in parts)
    past_length: Size = 0
    if past_key is not None and past_value is not None:
        if not (node.wants(1) and node.wants(2)):
            raise Unsupported("it has a cache but no outputs for it, and then onnxruntime's result is undefined")
        past_length = ops.size(past_key, 2)
        key, value = ops.concat([past_key, key], axis=2), ops.concat([past_value, value], axis=2)
    y = _attend(query, key, value, mask, score_bias, past_length=past_length, **attrs)
    return [y, key if node.wants(1) else None, value if node.wants(2) else None]


def _unpacked(query: Expr, key: Expr | None, value: Expr | None) -> list[Expr]:
    """Keys and values, or all three, may come as one tensor of (batch, length, heads, 2 or 3, features)."""
    if key is not None and value is not None:
        return [query, key, value]
    packed = query if key is None else key
    merged = [*ops.sizes(packed)[:2], ops.size(packed, 2) * ops.size(packed, 4)]
    parts = [ops.reshape(ops.select(packed, 3, index), merged) for index in range(3 if key is None else 2)]
    return parts if key is None else [query, *parts]
