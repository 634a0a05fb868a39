import onnx
import pytest

from tests.support.importing import op_names
from tests.support.matching import sample
from tests.support.onnx_models import (
    check_node,
    integers,
)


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


@pytest.mark.skipif(onnx.defs.onnx_opset_version() < 29, reason="this onnx may have no windows in Attention")
def test_a_window_of_nothing_but_the_query_itself():
    query, key, value = (sample(1, 2, 5, 3, seed=seed) for seed in range(3))
    check_node("Attention", query, key, value, left_window_size=0, right_window_size=0, opset=25, expected=[value])
