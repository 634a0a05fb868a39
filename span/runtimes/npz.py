"""Writing arrays in NumPy's own formats, without pickles."""

import zipfile
from collections.abc import Mapping
from typing import IO

import numpy as np

from span.ir.dtypes import STRING, Array, compute_dtype


def write_npz(file: IO[bytes], arrays: Mapping[str, Array]) -> None:
    """`numpy.savez` would take an array named "file" for its own argument."""
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                write_npy(entry, array)


def write_npy(file: IO[bytes], array: Array) -> None:
    """The format has no narrow types, and holds objects only as pickles."""
    if array.dtype == STRING:
        array = array.astype(str)
    elif array.dtype != np.float16:
        array = array.astype(compute_dtype(array.dtype), copy=False)
    np.lib.format.write_array(file, array, allow_pickle=False)
