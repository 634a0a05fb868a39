import math

import numpy as np
import pytest

from tests.support.matching import sample
from tests.support.onnx_models import (
    check_node,
    check_refused,
    floats,
    integers,
    node_model,
    run_in_onnxruntime,
)

MS = "com.microsoft::"
MASKS = [
    None,
    np.array([5, 3], "int32"),
    np.array([5, 4, 1, 0], "int32"),
    np.array([[1, 1, 0, 1, 1], [1, 0, 1, 1, 0]], "int32"),
]


@pytest.mark.parametrize("mask", MASKS)
def test_projecting_attention(mask):
    operands = sample(2, 5, 7), sample(7, 16), sample(16), mask, None, sample(1, 2, 5, 5)
    check_node(MS + "Attention", *operands, num_heads=2, qkv_hidden_sizes=[6, 6, 4])


@pytest.mark.parametrize(
    "mask", [None, MASKS[-1], integers(2, 3, 5, dtype="int32", low=0, high=2) | np.eye(1, 5, dtype="int32")]
)
def test_causal_attention_with_a_past(mask):
    operands = sample(2, 3, 7), sample(7, 18), sample(18), mask, sample(2, 2, 2, 2, 3)
    check_node(MS + "Attention", *operands, num_heads=2, unidirectional=1, scale=0.3, outputs=2)


def test_quantised_attention():
    operands = integers(2, 5, 7), integers(7, 18), sample(18), floats(0.01), floats(0.005), MASKS[1]
    check_node(MS + "QAttention", *operands, np.uint8(120), np.uint8(130), num_heads=2)


@pytest.mark.parametrize("mask", [None, MASKS[1], MASKS[-1]])
def test_multi_head_attention(mask):
    operands = sample(2, 3, 6), sample(2, 5, 6), sample(2, 5, 4), sample(16), mask, sample(2, 1, 3, 5)
    check_node(MS + "MultiHeadAttention", *operands, num_heads=2)


def test_multi_head_attention_with_a_past_or_with_split_heads():
    new = [sample(2, 3, 6, seed=seed) for seed in range(3)]
    cache = [sample(2, 2, 5, 3, seed=seed) for seed in range(2)]
    check_node(MS + "MultiHeadAttention", *new, None, None, None, *cache, num_heads=2, unidirectional=1, outputs=3)
    check_node(MS + "MultiHeadAttention", new[0], *cache, sample(18), num_heads=2)


def attending(queries, keys):
    return sample(2, queries, 8), sample(2, keys, 8, seed=1), sample(2, keys, 8, seed=2)


@pytest.mark.parametrize(("queries", "keys"), [(4, 6), (4, 2), (1, 6)])
@pytest.mark.parametrize("cache", [[], [None, None, None, sample(2, 2, 3, 4), sample(2, 2, 3, 4, seed=1)]])
def test_causal_attention_with_other_keys_than_queries(queries, keys, cache):
    check_node(MS + "MultiHeadAttention", *attending(queries, keys), *cache, num_heads=2, unidirectional=1, outputs=3)


def test_a_mask_of_lengths_with_offsets_has_no_starts():
    mask = np.array([3, 2, 0, 4, 8, 0, 4, 8], "int32")
    check_node(MS + "MultiHeadAttention", *attending(4, 4), None, mask, num_heads=2)
    check_node(MS + "Attention", sample(2, 4, 8), sample(8, 24), sample(24), mask, num_heads=2)


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("penalty", [-2.0, float(np.finfo("float32").min), -math.inf])
def test_queries_whose_keys_are_all_masked(causal, penalty):
    mask = np.array([[0, 0, 1, 1], [0, 0, 0, 0]], "int32")
    attrs = {"num_heads": 2, "unidirectional": causal, "mask_filter_value": penalty}
    check_node(MS + "MultiHeadAttention", *attending(4, 4), None, mask, sample(1, 2, 4, 4), **attrs)


def test_packed_operands_mean_what_separate_ones_do():
    parts = attending(4, 4)
    expected = run_in_onnxruntime(*node_model(MS + "MultiHeadAttention", *parts, num_heads=2))
    packed = np.stack([x.reshape(2, 4, 2, 4) for x in parts], 3)
    check_node(MS + "MultiHeadAttention", packed, num_heads=2, expected=expected)
    check_node(MS + "MultiHeadAttention", parts[0], packed[:, :, :, 1:], num_heads=2, expected=expected)


def test_what_the_kernel_leaves_undefined_is_refused():
    cache = [sample(2, 2, 3, 4)] * 2
    check_refused("no outputs", MS + "MultiHeadAttention", *attending(4, 4), None, None, None, *cache, num_heads=2)
    check_refused("unidirectional is 2", MS + "MultiHeadAttention", *attending(4, 4), num_heads=2, unidirectional=2)
