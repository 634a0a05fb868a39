"""Parsing a GraphDef, a MetaGraphDef or a SavedModel, whose large tensors stay in the file."""

import os
from pathlib import Path

from importers.common.wire import BYTES, CutOff, bytes_field, fields, replace_tensors
from importers.tensorflow.containers import HEAD_BYTES, text_container
from importers.tensorflow.model import Proto
from span.errors import InvalidModelError
from span.support.files import read_bytes

# For each message, the fields that can lead to a TensorProto.
_NESTED = {
    "saved_model": {2: "meta_graph"},
    "meta_graph": {2: "graph"},
    "graph": {1: "node", 2: "library"},
    "library": {1: "function"},
    "function": {3: "node"},
    "node": {5: "attribute"},
    "attribute": {2: "value"},
    "value": {8: "tensor"},
}
_TENSOR_CONTENT = 4


def parse_file(path: Path, kind: str, *, mapped: bool) -> tuple[Proto, dict[bytes, memoryview]]:
    """The message, and the bytes of each large tensor by the token that its `tensor_content` now holds."""
    from google.protobuf import message as messages
    from google.protobuf import text_format
    from tensorflow.core.framework.graph_pb2 import GraphDef
    from tensorflow.core.protobuf.meta_graph_pb2 import MetaGraphDef
    from tensorflow.core.protobuf.saved_model_pb2 import SavedModel

    message = {"graph": GraphDef, "meta_graph": MetaGraphDef, "saved_model": SavedModel}[kind]()
    data = read_bytes(path, mapped=mapped)
    contents: dict[bytes, memoryview] = {}
    # A tensor's real bytes cannot be made to look like a token that is drawn afresh.
    salt = os.urandom(16)

    def leave_in_file(first: int, last: int) -> bytes:
        for number, wire_type, begin, start, end in list(fields(data, first, last)):
            if (number, wire_type) == (_TENSOR_CONTENT, BYTES) and end > start:
                token = salt + start.to_bytes(8)
                contents[token] = data[start:end]
                return b"".join([data[first:begin], bytes_field(number, token), data[end:last]])
        return bytes(data[first:last])

    try:
        if text_container(bytes(data[:HEAD_BYTES])):
            text_format.Parse(str(data, "utf-8-sig"), message)
        else:
            message.ParseFromString(replace_tensors(data, kind, _NESTED, leave_in_file))
    except CutOff as error:
        raise InvalidModelError(f"{path} is cut off: {error}. Download or save it again") from error
    except (ValueError, RecursionError, messages.DecodeError, text_format.Error) as error:
        if "has no field named" in str(error):
            raise InvalidModelError(
                f"{path} is a text protocol buffer, but no graph that this TensorFlow knows: {str(error)[:200]}\n"
                "It may be another tool's, such as a MediaPipe graph, or come from a newer TensorFlow"
            ) from error
        raise InvalidModelError(f"{path} is damaged or cut off: {str(error)[:200]}") from error
    return message, contents
