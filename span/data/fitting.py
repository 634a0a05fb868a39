"""Making a value that someone has into one that an input takes, and saying what that took.

Only what has one meaning is done: a wider or narrower dtype, and axes of size 1. Anything else is refused.
"""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from span.data.pictures import Picture
from span.data.preprocessing import Preprocessing
from span.data.sounds import Sound
from span.errors import InputError
from span.ir.dims import Shape, format_shape
from span.ir.dtypes import STRING, Array, DType, compute_dtype, convert, dtype_name, integer_range, is_integer, kind
from span.ir.types import OptionalType, SequenceType, TensorType, Type
from span.ir.values import Value, shape_fits
from span.module import Quantization


def fit_value(
    given: Any, type_: Type, encoding: Quantization | None, preprocessing: Preprocessing
) -> tuple[Value, list[str]]:
    """`given` as near to `type_` as it can be brought, and the steps taken. `as_value` has the last word."""
    if isinstance(type_, OptionalType) and given is not None:
        return fit_value(given, type_.element, encoding, preprocessing)
    if isinstance(type_, SequenceType) and isinstance(given, list | tuple):
        return _fit_elements(given, type_.dtype)
    if not isinstance(type_, TensorType) or given is None:
        return given, []
    if isinstance(given, Picture | Sound):
        return _fit_recording(given, type_, encoding, preprocessing)
    if hasattr(given, "dtype"):
        array, typing = _with_dtype(as_array(given), type_.dtype, encoding)
    else:
        array, typing = _literal(given, type_.dtype), []
    array, shaping = _with_shape(array, type_.shape)
    return array, typing + shaping


def _fit_elements(given: Sequence[Any], dtype: DType) -> tuple[Value, list[str]]:
    fitted = [_with_dtype(as_array(x), dtype, None) if hasattr(x, "dtype") else (x, []) for x in given]
    return [value for value, _ in fitted], list(dict.fromkeys(step for _, steps in fitted for step in steps))


def _fit_recording(
    given: Picture | Sound, type_: TensorType, encoding: Quantization | None, preprocessing: Preprocessing
) -> tuple[Value, list[str]]:
    # Pixels are what a quantised model's bytes usually stand for. Sound has no such custom.
    real = encoding is not None and isinstance(given, Sound)
    array, steps = given.as_array(TensorType(type_.shape) if real else type_, preprocessing)
    array, typing = _with_dtype(array, type_.dtype, encoding)
    return np.ascontiguousarray(array), steps + (typing if encoding else [])


def as_array(tensor: Any) -> Array:
    """A framework's tensor as an array, wherever it lives and whether or not it has a gradient."""
    try:
        if hasattr(tensor, "detach"):
            tensor = tensor.detach().cpu()
            # Torch hands NumPy no bfloat16, and float32 holds it exactly.
            tensor = tensor.float() if str(tensor.dtype) == "torch.bfloat16" else tensor
        return np.asarray(tensor)
    except (RuntimeError, TypeError, ValueError) as error:
        raise InputError(f"expected an array, got {type(tensor).__name__}: {error}") from error


def _literal(given: Any, dtype: DType) -> Array:
    """Python's numbers and lists have no dtype of their own, so they take the input's."""
    try:
        array = np.asarray(given)
    except ValueError as error:
        raise InputError("its rows differ in length, so it is not an array") from error
    return _with_dtype(array, dtype, None)[0] if array.dtype.kind in "biufcS" else array


def _with_dtype(array: Array, dtype: DType, encoding: Quantization | None) -> tuple[Array, list[str]]:
    if array.dtype.isbuiltin == 0 and array.dtype.kind == "V":
        # numpy.save writes bfloat16 and its kind as bare bytes.
        if array.dtype.names or dtype.kind != "V" or array.itemsize != dtype.itemsize:
            raise InputError(f"expected dtype {dtype_name(dtype)}, got records or raw bytes ({array.dtype})")
        return array.view(dtype), [f"raw bytes read as {dtype_name(dtype)}"]
    if array.dtype.kind == "S":
        try:
            return np.char.decode(array, "utf-8"), []
        except UnicodeDecodeError as error:
            raise InputError(f"expected dtype {dtype_name(dtype)}, got bytes that are not UTF-8 text") from error
    array = array if array.dtype.isnative else array.astype(array.dtype.newbyteorder("="))
    if array.dtype == dtype or dtype == STRING or array.dtype.kind in "OUTmM":
        return array, []
    if encoding is not None and is_integer(dtype) and kind(array.dtype) == "float":
        return _quantized(array, encoding, dtype)
    return _converted(array, dtype), [f"converted from {dtype_name(array.dtype)} to {dtype_name(dtype)}"]


def _converted(array: Array, dtype: DType) -> Array:
    """Floats may be rounded. No other value may change."""
    wide = array.astype(compute_dtype(array.dtype), copy=False)
    with np.errstate(all="ignore"):
        converted = convert(array, dtype)
        back = converted.astype(compute_dtype(dtype), copy=False)
        changed = np.isfinite(wide) & ~np.isfinite(back) if kind(dtype) in ("float", "complex") else back != wide
    if kind(dtype) != "complex" and wide.dtype.kind == "c":
        changed = changed | (wide.imag != 0)
    if changed.any():
        found = f"{dtype_name(array.dtype)} with values that it cannot hold, such as {wide[changed].flat[0]}"
        raise InputError(f"expected dtype {dtype_name(dtype)}, got {found}")
    return converted


def _quantized(array: Array, encoding: Quantization, dtype: DType) -> tuple[Array, list[str]]:
    real = array.astype(np.float64)
    if np.isnan(real).any():
        raise InputError(f"it holds NaN, which cannot be quantised to {dtype_name(dtype)}")
    per_axis = encoding.axis is not None and np.ndim(encoding.scale) and array.ndim
    shape = (-1, *[1] * (array.ndim - 1 - (encoding.axis or 0) % array.ndim)) if per_axis else ()
    steps = np.rint(real / np.reshape(encoding.scale, shape)) + np.reshape(encoding.zero_point, shape)
    clipped = np.clip(steps, *integer_range(dtype))
    # The top of a symmetric range is one step short, which is no clipping to speak of.
    lost = ", which clips some values" if (np.abs(steps - clipped) > 1).any() else ""
    return np.asarray(clipped).astype(dtype), [f"quantised to {dtype_name(dtype)} by the model's own scale{lost}"]


def _with_shape(array: Array, wanted: Shape) -> tuple[Array, list[str]]:
    if array.ndim == len(wanted):
        _refuse_other_layout(array, wanted)
        return array, []
    for shape in _with_unit_axes(array.shape, wanted):
        if shape_fits(wanted, shape, {}):
            added = "a batch axis was added" if shape == (1, *array.shape) else "axes of size 1 were added"
            return array.reshape(shape), [added if len(shape) > array.ndim else "axes of size 1 were dropped"]
    if array.ndim == len(wanted) - 1:
        _refuse_other_layout(array, wanted[1:])
    return array, []


def _with_unit_axes(shape: tuple[int, ...], wanted: Shape) -> Iterator[tuple[int, ...]]:
    """`shape` at the rank of `wanted`, by adding or dropping axes of size 1, leading ones first."""
    if len(shape) > len(wanted):
        units = [axis for axis, size in enumerate(shape) if size == 1]
        for dropped in itertools.combinations(units, len(shape) - len(wanted)):
            yield tuple(size for axis, size in enumerate(shape) if axis not in dropped)
        return
    units = [axis for axis, dim in enumerate(wanted) if dim == 1 or axis == 0]
    for added in itertools.combinations(units, len(wanted) - len(shape)):
        sizes = iter(shape)
        yield tuple(1 if axis in added else next(sizes) for axis in range(len(wanted)))


def _refuse_other_layout(array: Array, wanted: Shape) -> None:
    if array.ndim < 3 or shape_fits(wanted, array.shape, {}):
        return
    *lead, first, middle, last = range(array.ndim)
    for channels, order in ((last, (*lead, last, first, middle)), (first, (*lead, middle, last, first))):
        if array.shape[channels] <= 4 and shape_fits(wanted, array.transpose(order).shape, {}):
            raise InputError(
                f"expected shape {format_shape(wanted)}, got {format_shape(array.shape)}; "
                f"if the channels are at the other end, transpose it by {order}"
            )
