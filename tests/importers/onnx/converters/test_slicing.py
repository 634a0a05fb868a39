import numpy as np
import pytest

from tests.support.matching import sample
from tests.support.onnx_models import (
    Fixed,
    both_ways,
    check_model,
    check_node,
    ints,
    parse,
)


@both_ways
@pytest.mark.parametrize(
    "bounds",
    [
        ([1, -4], [2**63 - 1, -1], [0, 2], [1, 2]),
        ([-1], [-(2**63)], [-1], [-2]),
        ([-100], [-200], [1], [-1]),
        ([100], [0], [1], [-1]),
        ([4], [2], [1], [1]),
    ],
)
def test_slice(given, bounds):
    check_node("Slice", sample(3, 5, 7), *(given(ints(*values)) for values in bounds))


def test_the_largest_end_runs_backwards_too():
    check_node("Slice", sample(3, 5), Fixed([-2]), Fixed([2**63 - 1]), Fixed([1]), Fixed([-1]))


def test_slice_by_attributes():
    check_node("Slice", sample(3, 5, 7), opset=9, starts=[1, -3], ends=[1000, -1])


def test_integer_division_with_a_remainder_as_a_bound():
    model = parse(
        """g (float[2, n] x) => (y) <int64[1] one = {1}, int64[1] two = {2}, int64[1] zero = {0}> {
            s = Shape(x)  n = Gather(s, one)  half = Div(n, two)  twice = Mul(half, two)  y = Slice(x, zero, twice, one)
        }"""
    )
    check_model(model, {"x": sample(2, 7)})
    assert check_model(model, {"x": sample(2, 7)}, shape={"x": (2, 7)}).outputs["y"].shape == (2, 6)


@both_ways
def test_split_by_lengths(given):
    check_node("Split", sample(3, 7), given(ints(2, 0, 5)), axis=-1, outputs=3)


def test_split_in_its_other_forms():
    check_node("Split", sample(7, 3), opset=11, split=[3, 4], outputs=2)
    check_node("Split", sample(3, 6), opset=13, axis=1, outputs=3)
    check_node("Split", sample(3, 7), axis=1, num_outputs=3, outputs=3)
    check_node("Split", sample(3, 7), opset=13)


@both_ways
@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
@pytest.mark.parametrize("pads", [(1, 2, 0, 3), (0, -2, 2, 3)])
def test_pad(given, mode, pads):
    check_node("Pad", sample(5, 7), given(ints(*pads)), given(np.float32(-1.5)), mode=mode, opset=19)


@both_ways
def test_pad_some_axes(given):
    check_node("Pad", sample(2, 3, 5), given(ints(1, 2, 3, 0)), None, given(ints(-1, 0)))


def test_pad_by_attributes():
    check_node("Pad", sample(3, 5), opset=10, pads=[1, 0, 0, 2], value=2.5)


@both_ways
def test_center_crop_pad(given):
    check_node("CenterCropPad", sample(8, 3, 4), given(ints(7, 5)), axes=[2, 0])
