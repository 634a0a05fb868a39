import numpy as np
import pytest

import span
from importers import from_tflite
from tests.support.matching import sample
from tests.support.tflite_building import apply, build, check, feed

X = sample(2, 3, 5, 7, low=-7, high=7)
RELUS = ["RELU", "RELU6", "RELU_N1_TO_1", "RELU_0_TO_1"]
ALONG_ROWS = ["LOG_SOFTMAX", "L2_NORMALIZATION"]


@pytest.mark.parametrize(
    "op_type", ["ABS", "COS", "ELU", "EXP", "HARD_SWISH", "LOGISTIC", "SIN", "TANH", *RELUS, *ALONG_ROWS]
)
def test_without_options(op_type):
    check(apply(op_type, feed(X)), kernels="optimized")


@pytest.mark.parametrize("op_type", ["LOG", "SQRT", "RSQRT"])
def test_of_positive_values(op_type):
    check(apply(op_type, feed(np.abs(X))))


def test_options():
    check(apply("LEAKY_RELU", feed(X), alpha=1.7))
    check([apply("GELU", feed(X), approximate=approximate) for approximate in (False, True)], tolerance=1e-6)


def test_local_response_normalization():
    # The reference kernel's window lacks its last element, unlike the optimised kernel's and TensorFlow's.
    check(apply("LOCAL_RESPONSE_NORMALIZATION", feed(X), radius=2, bias=1.5, alpha=0.3, beta=0.6), kernels="optimized")


@pytest.mark.parametrize("beta", [1.0, 0.3])
def test_softmax_is_over_the_last_axis(beta):
    check(apply("SOFTMAX", feed(sample(1, 2, 3)), beta=beta))


def test_l2_normalization_of_zeros():
    check(apply("L2_NORMALIZATION", feed(X * 1e-8)))


def test_a_fused_activation_that_kernels_ignore_is_refused():
    with pytest.raises(span.UnsupportedOpError, match="fused activation TANH"):
        from_tflite(build(apply("ADD", feed(X), X, fused_activation_function="TANH")))
