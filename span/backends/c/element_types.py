"""The dtypes that C holds, and how their values are written."""

import math
from typing import Any

import numpy as np

from span.errors import TargetError
from span.ir.dtypes import DType, compute_dtype, dtype_name, integer_range, is_float

_STORAGE = {
    "bool": "uint8_t",
    "float32": "float",
    "float64": "double",
    "complex64": "float _Complex",
    "complex128": "double _Complex",
    "float16": "uint16_t",
    "bfloat16": "uint16_t",
    **{f"{sign}int{bits}": f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)},
}


def storage_type(dtype: DType) -> str:
    """The C type of an element in memory."""
    if dtype.name not in _STORAGE:
        raise TargetError(f"C has no type for {dtype_name(dtype)}")
    return _STORAGE[dtype.name]


def is_half(dtype: DType) -> bool:
    """A 16-bit float is stored as its bits, and held in a `float` while it is worked on."""
    return is_float(dtype) and dtype.itemsize == 2


def value_type(dtype: DType) -> str:
    """The C type of an element in a variable."""
    return "float" if is_half(dtype) else storage_type(dtype)


def suffix(dtype: DType) -> str:
    """What the names of the support functions for `dtype` end in."""
    held = compute_dtype(dtype)
    return f"{held.kind.replace('b', 'u')}{8 * held.itemsize}"


def literal(value: Any, dtype: DType) -> str:
    """A real `value`, exactly."""
    if not is_float(dtype):
        number, bits = int(value), 8 * dtype.itemsize
        if dtype.kind == "i" and number == integer_range(dtype)[0]:
            return f"INT{bits}_MIN"
        return f"{number}u" if number >= 2**63 else str(number)
    if not math.isfinite(real := float(value)):
        return "NAN" if math.isnan(real) else "INFINITY" if real > 0 else "-INFINITY"
    return repr(real) if dtype.itemsize == 8 else f"{np.float32(real)!s}f"
