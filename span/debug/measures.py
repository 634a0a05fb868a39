"""How far apart two tensors are."""

import math
from typing import NamedTuple

import numpy as np

from span.ir.dtypes import Array, compute_dtype, is_float
from span.ir.values import Value

# An attention mask adds -10000 or less, and scores move that by some hundreds at most.
_MASK_LEVEL = -5e3
# Elements count as masked only if they lie this many times farther from zero than all the others.
_MASK_RATIO = 100
# From here down, one mask is as good as any other: -1e9, the least float and minus infinity are all in use.
_ENDLESS_MASK = -9e8
# The elements of two tensors and of their difference that fit in a core's cache together.
_CHUNK = 1 << 16


class Errors(NamedTuple):
    """`noise` is the norm of the difference. `relative` and `rms` are `max_abs` and it as shares of the expected.

    `gain` is how much of the difference is a multiple of the expected: 0.1 for a scale that is 10% too large.
    """

    max_abs: float
    noise: float
    relative: float
    rms: float
    cosine: float
    gain: float = 0.0


EQUAL = Errors(0.0, 0.0, 0.0, 0.0, 1.0)
INCOMPARABLE = Errors(math.inf, math.inf, math.inf, math.inf, 0.0)


class Sums(NamedTuple):
    """What the errors of a tensor, or of several together, are worked out from. A gap is `actual - expected`."""

    max_gap: float = 0.0
    peak: float = 0.0
    gap_squares: float = 0.0
    squares: float = 0.0
    products: float = 0.0

    def joined(self, other: "Sums") -> "Sums":
        largest = (max(ours, theirs) for ours, theirs in zip(self[:2], other[:2], strict=True))
        return Sums(*largest, *(ours + theirs for ours, theirs in zip(self[2:], other[2:], strict=True)))

    @property
    def errors(self) -> Errors:
        if not self.max_gap or math.isinf(self.max_gap):
            return INCOMPARABLE if self.max_gap else EQUAL
        noise = math.sqrt(self.gap_squares)
        if not self.squares:
            return Errors(self.max_gap, noise, math.inf, math.inf, 0.0)
        norms = math.sqrt(self.squares * max(self.squares + 2 * self.products + self.gap_squares, 0))
        cosine = max(min((self.squares + self.products) / norms, 1.0), -1.0) if norms else 0.0
        rms, gain = noise / math.sqrt(self.squares), self.products / self.squares
        return Errors(self.max_gap, noise, self.max_gap / self.peak, rms, cosine, gain)


def is_numeric(value: Value) -> bool:
    return isinstance(value, np.ndarray) and value.size > 0 and not value.dtype.hasobject


def errors(actual: Array, expected: Array) -> Errors:
    return sums(actual, expected).errors


def sums(actual: Array, expected: Array) -> Sums:
    """Equal infinities, NaN beside NaN and two masks do not differ, and set no scale. NaN beside a number does."""
    if not expected.size or expected.dtype.hasobject or actual.dtype.hasobject:
        return Sums() if np.array_equal(actual, expected) else Sums(math.inf)
    if expected.dtype.kind == "c" or actual.dtype.kind == "c":
        actual, expected = (np.stack([np.real(side), np.imag(side)]) for side in (actual, expected))
    actual, expected = widened(actual).reshape(-1), widened(expected).reshape(-1)
    total = Sums()
    for start in range(0, expected.size, _CHUNK):
        part = expected[start : start + _CHUNK]
        found = _plain_sums(actual[start : start + _CHUNK] - part, part)
        if not math.isfinite(sum(found)) or found.peak >= -_MASK_LEVEL or (found.max_gap and not found.gap_squares):
            return _careful_sums(actual.astype(np.float64), expected.astype(np.float64))
        total = total.joined(found)
    return total


def norm(array: Array) -> float:
    """Of the elements that are finite and not masked. No layout changes it."""
    values = widened(np.abs(array) if array.dtype.kind == "c" else array).ravel("K")
    squares = float(values @ values)
    if not math.isfinite(squares) or (squares >= _MASK_LEVEL**2 and values.min() <= _MASK_LEVEL):
        values = values[ordinary(values)].astype(np.float64)
        squares = float(values @ values)
    return math.sqrt(squares)


def is_informative(array: Array) -> bool:
    """Whether the tensor could not equal another by chance, as zeros, a mask or a saturated softmax may."""
    if array.size <= 2:
        return is_float(array.dtype) and bool((np.abs(array - np.rint(array)) > 1e-4).any())
    values = widened(np.abs(array) if array.dtype.kind == "c" else array).ravel("K")
    # A few hundred elements nearly always settle it.
    return any(_has_three_levels(part) for part in (values[:: max(values.size // 257, 1)], values))


def ordinary(values: Array) -> Array:
    """Where the elements are finite and not masked."""
    finite: Array = np.isfinite(values)
    low = float(values.min(where=finite, initial=0))
    above = finite & (values > max(low / 2, _ENDLESS_MASK))
    masked = low <= _MASK_LEVEL and np.abs(values).max(where=above, initial=0) * _MASK_RATIO < -low
    return above if masked and (above.any() or low <= _ENDLESS_MASK) else finite


def is_masked_range(low: float, high: float) -> bool:
    """Whether only a mask could have taken the least value so far from the greatest."""
    return low <= _MASK_LEVEL and abs(high) * _MASK_RATIO < -low


def widened(array: Array) -> Array:
    """In a float dtype in which NumPy subtracts fast and without overflow."""
    wide = array.astype(compute_dtype(array.dtype), copy=False)
    return wide if is_float(array.dtype) else wide.astype(np.float64)


def decibels(relative_rms: float) -> float:
    """The ratio of signal to noise."""
    return -20 * math.log10(relative_rms) if relative_rms else math.inf


def _has_three_levels(values: Array) -> bool:
    values = values[ordinary(values)]
    if not values.size:
        return False
    low, high = values.min(), values.max()
    margin = 1e-3 * (high - low)
    return bool(((values > low + margin) & (values < high - margin)).any())


def _plain_sums(gaps: Array, expected: Array) -> Sums:
    max_gap, peak = (max(float(side.max()), -float(side.min())) for side in (gaps, expected))
    return Sums(max_gap, peak, float(gaps @ gaps), float(expected @ expected), float(gaps @ expected))


def _careful_sums(actual: Array, expected: Array) -> Sums:
    both_masked = (np.maximum(actual, expected) <= _MASK_LEVEL) & (np.minimum(actual, expected) <= _ENDLESS_MASK)
    same = (actual == expected) | (np.isnan(actual) & np.isnan(expected)) | both_masked
    gaps = np.where(same, 0, actual - expected)
    if not np.isfinite(gaps).all():
        return Sums(math.inf)
    scaled = ordinary(expected)
    # A mask absorbs the scores that are added to it, to within its own rounding.
    gaps[~scaled & (np.abs(gaps) <= np.abs(expected) / _MASK_RATIO)] = 0
    return _plain_sums(gaps, np.where((scaled & ~both_masked) | (gaps != 0), expected, 0))
