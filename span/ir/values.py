"""Run-time values, and checking them against types.

A tensor is an array, a sequence a list, a tuple a tuple, and an absent optional None.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from span.errors import InputError, TypeCheckError
from span.ir.dims import Dim, Shape, SymbolicDim, format_shape, substitute
from span.ir.dtypes import STRING, Array, DType, dtype_name, integer_range, is_integer, kind
from span.ir.types import OptionalType, SequenceType, TensorType, TupleType, Type

Value: TypeAlias = Any
# The type of a tensor that a target takes as it is, such as a torch tensor; None for anything else.
NativeType: TypeAlias = Callable[[Any], TensorType | None]

_KINDS_A_LITERAL_FITS = {
    "b": ("bool", "int", "uint", "float", "complex"),
    "i": ("int", "uint", "float", "complex"),
    "u": ("int", "uint", "float", "complex"),
    "f": ("float", "complex"),
    "c": ("complex",),
}


def as_value(given: Any, type_: Type, what: str, sizes: dict[str, Dim], native: NativeType | None = None) -> Value:
    """`given` as a value of `type_`, or an `InputError` about `what`.

    An array must have the right dtype; Python numbers and lists are converted. `sizes` collects
    what each symbol stands for, so that one symbol is one size across several values.
    """
    if isinstance(type_, OptionalType):
        return None if given is None else as_value(given, type_.element, what, sizes, native)
    if isinstance(type_, SequenceType) and isinstance(given, list | tuple):
        shape = None if isinstance(type_.shape, str) else type_.shape
        return [_as_tensor(x, shape, type_.dtype, f"element {i} of {what}", sizes, native) for i, x in enumerate(given)]
    if isinstance(type_, TupleType) and isinstance(given, list | tuple) and len(given) == len(type_.fields):
        fields = enumerate(zip(given, type_.fields, strict=True))
        return tuple(as_value(x, field, f"field {i} of {what}", sizes, native) for i, (x, field) in fields)
    if isinstance(type_, TensorType) and given is not None:
        return _as_tensor(given, type_.shape, type_.dtype, what, sizes, native)
    raise InputError(f"{what}: expected {type_}, got {'None' if given is None else type(given).__name__}")


def shape_fits(expected: Shape, actual: Shape, sizes: dict[str, Dim]) -> bool:
    """Whether `actual` is an instance of `expected`. Symbols met for the first time go into `sizes`."""
    if len(expected) != len(actual):
        return False
    for dim, size in zip(expected, actual, strict=True):
        if isinstance(dim, SymbolicDim) and dim.name is not None:
            sizes.setdefault(dim.name, size)
    wanted = (substitute(dim, sizes) for dim in expected)
    return all(not isinstance(dim, int) or dim == size for dim, size in zip(wanted, actual, strict=True))


def _as_tensor(
    given: Any, shape: Shape | None, dtype: DType, what: str, sizes: dict[str, Dim], native: NativeType | None
) -> Value:
    actual = native(given) if native else None
    if actual is None:
        given = _as_array(given, dtype, what)
        try:
            actual = TensorType(given.shape, given.dtype)
        except TypeCheckError as error:
            raise InputError(f"{what}: {error}") from error
    if actual.dtype != dtype:
        raise InputError(f"{what}: expected dtype {dtype_name(dtype)}, got {dtype_name(actual.dtype)}")
    earlier = dict(sizes)
    if shape is not None and not shape_fits(shape, actual.shape, sizes):
        bound = ", ".join(f"{dim} = {earlier[str(dim)]}" for dim in shape if str(dim) in earlier)
        where = f" (where {bound}, from an earlier input)" if bound else ""
        raise InputError(f"{what}: expected shape {format_shape(shape)}{where}, got {format_shape(actual.shape)}")
    return given


def _as_array(given: Any, dtype: DType, what: str) -> Array:
    try:
        array = np.asarray(given.detach() if hasattr(given, "detach") else given)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{what}: expected an array, got {type(given).__name__}: {error}") from error
    if array.dtype.kind in "OUST":
        texts = [text.decode() if isinstance(text, bytes) else text for text in array.astype(object).flat]
        if not all(isinstance(text, str) for text in texts):
            raise InputError(f"{what}: expected an array of {dtype_name(dtype)}, got {type(given).__name__}")
        return np.array(texts, STRING).reshape(array.shape)
    if hasattr(given, "dtype"):
        return array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    return _literal_as(array, dtype, what)


def _literal_as(array: Array, dtype: DType, what: str) -> Array:
    """Python's numbers have no dtype of their own, so they take `dtype` if they fit it."""
    if array.size and kind(dtype) not in _KINDS_A_LITERAL_FITS.get(array.dtype.kind, ()):
        return array
    if array.size and is_integer(dtype):
        low, high = integer_range(dtype)
        if int(array.min()) < low or int(array.max()) > high:
            raise InputError(f"{what}: expected {dtype_name(dtype)}, got values outside {low} to {high}")
    return array.astype(dtype)
