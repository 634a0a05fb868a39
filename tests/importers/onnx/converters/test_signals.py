import numpy as np
import pytest

from tests.support.matching import sample
from tests.support.onnx_models import (
    both_ways,
    check_node,
    floats,
    ints,
)


@pytest.mark.parametrize("parts", [1, 2])
@pytest.mark.parametrize("inverse", [0, 1])
@pytest.mark.parametrize("length", [None, np.int64(4), np.int64(9)])
def test_dft(parts, inverse, length):
    check_node("DFT", sample(2, 7, 3, parts), length, inverse=inverse, opset=17, static=[-1])


@both_ways
def test_one_sided_dft_along_a_negative_axis(given):
    check_node("DFT", sample(2, 7, 3, 1), None, given(np.int64(-3)), onesided=1, opset=20, static=[-1])


@both_ways
def test_stft(given):
    check_node("STFT", sample(2, 31, 1), given(np.int64(3)), sample(7), opset=17, static=[-1])
    check_node(
        "STFT", sample(1, 31, 2), given(np.int64(4)), None, given(np.int64(6)), onesided=0, opset=17, static=[-1]
    )


@pytest.mark.parametrize("op", ["HannWindow", "BlackmanWindow"])
def test_windows(op):
    check_node(op, np.int64(7), periodic=0)


def test_mel_weight_matrix():
    check_node("MelWeightMatrix", *ints(9, 64, 16000), *floats(60, 7600))
