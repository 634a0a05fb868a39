"""Mapping external data files without keeping them open.

A model may have a file for each of thousands of tensors. Each of Python's own mappings holds a descriptor for as
long as it lives, and a process may be allowed only 256.
"""

import ctypes
import functools
import mmap
import os
import weakref
from pathlib import Path
from typing import Any

from span.errors import InvalidModelError
from span.support.files import read_bytes

_LARGEST_COPIED = 256
_MAP_FAILED = ctypes.c_void_p(-1).value


def read_data_file(path: Path, *, mapped: bool) -> memoryview:
    """As `read_bytes`. Windows has no such limit on its handles."""
    if not mapped or os.name != "posix":
        return read_bytes(path, mapped=mapped)
    try:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            return memoryview(file.read()) if size <= _LARGEST_COPIED else _mapping(file.fileno(), size)
    except OSError as error:
        raise InvalidModelError(f"cannot open {path}: {error.strerror}") from error


def _mapping(descriptor: int, size: int) -> memoryview:
    address = _libc().mmap(None, size, mmap.PROT_READ, mmap.MAP_SHARED, descriptor, 0)
    if address == _MAP_FAILED:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    memory = (ctypes.c_ubyte * size).from_address(address)
    # Arrays may still be read while the interpreter exits.
    weakref.finalize(memory, _libc().munmap, address, size).atexit = False
    return memoryview(memory).cast("B").toreadonly()


@functools.cache
def _libc() -> Any:
    libc = ctypes.CDLL(None, use_errno=True)
    libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_long]
    libc.mmap.restype = ctypes.c_void_p
    libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]
    return libc
