"""onnxruntime's GroupQueryAttention, which also keeps the cache of keys and values.

The cache may be longer than what it holds: each sequence's new keys go after its own last one. A layer that
shares another's cache has no new keys, and its queries stand at the last positions of that cache. With
`sliding_window_cache`, the cache keeps its length, and holds the latest keys from its first row on.
"""

import math
from dataclasses import dataclass

from importers.common.builder import Builder
from importers.common.nodes import Unsupported
from importers.onnx.converters.heads import for_each_head, merge_heads, scaled_scores, split_heads
from importers.onnx.converters.operands import choice, flag, refuse_if_set
from importers.onnx.converters.rotary import read_as, rotated
from importers.onnx.graph import Node
from importers.onnx.table import converter
from span import ops
from span.ir.dims import provably_equal
from span.ir.dtypes import INT64
from span.ir.expr import Expr, const
from span.ops.dot_attention import masked_softmax
from span.ops.elementwise import widen
from span.ops.fourier import fit_length
from span.ops.shapes import Size, along_axis, index_scalar


@dataclass(frozen=True)
class _Keys:
    """What the queries attend to: keys and values with their positions and their bias. `present` is the next cache."""

    key: Expr
    value: Expr
    positions: Expr
    bias: Expr | None
    present: list[Expr]


@dataclass(frozen=True)
class _Step:
    """Where a call stands. `ends` is (batch, 1), and `positions`, the queries', (batch, length)."""

    total: Expr
    is_prompt: Expr
    ends: Expr
    positions: Expr

    @classmethod
    def of(cls, last_positions: Expr, total_length: Expr, length: Size) -> "_Step":
        total = index_scalar(total_length)
        is_prompt = ops.equal(total, length)
        ends = ops.reshape(ops.cast(last_positions, INT64), [-1, 1]) + 1
        # A prompt starts at 0 even where it is padded.
        return cls(total, is_prompt, ends, ops.where(is_prompt, 0, ends - length) + ops.iota(length))

    def rotary_positions(self, given: Expr | None) -> Expr:
        """Of a prompt's positions only the first is read, and every sequence counts on from it."""
        if given is None:
            return self.positions
        batch, length = ops.sizes(self.positions)
        flat = ops.reshape(ops.cast(given, INT64), [1, -1])
        each = read_as(fit_length(flat, 1, batch * length), batch, length)
        return ops.where(self.is_prompt, ops.slice_axis(flat, 1, 0, 1) + self.positions, each)

    def cached(self, past: Expr, new: Expr) -> Expr:
        room = fit_length(past, 2, ops.maximum(self.total, ops.size(past, 2)))
        held = ops.expand_dims(self.ends - ops.size(new, 2), axes=[2, 3])
        kept = ops.where(ops.less(along_axis(ops.iota(ops.size(room, 2)), 2, 4), held), room, 0)
        if new.shape[2] == 0:
            return kept
        places = ops.expand_dims(_for_keys(self.positions, new), axes=[1, 3])
        return ops.scatter_elements(kept, ops.broadcast_to(places, ops.sizes(new)), new, axis=2)

    def window_positions(self, past: Expr, window: int) -> Expr:
        """Those of a windowed cache's rows and then of the new keys. A row that holds nothing lies at the end."""
        before, rows = ops.slice_axis(self.positions, 1, 0, 1), ops.iota(ops.size(past, 2))
        held = _resident(before, ops.size(past, 2), window)
        return ops.concat([ops.where(ops.less(rows, held), before - held + rows, self.ends), self.positions], axis=1)

    def slid(self, joined: Expr, past: Expr, window: int) -> Expr:
        """The next windowed cache, from the last one `joined` with the new rows. What it does not hold is zeros."""
        batch, heads, capacity, features = ops.sizes(past)
        before, rows = ops.slice_axis(self.positions, 1, 0, 1), ops.iota(capacity)
        held = _resident(self.ends, capacity, window)
        # Counted from the first new key.
        offsets = self.ends - held + rows - before
        sources = offsets + ops.where(ops.less(offsets, 0), _resident(before, capacity, window), capacity)
        used = ops.expand_dims(ops.less(rows, held), axes=[1, 3])
        places = ops.where(used, ops.expand_dims(sources, axes=[1, 3]), 0)
        taken = ops.gather_elements(joined, ops.broadcast_to(places, [batch, heads, capacity, features]), axis=2)
        return ops.where(used, taken, 0)

    def visible(self, keys: Expr, causal: bool, window: int) -> Expr:
        """`keys` are their positions."""
        own = ops.expand_dims(self.positions, axes=[1, 3])
        mask = ops.less(keys, ops.expand_dims(self.ends, axes=[2, 3]))
        mask = ops.logical_and(mask, ops.less_equal(keys, own)) if causal else mask
        return ops.logical_and(mask, ops.greater(keys, own - window)) if window >= 0 else mask


def _resident(tokens: Expr, capacity: Size, window: int) -> Expr:
    """How many of them a windowed cache holds. When it is full, it drops at once all that no query can see again."""
    dropped = capacity - window + 1
    return tokens - (ops.maximum(tokens - capacity, 0) + dropped - 1) // dropped * dropped


def _for_keys(positions: Expr, key: Expr) -> Expr:
    """There are as many new keys as queries, or none."""
    if provably_equal(positions.shape[1], key.shape[2]):
        return positions
    return ops.slice_axis(positions, 1, 0, ops.size(key, 2))


# `kv_cache_bit_width` matters only along with a quantised cache, which is refused.
@converter("com.microsoft::GroupQueryAttention", since=1, ignored=["kv_cache_bit_width"])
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
    position_ids: Expr | None = None,
    score_bias: Expr | None = None,
    sinks: Expr | None = None,
    k_scale: Expr | None = None,
    v_scale: Expr | None = None,
    query_norm: Expr | None = None,
    key_norm: Expr | None = None,
    query_seqlens: Expr | None = None,
    *,
    num_heads: int,
    kv_num_heads: int,
    causal: int = 1,
    do_rotary: int = 0,
    k_norm_epsilon: float | None = None,
    k_quant_type: str = "NONE",
    local_window_size: int = -1,
    q_norm_epsilon: float | None = None,
    qk_norm_epsilon: float = 1e-6,
    qk_output: int = 0,
    rotary_interleaved: int = 0,
    scale: float = 0.0,
    sliding_window_cache: int = 0,
    smooth_softmax: int = -1,
    softcap: float = 0.0,
    v_quant_type: str = "NONE",
    node: Node,
    builder: Builder,
) -> list[Expr]:
    refuse_if_set(query_seqlens=query_seqlens, qk_output=qk_output and sliding_window_cache)
    if any([k_scale, v_scale]) or {k_quant_type, v_quant_type} != {"NONE"}:
        raise Unsupported("a quantised cache is not supported")
    query, key, value = _heads(query, key, value, num_heads, kv_num_heads)
    query = _normalized(query, query_norm, q_norm_epsilon, qk_norm_epsilon)
    key = _normalized(key, key_norm, k_norm_epsilon, qk_norm_epsilon)
    step = _Step.of(last_positions, total_length, ops.size(query, 2))
    if flag("do_rotary", do_rotary):
        if cos is None or sin is None:
            raise ValueError("do_rotary needs the tables of cosines and sines")
        positions, interleaved = step.rotary_positions(position_ids), flag("rotary_interleaved", rotary_interleaved)
        query = rotated(query, positions, cos, sin, interleaved)
        key = rotated(key, _for_keys(positions, key), cos, sin, interleaved)
    past = [past_key, past_value] if past_key and past_value else []
    if past and not node.wants(1):
        message = "it has a cache and new keys but no outputs for them, and then onnxruntime's result is undefined"
        builder.require(ops.equal(index_scalar(ops.size(key, 2)), 0), message)
    if flag("sliding_window_cache", sliding_window_cache):
        seen = _windowed(step, past, [key, value], score_bias, local_window_size, builder)
    else:
        seen = _whole(step, past, [key, value], score_bias)
    visible = step.visible(seen.positions, flag("causal", causal), local_window_size)
    y, *scores = _attend(query, seen, visible, _sinks(sinks, smooth_softmax), scale, max(softcap, 0), qk_output)
    return [merge_heads(y), *seen.present, *(fit_length(x, 3, step.total) for x in scores)]


def _whole(step: _Step, past: list[Expr], new: list[Expr], bias: Expr | None) -> _Keys:
    key, value = map(step.cached, past, new) if past else new
    count = ops.size(key, 2)
    return _Keys(key, value, ops.iota(count), bias and fit_length(bias, 3, count), [key, value])


def _windowed(
    step: _Step, past: list[Expr], new: list[Expr], bias: Expr | None, window: int, builder: Builder
) -> _Keys:
    if not past or window < 1:
        raise ValueError("sliding_window_cache needs a cache and a local_window_size")
    builder.require(
        ops.greater_equal(index_scalar(ops.size(past[0], 2)), window),
        f"this cache keeps its length, which must be at least that of the window, {window}",
    )
    key, value = (ops.concat(pair, axis=2) for pair in zip(past, new, strict=True))
    positions = ops.expand_dims(step.window_positions(past[0], window), axes=[1, 2])
    if bias is not None:
        shape = [ops.size(key, 0), *ops.sizes(bias)[1:3]]
        columns = ops.broadcast_to(ops.minimum(positions, ops.size(bias, 3) - 1), [*shape, ops.size(key, 2)])
        bias = ops.gather_elements(ops.broadcast_to(bias, [*shape, ops.size(bias, 3)]), columns, axis=3)
    # A row that holds nothing may hold any bits, and a weight of zero would not cancel a NaN.
    held = ops.less(ops.move_axis(positions, 3, 2), ops.expand_dims(step.ends, axes=[2, 3]))
    present = [step.slid(key, past[0], window), step.slid(value, past[1], window)]
    return _Keys(ops.where(held, key, 0), ops.where(held, value, 0), positions, bias, present)


def _heads(query: Expr, key: Expr | None, value: Expr | None, heads: int, kv_heads: int) -> list[Expr]:
    if key is None or value is None:
        return ops.split(split_heads(query, heads + 2 * kv_heads), [heads, kv_heads, kv_heads], 1)
    return [split_heads(query, heads), split_heads(key, kv_heads), split_heads(value, kv_heads)]


def _normalized(x: Expr, weight: Expr | None, epsilon: float | None, default: float) -> Expr:
    return x if weight is None else ops.rms_norm(x, weight, axes=[-1], epsilon=epsilon or default)


def _sinks(given: Expr | None, smooth_softmax: int) -> Expr | None:
    return const([0.0]) if given is None and smooth_softmax == 1 else given


def _attend(
    query: Expr, seen: _Keys, visible: Expr, sinks: Expr | None, scale: float, cap: float, qk_output: int
) -> list[Expr]:
    """The result, and then the scores before or after the softmax if `qk_output` asks for them."""
    key, value, bias = for_each_head(seen.key, query), for_each_head(seen.value, query), seen.bias
    if not (cap or sinks or qk_output):
        mask = visible if bias is None else ops.where(visible, bias, -math.inf)
        return [ops.attention(query, key, value, mask, scale=scale or None)]
    scores = scaled_scores(query, key, scale)
    scores = ops.tanh(scores / cap) * cap if cap else scores
    scores = scores if bias is None else scores + widen(bias)
    weights = _softmax(ops.where(visible, scores, -math.inf), sinks)
    shown = choice("qk_output", qk_output, {0: [], 1: [scores], 2: [weights]})
    return [ops.cast(x, query.dtype) for x in (weights @ widen(value), *(ops.where(visible, x, 0) for x in shown))]


def _softmax(scores: Expr, sinks: Expr | None) -> Expr:
    """A head's sink is the score of one more key, whose value is zero."""
    if sinks is None:
        return masked_softmax(scores)
    column = ops.broadcast_to(along_axis(widen(sinks), 1, 4), [*ops.sizes(scores)[:3], 1])
    return ops.slice_axis(ops.softmax(ops.concat([scores, column], axis=3), axis=3), 3, 0, -1)
