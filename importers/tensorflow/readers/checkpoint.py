"""A checkpoint's tensors, as views of its data files.

The index is a sorted string table in LevelDB's format, which maps each name to a BundleEntryProto.
TensorFlow's own reader takes the rare rest: the older one-file format, strings and partitioned tensors.
"""

from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import numpy as np

from importers.common.wire import read_varint
from importers.tensorflow.containers import TABLE_MAGIC
from importers.tensorflow.model import Proto
from importers.tensorflow.tensors import array_from_bytes, dtype_of, text_array
from span.errors import InvalidModelError
from span.files import read_bytes
from span.ir.dtypes import STRING, Array

_FOOTER_BYTES = 48


class _Compressed(Exception):
    pass


class Checkpoint:
    """Nothing is opened until a tensor is asked for."""

    def __init__(self, prefix: Path, *, mapped: bool) -> None:
        self._prefix = prefix
        self._mapped = mapped
        self._shards: dict[int, memoryview] = {}

    def tensor(self, name: str) -> Array:
        from google.protobuf.message import DecodeError
        from tensorflow.core.protobuf.tensor_bundle_pb2 import BundleEntryProto, BundleHeaderProto

        if self._index is None:
            return self._read_with_tensorflow(name)
        if name.encode() not in self._index or b"" not in self._index:
            raise InvalidModelError(f"the checkpoint {self._prefix} holds no value for the variable {name!r}")
        try:
            header = BundleHeaderProto.FromString(self._index[b""])
            entry = BundleEntryProto.FromString(self._index[name.encode()])
        except DecodeError as error:
            raise InvalidModelError(f"{self._prefix}.index is damaged: {error}") from error
        dtype = dtype_of(entry.dtype)
        if entry.slices or isinstance(dtype, str) or dtype == STRING or header.endianness != header.LITTLE:
            return self._read_with_tensorflow(name)
        shape = tuple(abs(dim.size) for dim in entry.shape.dim)
        return array_from_bytes(self._bytes_of(entry, header.num_shards), shape, dtype, f"the variable {name!r}")

    def _bytes_of(self, entry: Proto, shard_count: int) -> memoryview:
        path = Path(f"{self._prefix}.data-{entry.shard_id:05}-of-{shard_count:05}")
        if entry.shard_id not in self._shards:
            if not path.is_file():
                raise InvalidModelError(f"the model's variables are missing: there is no {path}")
            self._shards[entry.shard_id] = read_bytes(path, mapped=self._mapped)
        shard = self._shards[entry.shard_id]
        end = entry.offset + entry.size
        if not 0 <= entry.offset <= end <= len(shard):
            raise InvalidModelError(
                f"{path} is cut off: it has {len(shard):,} bytes, and a variable ends at {end:,}. "
                "Download or save it again"
            )
        return shard[entry.offset : end]

    @cached_property
    def _index(self) -> dict[bytes, bytes] | None:
        path = Path(f"{self._prefix}.index")
        if not path.is_file():
            if self._prefix.is_file():
                return None
            raise InvalidModelError(f"the model's variables are missing: there is no {path}")
        try:
            return _read_table(read_bytes(path, mapped=False))
        except _Compressed:
            return None
        except (ValueError, IndexError) as error:
            raise InvalidModelError(f"{path} is damaged or cut off: {error}. Download or save it again") from error

    def _read_with_tensorflow(self, name: str) -> Array:
        import tensorflow as tf

        try:
            value = tf.compat.v1.train.NewCheckpointReader(str(self._prefix)).get_tensor(name)
        except (tf.errors.OpError, RuntimeError, ValueError) as error:
            raise InvalidModelError(f"cannot read {name!r} from the checkpoint {self._prefix}: {error}") from error
        return text_array(value) if isinstance(value, bytes) or value.dtype == STRING else np.asarray(value)


def _read_table(table: memoryview) -> dict[bytes, bytes]:
    if len(table) < _FOOTER_BYTES or table[-len(TABLE_MAGIC) :] != TABLE_MAGIC:
        raise ValueError("it does not end as a checkpoint's index does")
    # The footer holds where two blocks lie. The second lists the blocks of entries.
    footer = table[-_FOOTER_BYTES:]
    _, second = _location(footer)
    entries: dict[bytes, bytes] = {}
    covered = 0
    for _, handle in _block_entries(table, _location(footer[second:])[0]):
        block = _location(memoryview(handle))[0]
        if block.start < covered:
            raise ValueError("its blocks overlap")
        covered = block.stop
        entries.update(_block_entries(table, block))
    return entries


def _location(handle: memoryview) -> tuple[range, int]:
    """The bytes that a block handle points at, and the handle's own length."""
    offset, position = read_varint(handle, 0, len(handle))
    size, position = read_varint(handle, position, len(handle))
    return range(offset, offset + size), position


def _block_entries(table: memoryview, block: range) -> Iterator[tuple[bytes, bytes]]:
    """Each key is written as what it adds to the one before. A list of restart points ends the block."""
    if table[block.stop]:
        raise _Compressed
    end = block.stop - 4 * (int.from_bytes(table[block.stop - 4 : block.stop], "little") + 1)
    position, key = block.start, b""
    while position < end:
        shared, position = read_varint(table, position, end)
        added, position = read_varint(table, position, end)
        length, position = read_varint(table, position, end)
        key = key[:shared] + table[position : position + added]
        position += added + length
        yield key, bytes(table[position - length : position])
