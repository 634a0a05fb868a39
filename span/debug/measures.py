"""How far apart two tensors are, and a summary of one that no layout changes."""

import math
from typing import NamedTuple

import numpy as np

from span.ir.dtypes import Array, compute_dtype, is_float, kind
from span.ir.values import Value

# Attention masks add -10000 or less. Such elements would set the scale, and hide every other difference.
_MASK_LEVEL = -5e3
_MASK_RATIO = 100


class Fingerprint(NamedTuple):
    """Of the ordinary elements: those that are finite and not masked."""

    size: int
    low: float
    high: float
    mean: float
    rms: float

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)

    @property
    def variety(self) -> float:
        """Zero for a tensor of one or two values, such as a mask or a saturated softmax."""
        slack = (self.high - self.mean) * (self.mean - self.low) - (self.rms**2 - self.mean**2)
        return slack / ((self.high - self.low) * self.peak) if self.high > self.low else 0.0

    def distance(self, other: "Fingerprint") -> float:
        """Never more than the `mismatch` of the two tensors, in any layout."""
        (_, low, high, mean, rms), (_, other_low, other_high, other_mean, other_rms) = self, other
        gap = max(abs(low - other_low), abs(high - other_high), abs(mean - other_mean), abs(rms - other_rms))
        return gap / max(-low, high, -other_low, other_high) if gap else 0.0


class Errors(NamedTuple):
    """`noise` is the norm of the difference. `relative` and `rms` are `max_abs` and it as shares of the expected."""

    max_abs: float
    noise: float
    relative: float
    rms: float
    cosine: float


EQUAL = Errors(0.0, 0.0, 0.0, 0.0, 1.0)
INCOMPARABLE = Errors(math.inf, math.inf, math.inf, math.inf, 0.0)


def is_numeric(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.size > 0 and not value.dtype.hasobject


def fingerprint(array: Array) -> Fingerprint:
    values = _ordinary(_real(array).ravel("K")).astype(np.float64, copy=False)
    if not values.size:
        return Fingerprint(array.size, 0.0, 0.0, 0.0, 0.0)
    rms = math.sqrt(values @ values / values.size)
    return Fingerprint(array.size, float(values.min()), float(values.max()), float(values.mean()), rms)


def mismatch(actual: Array, expected: Array, peak: float) -> float:
    """The largest difference, as a share of `peak` or of an expected element that is larger still."""
    gaps = _gaps(actual, expected)
    largest = float(gaps.max())
    if largest == 0 or math.isinf(largest):
        return largest
    if largest < _MASK_RATIO * peak and _real(expected).min() >= -peak:
        return largest / peak
    scales = np.fmax(np.abs(_real(expected)), peak)
    return float(np.divide(gaps, scales, out=np.zeros_like(gaps), where=gaps > 0).max())


def errors(actual: Array, expected: Array) -> Errors:
    if not expected.size or expected.dtype.hasobject or actual.dtype.hasobject:
        return EQUAL if np.array_equal(actual, expected) else INCOMPARABLE
    gaps = _gaps(actual, expected).ravel()
    if math.isinf(gaps.max()):
        return INCOMPARABLE
    actual, expected = (_real(array).ravel().astype(np.float64) for array in (actual, expected))
    if (kept := _ordinary_positions(expected)) is not None:
        # An element that only one side masks is a difference like any other.
        kept |= gaps > np.abs(expected) / 2
        gaps, actual, expected = gaps[kept], actual[kept], expected[kept]
    largest = float(gaps.max(initial=0))
    if largest == 0:
        return EQUAL
    noise, signal, norm = (float(np.linalg.norm(array)) for array in (gaps.astype(np.float64), expected, actual))
    if signal == 0:
        return Errors(largest, noise, math.inf, math.inf, 0.0)
    cosine = float(actual @ expected) / (signal * norm) if norm else 0.0
    return Errors(largest, noise, largest / float(np.abs(expected).max()), noise / signal, min(cosine, 1.0))


def masked_alike(actual: Array, expected: Array) -> Array:
    """`actual` with the masks of `expected`, where both have one: -10000 and -inf serve alike."""
    if not is_float(actual.dtype) or not is_float(expected.dtype) or _real(actual).min() > _MASK_LEVEL:
        return actual
    kept = _ordinary_positions(_real(expected))
    if kept is None:
        return actual
    return np.where(~kept & (np.maximum(_real(actual), _real(expected)) <= _MASK_LEVEL), _real(expected), _real(actual))


def within(actual: Array, expected: Array, tolerance: float) -> bool:
    """Whether floats match, with `rtol = 10 * tolerance` and `atol = tolerance * max|expected|`."""
    allowed = tolerance * (fingerprint(expected).peak + 10 * np.nan_to_num(np.abs(_real(expected)), posinf=0))
    return bool((_gaps(actual, expected) <= allowed).all())


def _widened(array: Array) -> Array:
    """In a dtype that NumPy subtracts without overflow."""
    if kind(array.dtype) == "complex":
        return array
    wide = array.astype(compute_dtype(array.dtype), copy=False)
    return wide if is_float(array.dtype) else wide.astype(np.float64)


def _real(array: Array) -> Array:
    return np.abs(array) if array.dtype.kind == "c" else _widened(array)


def _gaps(actual: Array, expected: Array) -> Array:
    """Absolute differences. Equal infinities, and NaN beside NaN, do not differ; NaN beside a number does."""
    actual, expected = np.atleast_1d(_widened(actual), _widened(expected))
    gaps: Array = np.abs(actual - expected)
    if math.isnan(gaps.max()):
        same = (actual == expected) | (np.isnan(actual) & np.isnan(expected))
        gaps = np.where(same, 0, np.where(np.isnan(gaps), np.inf, gaps))
    return gaps


def _ordinary(values: Array) -> Array:
    kept = _ordinary_positions(values)
    return values if kept is None else values[kept]


def _ordinary_positions(values: Array) -> Array | None:
    """None if every element is ordinary."""
    low, high = float(values.min()), float(values.max())
    if low > _MASK_LEVEL and high < math.inf:
        return None
    kept: Array = np.isfinite(values)
    low = float(values.min(where=kept, initial=0))
    above = kept & (values > low / 2)
    masked = low <= _MASK_LEVEL and above.any() and np.abs(values[above]).max() * _MASK_RATIO < -low
    return above if masked else kept
