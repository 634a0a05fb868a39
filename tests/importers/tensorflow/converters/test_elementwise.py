import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import span
from importers import from_tensorflow
from tests.support.matching import sample
from tests.support.tensorflow_graphs import (
    check,
    check_both,
    tf,
    trace,
    v1,
)

raw = tf.raw_ops
X = sample(3, 5) * 3
EDGES = np.array([0.0, -0.0, 0.5, 1.5, 2.5, -2.5, np.inf, -np.inf, np.nan], "f")
INTS, DIVISORS = np.array([10, -10, 7, -7, 0], "i"), np.array([3, 3, -2, -2, 5], "i")
COMPLEX = (sample(3, 5) + 1j * sample(3, 5, seed=1)).astype("complex64")


def each(names, *keywords):
    """A function that applies every op in `names`, so that one trace serves them all."""
    return lambda *xs: [getattr(raw, name)(**dict(zip(keywords, xs, strict=True))) for name in names.split()]


def test_unary_ops_on_any_number():
    check(each("Abs Neg Sign Square Exp Expm1 Sin Cos Tan Sinh Cosh Tanh Asinh Atan Erf Erfc Sigmoid", "x"), X)
    check(each("Reciprocal Inv Ceil Floor Round Rint IsFinite IsInf IsNan", "x"), EDGES)
    check(each("Abs Neg Sign Square Invert", "x"), INTS)
    # The kernel of older releases gives zeros for integers.
    check(each("Round", "x"), INTS, expected=[INTS])


def test_unary_ops_on_their_domains():
    check(each("Log Log1p Sqrt Rsqrt Acosh", "x"), sample(3, 5, low=1, high=4))
    check(each("Asin Acos Atanh", "x"), sample(3, 5))


def test_activations():
    check(each("Relu Relu6 Elu Selu Softplus Softsign", "features"), X * 3)
    check(each("Softmax LogSoftmax", "logits"), sample(2, 3, 5) * 9)
    check(lambda x: [tf.nn.leaky_relu(x, 0.3), tf.nn.leaky_relu(x, 1.5), tf.nn.gelu(x), tf.nn.silu(x)], X)


def test_cross_entropies():
    check(lambda x, y: raw.SoftmaxCrossEntropyWithLogits(features=x, labels=y), X, np.abs(sample(3, 5, seed=1)))
    check(lambda x, y: raw.SparseSoftmaxCrossEntropyWithLogits(features=x, labels=y), X, [4, 0, 2])


def test_binary_ops():
    names = "Add AddV2 Sub Mul Div RealDiv FloorDiv FloorMod Mod TruncateMod Maximum Minimum SquaredDifference"
    comparisons = "Less LessEqual Greater GreaterEqual Equal NotEqual ApproximateEqual"
    check(each(f"{names} Atan2 TruncateDiv", "x", "y"), X, sample(5, seed=1))
    check(each(comparisons, "x", "y"), X.round(), sample(3, 5, seed=1).round())
    check(each("Pow", "x", "y"), np.abs(X), sample(5))
    check(each("LogicalAnd LogicalOr", "x", "y"), X > 0, sample(5) > 0)
    check(each("LogicalNot", "x"), X > 0)


def test_integer_division_has_each_ops_sign():
    check(each("Div TruncateDiv FloorDiv FloorMod Mod TruncateMod", "x", "y"), INTS, DIVISORS)


def test_floor_division_floors_the_rounded_quotient():
    check(each("FloorDiv", "x", "y"), np.float32([1.0, 6.0]), np.float32([0.1, 0.2]))


def test_bit_operations_clamp_their_shifts():
    check(
        each("BitwiseAnd BitwiseOr BitwiseXor LeftShift RightShift", "x", "y"), INTS + 1, np.int32([1, 40, -1, 3, 31])
    )


def test_ops_that_avoid_nan():
    x, y = np.float32([0, 0, 2, -3, 0]), np.float32([0, -1, 0, 4, 2])
    check(each("DivNoNan MulNoNan Xdivy Xlogy Xlog1py", "x", "y"), x, y)
    check(each("MulNoNan", "x", "y"), np.float32([np.inf]), np.float32([0]))


def test_shapes_that_cannot_broadcast_are_unequal_without_the_error():
    check(lambda x, y: [op(x=x, y=y, incompatible_shape_error=False) for op in (raw.Equal, raw.NotEqual)], X, X.T)


def test_sums_biases_and_clipping():
    check(lambda x: [tf.add_n([x, x * 2, -x * 5]), tf.math.accumulate_n([x, x])], X)
    check_both(lambda x, b: [tf.nn.bias_add(x, b), raw.BiasAddV1(value=x, bias=b)], sample(2, 3, 5), sample(5))
    check_both(lambda x, b: raw.BiasAdd(value=x, bias=b, data_format="NCHW"), sample(2, 3, 5, 7), sample(3))
    check(lambda x: raw.ClipByValue(t=x, clip_value_min=-1.0, clip_value_max=0.5), X)


def test_select_takes_rows_and_select_v2_broadcasts():
    x = sample(3, 3)
    check(lambda c, x: [v1.where(c, x, -x), tf.where(c, x, -x)], [True, False, False], x)


@pytest.mark.parametrize("dtype", ["int32", "int8", "bool", "float16", "bfloat16", "float64", "complex64"])
def test_cast(dtype):
    check(lambda x: raw.Cast(x=x, DstT=dtype), X.round(1) * 9)


def test_a_truncating_cast_is_refused():
    with pytest.raises(span.UnsupportedOpError, match="truncates"):
        from_tensorflow(trace(lambda x: raw.Cast(x=x, DstT=tf.bfloat16, Truncate=True), X))


def test_bitcast_between_widths():
    check(lambda x: [tf.bitcast(x, tf.int32), tf.bitcast(x, tf.uint8), tf.bitcast(x[:, :2], tf.int64)], X)


def test_complex_numbers():
    check(
        lambda z: [tf.math.real(z), tf.math.imag(z), tf.abs(z), tf.math.angle(z), tf.math.conj(z), tf.exp(z)], COMPLEX
    )
    check(lambda z: [tf.math.squared_difference(z, z[0]), tf.transpose(z, conjugate=True)], COMPLEX)
    check(tf.complex, X, sample(5))


@st.composite
def broadcastable(draw):
    shape = draw(st.lists(st.integers(0, 3), max_size=4))
    return [[draw(st.sampled_from([1, size])) for size in shape[draw(st.integers(0, len(shape))) :]] for _ in range(3)]


@settings(max_examples=30, deadline=None, derandomize=True, database=None)
@given(broadcastable(), st.booleans())
def test_broadcasting(shapes, dynamic):
    def function(x, y, z):
        common = tf.broadcast_dynamic_shape(tf.shape(x), tf.shape(y))
        return tf.where(x > 0, y, z) - x, tf.broadcast_to(x, common)

    check(function, *(sample(*shape, seed=seed) for seed, shape in enumerate(shapes)), dynamic=dynamic)


def test_special_functions():
    check(
        each("Lgamma Digamma Erfinv Ndtri BesselI0 BesselI0e BesselI1 BesselI1e", "x"),
        sample(3, 5, low=0.05, high=0.95),
    )
    check(
        lambda a, x: [tf.math.igamma(a, x), tf.math.igammac(a, x), tf.math.zeta(a + 1, x)],
        np.abs(X) + 0.1,
        sample(5, low=0.5),
    )
