"""The quantised composites against the real arithmetic that they stand for. The importer's tests pin the last bit."""

import math
from fractions import Fraction

import numpy as np
import pytest

import span
from span.ops import quantized as q
from span.ops.quantized import fixed_point, fixed_point_functions
from tests.support.matching import assert_matches, sample
from tests.support.op_checks import check_op

IN, OTHER, OUT = (0.02, -7), (0.013, 11), (0.05, 3)
X = sample(2, 7, 5, 4, dtype="int8", low=-128, high=128)
WEIGHT, SCALES = sample(3, 4, 3, 2, dtype="int8", low=-127, high=128), np.float32([0.001, 0.002, 0.0015])
BIAS = np.int32([900, -4000, 70])
BINARY = ["add", "subtract", "multiply", "divide", "prelu", "squared_difference"]
FUNCTIONS = ["abs", "elu", "exp", "gelu", "gelu_tanh", "hard_swish", "identity", "leaky_relu", "sigmoid", "tanh"]
OF_ONE = {"input": IN, "output": OUT}

CALLS = {
    "requantize": lambda x: q.requantize(x, input=IN, output=(0.031, 100), dtype="uint8"),
    "conv": lambda x: q.quantized_conv(x, WEIGHT, SCALES, BIAS, padding="same", bounds=(3, 40), **OF_ONE),
    "conv_transpose": lambda x: q.quantized_conv_transpose(x, WEIGHT.swapaxes(0, 1), SCALES, BIAS, strides=2, **OF_ONE),
    "linear": lambda x: q.quantized_linear(x, WEIGHT[:, :, 0, 0], SCALES[0], weight_zero_point=5, **OF_ONE),
    "matmul": lambda x: q.quantized_matmul(x, x.mT, left=IN, right=OTHER, output=OUT),
    "avg_pool": lambda x: q.quantized_avg_pool(x, window=(3, 2), padding="same", input=IN),
    "mean": lambda x: q.quantized_mean(x, axes=[1, 2], **OF_ONE),
    "sum": lambda x: q.quantized_sum(x, axes=[-1], keepdims=True, **OF_ONE),
    "resize": lambda x: q.quantized_resize(
        span.ops.cast(x, "uint8"), np.int64([9, 4]), coordinates="half_pixel", input=(1, 9)
    ),
    "softmax": lambda x: q.quantized_softmax(x, beta=0.7, input=IN, output=(1 / 256, -128)),
    "log_softmax": lambda x: q.quantized_log_softmax(x, input=IN, output=(1 / 16, 127)),
    "l2_normalize": lambda x: q.quantized_l2_normalize(x, input=IN, output=(1 / 128, 0)),
    **{
        name: lambda x, name=name: getattr(q, f"quantized_{name}")(
            x, np.int8([90, -60, 3, 40]), left=IN, right=OTHER, output=OUT
        )
        for name in BINARY
    },
    **{name: lambda x, name=name: q.quantized_activation(x, function=name, alpha=0.2, **OF_ONE) for name in FUNCTIONS},
}


def run(expr, value):
    return span.run(span.Module.from_expr(expr), [value])[0]


@pytest.mark.parametrize("name", CALLS)
def test_the_two_lowerings_are_within_a_step(name):
    call = CALLS[name](span.var("x", ["n", "h", 5, 4], "int8"))
    exact = run(call, X)
    assert_matches(exact, run(q.qdq_form(call), X), steps=1)
    assert len(np.unique(exact)) > 3


@pytest.mark.parametrize("name", CALLS)
def test_a_call_survives_printing(name):
    mod = span.Module.from_expr(CALLS[name](span.var("x", X.shape, "int8")))
    assert span.structural_equal(span.parse(str(mod), mod.params), mod)


def test_there_is_no_qdq_form_of_other_ops_or_of_wide_results():
    x = span.var("x", (3,), "int16")
    assert q.qdq_form(x + x) is None
    assert q.qdq_form(q.requantize(x, dtype="int32", **OF_ONE)) is None
    assert q.qdq_form(q.quantized_activation(x, function="exp", input=(1e-4, 0), output=(1e-3, 0))) is None


@pytest.mark.parametrize(
    ("rounding", "expected"),
    [
        ("twice", [-2, -1, -1, 0, 1, 1, 2, 2]),
        ("short", [-1, -1, 0, 0, 0, 1, 1, 2]),
        ("away", [-2, -1, -1, 0, 0, 1, 1, 2]),
    ],
)
def test_rounding_of_quarters(rounding, expected):
    check_op(
        lambda x: q.requantize(x, input=(0.25, 0), output=(1, 0), dtype="int8", rounding=rounding),
        [np.int32([-6, -5, -2, -1, 1, 2, 5, 6])],
        np.int8(expected),
    )


@pytest.mark.parametrize("factor", [1.0, 0.3, 1 - 2**-40, 5e-7, 1234.5])
def test_a_split_multiplier_is_the_nearest_with_31_bits(factor):
    fraction, exponent = map(int, fixed_point.split_multiplier(factor))
    assert 2**30 <= fraction < 2**31
    assert abs(fraction - Fraction(factor) * Fraction(2) ** (31 - exponent)) <= Fraction(1, 2)


def test_fixed_point_functions_are_near_the_real_ones():
    def values(function, arguments):
        return fixed_point.tabulate(function, arguments)

    whole, q3 = np.unique(np.geomspace(2, 2**31 - 1, 500).astype(np.int64)), np.arange(-32768, 32768, 7)
    exponential = values(lambda x: fixed_point_functions.exp_of_negative(-x, 5), whole) / 2**31
    np.testing.assert_allclose(exponential, np.exp(-whole / 2**26), atol=1e-6)
    fraction, exponent = (values(lambda x, at=at: fixed_point_functions.inverse_sqrt(x)[at], whole) for at in (0, 1))
    np.testing.assert_allclose(fraction * 2.0 ** (exponent - 31), whole**-0.5, rtol=1e-5)
    sums = whole[whole >= 2**19]
    np.testing.assert_allclose(values(fixed_point_functions.log_of_sum, sums) / 2**26, np.log(sums / 2**19), atol=1e-6)
    tanh = values(lambda x: fixed_point_functions.tanh(x, 3, 16), q3) / 2**15
    np.testing.assert_allclose(tanh, np.tanh(q3 / 2**12), atol=5e-4)


@pytest.mark.parametrize(
    ("bits", "signed", "shape", "expected"),
    [(4, True, (3,), [-2, 7, 1]), (4, False, (2, 2), [14, 7, 1, 8]), (2, True, (7,), [-2, -1, -1, 1, 1, 0, 0])],
)
def test_unpack_bits(bits, signed, shape, expected):
    unpacked = np.array(expected, "int8" if signed else "uint8").reshape(shape)
    check_op(lambda x: q.unpack_bits(x, shape=shape, bits=bits, signed=signed), [np.uint8([0x7E, 0x81])], unpacked)


def test_dynamic_fake_quantize_scales_each_row():
    rows = np.float32([[-127, 0.4, 1.6], [0, 0, 0], [2.54, -0.031, 0.5]])
    expected = np.float32([[-127, 0, 2], [0, 0, 0], [2.54, -0.04, 0.5]])
    check_op(lambda x: q.dynamic_fake_quantize(x, axes=[1], symmetric=True), [rows], expected, 1e-6)
    rows, expected = np.float32([[-5, 250, 1.4], [0, 0, 0]]), np.float32([[-5, 250, 1], [0, 0, 0]])
    check_op(lambda x: q.dynamic_fake_quantize(x, axes=[1], symmetric=False), [rows], expected, 1e-6)


@pytest.mark.parametrize("scale", [0, -1, math.nan, math.inf])
def test_a_scale_must_be_positive_and_finite(scale):
    with pytest.raises(span.TypeCheckError, match="positive and finite"):
        q.requantize(span.var("x", (3,), "int8"), input=(scale, 0), output=OUT, dtype="int8")
