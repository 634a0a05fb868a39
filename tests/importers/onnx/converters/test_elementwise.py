import numpy as np
import pytest

import span
from tests.support.importing import op_names
from tests.support.matching import sample
from tests.support.onnx_models import (
    check_model,
    check_node,
    floats,
    ints,
    parse,
)


@pytest.mark.parametrize("op", ["Add", "Sub", "Mul", "Div", "Pow", "Max", "Min", "Mean", "Sum", "Less", "Greater"])
def test_binary_operators_broadcast_both_ways(op):
    check_node(op, sample(3, 1, 5, low=0.5), sample(7, 1), opset=8)


@pytest.mark.parametrize("op", ["Div", "Mod"])
def test_integer_division_with_every_sign(op):
    check_node(op, ints(10, -10, 7, -7), ints(3, 3, -2, -2))


def test_fmod_has_the_sign_of_the_dividend():
    check_node("Mod", floats(5.5, -5.5, 5.5), floats(2, 2, -2), fmod=1)


def test_before_opset_7_the_second_operand_is_aligned_at_an_axis():
    a, b = sample(2, 3, 5, 3), sample(3)
    check_node("Sub", a, b, opset=6, broadcast=1, axis=1, expected=[a - b[:, None, None]])


@pytest.mark.parametrize(("base", "exponent"), [("int32", "float32"), ("float32", "int64"), ("float32", "float64")])
def test_pow_keeps_the_dtype_of_its_base(base, exponent):
    check_node("Pow", np.array([2, 3, 9], base), np.array([3.5, 2, 0.5]).astype(exponent))


@pytest.mark.parametrize(
    ("op", "attrs"),
    [
        ("Elu", {"alpha": 0.7}),
        ("Selu", {"alpha": 1.2, "gamma": 0.9}),
        ("Celu", {"alpha": 0.4}),
        ("LeakyRelu", {"alpha": 1.5}),
        ("ThresholdedRelu", {"alpha": 0.3}),
        ("HardSigmoid", {"alpha": 0.9, "beta": 0.3}),
        ("Shrink", {"bias": 0.2, "lambd": 0.4}),
        ("Softsign", {}),
        ("Softplus", {}),
        ("Mish", {}),
        ("HardSwish", {}),
    ],
)
def test_activations(op, attrs):
    check_node(op, sample(3, 7, low=-5, high=5), **attrs)


@pytest.mark.parametrize("op", ["Softmax", "LogSoftmax", "Hardmax"])
@pytest.mark.parametrize(
    ("opset", "attrs"), [(11, {}), (11, {"axis": -2}), (11, {"axis": 0}), (13, {}), (13, {"axis": 1})]
)
def test_softmax_takes_trailing_axes_together_before_opset_13(op, opset, attrs):
    check_node(op, sample(2, 3, 5, 7), opset=opset, **attrs)


def test_clip_in_each_form():
    x = sample(3, 5)
    check_node("Clip", x, opset=9, min=-0.2)
    check_node("Clip", x, None, np.float32(0.1))
    check_node("Clip", x, np.float32(0.5), np.float32(-0.5))


def test_prelu_is_per_channel_before_opset_7():
    x, slope = sample(2, 3, 5, 3), sample(3)
    check_node("PRelu", x, slope, opset=6, expected=[np.where(x < 0, x * slope[:, None, None], x)])
    check_node("PRelu", x, slope, opset=9)


def test_a_spelled_out_log_softmax_keeps_tiny_log_probabilities():
    model = parse(
        """g (float[2, 3] x) => (y) {
            top = ReduceMax <axes = [1]> (x)  shifted = Sub(x, top)  e = Exp(shifted)
            [sum] total = ReduceSum <axes = [1]> (e)  normaliser = Log(total)  y = Sub(shifted, normaliser)
        }""",
        opset=11,
    )
    x = floats([0, -18, -18], [1, 2, 2])
    mod = check_model(model, {"x": x})
    np.testing.assert_allclose(span.run(mod, [x])[0][0, 0], -2 * np.exp(-18), rtol=1e-5)
    assert op_names(mod.find("sum")) == ["reduce_sum"]
