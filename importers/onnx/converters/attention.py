"""Attention, in the standard's form and in onnxruntime's. Inside, tensors are (batch, heads, length, features)."""

import math
from collections.abc import Sequence
from typing import Any

from importers.common.builder import Builder
from importers.common.nodes import Unsupported
from importers.onnx.converters.qlinear import matmul_integer_to_float
from importers.onnx.functions import call_standard, check_attributes
from importers.onnx.graph import Node
from importers.onnx.table import converter
from span import ops
from span.ir.dims import provably_equal
from span.ir.dtypes import BOOL, INT64
from span.ir.expr import Expr, const
from span.ops.dot_attention import masked_softmax
from span.ops.elementwise import widen
from span.ops.fourier import fit_length
from span.ops.indexing import lower_triangle
from span.ops.shapes import Size, along_axis, index_scalar

_MASKED_SCORE = -10000.0
_PLAIN = ("is_causal", "kv_num_heads", "q_num_heads", "qk_matmul_output_mode", "scale")
_SWITCHED_OFF = {"softcap": 0, "left_window_size": -1, "right_window_size": -1}


def _split_heads(x: Expr, heads: Size) -> Expr:
    batch, length, hidden = ops.sizes(x)
    return ops.transpose(ops.reshape(x, [batch, length, heads, hidden // heads]), perm=(0, 2, 1, 3))


def _merge_heads(x: Expr) -> Expr:
    batch, heads, length, features = ops.sizes(x)
    return ops.reshape(ops.transpose(x, perm=(0, 2, 1, 3)), [batch, length, heads * features])


def _for_each_head(x: Expr, query: Expr) -> Expr:
    """Keys or values that a group of query heads shares, repeated for each of them."""
    if provably_equal(x.shape[1], query.shape[1]):
        return x
    heads = ops.size(query, 1)
    return ops.gather(x, ops.iota(heads) // (heads // ops.size(x, 1)), axis=1)


def _refuse_if_set(**options: object) -> None:
    for name, value in options.items():
        if value:
            raise Unsupported(f"this setting of {name} is not supported")


@converter("Attention", since=23)
def attention(*operands: Expr | None, node: Node, builder: Builder, **attrs: Any) -> Sequence[Expr]:
    """The plain forms become the IR's own op. Any other follows the standard's definition."""
    query, key, value, mask = (*operands, None)[:4]
    assert query and key and value
    unusual = any(name not in _PLAIN and setting != _SWITCHED_OFF.get(name) for name, setting in attrs.items())
    # A mask that is shorter than the keys is padded, not broadcast.
    whole_mask = mask is None or provably_equal(mask.shape[-1], key.shape[-2])
    if unusual or len(operands) > 4 or any(node.outputs[1:]) or not whole_mask or value.dtype != query.dtype:
        check_attributes(node)
        return call_standard(*operands, node=node, builder=builder)
    if packed := query.rank == 3:
        query = _split_heads(query, attrs["q_num_heads"])
        key, value = (_split_heads(x, attrs["kv_num_heads"]) for x in (key, value))
    if mask is not None and mask.dtype != BOOL:
        mask = ops.cast(mask, query.dtype)
    key, value = _for_each_head(key, query), _for_each_head(value, query)
    y = ops.attention(query, key, value, mask, scale=attrs.get("scale"), causal=bool(attrs.get("is_causal")))
    return [_merge_heads(y) if packed else y]


def _allowed_keys(mask: Expr, query: Expr, key: Expr) -> Expr:
    """onnxruntime's masks are flags for each key, or each sequence's end and then, perhaps, its start."""
    if mask.rank in (2, 3):
        return ops.expand_dims(ops.greater(mask, 0), axes=range(1, 5 - mask.rank))
    if mask.rank != 1:
        raise Unsupported(f"a mask of rank {mask.rank} is not supported")
    batch = ops.size(query, 0)
    bounds = ops.split(fit_length(ops.cast(mask, INT64), 0, 2 * batch), [batch, batch])
    end, start = (along_axis(bound, 0, 4) for bound in bounds)
    keys = ops.iota(ops.size(key, 2))
    return ops.logical_and(ops.less(keys, end), ops.greater_equal(keys, start))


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
    if mask is not None:
        penalty: Expr = ops.where(_allowed_keys(mask, query, key), 0, const(mask_filter_value, widen(query).dtype))
        # Kept finite in a narrow type too: a row that is all masked must not turn into zeros.
        penalty = ops.cast(ops.maximum(penalty, -65504.0) if query.dtype.name == "float16" else penalty, query.dtype)
        bias = penalty if bias is None else bias + penalty
    if unidirectional:
        earlier = lower_triangle(ops.size(query, 2), ops.size(key, 2), past_length)
        bias = earlier if bias is None else ops.where(earlier, bias, -math.inf)
    return _merge_heads(ops.attention(query, key, value, bias, scale=scale or None))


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
    _refuse_if_set(do_rotary=do_rotary, past_present_share_buffer=past_present_share_buffer)
    query, key, value = (_split_heads(x, num_heads) for x in ops.split(projected, qkv_hidden_sizes or 3, axis=2))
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
    _refuse_if_set(past_sequence_length=shared_cache, qk=node.wants(3))
    if key is None or value is None:
        # Packed as (batch, length, heads, 2 or 3, features).
        packed = query if key is None else key
        merged = [*ops.sizes(packed)[:2], ops.size(packed, 2) * ops.size(packed, 4)]
        key, value = (ops.reshape(ops.select(packed, 3, index), merged) for index in (-2, -1))
        query = ops.reshape(ops.select(packed, 3, 0), merged) if packed is query else query
    parts = [query, key, value]
    if bias is not None:
        hidden = ops.size(query, 2)
        biases = ops.split(bias, [hidden, hidden, ops.size(bias, 0) - 2 * hidden])
        # Keys and values that come split into heads already have their bias.
        parts = [x + own if x.rank == 3 else x for x, own in zip(parts, biases, strict=True)]
    query, key, value = (_split_heads(x, num_heads) if x.rank == 3 else x for x in parts)
    past_length: Size = 0
    if past_key is not None and past_value is not None:
        past_length = ops.size(past_key, 2)
        key, value = ops.concat([past_key, key], axis=2), ops.concat([past_value, value], axis=2)
    y = _attend(query, key, value, mask, score_bias, past_length=past_length, **attrs)
    return [y, key if node.wants(1) else None, value if node.wants(2) else None]


def _rotated(x: Expr, positions: Expr, cos_table: Expr, sin_table: Expr, interleaved: int, width: Size = 0) -> Expr:
    """Turns the first `width` features in pairs, or all that the tables cover. `positions` is (batch, length)."""
    width = width or 2 * ops.size(cos_table, 1)
    cos, sin = (
        ops.expand_dims(fit_length(ops.gather(table, positions, axis=0), 2, width // 2), axes=[1])
        for table in (cos_table, sin_table)
    )
    ranges = [(0, width, 2), (1, width, 2)] if interleaved else [(0, width // 2, 1), (width // 2, width, 1)]
    real, imaginary = (ops.slice_axis(x, 3, *bounds) for bounds in ranges)
    pairs = ops.stack([real * cos - imaginary * sin, imaginary * cos + real * sin], 4 if interleaved else 3)
    turned = ops.reshape(pairs, [*ops.sizes(x)[:3], width])
    return turned if width == x.shape[3] else ops.concat([turned, ops.slice_axis(x, 3, width)], axis=3)


@converter("com.microsoft::RotaryEmbedding", since=1)
def rotary_embedding(
    x: Expr,
    positions: Expr,
    cos: Expr,
    sin: Expr,
    *,
    interleaved: int = 0,
    is_packed_batching: int = 0,
    num_heads: int = 0,
    rotary_embedding_dim: int = 0,
    scale: float = 1.0,
) -> Expr:
    _refuse_if_set(is_packed_batching=is_packed_batching, scale=scale != 1)
    heads = x
    if x.rank == 3:
        heads = _split_heads(x, num_heads or ops.size(x, 2) // (2 * ops.size(cos, 1)))
    if positions.rank < 2:
        positions = ops.expand_dims(index_scalar(positions) + ops.iota(ops.size(heads, 2)), axes=[0])
    y = _rotated(heads, positions, cos, sin, interleaved, rotary_embedding_dim)
    return _merge_heads(y) if x.rank == 3 else y


# These matter only along with what is refused.
@converter(
    "com.microsoft::GroupQueryAttention",
    since=1,
    ignored=["k_norm_epsilon", "kv_cache_bit_width", "q_norm_epsilon", "qk_norm_epsilon"],
)
def group_query_attention(
    query: Expr,
    key: Expr | None,
    value: Expr | None,
    past_key: Expr | None,
    past_value: Expr | None,
    last_positions: Expr,
    total_length: Expr,
    cos: Expr | None = None,
    sin: Expr | None = None,
    rotary_positions: Expr | None = None,
    score_bias: Expr | None = None,
    sinks: Expr | None = None,
    *rest: Expr | None,
    num_heads: int,
    kv_num_heads: int,
    do_rotary: int = 0,
    local_window_size: int = -1,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
    causal: int = 1,
    k_quant_type: str = "NONE",
    v_quant_type: str = "NONE",
    qk_output: int = 0,
    sliding_window_cache: int = 0,
) -> list[Expr]:
    """The cache may be longer than what it holds: each sequence's new keys go after its own last one."""
    _refuse_if_set(causal=causal != 1, qk_output=qk_output, sliding_window_cache=sliding_window_cache)
    if rest or {k_quant_type, v_quant_type} != {"NONE"}:
        raise Unsupported("a quantised cache, normalised queries and keys, and ragged queries are not supported")
    if key is None or value is None:
        query, key, value = ops.split(
            _split_heads(query, num_heads + 2 * kv_num_heads), [num_heads, kv_num_heads, kv_num_heads], 1
        )
    else:
        query, key, value = _split_heads(query, num_heads), *(_split_heads(x, kv_num_heads) for x in (key, value))
    length, total = ops.size(query, 2), index_scalar(total_length)
    ends = ops.reshape(ops.cast(last_positions, INT64), [-1, 1]) + 1
    # A prompt starts at 0 even where it is padded.
    starts = ops.where(ops.equal(total, length), 0, ends - length)
    positions = starts + ops.iota(length)
    if do_rotary:
        if cos is None or sin is None:
            raise ValueError("do_rotary needs the tables of cosines and sines")
        query, key = (_rotated(x, rotary_positions or positions, cos, sin, rotary_interleaved) for x in (query, key))
    if past_key is not None and past_value is not None:
        key, value = _cached(past_key, key, positions, total), _cached(past_value, value, positions, total)
    keys, own = ops.iota(ops.size(key, 2)), ops.expand_dims(positions, axes=[1, 3])
    mask: Expr = ops.logical_and(ops.less_equal(keys, own), ops.less(keys, ops.expand_dims(ends, axes=[2, 3])))
    if local_window_size >= 0:
        mask = ops.logical_and(mask, ops.greater(keys, own - local_window_size))
    if score_bias is not None:
        mask = ops.where(mask, fit_length(score_bias, 3, ops.size(key, 2)), -math.inf)
    if sinks is None and smooth_softmax == 1:
        sinks = const([0.0], query.dtype)
    operands = query, _for_each_head(key, query), _for_each_head(value, query), mask
    y = (
        _capped_attention(*operands, sinks, scale, softcap)
        if softcap or sinks
        else ops.attention(*operands, scale=scale or None)
    )
    return [_merge_heads(y), key, value]


def _cached(past: Expr, new: Expr, positions: Expr, total: Expr) -> Expr:
    room = fit_length(past, 2, ops.maximum(total, ops.size(past, 2)))
    places = ops.expand_dims(positions, axes=[1, 3])
    kept = ops.where(ops.less(along_axis(ops.iota(ops.size(room, 2)), 2, 4), ops.slice_axis(places, 2, 0, 1)), room, 0)
    return ops.scatter_elements(kept, ops.broadcast_to(places, ops.sizes(new)), new, axis=2)


def _capped_attention(
    query: Expr, key: Expr, value: Expr, mask: Expr, sinks: Expr | None, scale: float, cap: float
) -> Expr:
    """A head's sink is the score of one more key, whose value is zero."""
    scores = widen(query) @ widen(key).mT
    scores = scores * scale if scale else scores / ops.sqrt(ops.cast(index_scalar(ops.size(query, 3)), scores.dtype))
    scores = ops.tanh(scores / cap) * cap if cap else scores
    scores = ops.where(mask, scores, -math.inf) if mask.dtype == BOOL else scores + widen(mask)
    if sinks is None:
        weights = masked_softmax(scores)
    else:
        column = ops.broadcast_to(along_axis(widen(sinks), 1, 4), [*ops.sizes(scores)[:3], 1])
        weights = ops.slice_axis(ops.softmax(ops.concat([scores, column], axis=3), axis=3), 3, 0, -1)
    return ops.cast(weights @ widen(value), query.dtype)
