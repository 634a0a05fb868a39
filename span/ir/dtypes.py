"""Element types. They are NumPy dtypes; strings are object arrays, and narrow types are ml_dtypes'."""

import functools
import re
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from span.errors import TypeCheckError

Array: TypeAlias = NDArray[Any]
# A subscript built at run time, which NumPy's annotations cannot follow.
Index: TypeAlias = Any
DType: TypeAlias = np.dtype[Any]
DTypeLike: TypeAlias = np.dtype[Any] | type | str
Kind: TypeAlias = Literal["bool", "int", "uint", "float", "complex", "string"]

BOOL: DType = np.dtype(np.bool_)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
STRING: DType = np.dtype(object)

_KIND_OF_CODE: dict[str, Kind] = {"b": "bool", "i": "int", "u": "uint", "f": "float", "c": "complex", "O": "string"}
_NARROW_PREFIXES: dict[str, Kind] = {"bfloat": "float", "float": "float", "int": "int", "uint": "uint"}


def as_dtype(value: DTypeLike) -> DType:
    """The dtype that a name, a NumPy type or a dtype stands for."""
    if isinstance(value, np.dtype):
        return STRING if value.kind in "UST" else value
    value = _usual_name(value)
    if value in ("string", "str", str):
        return STRING
    dtype: DType | None
    try:
        dtype = np.dtype(value) if value is not None else None
    except (TypeError, ValueError, SyntaxError):
        import ml_dtypes

        narrow = isinstance(value, str) and value.startswith(tuple(_NARROW_PREFIXES))
        dtype = np.dtype(getattr(ml_dtypes, str(value))) if narrow and hasattr(ml_dtypes, str(value)) else None
    if dtype is None:
        raise TypeCheckError(f"{value!r} is not a dtype; use a name such as float32, int64, bool or string")
    kind(dtype)
    return dtype


def _usual_name(value: DTypeLike) -> DTypeLike:
    """NumPy's name for `FP16`, `bf16` or `torch.half`, and for a dtype of PyTorch or TensorFlow."""
    if type(value).__module__.partition(".")[0] in ("torch", "tensorflow"):
        value = getattr(value, "name", str(value))
    # NumPy's one-letter codes depend on their case.
    return _respelled(value) if isinstance(value, str) and len(value) >= 3 else value


@functools.lru_cache
def _respelled(value: str) -> str:
    name = re.sub(r"^(torch|tf|np|numpy|jnp)\.", "", value.strip().lower())
    if name == "float" and value.lower().startswith("torch."):
        return "float32"
    name = re.sub(r"^(fp?|float[-_ ])(?=16|32|64)|^fp(?=8_|4_)", "float", name)
    return re.sub(r"^(bfp?|bfloat[-_ ])(?=16)", "bfloat", name)


def dtype_name(dtype: DType) -> str:
    return "string" if dtype.kind == "O" else dtype.name


@functools.cache
def kind(dtype: DType) -> Kind:
    if dtype.kind in _KIND_OF_CODE:
        return _KIND_OF_CODE[dtype.kind]
    for prefix, narrow_kind in _NARROW_PREFIXES.items():
        if dtype.name.startswith(prefix):
            return narrow_kind
    raise TypeCheckError(f"tensors cannot hold elements of type {dtype}")


def is_float(dtype: DType) -> bool:
    return kind(dtype) == "float"


def is_integer(dtype: DType) -> bool:
    return kind(dtype) in ("int", "uint")


def float_limits(dtype: DType) -> Any:
    """`finfo` of any float. Loading ml_dtypes takes most of a second, so NumPy answers for its own."""
    if dtype.isbuiltin == 1:
        return np.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(dtype)


@functools.cache
def integer_range(dtype: DType) -> tuple[int, int]:
    """The least and the greatest value of an integer dtype, 2- and 4-bit ones included."""
    bits = int(dtype.name.rpartition("int")[2])
    return (0, 2**bits - 1) if kind(dtype) == "uint" else (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)


@functools.cache
def compute_dtype(dtype: DType) -> DType:
    """The dtype in which NumPy does arithmetic on `dtype` accurately and fast."""
    if is_float(dtype) and dtype.itemsize < FLOAT32.itemsize:
        return FLOAT32
    return np.dtype(np.int8) if is_integer(dtype) and dtype.kind == "V" else dtype


def convert(array: Array, dtype: DType) -> Array:
    """`array.astype(dtype)`, also between two narrow types, which have no direct conversion."""
    if array.dtype == dtype:
        return array
    if array.dtype.kind == "c" and kind(dtype) not in ("complex", "bool"):
        array = array.real
    array = array.astype(compute_dtype(array.dtype), copy=False)
    if array.dtype.kind == "f" and is_integer(dtype) and dtype.kind == "V":
        # A float beyond a 2- or 4-bit integer's range gives 0. Before 0.7, ml_dtypes would wrap it.
        low, high = integer_range(dtype)
        array = np.where((array > low - 1) & (array < high + 1), array, 0)
    return array.astype(dtype, copy=False)
