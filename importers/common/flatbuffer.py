"""FlatBuffers tables, read with every offset checked: the generated readers trust the file."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np

from span.errors import InvalidModelError
from span.ir.dtypes import Array

_SCALARS = {code: struct.Struct(f"<{code}") for code in "bBHiIqQf"}


class Bytes:
    """A file's contents. Offsets may point many times at one place, so what is decoded is rationed."""

    def __init__(self, view: memoryview, title: str) -> None:
        self.view = view
        self.title = title
        self._ration = 16 * len(view) + 2**20
        self._vtables: dict[int, tuple[int, ...]] = {}

    def damaged(self, cause: str) -> InvalidModelError:
        return InvalidModelError(f"{self.title} is damaged: {cause}. Download or convert it again")

    def _out_of_range(self, start: int, length: int) -> InvalidModelError:
        return self.damaged(
            f"it is cut off, or an offset is out of range ({length} bytes at {start}, of {len(self.view)})"
        )

    def part(self, start: int, length: int) -> memoryview:
        if start < 0 or start + length > len(self.view):
            raise self._out_of_range(start, length)
        return self.view[start : start + length]

    def number(self, code: str, start: int) -> Any:
        try:
            return _SCALARS[code].unpack_from(self.view, start)[0]
        except struct.error:
            raise self._out_of_range(start, _SCALARS[code].size) from None

    def numbers(self, code: str, start: int, count: int) -> tuple[Any, ...]:
        part = self.part(start, count * _SCALARS[code].size)
        self.spend(len(part))
        return struct.unpack(f"<{count}{code}", part)

    def field_offsets(self, vtable: int) -> tuple[int, ...]:
        if vtable not in self._vtables:
            length = self.numbers("H", vtable, 1)[0]
            self._vtables[vtable] = self.numbers("H", vtable + 4, max(length // 2 - 2, 0))
        return self._vtables[vtable]

    def spend(self, amount: int) -> None:
        self._ration -= amount
        if self._ration < 0:
            raise self.damaged("its tables refer to the same bytes over and over")

    def table(self, reference: int) -> Table:
        """The table that the offset stored at `reference` points to. The root's is at 0."""
        return Table(self, reference + self.number("I", reference))


class Table:
    """Fields are asked for by their number in the schema, and scalars by their `struct` code."""

    __slots__ = ("_offsets", "position", "source")

    def __init__(self, source: Bytes, position: int) -> None:
        self.source = source
        self.position = position
        self._offsets = source.field_offsets(position - source.number("i", position))

    def fields(self) -> list[int]:
        """The numbers of the fields that are written."""
        return [field for field, offset in enumerate(self._offsets) if offset]

    def _address(self, field: int) -> int | None:
        return self.position + self._offsets[field] if field < len(self._offsets) and self._offsets[field] else None

    def extent(self, field: int) -> tuple[int, int]:
        """Where its elements start, and how many there are. An absent vector is empty."""
        address = self._address(field)
        if address is None:
            return 0, 0
        start = address + self.source.number("I", address)
        return start + 4, self.source.number("I", start)

    def scalar(self, field: int, code: str, default: int = 0) -> Any:
        address = self._address(field)
        return default if address is None else self.source.number(code, address)

    def numbers(self, field: int, code: str = "i") -> tuple[Any, ...]:
        start, count = self.extent(field)
        return self.source.numbers(code, start, count) if count else ()

    def array(self, field: int, dtype: str) -> Array:
        start, count = self.extent(field)
        return np.frombuffer(self.source.part(start, count * np.dtype(dtype).itemsize), dtype)

    def bytes(self, field: int) -> memoryview:
        return self.source.part(*self.extent(field))

    def text(self, field: int) -> str:
        encoded = self.bytes(field)
        self.source.spend(len(encoded))
        return str(encoded, "utf-8", "replace")

    def texts(self, field: int) -> list[str]:
        start, count = self.extent(field)
        places = (start + 4 * index + offset for index, offset in enumerate(self.source.numbers("I", start, count)))
        encoded = [self.source.part(place + 4, self.source.number("I", place)) for place in places]
        self.source.spend(sum(map(len, encoded)))
        return [str(item, "utf-8", "replace") for item in encoded]

    def table(self, field: int) -> Table | None:
        address = self._address(field)
        return None if address is None else self.source.table(address)

    def tables(self, field: int) -> list[Table]:
        start, count = self.extent(field)
        offsets = self.source.numbers("I", start, count)
        return [Table(self.source, start + 4 * index + offset) for index, offset in enumerate(offsets)]
