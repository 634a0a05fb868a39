"""The range of a value's floats."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from span.errors import counted
from span.ir.dtypes import Array, compute_dtype, is_float, kind
from span.ir.values import Value


class Range(NamedTuple):
    """A tensor's finite values, and how many others it has. `name` is set for a weight or an input."""

    low: float
    high: float
    nans: int = 0
    infs: int = 0
    name: str = ""

    @property
    def peak(self) -> float:
        return max(-self.low, self.high)

    def describe(self) -> str:
        others = [counted(count, noun) for count, noun in ((self.nans, "NaN"), (self.infs, "Inf")) if count]
        extent = f"{self.low:.4g}" if self.low == self.high else f"{self.low:.4g} to {self.high:.4g}"
        return ", ".join([extent, *others]) + (f"  ({self.name})" if self.name else "")


def range_of(value: Value, name: str = "") -> Range | None:
    """None for a value that holds no floats."""
    arrays = list(_float_arrays(value))
    if not arrays:
        return None
    low, high, nans, infs = math.inf, -math.inf, 0, 0
    for array in arrays:
        least, most = float(array.min()), float(array.max())
        if not math.isfinite(most - least):
            finite = np.isfinite(array)
            nans += int(np.isnan(array).sum())
            infs += int(np.isinf(array).sum())
            least, most = (
                float(array.min(where=finite, initial=np.inf)),
                float(array.max(where=finite, initial=-np.inf)),
            )
        low, high = min(low, least), max(high, most)
    return Range(low, high, nans, infs, name) if low <= high else Range(0.0, 0.0, nans, infs, name)


def arrays_in(value: Value) -> Iterator[Array]:
    """A tensor, or those in a tuple or a sequence."""
    if isinstance(value, list | tuple):
        for item in value:
            yield from arrays_in(item)
    elif isinstance(value, np.ndarray):
        yield value


def has_floats(array: Array) -> bool:
    return kind(array.dtype) in ("float", "complex")


def _float_arrays(value: Value) -> Iterator[Array]:
    for array in arrays_in(value):
        if array.size and kind(array.dtype) == "complex":
            yield from (array.real, array.imag)
        elif array.size and is_float(array.dtype):
            yield array.astype(compute_dtype(array.dtype), copy=False)
