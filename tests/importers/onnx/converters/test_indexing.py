import numpy as np
import pytest

from tests.support.matching import sample
from tests.support.onnx_models import (
    both_ways,
    check_model,
    check_node,
    floats,
    ints,
    parse,
)


def test_gathers_with_negative_indices():
    check_node("Gather", sample(3, 5, 2), ints([-1, 0, 2]), axis=1)
    check_node("GatherElements", sample(3, 5), ints([-1, 0], [4, 2]), axis=1)
    check_node("GatherND", sample(2, 5, 3), ints([[-1]], [[2]]), batch_dims=1)


@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
def test_scatters_combine_repeated_positions(reduction):
    check_node("ScatterElements", sample(3, 5), ints([1, 1, -1]), sample(1, 3), axis=1, reduction=reduction)
    check_node("ScatterND", sample(3, 5), ints([2], [-1]), sample(2, 5), reduction=reduction)


def test_the_old_scatter():
    check_node("Scatter", sample(3, 5), ints([2, 0]), sample(1, 2), opset=9)


@both_ways
def test_one_hot(given):
    check_node("OneHot", ints([0, -1, 7], [2, -9, 3]), given(np.int64(5)), floats(-2, 3), axis=1)


def test_reverse_sequence():
    check_node("ReverseSequence", sample(3, 5, 2), ints(5, 1, 3), batch_axis=0, time_axis=1)


@pytest.mark.parametrize("x", [floats([0, 2, 0], [-1, 0, 3]), np.zeros((2, 3), "int32"), np.array([True, False, True])])
def test_nonzero(x):
    assert str(check_node("NonZero", x).outputs["out0"].shape[1]) == "?"


@pytest.mark.parametrize("attrs", [{}, {"axis": -1}])
def test_compress_and_unique(attrs):
    x = floats([3, 1, 3, 2, 1], [0, 5, 0, 2, 5])
    check_node("Compress", x, np.array([True, False, True]), **attrs)
    check_node("Unique", x, outputs=4, sorted=0, **attrs)
    check_node("Unique", x, outputs=4, **attrs)


@both_ways
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_with_ties(given, largest):
    check_node(
        "TopK", floats([1, 3], [3, 3], [1, -2], [0, 3], [3, 0]), given(ints(3)), axis=0, largest=largest, outputs=2
    )


def test_top_k_by_attribute():
    check_node("TopK", sample(3, 7), opset=9, k=2, outputs=2)


@pytest.mark.parametrize("bounds", [ints(10, -3, -4), ints(3, 1, 1), floats(0.5, 2.1, 0.3)])
def test_range(bounds):
    check_node("Range", *bounds)


def test_the_number_of_coordinates_follows_from_the_ranks():
    model = parse(
        """g (float[3, 5] x, int64[n, k] at) => (float[?, 5] rows, y) {
            rows = GatherND(x, at)  negated = Neg(rows)  y = ScatterND(x, at, negated)
        }"""
    )
    check_model(model, {"x": sample(3, 5), "at": ints([2], [0])})
