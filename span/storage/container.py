"""The layout of a file: a header, a JSON manifest, aligned tensor data, and that data's checksum."""

import json
import struct
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

import numpy as np

from span.errors import InvalidModelError
from span.ir.dtypes import Array
from span.storage.migrations import MIGRATIONS, Manifest
from span.support.files import read_bytes

# As in PNG, the bytes around the name show a transfer that took the file for text.
MAGIC = b"\x89SPAN\r\n\x1a"
VERSION = 2

_HEADER = struct.Struct("<8sIIQQ")  # magic, version, the manifest's CRC-32, its size, the data's size
_TRAILER = struct.Struct("<I")  # the data's CRC-32
_ALIGNMENT = 64
# Checking more would defeat the mapping, which exists so that loading reads no weight.
_MOST_MAPPED_BYTES_CHECKED = 1 << 24


def aligned(offset: int) -> int:
    return -(-offset // _ALIGNMENT) * _ALIGNMENT


def write_container(file: BinaryIO, manifest: Manifest, arrays: Sequence[Array]) -> None:
    """Each of `arrays` starts at the next aligned offset."""
    text = json.dumps(manifest, separators=(",", ":"), allow_nan=False).encode()
    size = sum(aligned(array.nbytes) for array in arrays)
    head = _HEADER.pack(MAGIC, VERSION, zlib.crc32(text), len(text), size) + text
    file.write(head.ljust(aligned(len(head)), b"\0"))
    checksum = 0
    for array in arrays:
        elements = np.ascontiguousarray(array, None if array.dtype.isnative else array.dtype.newbyteorder("="))
        for chunk in (elements.reshape(-1).view(np.uint8).data, bytes(aligned(array.nbytes) - array.nbytes)):
            checksum = zlib.crc32(chunk, checksum)
            file.write(chunk)
    file.write(_TRAILER.pack(checksum))


def read_container(path: Path, *, mapped: bool) -> tuple[Manifest, memoryview]:
    """The manifest, brought up to the present version, and the tensor data."""
    content = read_bytes(path, mapped=mapped)
    if len(content) < _HEADER.size:
        raise damaged(path, "it is cut off")
    _, version, checksum, text_size, data_size = _HEADER.unpack_from(content)
    if version > VERSION:
        raise InvalidModelError(
            f"{path} is a .span file of version {version}, and this Modelspan reads up to version {VERSION}; "
            "upgrade Modelspan"
        )
    if version < 1:
        raise damaged(path, "it has no version")
    start = aligned(_HEADER.size + text_size)
    if len(content) != (expected := start + data_size + _TRAILER.size):
        trouble = "is cut off" if len(content) < expected else "is too long"
        raise damaged(path, f"it {trouble}, with {len(content)} bytes where its header says {expected}")
    text, data = content[_HEADER.size : _HEADER.size + text_size], content[start : start + data_size]
    if zlib.crc32(text) != checksum:
        raise damaged(path, "its graph does not match its checksum")
    checked = not mapped or data_size <= _MOST_MAPPED_BYTES_CHECKED
    if checked and _TRAILER.unpack_from(content, start + data_size) != (zlib.crc32(data),):
        raise damaged(path, "its weights do not match their checksum")
    manifest: Manifest = json.loads(bytes(text))
    for older in range(version, VERSION):
        manifest = MIGRATIONS[older](manifest)
    return manifest, data


def damaged(path: Path, reason: str) -> InvalidModelError:
    return InvalidModelError(f"{path} is a damaged .span file: {reason}. Copy or save it again")
