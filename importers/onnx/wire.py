"""Taking the weights out of a model's encoding, so that parsing it neither reads nor copies them."""

import functools

from importers.common.wire import BYTES, bytes_field, fields, replace_tensors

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


def without_weights(data: memoryview) -> bytes:
    """The encoded model, with each large tensor's bytes replaced by a note of where they are."""
    return replace_tensors(data, "model", _NESTED, functools.partial(_stripped_tensor, data))


def _stripped_tensor(data: memoryview, first: int, last: int) -> bytes:
    stores = [field for field in fields(data, first, last) if field[0] in _DATA_FIELDS]
    if len(stores) != 1 or stores[0][1] != BYTES:
        return bytes(data[first:last])
    _, _, begin, start, end = stores[0]
    note = bytes_field(_EXTERNAL_DATA, bytes_field(1, VIEW_KEY.encode()) + bytes_field(2, f"{start}:{end}".encode()))
    return b"".join([data[first:begin], data[end:last], note])
