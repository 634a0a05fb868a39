import tracemalloc

import numpy as np
import pytest

import span
from span import ops
from tests.support.commands import span_command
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


def masked_rows(x):
    """Attention in which each row whose element of `x` is negative sees nothing."""
    hidden = ops.expand_dims(ops.less(x, 0), axes=[1])
    return ops.softmax(node("mask", ops.where(hidden, -np.inf, ops.broadcast_to(x, [4, 4]))), axis=1)


@pytest.mark.parametrize(
    "discard",
    [
        lambda y: ops.where(ops.is_nan(y), 0.0, y),
        lambda y: ops.where(ops.equal(y, y), y, 0.0),
        lambda y: ops.where(ops.greater(y, 0), y, 0.0),
        lambda y: ops.slice_axis(y @ weight("w", np.ones((4, 4))), 0, 1),
        lambda y: ops.slice_axis(ops.argmax(y, axis=1), 0, 1),
        ops.shape_of,
    ],
)
def test_a_fully_masked_row_that_is_discarded_is_no_finding(discard):
    assert not findings(masked_rows, discard)


def test_a_fully_masked_row_that_reaches_an_output_starts_at_its_softmax():
    assert places(findings(masked_rows, ops.exp)) == [("nan", "n0")]


def test_only_the_nan_that_survives_is_a_finding():
    def chosen(x):
        return ops.where(ops.greater(x, 0), node("safe", ops.log(x)), node("unsafe", ops.sqrt(x)))

    def sliced(x):
        return ops.slice_axis(ops.concat([node("safe", ops.sqrt(x)), node("unsafe", ops.sqrt(-x))]), 0, 4)

    assert places(findings(chosen)) == places(findings(sliced)) == [("nan", "unsafe")]


@pytest.mark.parametrize(
    "disguise",
    [
        lambda y: ops.cast(y, "int64"),
        lambda y: ops.cast(ops.cast(y, "int32"), "float32") * 2.0,
        lambda y: ops.argmax(y, axis=0),
        lambda y: ops.greater(y, 0.5),
        lambda y: ops.where(ops.greater(y, 0.5), span.const(1.0), span.const(2.0)),
        lambda y: ops.cond(ops.greater(ops.reduce_sum(y), 0), lambda: [span.const(1)], lambda: [span.const(2)])[0],
    ],
)
def test_a_nan_that_decides_a_finite_output_is_a_finding(disguise):
    assert places(findings(ops.sqrt, disguise)) == [("nan", "n0")]


def test_a_logarithm_of_zero_that_becomes_an_integer_and_is_then_discarded():
    x = given("x", (4,))
    bucket = node("bucket", ops.cast(node("log", ops.log(ops.abs(x))) * 3.0, "int64") + 8)
    report = span.check_numerics(module(node("y", ops.where(ops.less(x, 1), 0, bucket))), [X])
    assert (
        report.ok and places(report.discarded) == [("inf", "log")] and "discards the NaN or Inf of log" in str(report)
    )


def test_dividing_by_an_overflow_is_a_finding_unless_zero_is_its_limit():
    large = np.array([300, -400], np.float16)
    x = given("x", (2,), "float16")
    norm = node("y", x * ops.rsqrt(node("mean", ops.reduce_mean(node("square", x * x)))))
    assert places(span.check_numerics(module(norm), [large]).findings) == [("inf", "square")]
    assert span.check_numerics(module(node("z", 1.0 / (1.0 + ops.exp(-x)))), [large]).ok


def test_an_overflow_that_where_discards_is_no_finding():
    def softplus(x):
        return ops.where(ops.greater(x, 10), x, node("log", ops.log1p(node("exp", ops.exp(x)))))

    assert not findings(softplus, dtype="fp16")


def test_a_nan_in_the_state_is_a_finding():
    x, kept = given("x", (4,)), given("kept", (4,))
    main = span.Function([x, kept], span.Tuple([x, node("root", ops.sqrt(x))]))
    mod = span.Module(main, state={"kept": span.State(kept.type, np.zeros(4, np.float32))})
    assert places(span.check_numerics(mod, [X]).findings) == [("nan", "root")]


def test_a_finding_says_in_which_sample_it_first_shows():
    x = given("x", (1,))
    mod = module(node("root", ops.sqrt(x)), node("inverse", 1.0 / x))
    report = span.check_numerics(mod, data=([np.array([value])] for value in (1.0, 2.0, 0.0, -1.0, 0.0, -2.0)))
    assert [(f.span.source_name, f.sample) for f in report.findings] == [("inverse", 2), ("root", 3)]
    assert report.samples == 6 and report.notes == ["x: converted from float64 to float32"]
    assert "first in sample 2, of 6 samples" in str(report)


def test_memory_does_not_grow_with_the_samples():
    mod = module(node("root", ops.sqrt(given("x", (10_000,)))))

    def peak(count):
        tracemalloc.start()
        span.check_numerics(mod, dtype="float16", data=(np.full(10_000, -1.0 - at) for at in range(count)))
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    assert peak(200) < 1.2 * peak(5)


def test_the_report_prints_as_the_command_does_and_stays_text_in_a_notebook(tmp_path):
    span.save(mod := module(node("<b>", ops.sqrt(given("x", (4,))))), path := tmp_path / "m.span")
    (data := tmp_path / "data").mkdir()
    for name, x in {"fine": abs(X), "wild": X}.items():
        np.save(data / name, x)
    report = span.check_numerics(mod, data=data)
    assert span_command("numerics", path, "--data", data, status=1).output == f"{report}\n"
    assert report.first.label == str(data / "wild.npy")
    assert "&lt;b&gt;" in report._repr_html_() and "<b> " not in report._repr_html_()
