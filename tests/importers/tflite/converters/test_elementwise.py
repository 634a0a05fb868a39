import numpy as np
import pytest

import span
from importers import from_tflite
from tests.support.importing import import_checked, op_names
from tests.support.matching import sample
from tests.support.tflite_building import apply, build, check, feed

X, Y = sample(2, 3, 5, low=-7, high=7), sample(3, 1, low=-3, high=3)
WHOLE, DIVISORS = np.int32([[10, -10, 7, -7, 0], [1, 2, -3, 4, 9]]), np.int32([3, 3, -2, -2, 5])
TIES = np.float32([-2.5, -1.5, -0.5, 0, 0.5, 1.5, 2.5, 2.4])
COMPARISONS = ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]


@pytest.mark.parametrize("op_type", ["CEIL", "FLOOR", "ROUND", "NEG", "SIGN", "SQUARE"])
def test_unary(op_type):
    check(apply(op_type, feed(TIES)), kernels="optimized")


@pytest.mark.parametrize("op_type", ["ADD", "SUB", "MUL", "DIV"])
@pytest.mark.parametrize("activation", ["NONE", "RELU", "RELU6", "RELU_N1_TO_1"])
@pytest.mark.parametrize("operands", [(X, Y), (WHOLE, DIVISORS)], ids=["float", "int"])
def test_arithmetic_with_a_fused_activation(op_type, activation, operands):
    check(apply(op_type, *map(feed, operands), fused_activation_function=activation))


@pytest.mark.parametrize("op_type", ["FLOOR_DIV", "FLOOR_MOD", "MAXIMUM", "MINIMUM", "SQUARED_DIFFERENCE"])
@pytest.mark.parametrize("operands", [(X, Y), (WHOLE, DIVISORS)], ids=["float", "int"])
def test_binary(op_type, operands):
    check(apply(op_type, *map(feed, operands)))


def test_other_arithmetic():
    check(apply("POW", feed(np.abs(X)), feed(Y)))
    check(apply("POW", feed(WHOLE), feed(np.abs(DIVISORS))))
    check(apply("ATAN2", feed(X), feed(X[::-1].copy())), kernels="optimized")
    check(apply("PRELU", feed(X), Y))
    check(apply("ADD_N", feed(X), feed(X * 2), X - 1))


def test_bits():
    check(apply("BITWISE_XOR", feed(WHOLE), feed(DIVISORS)), kernels="optimized")
    check(apply("RIGHT_SHIFT", feed(WHOLE * 1000), np.int32([0, 1, 5, 31, 3])), kernels="optimized")


@pytest.mark.parametrize(("old", "new"), [("float32", "uint32"), ("uint32", "int16"), ("int16", "uint32")])
def test_bitcast(old, new):
    check(apply("BITCAST", feed((sample(3, 2) * 30000).astype("int32").astype(old)), out=new), kernels="optimized")


@pytest.mark.parametrize("op_type", COMPARISONS)
def test_comparisons(op_type):
    check(apply(op_type, feed(np.round(X)), feed(np.round(Y)), out="bool"))


def test_logic():
    a, b = feed(X > 0), feed(Y > 0)
    check([apply("LOGICAL_AND", a, b), apply("LOGICAL_OR", a, apply("LOGICAL_NOT", b))])


def test_select_takes_rows_and_select_v2_broadcasts():
    square = sample(3, 3)
    condition = feed(np.array([True, False, True]))
    check([apply(op_type, condition, feed(square), -square, out="float32") for op_type in ("SELECT", "SELECT_V2")])


@pytest.mark.parametrize("dtype", ["int32", "int64", "bool", "int16", "complex64", "float16"])
def test_cast(dtype):
    check(apply("CAST", apply("CAST", feed(X), out=dtype), out="float32"))


def test_bucketize_puts_a_boundary_in_the_upper_bucket():
    check(apply("BUCKETIZE", feed(TIES), out="int32", boundaries=[-1.5, 0.0, 2.45]))


@pytest.mark.parametrize("lengths", [[4, 8], [2, 4], [1, 8]])
def test_rfft2d_pads_and_crops(lengths):
    spectrum = apply("RFFT2D", feed(X), lengths, out="complex64")
    check([spectrum, *(apply(op_type, spectrum, out="float32") for op_type in ("REAL", "IMAG", "COMPLEX_ABS"))])


@pytest.mark.parametrize(("op_type", "mean", "deviation"), [("UNIFORM", 0.5, 12**-0.5), ("STANDARD_NORMAL", 0, 1)])
def test_random_numbers_have_their_distribution(op_type, mean, deviation):
    content = build(apply(f"RANDOM_{op_type}", [300, 101], out="float32", seed=7))
    mod, _ = import_checked(lambda **options: from_tflite(content, **options))
    (values,) = span.run(mod, [])
    assert values.shape == (300, 101) and np.allclose([values.mean(), values.std()], [mean, deviation], atol=0.05)


def test_multinomial_follows_the_logits():
    chances = np.float32([[0.1, 0.6, 0.3], [0.8, 0.15, 0.05]])
    mod, _ = from_tflite(build(apply("MULTINOMIAL", feed(chances), 20000, out="int64")))
    (drawn,) = span.run(mod, [np.log(chances) + 2])
    assert drawn.dtype == np.int64 and np.allclose([np.bincount(row) / 20000 for row in drawn], chances, atol=0.03)


def test_a_plain_operator_is_one_op():
    assert op_names(check(apply("ADD", feed(X), Y))) == ["add"]
