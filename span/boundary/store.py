"""Every value of a run, in bounded memory."""

import tempfile
import weakref
from collections import OrderedDict
from collections.abc import Hashable
from typing import IO, NamedTuple

import numpy as np

from span.errors import UsageError
from span.ir.dtypes import Array, DType
from span.ir.values import Value

# A comparison has up to four stores.
_MEMORY_BUDGET = 768 << 20
_SMALLEST_SPILLED = 1 << 12


class _Place(NamedTuple):
    offset: int
    shape: tuple[int, ...]
    dtype: DType


class Store:
    """Values by key. Past the budget, the arrays that were put in first move to a temporary file."""

    def __init__(self, budget: int = _MEMORY_BUDGET) -> None:
        self._room = budget
        self._pinned: dict[Hashable, Value] = {}
        self._recent: OrderedDict[Hashable, Array] = OrderedDict()
        self._spilled: dict[Hashable, _Place] = {}
        self._file: IO[bytes] | None = None

    def __contains__(self, key: Hashable) -> bool:
        return key in self._pinned or key in self._recent or key in self._spilled

    def __getitem__(self, key: Hashable) -> Value:
        if key in self._pinned:
            return self._pinned[key]
        if key in self._recent:
            return self._recent[key]
        offset, shape, dtype = self._spilled[key]
        assert self._file is not None
        self._file.seek(offset)
        return np.frombuffer(self._file.read(int(np.prod(shape)) * dtype.itemsize), dtype).reshape(shape)

    def __setitem__(self, key: Hashable, value: Value) -> None:
        if not isinstance(value, np.ndarray) or value.dtype.hasobject or value.nbytes < _SMALLEST_SPILLED:
            self.pin(key, value)
            return
        self._pinned.pop(key, None)
        self._room -= value.nbytes - (self._recent.pop(key).nbytes if key in self._recent else 0)
        self._recent[key] = value
        while self._room < 0:
            self._spill(*self._recent.popitem(last=False))

    def pin(self, key: Hashable, value: Value) -> None:
        """Keep a value in memory, as suits a view of something that is there anyway."""
        self._pinned[key] = value

    def _spill(self, key: Hashable, array: Array) -> None:
        try:
            if self._file is None:
                self._file = tempfile.TemporaryFile()  # noqa: SIM115  (it lives as long as the store)
                weakref.finalize(self, self._file.close)
            earlier = self._spilled.get(key)
            fits = earlier is not None and earlier[1:] == (array.shape, array.dtype)
            offset = self._file.seek(earlier.offset) if earlier and fits else self._file.seek(0, 2)
            self._file.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            self._file.flush()
        except OSError as error:
            raise UsageError(
                f"cannot keep the inner tensors in {tempfile.gettempdir()}: {error.strerror}. "
                "Set TMPDIR to a folder with more room, or use smaller inputs"
            ) from error
        self._spilled[key] = _Place(offset, array.shape, array.dtype)
        self._room += array.nbytes
