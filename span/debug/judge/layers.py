"""Whether a difference is more than one layer's own arithmetic explains."""

import itertools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from span.debug.judge.noise import ROUNDOFF
from span.debug.judge.padding import Padding
from span.debug.measures import Errors, errors, is_informative, is_numeric, ordinary, widened
from span.debug.tracing.steps import Step
from span.ir.dtypes import Array, float_limits, kind
from span.ir.values import Value

# What float32 may add between two anchors, as a share of the tensor's largest value: a few ops, each of which may sum
# some thousands of terms, with an error of one roundoff times the root of their number.
OWN_SLACK = 256 * ROUNDOFF
# Frameworks' kernels also approximate tanh, erf and their like, to about 1e-5 of the result's range.
FRAMEWORK_SLACK = 1e-4

# A draw has the largest rounding everywhere, which is 1.7 times the root mean square of a real one. So with these
# margins over the largest of the draws, a real rounding stays inside by two and a half standard deviations even where
# one element dominates it, and by far more where many add up.
_NORM_MARGIN = 1.5
_PEAK_MARGIN = 3
_MOST_DRAWS = 16
# If the first draw of more than a few elements is this many times too small, no later one will be enough.
_HOPELESS = 8
_FEW = 64
# Rounding does not correlate with the signal, but for the extremes that a quantiser cuts off: under a third of a draw.
_SHRINKAGE = 0.3
# By chance, a draw moves one element in a hundred by less than a hundredth of its real error, and never a quarter.
_FAR_BEYOND = 100
_MOST_BEYOND = 0.25


class Clipping(NamedTuple):
    """The `clipped` elements of `size`, which lie over a step beyond `low` and `high`, and their relative error."""

    clipped: int
    size: int
    rms: float
    low: float
    high: float


class Judge:
    """`slack` is the share of a tensor's largest value by which it may differ with no further reason."""

    def __init__(self, slack: float, padding: Padding) -> None:
        self.slack = slack
        self._padding = padding
        self.is_padded = bool(padding)

    def measure(self, step: Step, value: Array, expected: Array) -> Errors:
        """The errors of a step's real value, but for those of saturation and those at padding."""
        found = errors(value, expected)
        if not self.accepts(found, value) and step.saturates and step.encoding:
            low, high = step.encoding.limits(value.shape)
            # Any two tensors agree once all their elements have saturated.
            if is_informative(held := np.clip(value, low, high)):
                value, expected = held, np.clip(widened(expected), low, high)
                found = errors(value, expected)
        for keeps in () if self.accepts(found, value) else self._padding.readings(value.shape):
            if self.accepts(kept := errors(value[keeps], expected[keeps]), value) and not _masks(
                value, expected, keeps
            ):
                return kept
        return found

    def accepts(self, found: Errors, value: Array) -> bool:
        """Whether the errors are within the slack. Whole numbers have none."""
        return found.relative <= (self.slack if _is_real(value) else 0)

    def explains(self, value: Array, expected: Array, base: Array, draws: Iterable[Value]) -> bool:
        """Whether `value` is no farther from `expected` than rounding moves it. `draws` are perturbations of `base`."""
        found = errors(value, expected) if value.shape == expected.shape else None
        noise = peak = gain = ratio = 0.0
        undecided = np.zeros(value.shape, bool)
        reach = np.zeros(value.shape, np.float32)
        for number, draw in enumerate(itertools.islice(draws, _MOST_DRAWS)):
            if not is_numeric(draw) or draw.shape != base.shape:
                # Rounding decides how many elements there are.
                return bool(np.shape(draw) != base.shape)
            if found is None or draw.shape != value.shape:
                continue
            if not _is_real(value):
                undecided |= draw != base
                peak = max(peak, errors(draw, base).max_abs)
                if found.max_abs <= _PEAK_MARGIN * peak and np.array_equal(value[~undecided], expected[~undecided]):
                    return True
                continue
            if not np.isfinite((moved := errors(draw, base)).max_abs):
                continue
            noise, peak = max(noise, moved.noise), max(peak, moved.max_abs)
            gain, ratio = max(gain, abs(moved.gain)), max(ratio, moved.rms)
            reach = np.fmax(reach, np.abs(draw - base))
            within = self._is_within(found, value.size, noise, peak, max(_SHRINKAGE * ratio, 2 * gain))
            if within and self._lies_where_rounding_reaches(found, value, expected, reach):
                return True
            # The norm of many elements varies little from draw to draw.
            if value.size > _FEW and noise and found.noise > noise * max(_HOPELESS / (number + 1), _NORM_MARGIN):
                break
        return False

    def _lies_where_rounding_reaches(self, found: Errors, value: Array, expected: Array, reach: Array) -> bool:
        """Elements that rounding decides, as it does those of a fully masked row, excuse no others."""
        beyond = np.abs(value - expected) > _FAR_BEYOND * (reach + self._floor(found))
        if value.size <= _FEW or np.mean(beyond) <= _MOST_BEYOND:
            return True
        return bool(np.mean(beyond & ordinary(np.real(widened(expected)))) <= _MOST_BEYOND)

    def _floor(self, found: Errors) -> float:
        return self.slack * found.max_abs / found.relative if found.relative else 0.0

    def _is_within(self, found: Errors, size: int, noise: float, peak: float, gain: float) -> bool:
        floor = self._floor(found)
        return (
            found.noise <= _NORM_MARGIN * noise + floor * size**0.5 / 4
            and found.max_abs <= _PEAK_MARGIN * peak + floor
            and abs(found.gain) <= gain + self.slack
        )


def clipping(step: Step, expected: Array) -> Clipping | None:
    """What the step's encoding or narrow float cannot hold of the values that it should have."""
    if step.encoding:
        (low, high), margin = step.encoding.limits(expected.shape), step.encoding.step(expected.shape)
    elif step.stored_as is not None:
        high, margin = np.asarray(float_limits(step.stored_as).max, np.float32), np.zeros((), np.float32)
        low = -high
    else:
        return None
    expected = widened(expected)
    beyond = ((expected < low - margin) | (expected > high + margin)) & ordinary(expected)
    if not (count := int(np.count_nonzero(beyond))):
        return None
    lost = errors(np.where(beyond, np.clip(expected, low, high), expected), expected).rms
    return Clipping(count, expected.size, lost, float(np.min(low)), float(np.max(high)))


def _masks(value: Array, expected: Array, keeps: Array) -> bool:
    """Whether the tensor is a mask, or scores of which only one model hides the padding. There the padding counts."""
    if not is_informative(expected[keeps]):
        return True
    is_along_keys = keeps.ndim > 2 and keeps.strides[-1] != 0 and _is_real(value)
    return is_along_keys and not np.array_equal(ordinary(widened(value)), ordinary(widened(expected)))


def _is_real(value: Array) -> bool:
    return kind(value.dtype) in ("float", "complex")
