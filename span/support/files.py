"""Reading files as views, and writing them so that a failure leaves nothing half-written."""

import contextlib
import mmap
import os
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from span.errors import InvalidModelError, UsageError

_HEAD_BYTES = 1 << 16


def read_bytes(path: str | os.PathLike[str], *, mapped: bool) -> memoryview:
    """A read-only view of a file: of its mapping, which reads nothing yet, or of a copy in memory."""
    try:
        with open(path, "rb") as file:
            if mapped and os.fstat(file.fileno()).st_size:
                return memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            return memoryview(file.read())
    except OSError as error:
        raise InvalidModelError(f"cannot open {path}: {error.strerror}") from error


def read_head(path: Path) -> bytes:
    """The first bytes of a file, by which its format is told, or none for a folder."""
    try:
        if path.is_dir():
            return b""
        with path.open("rb") as file:
            return file.read(_HEAD_BYTES)
    except OSError as error:
        raise InvalidModelError(f"cannot open {path}: {error.strerror}") from error


@contextlib.contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` only once it is whole. Mappings of the old file stay valid."""
    final = Path(os.path.realpath(path))
    draft = final.parent / f".{uuid.uuid4().hex}.tmp"
    # A device or a pipe is written to, never replaced.
    in_place = os.path.exists(final) and not os.path.isfile(final)
    try:
        with open(final if in_place else draft, "wb") as file:
            yield file
        if not in_place:
            if final.exists():
                draft.chmod(final.stat().st_mode)
            draft.replace(final)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise UsageError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
