import pytest

import span
from importers import from_onnx
from tests.support.matching import sample
from tests.support.onnx_models import Fixed, check_node, node_model


@pytest.mark.parametrize(
    "attrs",
    [
        {"pads": [1, 0, 2, 3], "strides": [2, 1], "dilations": [1, 2]},
        {"auto_pad": "SAME_UPPER", "strides": [2, 3]},
        {"auto_pad": "SAME_LOWER", "strides": [2, 1]},
        {"auto_pad": "VALID", "kernel_shape": [2, 3]},
    ],
)
def test_conv(attrs):
    check_node("Conv", sample(2, 4, 7, 9), Fixed(sample(6, 2, 2, 3)), sample(6), group=2, opset=9, **attrs)


@pytest.mark.parametrize(
    "attrs",
    [
        {"pads": [1, 0, 2, 1], "output_padding": [1, 2], "dilations": [2, 1]},
        {"auto_pad": "SAME_UPPER"},
        {"auto_pad": "SAME_LOWER"},
        {"auto_pad": "SAME_UPPER", "output_padding": [1, 1]},
        {"output_shape": [10, 19]},
        {"output_shape": [12, 21]},
        {"output_shape": [10, 19], "auto_pad": "SAME_UPPER"},
    ],
)
@pytest.mark.parametrize("opset", [9, 11])
def test_conv_transpose(attrs, opset):
    static = [2, 3] if "output_shape" in attrs else []
    operands = sample(2, 4, 5, 7), Fixed(sample(4, 3, 3, 2)), sample(6)
    check_node("ConvTranspose", *operands, group=2, strides=[2, 3], static=static, opset=opset, **attrs)


def test_a_kernel_shape_that_contradicts_the_weights():
    with pytest.raises(span.ConversionError, match="kernel_shape"):
        from_onnx(node_model("Conv", sample(1, 1, 5), sample(1, 1, 3), kernel_shape=[2])[0])
