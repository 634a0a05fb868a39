"""Arithmetic on the differences between two runs' values, which may be tuples or sequences of tensors.

A gap, or a cotangent, of such a value is a dict by position. None stands for zero.
"""

import math
from typing import Any, TypeAlias

import numpy as np

from span.debug.measures import is_numeric, ordinary, widened
from span.ir.dtypes import Array, convert, is_float
from span.ir.values import Value

Gap: TypeAlias = Any

# A lost value is put this many times the tensor's peak away from the right one: far, and yet a number.
_FAR = 4


def gap(new: Value, old: Value) -> Gap:
    """`new - old`. It is zero where either is not finite, and None where the two cannot be compared."""
    if new is old:
        return None
    if isinstance(new, list | tuple) and isinstance(old, list | tuple):
        return {at: gap(*both) for at, both in enumerate(zip(new, old, strict=False))}
    if not (is_real(new) and is_real(old)) or new.shape != old.shape:
        return None
    return finite(np.asarray(real(new) - real(old)))


def inner(a: Gap, b: Gap) -> float:
    if a is None or b is None:
        return 0.0
    if isinstance(a, dict):
        return sum(inner(field, b.get(at)) for at, field in a.items())
    if a.shape != b.shape:
        return 0.0
    product = float(np.vdot(a, b))
    return product if math.isfinite(product) else float(np.vdot(a.astype(np.float64), b.astype(np.float64)))


def added(a: Gap, b: Gap) -> Gap:
    if a is None or b is None:
        return b if a is None else a
    return {at: added(a.get(at), b.get(at)) for at in a | b} if isinstance(a, dict) else a + b


def scaled(a: Gap, factor: float) -> Gap:
    if isinstance(a, dict):
        return {at: scaled(field, factor) for at, field in a.items()}
    return None if a is None else finite(np.asarray(a * factor))


def shifted(value: Value, by: Gap) -> Value:
    if isinstance(by, dict):
        return type(value)(shifted(field, by.get(at)) for at, field in enumerate(value))
    if by is None or by.shape != value.shape:
        return value
    total = np.asarray(real(value) + by)
    return convert(total if is_float(value.dtype) else np.asarray(np.rint(total)), value.dtype)


def mended(value: Value, exact: Value) -> Value:
    """`value` with a large error in place of each NaN or Inf that the exact run does not have."""
    if isinstance(value, tuple) and isinstance(exact, tuple):
        return tuple(map(mended, value, exact))
    if not is_real(value) or not is_float(value.dtype) or _is_finite(real(value)) or np.shape(exact) != value.shape:
        return value
    ours, theirs = real(value), real(exact)
    plain = ordinary(theirs)
    far = _FAR * float(np.abs(theirs).max(where=plain, initial=0)) or 1.0
    lost = plain & ~np.isfinite(ours)
    return convert(np.where(lost, theirs + np.where(ours < 0, -far, far), ours), value.dtype)


def is_real(value: Value) -> bool:
    return is_numeric(value) and value.dtype.kind != "c"


def real(array: Array) -> Array:
    return widened(array) if is_float(array.dtype) else convert(array, np.dtype(np.float32))


def finite(array: Array) -> Array:
    return array if _is_finite(array) else np.nan_to_num(array, nan=0, posinf=0, neginf=0)


def _is_finite(array: Array) -> bool:
    flat = array.ravel("K")
    return math.isfinite(float(flat @ flat)) or bool(np.isfinite(flat).all())
