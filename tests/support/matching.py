"""What it means for two results to match."""

import math
from dataclasses import dataclass

import ml_dtypes
import numpy as np

import span
from span.ir.dtypes import kind
from span.ops.quantized import qdq_form

OPERATOR = 1e-4
MODEL = 1e-3

_ROUND_TO_INTEGERS = ("quantize", "dynamic_fake_quantize", "round")
# A thirtieth of the range. Beyond that, a bound would no longer tell a fault from rounding.
_MOST_STEPS = 8


@dataclass(frozen=True)
class Ulps:
    """A bound for arithmetic in 16-bit floats: `count` units in the last place of each element.

    One rounding is off by at most half a unit, so two results that each round n times differ by at most n.
    Where terms are `summed`, they may cancel, and the unit is that of the largest element. Wider results are
    held to `OPERATOR`, unless `dtype` says that they were computed in a narrow one.
    """

    count: float
    summed: bool = False
    dtype: str | None = None

    def check(self, actual, expected, dtype):
        dtype = np.dtype(self.dtype or dtype)
        if dtype.itemsize > 2:
            return _assert_close(actual, expected, OPERATOR)
        info = ml_dtypes.finfo(dtype)
        floor = max(float(info.smallest_normal), _largest(expected) if self.summed else 0)
        finite = np.isfinite(expected)
        units = float(info.eps) * 2 ** np.floor(np.log2(np.maximum(np.abs(expected[finite]), floor)))
        np.testing.assert_array_equal(actual[~finite], expected[~finite])
        worst = (np.abs(actual[finite] - expected[finite]) / units).max(initial=0)
        assert worst <= self.count, f"off by {worst:.3g} units in the last place of {dtype}"


@dataclass(frozen=True)
class Steps:
    """A bound for what is rounded to 8 bits at run time, where the last place of a float can flip a whole step.

    A step is a 255th of the result's range, and an element may be off by `count` of them: one for a single
    layer, and about the square root of their number for layers that flip independently. Flips go either way
    whatever the signal, so a common gain or offset may explain at most one step, beyond what chance does.
    """

    count: float

    def check(self, actual, expected, dtype):
        finite = np.isfinite(expected)
        np.testing.assert_array_equal(actual[~finite], expected[~finite])
        signal, error = expected[finite], actual[finite] - expected[finite]
        if not error.any():
            return
        step = (signal.max(initial=0) - signal.min(initial=0)) / 255
        assert np.abs(error).max() <= self.count * step, f"off by {np.abs(error).max():.3g}, and a step is {step:.3g}"
        for name, shape in {"gain": signal / _largest(signal), "offset": np.ones_like(signal)}.items():
            # The least-squares fit of this shape to the error, and three standard errors of that fit.
            fit = error @ shape / (shape @ shape)
            chance = 3 * np.sqrt(np.mean((error - fit * shape) ** 2) / (shape @ shape))
            assert abs(fit) <= step + chance, f"a common {name} explains {abs(fit) / step:.3g} steps"


def bound_for(mod, in_qdq_form=False):
    """The bound for two runs of a whole module that differ in the last places of their floats.

    Integer operators are exact, unless one of the runs has them `in_qdq_form`, as an ONNX export does.
    """
    calls = [expr for expr in mod.exprs() if isinstance(expr, span.Call) and _depends_on_inputs(expr)]
    if roundings := sum(c.op.name in _ROUND_TO_INTEGERS or (in_qdq_form and qdq_form(c) is not None) for c in calls):
        return Steps(min(math.ceil(math.sqrt(roundings)), _MOST_STEPS))
    if roundings := sum(isinstance(call.type, span.TensorType) and call.dtype == "float16" for call in calls):
        return Ulps(math.ceil(math.sqrt(roundings)), summed=True, dtype="float16")
    return MODEL


def _depends_on_inputs(call):
    return not all(isinstance(arg, span.Constant) for arg in call.args)


def assert_matches(actual, expected, tolerance=OPERATOR, steps=0):
    """Equal shapes and dtypes, integers within `steps`, and floats within rtol=10t, atol=t*max|expected|.

    That formula is too loose for fewer bits than float32 has. For those, `tolerance` is `Ulps` or `Steps`.
    """
    if expected is None:
        assert actual is None
    elif isinstance(expected, list | tuple):
        assert isinstance(actual, list | tuple) and len(actual) == len(expected)
        for got, wanted in zip(actual, expected, strict=True):
            assert_matches(got, wanted, tolerance, steps)
    else:
        _assert_arrays_match(np.asarray(actual), np.asarray(expected), tolerance, steps)


def _assert_arrays_match(actual, expected, tolerance, steps):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if kind(expected.dtype) in ("float", "complex"):
        wide = np.complex128 if expected.dtype.kind == "c" else np.float64
        if isinstance(tolerance, Ulps | Steps):
            tolerance.check(actual.astype(wide), expected.astype(wide), expected.dtype)
        else:
            _assert_close(actual.astype(wide), expected.astype(wide), tolerance)
        return
    if isinstance(tolerance, Steps) and kind(expected.dtype) != "bool" and expected.dtype.itemsize <= 2:
        steps = max(steps, tolerance.count)
    if steps:
        assert np.abs(actual.astype(np.int64) - expected.astype(np.int64)).max(initial=0) <= steps
    else:
        np.testing.assert_array_equal(actual, expected)


def _assert_close(actual, expected, tolerance):
    np.testing.assert_allclose(actual, expected, rtol=10 * tolerance, atol=tolerance * _largest(expected))


def _largest(values):
    return np.abs(values[np.isfinite(values)]).max(initial=0)


def sample(*shape, dtype="float32", low=-1.0, high=1.0, seed=0):
    """Seeded values that differ from shape to shape."""
    return np.asarray(np.random.default_rng([seed, *shape]).uniform(low, high, shape)).astype(dtype)
