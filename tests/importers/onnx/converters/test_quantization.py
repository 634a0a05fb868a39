import numpy as np
import onnx
import pytest

from tests.support.matching import sample
from tests.support.onnx_models import (
    Fixed,
    check_model,
    check_node,
    floats,
    integers,
    node_model,
)


def quantised(*shape, dtype="uint8", seed=0):
    """Values, their scale and their zero point."""
    zero_point = np.array(121 + seed if dtype == "uint8" else seed - 5, dtype)
    return integers(*shape, dtype=dtype, seed=seed), Fixed(0.02 + 0.01 * seed, "float32"), Fixed(zero_point)


def result(scale, dtype="uint8"):
    return Fixed(scale, "float32"), Fixed(100 if dtype == "uint8" else -7, dtype)


# Weights of seven bits: onnxruntime's uint8 by int8 products saturate on processors without VNNI.
def weights(*shape):
    return Fixed(integers(*shape, dtype="int8", low=-64, high=64))


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int16"])
def test_ties_go_to_even_and_the_rest_saturates(dtype):
    x = floats(-1e6, -0.75, -0.25, 0.25, 0.75, 1.25, 1e6)
    check_node("QuantizeLinear", x, floats(0.5), np.array([3], dtype), opset=21)


def test_per_axis_and_in_blocks():
    check_node("QuantizeLinear", sample(3, 5), sample(3, low=0.01, high=0.1), integers(3), axis=0)
    check_node("DequantizeLinear", integers(3, 5), sample(5), integers(5), axis=-1)
    check_node("DequantizeLinear", integers(3, 5), sample(3, 3), integers(3, 3), block_size=2, opset=21)
    check_node("DequantizeLinear", integers(3, 5, dtype="int32"), np.float32(0.1), opset=10)


@pytest.mark.parametrize("x", [sample(3, 7), sample(5, low=0.5), sample(5, low=-3, high=-1), floats(0, 0)])
def test_dynamic_quantize(x):
    check_node("DynamicQuantizeLinear", x, outputs=3)


def test_integer_products():
    check_node("MatMulInteger", integers(2, 3, 5), weights(5, 7), np.uint8(9), integers(7, dtype="int8"))
    check_node("ConvInteger", integers(2, 3, 5, 7), integers(4, 3, 2, 3), np.uint8(9), np.uint8(200), pads=[1, 0, 0, 2])


def test_qlinear_conv_with_a_scale_for_each_channel():
    filters = weights(6, 2, 3, 2), sample(6, low=0.01, high=0.03), np.zeros(6, "int8")
    bias = integers(6, dtype="int32", low=-999, high=999)
    check_node("QLinearConv", *quantised(2, 4, 5, 7), *filters, *result(0.1), bias, group=2, pads=[1, 1, 0, 1])


def test_qlinear_matmul():
    check_node("QLinearMatMul", *quantised(2, 3, 5), *quantised(5, 7, seed=1), *result(0.25))


@pytest.mark.parametrize("dtype", ["uint8", "int8"])
@pytest.mark.parametrize(
    ("op", "scale", "attrs"),
    [
        ("Sigmoid", 0.01, {}),
        ("LeakyRelu", 0.03, {"alpha": 0.3}),
        ("GlobalAveragePool", 0.01, {"channels_last": 1}),
        ("AveragePool", 0.013, {"kernel_shape": [2, 3], "pads": [1, 0, 0, 1]}),
        ("Softmax", 1 / 256, {"opset": 18, "axis": 1}),
    ],
)
def test_a_float_operator_between_quantised_ends(op, scale, attrs, dtype):
    model, inputs = node_model(
        f"com.microsoft::QLinear{op}", *quantised(2, 3, 5, 7, dtype=dtype), *result(scale, dtype), **attrs
    )
    if "opset" in attrs:
        model.graph.node[0].attribute.append(onnx.helper.make_attribute("opset", attrs["opset"]))
    check_model(model, inputs, steps=1)


@pytest.mark.parametrize("op", ["QLinearAdd", "QLinearMul"])
def test_binary_operators(op):
    check_node(f"com.microsoft::{op}", *quantised(3, 5), *quantised(5, seed=1), *result(0.07), steps=1)


def test_concat_and_where():
    a, b = quantised(3, 5), quantised(3, 5, seed=1)
    check_node("com.microsoft::QLinearConcat", *result(0.037), *a, *b, axis=1)
    check_node("com.microsoft::QLinearWhere", sample(3, 5) > 0, *a, *b, *result(0.037))


@pytest.mark.parametrize("output", [(), result(0.1)])
def test_qgemm(output):
    b = weights(7, 5), sample(7, low=0.01, high=0.03), np.zeros(7, "int8")
    bias = integers(7, dtype="int32", low=-999, high=999)
    check_node("com.microsoft::QGemm", *quantised(3, 5), *b, bias, *output, transB=1, alpha=0.5)


def test_products_with_a_float_result():
    b, scales, zeros, bias = weights(5, 7), sample(7, low=0.01), integers(7, dtype="int8", low=-9, high=9), sample(7)
    check_node("com.microsoft::DynamicQuantizeMatMul", sample(2, 3, 5), b, scales, zeros, bias)
    check_node("com.microsoft::MatMulIntegerToFloat", integers(3, 5), b, floats(0.1), scales, np.uint8(7), zeros, bias)


def test_qgemm_with_a_scale_but_no_zero_point_gives_floats():
    check_node("com.microsoft::QGemm", *quantised(3, 5), *quantised(5, 7, seed=1), None, np.float32(0.5))


@pytest.mark.parametrize("scale", [0.007, 0.3])
def test_softmax_counts_whole_steps(scale):
    model, inputs = node_model("com.microsoft::QLinearSoftmax", *quantised(20, 4), np.float32(scale), np.uint8(10))
    model.graph.node[0].attribute.append(onnx.helper.make_attribute("opset", 18))
    check_model(model, inputs)


@pytest.mark.parametrize("op", ["QuantizeLinear", "com.microsoft::QuantizeLinear"])
def test_float16_is_divided_in_float32_before_the_opset_that_says_otherwise(op):
    check_node(op, sample(999, dtype="float16", low=-9, high=9), np.float16(0.0713), np.uint8(128), opset=21)
