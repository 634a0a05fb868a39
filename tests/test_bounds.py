"""The tests' own bounds pass honest rounding, and fail results that are deliberately wrong."""

import ml_dtypes
import numpy as np
import pytest

import span
from span import ops
from tests.support.known_failures import assert_known_failures
from tests.support.matching import MODEL, Steps, Ulps, assert_matches, bound_for, sample
from tests.support.refusals import assert_known_refusal

SIGNAL = sample(400, low=-3, high=3)
STEP = np.float32((SIGNAL.max() - SIGNAL.min()) / 255)
FLIPS = STEP * np.random.default_rng(0).integers(-1, 2, SIGNAL.shape).astype("float32")


@pytest.mark.parametrize("summed", [False, True])
@pytest.mark.parametrize(("dtype", "error"), [(np.float16, 0.004), (ml_dtypes.bfloat16, 0.03)])
def test_ulps_pass_the_next_float_and_fail_a_small_gain(dtype, error, summed):
    expected = SIGNAL.astype(dtype)
    assert_matches((expected.view(np.uint16) + 1).view(dtype), expected, Ulps(1, summed))
    with pytest.raises(AssertionError, match="units in the last place"):
        assert_matches((SIGNAL * (1 + error)).astype(dtype), expected, Ulps(2, summed))


def test_ulps_hold_small_elements_and_wide_results_too():
    with pytest.raises(AssertionError):
        assert_matches(np.float16([100, 0.011]), np.float16([100, 0.01]), Ulps(2))
    with pytest.raises(AssertionError):
        assert_matches(SIGNAL * np.float32(1.002), SIGNAL, Ulps(2))


def test_steps_pass_flipped_roundings():
    assert_matches(SIGNAL + FLIPS, SIGNAL, Steps(1.01))


@pytest.mark.parametrize(
    ("wrong", "message"),
    [
        (SIGNAL * np.float32(1.02) + FLIPS, "common gain"),
        (SIGNAL + 2 * STEP + FLIPS, "common offset"),
        (SIGNAL * np.float32(1.3), "off by"),
        (np.concatenate([SIGNAL[:1] + 9 * STEP, SIGNAL[1:]]), "off by"),
    ],
)
def test_even_the_widest_steps_fail_a_wrong_result(wrong, message):
    with pytest.raises(AssertionError, match=message):
        assert_matches(wrong, SIGNAL, Steps(8))


@pytest.mark.parametrize("bound", [Ulps(2, dtype="float16"), Steps(8)])
def test_no_bound_passes_a_nan_for_a_number(bound):
    for actual, expected in [([1, np.nan], [1, 2]), ([1, 2], [1, np.nan])]:
        with pytest.raises(AssertionError):
            assert_matches(np.float32(actual), np.float32(expected), bound)


def test_a_module_gets_the_bound_of_its_own_arithmetic():
    x, scale, zero = span.var("x", [4]), span.const(0.1), span.const(0, "int8")
    stored = ops.dequantize(span.const([1, 2, 3, 4], "int8"), scale, zero)
    bounds = [x * stored, ops.cast(x, "float16"), ops.dequantize(ops.quantize(x, scale, zero), scale, zero)]
    assert [bound_for(span.Module.from_expr(y)) for y in bounds] == [MODEL, Ulps(1, True, "float16"), Steps(1)]


@pytest.mark.parametrize(
    ("failures", "message"),
    [({"a": "no strings", "b": "wrong"}, "b fails"), ({"a": "wrong"}, "listed for"), ({}, "a passes")],
)
def test_a_list_of_known_failures_is_exact(failures, message):
    assert_known_failures({"a": "it has no strings"}, {"a": "no strings"})
    with pytest.raises(AssertionError, match=message):
        assert_known_failures(failures, {"a": "no strings"})


def test_a_back_end_may_refuse_only_what_is_listed():
    place = span.Span("node")
    assert_known_refusal("c", span.TargetError("C has no type for string", place))
    for target, message in [
        ("c", "C cannot handle conv(Tensor[(1, 1, 1), float32])"),
        ("torch", "C needs static shapes"),
    ]:
        with pytest.raises(AssertionError, match="not known to"):
            assert_known_refusal(target, span.TargetError(message, place))
