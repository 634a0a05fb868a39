"""Telling an ONNX file by its content."""

from importers.common.wire import BYTES, VARINT, CutOff, fields

_IR_VERSION, _PRODUCER, _MODEL_VERSION, _GRAPH = 1, 2, 5, 7
# ModelProto's fields end at 26, and leave room to grow. Core ML's Model starts alike, and goes on at 200 or more.
_FIELDS = range(1, 100)

ORT_IDENTIFIER = b"ORTM"


def is_onnx(head: bytes) -> bool:
    """A .ort file has a magic number. ONNX itself has none, so the first fields must be those of a ModelProto."""
    if head[4:8] == ORT_IDENTIFIER:
        return True
    seen = set()
    try:
        for number, wire_type, *_ in fields(memoryview(head), 0, len(head)):
            if wire_type != (VARINT if number in (_IR_VERSION, _MODEL_VERSION) else BYTES) or number not in _FIELDS:
                return False
            if number == _GRAPH and _IR_VERSION in seen:
                return True
            seen.add(number)
    except CutOff:
        pass
    except ValueError:
        return False
    # A SavedModel also starts with a number and a string, but has nothing after them.
    return head[:1] == bytes([_IR_VERSION << 3]) and bool(seen - {_IR_VERSION, _PRODUCER})
