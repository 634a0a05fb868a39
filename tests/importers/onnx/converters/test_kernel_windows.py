import numpy as np
import pytest

from tests.support.matching import sample
from tests.support.onnx_models import (
    check_node,
    check_refused,
    integers,
)

MS = "com.microsoft::"


WINDOWS = [
    {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1},
    {"kernel_shape": [3, 3], "strides": [2, 2], "ceil_mode": 1, "pads": [1, 1, 1, 1]},
    {"kernel_shape": [3, 3], "strides": [2, 2], "auto_pad": "SAME_UPPER"},
    {"kernel_shape": [1, 1], "strides": [3, 4], "auto_pad": "SAME_UPPER"},
    {"kernel_shape": [1, 1], "strides": [6, 4], "auto_pad": "SAME_LOWER"},
]


@pytest.mark.parametrize("window", WINDOWS)
def test_pooling_at_the_edge(window):
    check_node(MS + "NhwcMaxPool", integers(1, 6, 8, 3), **window)
    operands = integers(1, 3, 6, 8), np.float32(0.1), np.uint8(3), np.float32(0.1037), np.uint8(5)
    for counted in (0, 1):
        check_node(MS + "QLinearAveragePool", *operands, count_include_pad=counted, **window)


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize("size", [(11, 12), (13, 14), (15, 16)])
def test_a_convolution_whose_stride_leaves_the_end_unread(mode, size):
    check_node(
        MS + "FusedConv", sample(1, 2, *size), sample(3, 2, 1, 2), strides=[8, 8], auto_pad=mode, activation="Tanh"
    )


def test_a_dilated_pooling_with_same_padding_is_refused():
    window = {"kernel_shape": [2, 2], "dilations": [2, 2], "auto_pad": "SAME_UPPER"}
    check_refused("dilation", MS + "NhwcMaxPool", integers(1, 6, 8, 3), **window)
