import numpy as np
import pytest

import span
from span import ops
from span.debug.tracing.memo import Memo
from span.debug.tracing.tracer import ExactTracer

X = np.random.default_rng(0).normal(size=(512, 256)).astype("float32")
WEIGHT = np.random.default_rng(1).normal(size=(256, 256)).astype("float32")


def results(*runs):
    """What each function gives on its input, when all are traced with one memo."""
    memo, found = Memo(), []
    for function, x in runs:
        trace = ExactTracer(span.Module.from_expr(function(span.var("x", x.shape))), ()).trace([{"x": x}], memo)
        found += map(trace.value, trace.outputs[0].values())
    return found


def layer(weight, axis=1):
    return lambda x: ops.softmax(ops.matmul(x, span.const(weight)), axis=axis)


def test_the_same_work_on_equal_weights_is_done_once():
    first, second = results((layer(WEIGHT), X), (layer(WEIGHT.copy("F")), X.copy()))
    assert second is first


def changed(array):
    other = array.copy()
    other[3, 5] += 1
    return other


@pytest.mark.parametrize(
    "run",
    [(layer(changed(WEIGHT)), X), (layer(WEIGHT), changed(X)), (layer(WEIGHT, axis=0), X)],
    ids=["weight", "input", "attribute"],
)
def test_one_other_element_or_attribute_is_computed_afresh(run):
    first, second = results((layer(WEIGHT), X), run)
    [alone] = results(run)
    np.testing.assert_array_equal(second, alone)
    assert not np.array_equal(first, second)


def test_zeros_of_two_signs_are_not_the_same_operand():
    positive, negative = X.copy(), X.copy()
    positive[3, 5], negative[3, 5] = 0.0, -0.0
    with np.errstate(divide="ignore"):
        first, second = results((lambda x: 1 / x, positive), (lambda x: 1 / x, negative))
    assert (first[3, 5], second[3, 5]) == (np.inf, -np.inf)
