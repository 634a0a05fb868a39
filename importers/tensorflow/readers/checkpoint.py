"""A checkpoint's tensors, as views of its data files.

The index is a sorted string table in LevelDB's format, which maps each name to a BundleEntryProto.
TensorFlow's own reader takes the rare rest: the old format, which has no index, strings and partitioned tensors.
"""

import glob
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from importers.common.wire import read_varint
from importers.tensorflow.containers import TABLE_MAGIC
from importers.tensorflow.model import Proto
from importers.tensorflow.tensors import array_from_bytes, copied, dtype_of
from span.errors import InvalidModelError
from span.ir.dtypes import STRING, Array
from span.support.files import read_bytes

_FOOTER_BYTES = 48
_LFS_POINTER = b"version https://git-lfs"


class _Compressed(Exception):
    pass


class Checkpoint:
    """Nothing is opened until a tensor is asked for."""

    def __init__(self, prefix: Path, *, mapped: bool) -> None:
        self._prefix = prefix
        self._mapped = mapped
        self._shards: dict[int, memoryview] = {}

    def tensor(self, name: str, part: str, data_type: int) -> Array:
        """`part` is "" for a whole tensor, or says which slice of it a partitioned variable holds."""
        from google.protobuf.message import DecodeError
        from tensorflow.core.protobuf.tensor_bundle_pb2 import BundleEntryProto, BundleHeaderProto

        if self._index is None or part:
            return self._restored_by_tensorflow(name, part, data_type)
        if name.encode() not in self._index or b"" not in self._index:
            raise InvalidModelError(f"the checkpoint {self._prefix} holds no value for the variable {name!r}")
        try:
            header = BundleHeaderProto.FromString(self._index[b""])
            entry = BundleEntryProto.FromString(self._index[name.encode()])
        except DecodeError as error:
            raise InvalidModelError(f"{self._prefix}.index is damaged: {error}") from error
        dtype = dtype_of(entry.dtype)
        if entry.slices or isinstance(dtype, str) or dtype == STRING or header.endianness != header.LITTLE:
            return self._restored_by_tensorflow(name, part, data_type)
        shape = tuple(abs(dim.size) for dim in entry.shape.dim)
        return array_from_bytes(self._bytes_of(entry, header.num_shards), shape, dtype, f"the variable {name!r}")

    def objects(self) -> Proto:
        """The TrackableObjectGraph of a TensorFlow 2 checkpoint: its objects, and the entry of each variable."""
        from google.protobuf.message import DecodeError
        from tensorflow.core.framework.types_pb2 import DT_STRING
        from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

        text = self.tensor("_CHECKPOINTABLE_OBJECT_GRAPH", "", DT_STRING).flat[0]
        try:
            return TrackableObjectGraph.FromString(text.encode(errors="surrogateescape"))
        except DecodeError as error:
            raise InvalidModelError(f"the checkpoint {self._prefix} is damaged: {error}") from error

    def _bytes_of(self, entry: Proto, shard_count: int) -> memoryview:
        path = Path(f"{self._prefix}.data-{entry.shard_id:05}-of-{shard_count:05}")
        if entry.shard_id not in self._shards:
            self._shards[entry.shard_id] = _read(path, mapped=self._mapped)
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
        if not path.is_file() and old_format_files(self._prefix) is not None:
            return None
        try:
            return _read_table(_read(path, mapped=False))
        except _Compressed:
            return None
        except (ValueError, IndexError) as error:
            raise InvalidModelError(f"{path} is damaged or cut off: {error}. Download or save it again") from error

    def _restored_by_tensorflow(self, name: str, part: str, data_type: int) -> Array:
        import tensorflow as tf

        files = self._prefix if Path(f"{self._prefix}.index").is_file() else old_format_files(self._prefix)
        try:
            with tf.Graph().as_default(), tf.compat.v1.Session() as session:
                arguments = {"tensor_names": [name], "shape_and_slices": [part], "dtypes": [data_type]}
                return copied(
                    session.run(tf.raw_ops.RestoreV2(prefix=str((files or self._prefix).absolute()), **arguments))[0]
                )
        except (tf.errors.OpError, TypeError, ValueError) as error:
            cause = getattr(error, "message", str(error)).strip().rpartition("\n\n")[2][:300]
            raise InvalidModelError(f"cannot read {name!r} from the checkpoint {self._prefix}: {cause}") from error


def old_format_files(prefix: Path) -> Path | None:
    """The one file of a checkpoint in the old format, or the pattern by which TensorFlow finds its shards."""
    if prefix.is_file():
        return prefix
    shard = min(prefix.parent.glob(f"{glob.escape(prefix.name)}-?????-of-?????"), default=None)
    return None if shard is None else Path(f"{prefix}-?????-of-{shard.name[-5:]}")


def _read(path: Path, *, mapped: bool) -> memoryview:
    if not path.is_file():
        raise InvalidModelError(f"the model's variables are missing: there is no {path}")
    data = read_bytes(path, mapped=mapped)
    if data[: len(_LFS_POINTER)] == _LFS_POINTER:
        raise InvalidModelError(
            f"{path} is a Git LFS pointer, not the variables; fetch the real file with `git lfs pull`"
        )
    return data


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
