import itertools

import numpy as np
import onnx
import pytest

import span
from importers import from_onnx
from span import ops
from tests.support.exporting import check_export, check_module, op_types
from tests.support.matching import assert_matches, sample
from tests.support.onnx_models import Fixed, floats, integers, node_model, run_in_onnxruntime

pytest.importorskip("onnxruntime")

PAIRS = list(itertools.product(["uint8", "int8"], repeat=2))


@pytest.mark.parametrize(("data", "filters"), PAIRS)
@pytest.mark.parametrize("window", [{"pads": [1, 0, 2, 1], "group": 2}, {"auto_pad": "SAME_UPPER", "strides": [2, 3]}])
@pytest.mark.parametrize("per_channel", [False, True])
def test_a_quantised_convolution_comes_back_as_itself(data, filters, window, per_channel):
    weight = Fixed(integers(80, 4 // window.get("group", 1), 3, 2, dtype=filters))
    encoding = (sample(80, low=0.005, high=0.01), np.zeros(80, filters)) if per_channel else (floats(0.01), 100)
    operands = [integers(2, 4, 9, 7, dtype=data), Fixed(floats(0.02)), Fixed(7, data), weight, Fixed(encoding[0])]
    operands += Fixed(encoding[1], filters), Fixed(floats(0.3)), Fixed(9, data), Fixed([500] * 80, "int32")
    model, inputs = node_model("QLinearConv", *operands, **window)
    mod = from_onnx(model)[0]
    assert op_types(check_module(mod, inputs)) == ["QLinearConv"]
    assert op_types(check_module(span.optimize(mod), inputs)) == ["QLinearConv"]


@pytest.mark.parametrize(("data", "filters"), PAIRS)
def test_a_quantised_product_keeps_its_scales(data, filters):
    scales = floats(0.02), sample(7, low=0.005, high=0.01), floats(0.9)
    operands = [integers(2, 3, 64, dtype=data), Fixed(scales[0]), Fixed(7, data), Fixed(integers(64, 7, dtype=filters))]
    operands += Fixed(scales[1]), Fixed(np.zeros(7, filters)), Fixed(scales[2]), Fixed(9, data)
    model, inputs = node_model("QLinearMatMul", *operands)
    graph = check_module(from_onnx(model)[0], inputs).graph
    [node], stored = graph.node, {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    assert_matches([stored[node.input[at]].reshape(-1) for at in (1, 4, 6)], scales, tolerance=0)


def test_zero_points_that_are_inputs():
    operands = integers(1, 2, 5, 4), integers(3, 2, 2, 2), np.uint8(200), np.uint8(3)
    model, inputs = node_model("ConvInteger", *operands, pads=[1, 1, 1, 1])
    mod = from_onnx(model)[0]
    assert op_types(check_module(mod, inputs)) == ["ConvInteger"]
    assert_matches(span.run(mod, inputs, target="onnxruntime"), run_in_onnxruntime(model, inputs))


@pytest.mark.parametrize(
    ("dtype", "count"), [("int8", 1), ("int16", 3), ("int32", 10), ("uint32", 10), ("int64", 36), ("uint64", 36)]
)
def test_wider_integers_are_exact_and_wrap(dtype, count):
    limits = np.iinfo(dtype)
    x, weight = (np.random.default_rng(0).integers(limits.min, limits.max, (2, 3, n), dtype, True) for n in (9, 4))
    x[0, 0, :2] = limits.min, limits.max
    assert check_export(lambda x, w: ops.conv(x, w, padding=[(2, -1)]), x, weight).count("ConvInteger") == count


def test_sixteen_bit_activations_take_two():
    weight = ops.cast(span.const(integers(4, 3, 3, 3, dtype="int8")), "int64")
    written = check_export(lambda x: ops.conv(ops.cast(x, "int64"), weight), integers(1, 3, 6, 5, dtype="int16"))
    assert written.count("ConvInteger") == 2


def test_a_sum_too_long_for_int32_is_a_product_of_int64():
    x = np.full((1, 40_000, 1), 255, "uint8")
    assert "MatMul" in check_export(lambda x: ops.conv(ops.cast(x, "int64"), ops.cast(x, "int64")), x)
