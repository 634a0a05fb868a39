"""The file of weights."""

import hashlib
import textwrap
from collections.abc import Iterable, Iterator

import numpy as np

from span.backends.c.element_types import is_half, literal, storage_type
from span.backends.c.text import INDENT, comment
from span.backends.c.views import Buffer
from span.ir.dtypes import Array

# A compiler reads a string some twenty times as fast as a list of numbers, in far less memory.
_MOST_NUMBERS = 4096
_BYTES_PER_LINE = 28
_LINES_AT_ONCE = 1 << 14
_LINE_WIDTH = 120
_OCTAL = np.frombuffer("".join(f"\\{byte:03o}" for byte in range(256)).encode(), np.uint32)
_BYTE_ORDER_CHECK = """\
#if defined(__BYTE_ORDER__) && __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "some weights are written as little-endian bytes"
#endif
"""


def originals(buffers: Iterable[Buffer]) -> dict[Buffer, Buffer]:
    """For each weight, the first that is the same in memory."""
    firsts: dict[object, Buffer] = {}
    return {
        buffer: firsts.setdefault((buffer.unit, hashlib.sha256(_elements(buffer).view(np.uint8).data).digest()), buffer)
        for buffer in buffers
    }


class Weights:
    """Names each distinct array `{prefix}{number}`."""

    def __init__(self, buffers: Iterable[Buffer], prefix: str) -> None:
        self._originals = originals(buffers)
        distinct = dict.fromkeys(self._originals.values())
        self._names = {buffer: f"{prefix}{number}" for number, buffer in enumerate(distinct)}

    @property
    def nbytes(self) -> int:
        """A string ends in one more element, for its terminator."""
        return sum((_count(buffer) + _is_string(buffer)) * buffer.unit.itemsize for buffer in self._names)

    def address(self, buffer: Buffer) -> str:
        return self._names[self._originals[buffer]] + ".values" * _is_string(buffer)

    def declarations(self) -> list[str]:
        return [f"extern {_declaration(name, buffer)};" for buffer, name in self._names.items()]

    def definitions(self) -> Iterator[bytes]:
        if any(_is_string(buffer) and buffer.unit.itemsize > 1 for buffer in self._names):
            yield f"\n{_BYTE_ORDER_CHECK}".encode()
        for buffer, name in self._names.items():
            heading = f"{comment(buffer.name)}\n" if buffer.name else ""
            yield f"\n{heading}{_declaration(name, buffer)} = {{\n".encode()
            yield from _as_string(_elements(buffer)) if _is_string(buffer) else [_as_numbers(_elements(buffer))]
            yield b"};\n"


def _is_string(buffer: Buffer) -> bool:
    """C99 has no exact literal for a complex number."""
    return _count(buffer) > _MOST_NUMBERS or buffer.dtype.kind == "c"


def _count(buffer: Buffer) -> int:
    """C has no empty arrays."""
    return max(buffer.nbytes // buffer.unit.itemsize, 1)


def _elements(buffer: Buffer) -> Array:
    return buffer.units() if buffer.size else np.zeros(1, buffer.dtype)


def _declaration(name: str, buffer: Buffer) -> str:
    type_, count = storage_type(buffer.unit), _count(buffer)
    if _is_string(buffer):
        length = count * buffer.unit.itemsize + 1
        return f"const union {{ unsigned char bytes[{length}]; {type_} values[{count}]; }} {name}"
    return f"const {type_} {name}[{count}]"


def _as_numbers(elements: Array) -> bytes:
    elements = elements.view(np.uint16) if is_half(elements.dtype) else elements
    numbers = ", ".join(literal(value, elements.dtype) for value in elements.tolist())
    lines = textwrap.wrap(numbers, _LINE_WIDTH - len(INDENT), break_on_hyphens=False)
    return "".join(f"{INDENT}{line}\n" for line in lines).encode()


def _as_string(elements: Array) -> Iterator[bytes]:
    raw = elements.view(np.uint8)
    for start in range(0, raw.size, _BYTES_PER_LINE * _LINES_AT_ONCE):
        text = _OCTAL[raw[start : start + _BYTES_PER_LINE * _LINES_AT_ONCE]].tobytes()
        width = _BYTES_PER_LINE * _OCTAL.itemsize
        yield b"".join(b'    "%s"\n' % text[at : at + width] for at in range(0, len(text), width))
