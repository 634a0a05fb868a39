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


class Weights:
    """Names each distinct array `{prefix}{number}`."""

    def __init__(self, buffers: Iterable[Buffer], prefix: str) -> None:
        by_content: dict[object, str] = {}
        self._names: dict[Buffer, str] = {}
        self._distinct: dict[str, Buffer] = {}
        for buffer in buffers:
            content = buffer.unit, hashlib.sha256(_elements(buffer).view(np.uint8).data).digest()
            name = self._names[buffer] = by_content.setdefault(content, f"{prefix}{len(by_content)}")
            self._distinct.setdefault(name, buffer)

    def address(self, buffer: Buffer) -> str:
        return self._names[buffer] + ".values" * _is_string(buffer)

    def declarations(self) -> list[str]:
        return [f"extern {_declaration(name, buffer)};" for name, buffer in self._distinct.items()]

    def definitions(self) -> Iterator[bytes]:
        if any(_is_string(buffer) and buffer.unit.itemsize > 1 for buffer in self._distinct.values()):
            yield f"\n{_BYTE_ORDER_CHECK}".encode()
        for name, buffer in self._distinct.items():
            heading = f"{comment(buffer.name)}\n" if buffer.name else ""
            yield f"\n{heading}{_declaration(name, buffer)} = {{\n".encode()
            yield from _as_string(_elements(buffer)) if _is_string(buffer) else [_as_numbers(_elements(buffer))]
            yield b"};\n"


def _is_string(buffer: Buffer) -> bool:
    """C99 has no exact literal for a complex number."""
    return buffer.size // buffer.per_word > _MOST_NUMBERS or buffer.dtype.kind == "c"


def _elements(buffer: Buffer) -> Array:
    """C has no empty arrays."""
    return buffer.units() if buffer.size else np.zeros(1, buffer.dtype)


def _declaration(name: str, buffer: Buffer) -> str:
    type_, count = storage_type(buffer.unit), max(buffer.nbytes // buffer.unit.itemsize, 1)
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
