"""TensorProtos as arrays: views of the model's file, or of its external data, wherever the layout allows."""

import math
import os
import re
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from importers.onnx.data_files import read_data_file
from importers.onnx.value_types import dtype_of, text
from importers.onnx.wire import VIEW_KEY
from span.errors import InvalidModelError
from span.ir.dtypes import STRING, Array, DType

_NARROW_WIDTH = re.compile(r"(?:u?int|float)([246])(?!\d)")
_MOST_DENSE_ELEMENTS = 1 << 30


class TensorReader:
    """`data` is the model's own encoding, and `path` that of its file, where it has them."""

    def __init__(self, data: memoryview | None, path: Path | None, mapped: bool) -> None:
        self._data = data
        self._path = path
        self._mapped = mapped
        self._files: dict[str, memoryview] = {}

    def dense(self, tensor: Any) -> Array:
        try:
            return self._read(tensor)
        except (ValueError, TypeError, OverflowError) as error:
            raise InvalidModelError(f"the tensor {text(tensor.name)!r} is damaged: {error}") from error

    def sparse(self, tensor: Any) -> Array:
        values, indices, shape = self.dense(tensor.values), self.dense(tensor.indices), tuple(tensor.dims)
        try:
            if math.prod(shape) > _MOST_DENSE_ELEMENTS:
                raise ValueError(f"its shape {shape} is too large to make dense")
            dense = np.full(shape, "", STRING) if values.dtype == STRING else np.zeros(shape, values.dtype)
            dense.reshape(-1)[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), shape)] = values
        except (ValueError, TypeError, IndexError) as error:
            raise InvalidModelError(f"the sparse tensor {text(tensor.values.name)!r} is damaged: {error}") from error
        return dense

    def _read(self, tensor: Any) -> Array:
        dtype, shape = dtype_of(tensor.data_type), tuple(tensor.dims)
        if min(shape, default=0) < 0:
            raise ValueError(f"{shape} is not a shape")
        if tensor.HasField("segment"):
            raise ValueError("it holds only a segment of its values")
        count, bits = math.prod(shape), _bits(dtype)
        needed = (count * bits + 7) // 8
        if dtype == STRING:
            return _filled(np.array([text(item) for item in tensor.string_data], STRING), shape)
        stored = self._stored_bytes(tensor, needed)
        if stored is None:
            return _from_typed_field(tensor, dtype, shape)
        if len(stored) != needed:
            raise ValueError(f"its shape {shape} of {dtype} takes {needed:,} bytes, but it holds {len(stored):,}")
        if bits < 8:
            return _unpacked(np.frombuffer(stored, np.uint8), bits, count).view(dtype).reshape(shape)
        return np.frombuffer(stored, dtype).reshape(shape)

    def _stored_bytes(self, tensor: Any, needed: int) -> memoryview | bytes | None:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        if tensor.data_location == onnx.TensorProto.EXTERNAL:
            return self._external(text(tensor.name), entries, needed)
        if VIEW_KEY in entries and self._data is not None:
            start, end = map(int, entries[VIEW_KEY].split(":"))
            return self._data[start:end]
        return tensor.raw_data if tensor.HasField("raw_data") else None

    def _external(self, name: str, entries: dict[str, str], needed: int) -> memoryview:
        location = text(entries.get("location", ""))
        if location not in self._files:
            self._files[location] = read_data_file(self._external_path(name, location), mapped=self._mapped)
        file, start, length = self._files[location], int(entries.get("offset", 0)), int(entries.get("length", needed))
        if start < 0 or length < 0:
            raise ValueError("its external data has a negative offset or length")
        if start + length > len(file):
            raise InvalidModelError(
                f"the external data file {location!r} is too short: the tensor {name!r} ends at byte "
                f"{start + length:,}, but the file has {len(file):,}. Download or save it again"
            )
        return file[start : start + length]

    def _external_path(self, name: str, location: str) -> Path:
        if self._path is None:
            raise InvalidModelError(
                f"the tensor {name!r} is in the external data file {location!r}; "
                "give the model's path instead, so that the file can be found"
            )
        folder = self._path.absolute().parent
        real = Path(os.path.realpath(folder / location))
        # In a download cache the model and its data are both links into one store, which counts as its folder.
        homes = Path(os.path.realpath(folder)), Path(os.path.realpath(self._path)).parent
        if Path(location).is_absolute() or ".." in Path(location).parts or not any(map(real.is_relative_to, homes)):
            raise InvalidModelError(f"the external data of {name!r}, {location!r}, lies outside the model's folder")
        if not real.is_file():
            raise InvalidModelError(
                f"the external data file {location!r}, which holds the tensor {name!r}, is missing; "
                f"put it beside the model, in {folder}"
            )
        return real


def _bits(dtype: DType) -> int:
    narrow = _NARROW_WIDTH.match(dtype.name) if dtype.itemsize == 1 else None
    return int(narrow[1]) if narrow else 8 * dtype.itemsize


def _unpacked(packed: Array, bits: int, count: int) -> Array:
    """A byte for each element of a stream of narrower ones, which are stored lowest bits first."""
    if 8 % bits == 0:
        return (packed[:, None] >> np.arange(0, 8, bits, dtype=np.uint8) & (1 << bits) - 1).reshape(-1)[:count]
    stream = np.unpackbits(packed, bitorder="little")[: count * bits].reshape(count, bits)
    return np.packbits(stream, axis=1, bitorder="little").reshape(count)


def _from_typed_field(tensor: Any, dtype: DType, shape: tuple[int, ...]) -> Array:
    field = onnx.helper.tensor_dtype_to_field(tensor.data_type)
    values = np.array(getattr(tensor, field)[:], field.removesuffix("_data").replace("float", "float32"))
    if field in ("float_data", "double_data"):
        return _filled(values.view(dtype), shape)
    # The integer fields hold the bits of every other type; 2- and 4-bit ones fill a byte at a time.
    words, bits = values.astype(f"u{dtype.itemsize}"), _bits(dtype)
    if bits in (2, 4) and len(words) == (math.prod(shape) * bits + 7) // 8:
        words = _unpacked(words, bits, math.prod(shape))
    return _filled(words.view(dtype), shape)


def _filled(values: Array, shape: tuple[int, ...]) -> Array:
    if values.size != math.prod(shape):
        raise ValueError(f"its shape {shape} takes {math.prod(shape):,} values, but it holds {values.size:,}")
    return values.reshape(shape)
