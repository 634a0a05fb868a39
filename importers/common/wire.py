"""Scanning a protocol buffer's encoding, so that weights can be left where they lie in the file."""

from collections.abc import Callable, Iterator, Mapping

VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5

_LARGEST_COPIED = 256
_DEEPEST = 100


class CutOff(ValueError):
    """The data ends inside a field."""


def fields(data: memoryview, position: int, end: int) -> Iterator[tuple[int, int, int, int, int]]:
    """Each field's number and wire type, where its tag starts, and where its payload starts and ends.

    A field is yielded before it is known to fit, so that the first bytes of a file can be scanned.
    """
    while position < end:
        begin = position
        tag, position = read_varint(data, position, end)
        wire_type, start = tag & 7, position
        if wire_type == BYTES:
            length, start = read_varint(data, position, end)
            position = start + length
        elif wire_type == VARINT:
            position = read_varint(data, position, end)[1]
        elif wire_type in (FIXED64, FIXED32):
            position += 8 if wire_type == FIXED64 else 4
        else:
            raise ValueError(f"byte {begin} starts no field")
        yield tag >> 3, wire_type, begin, start, position
        if position > end:
            raise CutOff(f"{position - end:,} more bytes should follow")


def replace_tensors(
    data: memoryview, message: str, nested: Mapping[str, Mapping[int, str]], replace: Callable[[int, int], bytes]
) -> bytes:
    """An encoded `message`, with `replace(start, end)` in place of each large message of the kind "tensor".

    `nested` gives, for each other kind of message, the fields that can lead to a tensor, and their kinds.
    """

    def rewritten(first: int, last: int, message: str, depth: int) -> bytes:
        if depth > _DEEPEST:
            raise ValueError("its graphs are nested too deeply")
        if message == "tensor":
            return replace(first, last)
        inner = nested[message]
        parts: list[bytes | memoryview] = []
        copied = first
        for number, wire_type, begin, start, end in fields(data, first, last):
            if end - start > _LARGEST_COPIED and wire_type == BYTES and number in inner and end <= last:
                parts += data[copied:begin], bytes_field(number, rewritten(start, end, inner[number], depth + 1))
                copied = end
        return b"".join([*parts, data[copied:last]])

    return rewritten(0, len(data), message, 0)


def read_varint(data: memoryview, position: int, end: int) -> tuple[int, int]:
    """A number, and the position after it."""
    value = shift = 0
    while position < end:
        byte = data[position]
        position += 1
        value |= (byte & 0x7F) << shift
        if byte < 0x80:
            return value, position
        shift += 7
        if shift > 63:
            raise ValueError(f"the number at byte {position} never ends")
    raise CutOff("more bytes should follow")


def bytes_field(number: int, payload: bytes) -> bytes:
    return _varint(number << 3 | BYTES) + _varint(len(payload)) + payload


def _varint(value: int) -> bytes:
    groups = [value >> shift & 0x7F for shift in range(0, max(value.bit_length(), 1), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])
