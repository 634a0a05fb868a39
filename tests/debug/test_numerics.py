import numpy as np
import pytest

import span
from span import ops
from tests.support.debugging import conv_net, given, module, node, weight

X = np.array([-2.0, 0.0, 3.0, 12.0], np.float32)


def findings(*layers, dtype=None, x=X):
    """What is found in a chain of nodes n0, n1, ..."""
    value = given("x", x.shape)
    for number, layer in enumerate(layers):
        value = node(f"n{number}", layer(value))
    return span.check_numerics(module(value), [x], dtype).findings


def places(found):
    return [(finding.kind, finding.span.source_name) for finding in found]


def test_a_sound_model_has_no_findings():
    for dtype in (None, "float16", "bfloat16"):
        report = span.check_numerics(conv_net(), dtype=dtype)
        assert report.ok and report.first is None and report.checked == 9


def test_only_the_place_that_makes_a_nan_is_listed():
    [finding] = findings(ops.negative, ops.sqrt, ops.exp)
    assert places([finding]) == [("nan", "n1")]
    assert finding.operands[0][:2] == (-12, 2) and finding.result.nans == 2


def test_an_inf_comes_before_the_nan_that_it_causes():
    assert places(findings(lambda x: 1.0 / x, lambda x: x - x)) == [("inf", "n0"), ("nan", "n1")]


def test_bad_inputs_and_weights_are_named():
    assert places(findings(ops.exp, x=np.array([np.nan], np.float32))) == [("nan", "x")]
    for kind, bad in (("nan", np.nan), ("inf", np.inf)):
        [finding] = findings(lambda x, bad=bad: x + weight("bias", [1, 2, bad, 4]), ops.tanh)
        assert places([finding]) == [(kind, "n0")] and finding.operands[1].name == "bias"


def test_infinities_on_purpose_are_no_finding():
    def masked(x):
        return ops.where(ops.less(x, 0), -np.inf, x)

    assert not findings(lambda x: x * 100.0, ops.sigmoid)
    assert not findings(masked, lambda x: x * 2.0, lambda x: ops.softmax(x, axis=0))
    assert not findings(lambda x: ops.where(ops.greater(x, 0), ops.log(x), 0.0))
    assert places(findings(masked, ops.negative)) == [("inf", "n0")]


def test_overflow_depends_on_the_dtype():
    layers = ops.exp, lambda x: x + 1.0, ops.log
    assert places(findings(*layers, dtype="float16")) == [("overflow", "n0")]
    assert not findings(*layers, dtype="bfloat16") and not findings(*layers)


def test_underflow_of_a_tensor_a_constant_and_a_divisor():
    assert places(findings(lambda x: x * 1e-6, ops.negative, dtype="float16")) == [("underflow", "n0")]
    [finding] = findings(lambda x: x * x + 1e-12, dtype="float16")
    assert "zero in float16" in finding.message
    assert places(findings(lambda x: ops.exp(x * -2.0), ops.log, dtype="float16")) == [("underflow", "n1")]


def test_a_loop_s_finding_is_listed_once():
    def loop(x):
        steps = ops.while_loop(
            lambda i, _: ops.less(i, 3), lambda i, y: [i + 1, y + node("root", ops.sqrt(x))], [span.const(0), x]
        )
        return steps[1]

    assert places(findings(loop)) == [("nan", "root")]


@pytest.mark.parametrize("dtype", ["int8", "halve"])
def test_the_dtype_must_be_a_float(dtype):
    with pytest.raises(span.UsageError, match="such as float16"):
        span.check_numerics(conv_net(), dtype=dtype)
