import numpy as np
import onnx
import pytest

from tests.support.importing import op_names
from tests.support.matching import sample
from tests.support.onnx_models import (
    check_node,
    floats,
    integers,
    ints,
)

MS = "com.microsoft::"
MASKS = [
    None,
    np.array([5, 3], "int32"),
    np.array([5, 4, 1, 0], "int32"),
    np.array([[1, 1, 0, 1, 1], [1, 0, 1, 1, 0]], "int32"),
]


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize("mask", [None, sample(3, 5), sample(2, 1, 3, 5) > -0.7])
def test_plain_attention_is_one_op(causal, mask):
    operands = sample(2, 3, 16), sample(2, 5, 8), sample(2, 5, 6), mask
    mod = check_node("Attention", *operands, q_num_heads=4, kv_num_heads=2, is_causal=causal, opset=23)
    assert op_names(mod).count("attention") == 1


def test_attention_with_a_cache_follows_the_standards_definition():
    operands = sample(2, 4, 3, 6), sample(2, 2, 3, 6), sample(2, 2, 3, 5), None, sample(2, 2, 7, 6), sample(2, 2, 7, 5)
    check_node("Attention", *operands, softcap=0.5, outputs=3, opset=23)


def test_rotary_embedding_of_the_standard():
    operands = sample(2, 3, 5, 8), sample(9, 2), sample(9, 2, seed=1), integers(2, 5, dtype="int64", low=0, high=9)
    check_node("RotaryEmbedding", *operands, rotary_embedding_dim=4, interleaved=1, opset=23)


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


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(interleaved):
    tables = sample(9, 2), sample(9, 2, seed=1)
    check_node(MS + "RotaryEmbedding", sample(2, 5, 12), ints(3), *tables, interleaved=interleaved)
    positions = integers(2, 5, dtype="int64", low=0, high=9)
    attrs = {"interleaved": interleaved, "rotary_embedding_dim": 4, "num_heads": 3}
    check_node(MS + "RotaryEmbedding", sample(2, 3, 5, 6), positions, *tables, **attrs)


def grouped(batch, length, past, last_positions, total):
    new = sample(batch, length, 64), sample(batch, length, 32), sample(batch, length, 32, seed=1)
    cache = [sample(batch, 2, past, 16, seed=seed) for seed in range(2)]
    return [*new, *cache, np.array(last_positions, "int32"), np.int32(total), sample(11, 8), sample(11, 8, seed=1)]


@pytest.mark.parametrize(
    "sizes", [(2, 3, 0, [2, 2], 3), (2, 1, 5, [5, 3], 6), (1, 3, 4, [6], 7)], ids=["prompt", "step", "more"]
)
@pytest.mark.parametrize(
    "attrs",
    [{}, {"rotary_interleaved": 1, "scale": 0.4}, {"local_window_size": 2}, {"softcap": 0.5}, {"smooth_softmax": 1}],
)
def test_group_query_attention(sizes, attrs):
    check_node(
        MS + "GroupQueryAttention", *grouped(*sizes), num_heads=4, kv_num_heads=2, do_rotary=1, outputs=3, **attrs
    )


def test_group_query_attention_with_packed_inputs_a_bias_and_sinks():
    query, key, value, *rest = grouped(1, 3, 4, [6], 7)
    operands = np.concatenate([query, key, value], 2), None, None, *rest, None, sample(1, 4, 3, 7), sample(4)
    check_node(MS + "GroupQueryAttention", *operands, num_heads=4, kv_num_heads=2, do_rotary=1, outputs=3)


@pytest.mark.skipif(onnx.defs.onnx_opset_version() < 29, reason="this onnx may have no windows in Attention")
def test_a_window_of_nothing_but_the_query_itself():
    query, key, value = (sample(1, 2, 5, 3, seed=seed) for seed in range(3))
    check_node("Attention", query, key, value, left_window_size=0, right_window_size=0, opset=25, expected=[value])
