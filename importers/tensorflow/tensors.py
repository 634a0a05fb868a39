"""Dtypes, shapes and tensors from their protocol buffers."""

import functools
import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from importers.common.wire import read_varint
from importers.tensorflow.model import Proto
from span.errors import InvalidModelError
from span.ir.dtypes import STRING, Array, DType, as_dtype

# The longest tensor that a short list of values may be stretched to, unless they are all one value.
_MOST_FILLED = 1 << 28
_MOST_AXES = 32
_FIELD_OF_DTYPE = {
    "float32": "float_val",
    "float64": "double_val",
    "int64": "int64_val",
    "uint32": "uint32_val",
    "uint64": "uint64_val",
    "bool": "bool_val",
    "complex64": "scomplex_val",
    "complex128": "dcomplex_val",
    "float16": "half_val",
    "bfloat16": "half_val",
}


@functools.cache
def dtype_of(code: int) -> DType | str:
    """The dtype of a DataType, or the name of one that no tensor holds, such as "resource".

    A quantised type is the integer that stores it.
    """
    import tensorflow as tf

    try:
        name: str = tf.as_dtype(code).base_dtype.name
    except (TypeError, KeyError):
        return f"type {code}"
    return name if name in ("resource", "variant") else as_dtype(name.removeprefix("q"))


def shape_of(proto: Proto) -> tuple[int | None, ...] | None:
    """None stands for an unknown size, or for an unknown rank."""
    return None if proto.unknown_rank else tuple([dim.size if dim.size >= 0 else None for dim in proto.dim])


def array_from_bytes(data: bytes | memoryview, shape: tuple[int, ...], dtype: DType, what: str) -> Array:
    needed = math.prod(shape) * dtype.itemsize
    if len(data) != needed or dtype == STRING:
        raise InvalidModelError(f"{what} is damaged: it holds {len(data)} bytes, but {dtype} {shape} needs {needed}")
    return np.frombuffer(data, dtype).reshape(shape)


def copied(value: Any) -> Array:
    """A value that TensorFlow gave, as an array of our own."""
    return _text_array(value) if isinstance(value, bytes) or value.dtype == STRING else np.array(value)


def _text_array(values: object) -> Array:
    """TensorFlow's strings, which are bytes, as `str`."""
    array = np.asarray(values, STRING)
    return np.array([item.decode(errors="surrogateescape") for item in array.flat], STRING).reshape(array.shape)


def array_of(proto: Proto, contents: Mapping[bytes, memoryview]) -> Array | None:
    """The value of a TensorProto, or None if it holds no plain tensor."""
    dtype = dtype_of(proto.dtype)
    if isinstance(dtype, str):
        return None
    shape = tuple([dim.size for dim in proto.tensor_shape.dim])
    if min(shape, default=0) < 0 or math.prod(filter(None, shape)) >> 48:
        raise InvalidModelError(f"a constant is damaged: {shape} is not a possible shape")
    if len(shape) > _MOST_AXES:
        raise InvalidModelError(f"a constant has {len(shape)} axes, which is over our limit of {_MOST_AXES}")
    if not (data := proto.tensor_content):
        return _filled(_listed_values(proto, dtype), shape)
    data = contents.get(data, data) if len(data) < 64 else data
    return _packed_strings(data, shape) if dtype == STRING else array_from_bytes(data, shape, dtype, "a constant")


def _packed_strings(data: bytes | memoryview, shape: tuple[int, ...]) -> Array:
    """As TensorFlow's graph optimisers write them: every string's length, then every string."""
    lengths, start, view = [], 0, memoryview(data)
    try:
        for _ in range(math.prod(shape)):
            length, start = read_varint(view, start, len(view))
            lengths.append(length)
    except ValueError as error:
        raise InvalidModelError(f"a constant is damaged: it holds too few strings for the shape {shape}") from error
    bounds = list(itertools.accumulate(lengths, initial=start))
    if bounds[-1] != len(view):
        raise InvalidModelError("a constant is damaged: its strings' lengths do not add up to its own")
    return _text_array([bytes(view[first:last]) for first, last in itertools.pairwise(bounds)]).reshape(shape)


def _filled(values: Array, shape: tuple[int, ...]) -> Array:
    count, dtype = math.prod(shape), values.dtype
    if len(values) == count:
        return values.reshape(shape)
    # The last value repeats to fill the shape, and no value at all means zeros.
    if len(values) <= 1:
        return np.broadcast_to(values[0, ...] if len(values) else np.array("" if dtype == STRING else 0, dtype), shape)
    if len(values) > count:
        raise InvalidModelError(f"a constant is damaged: it holds {len(values)} values for the shape {shape}")
    if count > _MOST_FILLED:
        raise InvalidModelError(f"a constant would be filled to {shape}, over our limit of {_MOST_FILLED:,} values")
    return np.pad(values, (0, count - len(values)), "edge").reshape(shape)


def _listed_values(proto: Proto, dtype: DType) -> Array:
    if dtype == STRING:
        return _text_array(list(proto.string_val))
    if dtype.name.startswith("float8"):
        return np.frombuffer(proto.float8_val, dtype)
    field = _FIELD_OF_DTYPE.get(dtype.name, "int_val")
    values = getattr(proto, field)[:]
    if field == "half_val":
        return np.array(values, np.int32).astype(np.uint16).view(dtype)
    if dtype.kind == "c":
        return np.array(values[: len(values) // 2 * 2], f"f{dtype.itemsize // 2}").view(dtype)
    return np.array(values, np.int32 if field == "int_val" else dtype).astype(dtype, copy=False)
