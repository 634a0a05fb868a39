import pytest

from tests.support.matching import sample
from tests.support.onnx_models import (
    check_node,
    integers,
    ints,
)

MS = "com.microsoft::"


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(interleaved):
    tables = sample(9, 2), sample(9, 2, seed=1)
    check_node(MS + "RotaryEmbedding", sample(2, 5, 12), ints(3), *tables, interleaved=interleaved)
    positions = integers(2, 5, dtype="int64", low=0, high=9)
    attrs = {"interleaved": interleaved, "rotary_embedding_dim": 4, "num_heads": 3}
    check_node(MS + "RotaryEmbedding", sample(2, 3, 5, 6), positions, *tables, **attrs)


def test_tables_that_are_wider_than_the_part_that_turns():
    operands = sample(2, 5, 24), ints(3), sample(9, 4), sample(9, 4, seed=1)
    check_node(MS + "RotaryEmbedding", *operands, num_heads=3, rotary_embedding_dim=4)
