"""Reading the files that hold inputs. No model is needed yet, and nothing is unpickled."""

import io
import os
import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import BinaryIO, TypeAlias

import numpy as np

from span.data import pictures
from span.data.pictures import Picture
from span.data.sounds import Sound
from span.errors import InputError
from span.ir.dtypes import Array
from span.support.quoting import printable

ENDINGS = (".npy", ".npz", ".wav", *pictures.ENDINGS)
KINDS = "a .npy, .npz, picture or .wav file"

Contents: TypeAlias = Array | dict[str, Array] | Picture | Sound

# NumPy reads a header as Python text, so a damaged one fails in many ways.
_BAD_ARRAY = (EOFError, MemoryError, OverflowError, SyntaxError, TypeError, ValueError, tokenize.TokenError)
_BAD_ARCHIVE = (NotImplementedError, RuntimeError, zipfile.BadZipFile, zlib.error)


def read_file(path: Path) -> Contents:
    """An array, the arrays of a .npz by name, a picture or a sound. The content says which, not the name."""
    try:
        with open(os.path.expanduser(path), "rb") as file:
            return _contents(file if file.seekable() else io.BytesIO(file.read()), path.suffix.lower())
    except OSError as error:
        raise InputError(f"cannot open {printable(str(path))}: {error.strerror or error}") from error
    except InputError as error:
        raise InputError(f"cannot read {printable(str(path))}: {error.message}") from error


def _contents(file: BinaryIO, ending: str) -> Contents:
    head = file.read(12)
    file.seek(0)
    if not head:
        raise InputError("it is empty")
    if head.startswith(b"PK"):
        return _arrays(file)
    if head[8:] == b"WAVE":
        return Sound.decode(file.read())
    if head.startswith(b"\x93NUMPY") or ending in (".npy", ".npz"):
        return read_array(file)
    if ending == ".wav":
        return Sound.decode(file.read())
    if ending in pictures.ENDINGS or head.startswith(pictures.SIGNATURES):
        return Picture.decode(file.read())
    raise InputError(f"it is not {KINDS}; save the values with numpy.save")


def read_array(file: BinaryIO | zipfile.ZipExtFile) -> Array:
    try:
        return np.lib.format.read_array(file, allow_pickle=False)
    except _BAD_ARRAY as error:
        raise InputError(f"it is not one array saved with numpy.save, without pickle: {error}") from error


def _arrays(file: BinaryIO) -> dict[str, Array]:
    arrays = {}
    try:
        with zipfile.ZipFile(file) as archive:
            for name in archive.namelist():
                if name.endswith(".npy") and not name.startswith("__MACOSX/"):
                    with archive.open(name) as entry:
                        assert isinstance(entry, zipfile.ZipExtFile)
                        arrays[name.removesuffix(".npy")] = read_array(entry)
    except InputError as error:
        raise InputError(f"in {name!r}, {error.message}") from error
    except _BAD_ARCHIVE as error:
        raise InputError(f"it is a damaged .npz file: {error}") from error
    if not arrays:
        raise InputError("it is a zip file without arrays, as torch.save writes; save the values with numpy.savez")
    return arrays
