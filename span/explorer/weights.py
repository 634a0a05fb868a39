"""What the page says of a weight or an encoding: figures and a histogram, never the values."""

import math
from typing import Any

import numpy as np

from span.analysis.quantization import Encoding
from span.ir.dtypes import Array, is_float, kind

_ELEMENTS_AT_A_TIME = 1 << 20
_MOST_BINNED = 1 << 16
_BINS = 32
_TALLEST = 99


def statistics(data: Array) -> dict[str, Any]:
    """The range, the mean and the histogram are of the finite values."""
    if not data.size or kind(data.dtype) in ("string", "complex"):
        return {}
    flat = data.ravel(order="K")
    low, high, total, squares, zeros, count = math.inf, -math.inf, 0.0, 0.0, 0, 0
    with np.errstate(all="ignore"):
        for start in range(0, data.size, _ELEMENTS_AT_A_TIME):
            part = _finite(flat[start : start + _ELEMENTS_AT_A_TIME])
            low, high = part.min(initial=low), part.max(initial=high)
            total, squares = total + part.sum(), squares + part @ part
            zeros, count = zeros + int((part == 0).sum()), count + part.size
        facts = [["NaN or Inf", f"{data.size - count:,} of {data.size:,}"]] if count < data.size else []
        if not count:
            return {"facts": facts}
        mean = total / count
        figures = {"min": low, "max": high, "mean": mean, "std": np.sqrt(max(squares / count - mean * mean, 0))}
        facts += [*([name, f"{x:.4g}"] for name, x in figures.items()), ["zeros", f"{zeros / data.size:.1%}"]]
        return {"facts": facts, "histogram": _histogram(flat, low, high), "range": [f"{low:.3g}", f"{high:.3g}"]}


def encoding_facts(encoding: Encoding) -> list[list[str]]:
    facts = [["scale", _spread(encoding.scale)], ["zero point", _spread(encoding.zero_point)]]
    if encoding.is_per_tensor:
        return facts
    each = f"block of {encoding.block_size}" if encoding.block_size else "slice"
    return [*facts, ["scaled by", f"each {each} along axis {encoding.axis}"]]


def _finite(values: Array) -> Array:
    wide = values.astype(np.float64)
    finite = np.isfinite(wide)
    return wide if finite.all() else wide[finite]


def _histogram(flat: Array, low: float, high: float) -> list[int]:
    """The bars' heights, from an even sample of a large weight. A bar that holds anything is never of height zero."""
    sample = _finite(flat[:: flat.size // _MOST_BINNED | 1])
    width = high / _BINS - low / _BINS if is_float(flat.dtype) else math.ceil((high - low + 1) / _BINS)
    if not sample.size or not width:
        return [_TALLEST]
    counts = np.bincount(np.clip(np.floor(sample / width - low / width + 1e-9), 0, _BINS - 1).astype(int))
    bars = _BINS if is_float(flat.dtype) else int((high - low) // width) + 1
    return [math.ceil(_TALLEST * count / counts.max()) for count in np.pad(counts, (0, max(bars - counts.size, 0)))]


def _spread(values: Array) -> str:
    low, high = (values.min(), values.max()) if values.size else (0, 0)
    return f"{low:.7g}" if low == high else f"{low:.4g} to {high:.4g}"
