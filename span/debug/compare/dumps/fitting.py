"""A dumped tensor in the layout and the number format of one of our own values."""

from typing import NamedTuple

import numpy as np

from span.analysis.quantization import Arithmetic, Encoding
from span.debug.measures import INCOMPARABLE, Errors, errors, widened
from span.debug.pairing.layouts import Layout, layouts, reshaped
from span.ir.dtypes import Array, DType, convert, is_float, is_integer, kind

_PROBES = 256
# Another layout is believed only if it is this many times nearer than the order that the elements came in.
_CLEARLY = 2
_FEWEST_TO_FIT = 8


class Fitted(NamedTuple):
    """`arithmetic` is what the dump's format rounded the value to, beyond what the file does."""

    value: Array
    errors: Errors
    arithmetic: Arithmetic = "float32"
    was_moved: bool = False
    scale_was_fitted: bool = False


def fitted(dumped: Array, ours: Array, encoding: Encoding | None) -> Fitted:
    """`encoding` is that of `ours` if it is an integer, or else the one that the file quantises it with."""
    if dumped.size != ours.size:
        return Fitted(dumped, INCOMPARABLE)
    layout = _layout(dumped, ours)
    value = layout.apply(dumped)
    arithmetic: Arithmetic = "float32"
    guessed = False
    if is_integer(ours.dtype) and encoding is not None:
        value = encoding.stored(widened(value)) if is_float(value.dtype) else _resigned(value, ours.dtype)
    elif is_float(ours.dtype) and is_integer(value.dtype) and not np.array_equal(value, ours):
        guessed = encoding is None
        value = _rescaled(value, ours) if encoding is None else encoding.real(_resigned(value, encoding.dtype))
        arithmetic = "quantised"
    elif is_float(ours.dtype) and is_float(value.dtype) and value.itemsize < min(ours.itemsize, 4):
        arithmetic = "float16" if value.dtype == np.float16 else "bfloat16"
    elif kind(ours.dtype) in ("bool", "int", "uint") and np.array_equal(convert(value, ours.dtype), value):
        value = convert(value, ours.dtype)
    return Fitted(value, errors(value, ours), arithmetic, not layout.keeps_order, guessed)


def _resigned(stored: Array, dtype: DType) -> Array:
    """Runtimes turn int8 into uint8, or the reverse, by moving the zero point by 128."""
    if {stored.dtype, dtype} == {np.dtype(np.int8), np.dtype(np.uint8)}:
        return (stored.view(np.uint8) ^ np.uint8(128)).view(dtype)
    return stored


def _rescaled(stored: Array, ours: Array) -> Array:
    """By the line through the elements that are not saturated. Those that rightly are take our values."""
    levels, real = stored.astype(np.float64), widened(ours)
    lowest, highest = stored == np.iinfo(stored.dtype).min, stored == np.iinfo(stored.dtype).max
    inner = ~lowest & ~highest & np.isfinite(real)
    if np.count_nonzero(inner) < _FEWEST_TO_FIT or np.ptp(levels[inner]) == 0:
        inner = np.isfinite(real)
    if not inner.any() or np.ptp(levels[inner]) == 0:
        return np.full(ours.shape, real[inner].mean() if inner.any() else 0, np.float32)
    scale, offset = np.polyfit(levels[inner], real[inner], 1)
    line = abs(scale) * levels + offset
    return np.where((lowest & (real < line)) | (highest & (real > line)), real, line).astype(np.float32)


def _layout(dumped: Array, ours: Array) -> Layout:
    """By correlation, which neither a scale nor a zero point changes."""
    choices = layouts(dumped.shape, ours.shape) if dumped.size else ()
    if len(choices) < 2 or dumped.dtype.kind == "c":
        return choices[0] if choices else reshaped(ours.shape)
    positions = np.random.default_rng(0).choice(ours.size, min(ours.size, _PROBES), replace=False)
    probes = ours.flat[positions]
    gaps = [unlikeness(layout.sample(dumped, positions), probes) for layout in choices]
    best = int(np.argmin(gaps))
    # Between equal shapes, another order might be the very fault, so it is believed only of images, and if it is clear.
    if dumped.shape == ours.shape and (ours.ndim < 4 or _CLEARLY * gaps[best] >= gaps[0]):
        return reshaped(ours.shape)
    return choices[best]


def unlikeness(a: Array, b: Array) -> float:
    """One less the correlation of the finite elements."""
    x, y = (widened(side).astype(np.float64).ravel() for side in (a, b))
    finite = np.isfinite(x) & np.isfinite(y)
    if not finite.any():
        return 1.0
    x, y = x[finite] - x[finite].mean(), y[finite] - y[finite].mean()
    scale = float(np.linalg.norm(x) * np.linalg.norm(y))
    return 1 - float(x @ y) / scale if scale else 1.0
