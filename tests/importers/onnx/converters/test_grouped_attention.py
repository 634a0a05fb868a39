import math

import numpy as np
import pytest

from tests.support.matching import sample
from tests.support.onnx_models import (
    check_model,
    check_node,
    check_refused,
    ints,
    node_model,
    run_in_onnxruntime,
)

MS = "com.microsoft::"
GQA, HEADS = MS + "GroupQueryAttention", {"num_heads": 4, "kv_num_heads": 2}


def grouped(batch, length, past, last_positions, total, shared=False):
    keys = 0 if shared else length
    new = sample(batch, length, 64), sample(batch, keys, 32), sample(batch, keys, 32, seed=1)
    cache = [sample(batch, 2, past, 16, seed=seed) for seed in range(2)]
    return [*new, *cache, np.array(last_positions, "int32"), np.int32(total), sample(11, 8), sample(11, 8, seed=1)]


@pytest.mark.parametrize(
    "sizes", [(2, 3, 0, [2, 2], 3), (2, 1, 5, [5, 3], 6), (1, 3, 4, [6], 7)], ids=["prompt", "step", "more"]
)
@pytest.mark.parametrize(
    "attrs",
    [
        {},
        {"rotary_interleaved": 1, "scale": 0.4},
        {"local_window_size": 2},
        {"softcap": 0.5},
        {"smooth_softmax": 1},
        {"softcap": -1.0},
        {"causal": 0},
    ],
)
def test_group_query_attention(sizes, attrs):
    check_node(
        MS + "GroupQueryAttention", *grouped(*sizes), num_heads=4, kv_num_heads=2, do_rotary=1, outputs=3, **attrs
    )


def test_group_query_attention_with_packed_inputs_a_bias_and_sinks():
    query, key, value, *rest = grouped(1, 3, 4, [6], 7)
    operands = np.concatenate([query, key, value], 2), None, None, *rest, None, sample(1, 4, 3, 7), sample(4)
    check_node(MS + "GroupQueryAttention", *operands, num_heads=4, kv_num_heads=2, do_rotary=1, outputs=3)


@pytest.mark.parametrize("sizes", [(2, 1, 5, [4, 2], 5), (1, 2, 8, [4], 5), (2, 5, 5, [4, 2], 5)])
@pytest.mark.parametrize("outputs", [1, 3])
def test_a_layer_that_shares_anothers_cache(sizes, outputs):
    operands = grouped(*sizes, shared=True)
    check_node(GQA, *operands, do_rotary=1, outputs=outputs, **HEADS)
    unknown = dict.fromkeys(("in1", "in2"), (sizes[0], "keys", 32))
    check_model(*node_model(GQA, *operands, do_rotary=1, outputs=outputs, **HEADS), shape=unknown)


@pytest.mark.parametrize(
    ("sizes", "positions"),
    [
        ((2, 4, 0, [3, 1], 4), ints([2, 1, 0, 1], [5, 1, 1, 1])),
        ((2, 1, 3, [3, 3], 4), ints([2], [5])),
        ((1, 2, 3, [4], 5), ints([7, 2, 3, 4])),
    ],
    ids=["prompt", "step", "more than needed"],
)
def test_given_positions(sizes, positions):
    check_node(GQA, *grouped(*sizes), positions, do_rotary=1, outputs=3, **HEADS)


@pytest.mark.parametrize("which", [1, 2])
def test_the_scores_as_an_output(which):
    attrs = {"qk_output": which, "local_window_size": 2, "softcap": 0.5, **HEADS}
    check_node(GQA, *grouped(1, 3, 7, [4], 5), None, sample(1, 4, 3, 5), outputs=4, **attrs)


def test_normalised_queries_and_keys_are_as_if_normalised_before():
    """onnxruntime's CPU kernel refuses these two inputs, so this follows their description."""

    def normalised(x, weight, epsilon):
        heads = x.reshape(1, 3, -1, 16)
        return (heads / np.sqrt((heads**2).mean(-1, keepdims=True) + epsilon) * weight).reshape(x.shape)

    query, key, *rest = grouped(1, 3, 4, [6], 7)
    weights, attrs = (sample(16), sample(16, seed=1)), {"do_rotary": 1, "outputs": 3, **HEADS}
    before = normalised(query, weights[0], 0.25), normalised(key, weights[1], 0.5)
    expected = run_in_onnxruntime(*node_model(GQA, *before, *rest, **attrs))
    epsilons = {"qk_norm_epsilon": 0.25, "k_norm_epsilon": 0.5}
    check_node(GQA, query, key, *rest, *[None] * 5, *weights, expected=expected, **epsilons, **attrs)


def test_what_is_refused():
    operands = grouped(1, 3, 4, [6], 7)
    check_refused("no outputs", GQA, *operands, **HEADS)
    check_refused("quantised cache", GQA, *operands, outputs=3, k_quant_type="PER_TENSOR", **HEADS)
    check_refused("query_seqlens", GQA, *operands, *[None] * 7, np.int32([2]), outputs=3, **HEADS)


@pytest.mark.parametrize(
    ("length", "totals"), [(2, [2]), (8, [8]), (1, [7, 2]), (2, [7]), (3, [9]), (5, [12]), (8, [10])], ids=str
)
@pytest.mark.parametrize("biased", [False, True])
def test_a_cache_that_slides_with_the_window(length, totals, biased):
    operands = grouped(len(totals), length, 6, np.array(totals) - 1, max(totals))[:7]
    operands += sample(12, 8), sample(12, 8, seed=1), None, sample(1, 4, length, max(totals)) if biased else None

    def clear_unused(caches, tokens, fill):
        """By the schema's formula, for 6 rows and a window of 3."""
        for cache in caches:
            for rows, count in zip(cache, tokens, strict=True):
                rows[:, count if count <= 6 else count - 4 * math.ceil((count - 6) / 4) :] = fill

    clear_unused(operands[3:5], [total - length for total in totals], np.nan)
    attrs = {"sliding_window_cache": 1, "local_window_size": 3, "do_rotary": 1, "outputs": 3, **HEADS}
    expected = run_in_onnxruntime(*node_model(GQA, *operands, **attrs))
    # The kernel leaves whatever was in memory there.
    clear_unused(expected[1:], totals, 0)
    check_node(GQA, *operands, expected=expected, **attrs)
