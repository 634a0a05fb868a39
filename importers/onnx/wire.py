"""Scanning a model's protobuf encoding, so that its weights are left where they lie in the file."""

from collections.abc import Iterator

VARINT, FIXED64, BYTES, FIXED32 = 0, 1, 2, 5
# The key of the `external_data` entry that stands for a tensor's bytes: "start:end" in the model's own file.
VIEW_KEY = "modelspan.view"

# For each message of onnx.proto, the fields that can lead to a tensor.
_NESTED = {
    "model": {7: "graph", 25: "function"},
    "function": {7: "node", 11: "attribute"},
    "graph": {1: "node", 5: "tensor"},
    "node": {5: "attribute"},
    "attribute": {5: "tensor", 6: "graph", 10: "tensor", 11: "graph"},
}
# float_data, raw_data and double_data. Packed floats are laid out just as raw ones are.
_DATA_FIELDS = (4, 9, 10)
_EXTERNAL_DATA = 13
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
        tag, position = _varint(data, position, end)
        wire_type, start = tag & 7, position
        if wire_type == BYTES:
            length, start = _varint(data, position, end)
            position = start + length
        elif wire_type == VARINT:
            position = _varint(data, position, end)[1]
        elif wire_type in (FIXED64, FIXED32):
            position += 8 if wire_type == FIXED64 else 4
        else:
            raise ValueError(f"byte {begin} starts no field")
        yield tag >> 3, wire_type, begin, start, position
        if position > end:
            raise CutOff(f"{position - end:,} more bytes should follow")


def without_weights(data: memoryview) -> bytes:
    """The encoded model, with each large tensor's bytes replaced by a note of where they are."""
    return _stripped(data, 0, len(data), "model", 0)


def _stripped(data: memoryview, first: int, last: int, message: str, depth: int) -> bytes:
    if depth > _DEEPEST:
        raise ValueError("its graphs are nested too deeply")
    if message == "tensor":
        return _stripped_tensor(data, first, last)
    nested = _NESTED[message]
    parts: list[bytes | memoryview] = []
    copied = first
    for number, wire_type, begin, start, end in fields(data, first, last):
        if end - start > _LARGEST_COPIED and wire_type == BYTES and number in nested and end <= last:
            parts += data[copied:begin], _field(number, _stripped(data, start, end, nested[number], depth + 1))
            copied = end
    return b"".join([*parts, data[copied:last]])


def _stripped_tensor(data: memoryview, first: int, last: int) -> bytes:
    stores = [field for field in fields(data, first, last) if field[0] in _DATA_FIELDS]
    if len(stores) != 1 or stores[0][1] != BYTES:
        return bytes(data[first:last])
    _, _, begin, start, end = stores[0]
    note = _field(_EXTERNAL_DATA, _field(1, VIEW_KEY.encode()) + _field(2, f"{start}:{end}".encode()))
    return b"".join([data[first:begin], data[end:last], note])


def _varint(data: memoryview, position: int, end: int) -> tuple[int, int]:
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


def _field(number: int, payload: bytes) -> bytes:
    return _encoded(number << 3 | BYTES) + _encoded(len(payload)) + payload


def _encoded(value: int) -> bytes:
    groups = [value >> shift & 0x7F for shift in range(0, max(value.bit_length(), 1), 7)]
    return bytes([*(group | 0x80 for group in groups[:-1]), groups[-1]])
