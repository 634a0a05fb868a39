"""How good one output is, over any number of samples, in memory that does not grow with them."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping

import numpy as np

from span.analysis.quantization import Arithmetic
from span.debug.measures import Errors, Sums, decibels, is_numeric, ordinary, sums, widened
from span.ir.dtypes import Array, is_float, kind

# With no requirement, each element of a float32 output is within this share of the largest, plus ten times this share
# of itself.
FLOAT32_TOLERANCE = 1e-3
# Any other output must have this ratio of signal to noise, in decibels. One rounding leaves 74 in float16, 56 in
# bfloat16 and 40 in int8, and a hundred layers take 20 off that. The floats get a further margin for cancellation.
LEAST_SQNR: Mapping[Arithmetic, float] = {"float32": 60, "float16": 30, "bfloat16": 25, "quantised": 20}

# Parts of an output differ in scale if one is this many times as large as another: four bits, half of an int8.
_SCALE_GAP = 16
# Fewer elements than this say nothing of a part's scale or error.
_FEWEST_IN_PART = 8
# The least probability, which keeps the divergence finite where a quantised probability is zero.
_LEAST_PROBABILITY = 1e-12


class OutputTally:
    """Sums over the samples of one pair of outputs. `tolerance` widens what float32 may differ by."""

    def __init__(self, arithmetic: Arithmetic, tolerance: float = 0.0) -> None:
        self.arithmetic = arithmetic
        self.size = 0
        self.shapes: tuple[tuple[int, ...], tuple[int, ...]] | None = None
        self.has_numbers = False
        self.varies = False
        self._tolerance = tolerance
        self._sums = Sums()
        self._parts: dict[Hashable, Sums] = defaultdict(Sums)
        self._part_sizes: dict[Hashable, int] = defaultdict(int)
        self._missed: Hashable | None = None
        self._first: object = None
        self._rows = self._agreeing = self._distributions = 0
        self._divergence = 0.0

    @property
    def errors(self) -> Errors:
        return self._sums.errors

    @property
    def metrics(self) -> dict[str, float]:
        found = self.errors
        metrics = {"max_abs_error": found.max_abs, "cosine": found.cosine, "sqnr_db": decibels(found.rms)}
        if self._rows:
            metrics["top1"] = self._agreeing / self._rows
        if self._distributions:
            metrics["kl"] = self._divergence / self._distributions
        return metrics

    @property
    def shortfall(self) -> str | None:
        """Why the output misses the default requirement, in no words if its errors say it all. None if it meets it."""
        if self.shapes is not None:
            return "has shape {} in one, and {} in the other".format(*self.shapes)
        least = min(LEAST_SQNR[self.arithmetic], decibels(self._tolerance))
        pooled = (key for key, total in self._parts.items() if decibels(total.errors.rms) < least)
        judged = (key for key in pooled if key == "" or self._part_sizes[key] >= _FEWEST_IN_PART // 2)
        missed = self._missed if self._missed is not None else next(judged, None)
        return None if missed is None else f"differs in {missed}" if missed else ""

    def add(self, actual: Array, expected: Array, keeps: Array | None = None) -> None:
        """Count a sample in the metrics. Only the elements that it `keeps` count."""
        self.size = self.size or expected.size
        self._note_evidence(expected if keeps is None else expected[keeps])
        if actual.shape == expected.shape:
            self._measure(actual, expected, keeps)
        else:
            self._sums = self._sums.joined(Sums(math.inf))

    def hold(self, actual: Array, expected: Array, keeps: Array | None = None, parts: Array | None = None) -> None:
        """Hold a sample to the default requirement. `parts` numbers the pieces that the output was joined from."""
        if actual.shape != expected.shape:
            self.shapes = self.shapes or (expected.shape, actual.shape)
            return
        for key, ours, theirs in _pieces(actual, expected, keeps, parts):
            if self.arithmetic != "float32" and kind(theirs.dtype) in ("float", "complex"):
                self._parts[key] = self._parts[key].joined(sums(ours, theirs))
                self._part_sizes[key] += theirs.size
            elif self._missed is None and not within(ours, theirs, max(FLOAT32_TOLERANCE, self._tolerance)):
                self._missed = key

    def _measure(self, actual: Array, expected: Array, keeps: Array | None) -> None:
        self._sums = self._sums.joined(
            sums(*((actual, expected) if keeps is None else (actual[keeps], expected[keeps])))
        )
        if not is_numeric(expected) or expected.dtype.kind == "c":
            return
        if not is_float(expected.dtype):
            # Labels were chosen already.
            equal = (actual == expected) if keeps is None else (actual == expected)[keeps]
            self._rows, self._agreeing = self._rows + equal.size, self._agreeing + int(np.count_nonzero(equal))
        elif expected.ndim and expected.shape[-1] > 1:
            rows = ... if keeps is None else keeps.all(axis=-1)
            self._add_rows(*(widened(side)[rows].reshape(-1, side.shape[-1]) for side in (actual, expected)))

    def _add_rows(self, actual: Array, expected: Array) -> None:
        chosen = np.take_along_axis(expected, actual.argmax(axis=1, keepdims=True), axis=1)[:, 0]
        agreeing = (chosen == expected.max(axis=1)) & ~np.isnan(actual).any(axis=1)
        self._rows, self._agreeing = self._rows + len(expected), self._agreeing + int(np.count_nonzero(agreeing))
        ours, theirs = (_log_probabilities(side, are_given=are_probabilities(expected)) for side in (actual, expected))
        terms = np.exp(theirs) * (theirs - ours)
        self._divergence += max(
            float(np.nan_to_num(np.where(np.isneginf(theirs), 0, terms), nan=np.inf, posinf=np.inf).sum()), 0.0
        )
        self._distributions += len(expected)

    def _note_evidence(self, expected: Array) -> None:
        if not is_numeric(expected):
            self.has_numbers = self.varies = self.varies or bool(expected.size)
            return
        numbers = expected[expected == expected]
        if numbers.size:
            self._first = numbers.flat[0] if self._first is None else self._first
            self.has_numbers, self.varies = True, self.varies or bool((numbers != self._first).any())


def within(actual: Array, expected: Array, tolerance: float) -> bool:
    """Whether floats match, with `rtol = 10 * tolerance` and `atol = tolerance * max|expected|`. Others are equal."""
    total = sums(actual, expected)
    if kind(expected.dtype) not in ("float", "complex") or not total.max_gap or math.isinf(total.max_gap):
        return not total.max_gap
    actual, expected = (side if side.dtype.kind == "c" else widened(side) for side in (actual, expected))
    sizes = np.abs(expected)
    plain = ordinary(sizes if expected.dtype.kind == "c" else expected)
    allowed = tolerance * (sizes.max(where=plain, initial=0) + 10 * sizes)
    return (
        bool((np.abs(actual - expected) <= allowed)[plain].all()) and not sums(actual[~plain], expected[~plain]).max_gap
    )


def is_good_enough(
    actual: Array, expected: Array, arithmetic: Arithmetic, keeps: Array | None = None, tolerance: float = 0.0
) -> bool:
    """Whether one tensor meets the default requirement."""
    tally = OutputTally(arithmetic, tolerance)
    tally.hold(actual, expected, keeps)
    return tally.shortfall is None


def _pieces(
    actual: Array, expected: Array, keeps: Array | None, parts: Array | None
) -> Iterator[tuple[str, Array, Array]]:
    """The whole output, then each part that is small beside the rest."""
    kept = ... if keeps is None else keeps
    yield "", actual[kept], expected[kept]
    if not is_numeric(expected) or not is_float(expected.dtype):
        return
    sizes = np.where(ordinary(wide := widened(expected)), np.abs(wide), 0)
    for name, where in _joined_parts(parts) if parts is not None else _parts_by_scale(sizes):
        where = where if keeps is None else where & keeps
        if 0 < sizes.max(where=where, initial=0) * _SCALE_GAP / 4 <= sizes.max():
            yield name, actual[where], expected[where]


def _joined_parts(parts: Array) -> Iterator[tuple[str, Array]]:
    count = int(parts.max()) + 1
    return ((f"part {number + 1} of the {count} that it is joined from", parts == number) for number in range(count))


def _parts_by_scale(sizes: Array) -> Iterator[tuple[str, Array]]:
    """The leading or trailing columns, or channels, where each is far smaller than each of the others."""
    for axis in dict.fromkeys([sizes.ndim - 1, 1]) if sizes.ndim > 1 and not are_probabilities(sizes) else ():
        count = sizes.shape[axis]
        if count < 2 or sizes.size // count < _FEWEST_IN_PART:
            continue
        peaks = np.moveaxis(sizes, axis, 0).reshape(count, -1).max(axis=1)
        for order in (np.arange(count), np.arange(count)[::-1]):
            small = np.maximum.accumulate(peaks[order])[:-1]
            large = np.minimum.accumulate(peaks[order][::-1])[::-1][1:]
            for last in np.flatnonzero(small * _SCALE_GAP <= large)[-1:]:
                chosen = np.isin(np.arange(count), order[: last + 1]).reshape(-1, *[1] * (sizes.ndim - 1 - axis))
                low, high = sorted([order[0], order[last]])
                yield f"positions {low} to {high} of axis {axis}", np.broadcast_to(chosen, sizes.shape)


def are_probabilities(values: Array) -> bool:
    """Quantised ones add up to one only roughly."""
    return bool(values.min() >= 0 and np.abs(values.sum(axis=-1) - 1).max() <= 0.05)


def _log_probabilities(rows: Array, *, are_given: bool) -> Array:
    wide = rows.astype(np.float64)
    logits = np.log(np.maximum(wide, _LEAST_PROBABILITY)) if are_given else wide
    shifted = logits - logits.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))
