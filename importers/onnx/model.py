"""Opening a model: its protobuf, its opsets and its local functions."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from importers.common.wire import CutOff
from importers.onnx.detection import ORT_IDENTIFIER, is_onnx
from importers.onnx.ort_file import read_ort
from importers.onnx.tensors import TensorReader
from importers.onnx.value_types import text
from importers.onnx.wire import without_weights
from span.errors import InvalidModelError, UsageError
from span.support.file_kinds import what_it_is
from span.support.files import read_bytes, read_head

_FIRST_IR_WITH_OPSETS = 3


@dataclass(eq=False)
class Model:
    """`symbols` are the names of the sizes that the imported inputs have. `channel_block` is found on demand."""

    proto: Any
    title: str
    tensors: TensorReader
    opset_override: int | None
    symbols: set[str] = field(default_factory=set)
    channel_block: int | None = None

    def __post_init__(self) -> None:
        self.functions = {(op_name(f.domain, f.name), f.overload): f for f in self.proto.functions}
        self.opsets = {"": 1} if self.proto.ir_version < _FIRST_IR_WITH_OPSETS else {}
        self.opsets = self.opsets_of(self.proto)

    def opsets_of(self, owner: Any) -> dict[str, int]:
        """The version of each domain for the model or a function. Of two for one domain, the later entry holds."""
        opsets = self.opsets | {domain_name(entry.domain): entry.version for entry in owner.opset_import}
        return opsets if self.opset_override is None else opsets | {"": self.opset_override}


def domain_name(domain: str | bytes) -> str:
    return "" if domain == "ai.onnx" else text(domain)


def op_name(domain: str | bytes, op_type: str | bytes) -> str:
    """`Foo` in the default domain, and `my.domain::Foo` in any other."""
    return f"{text(domain)}::{text(op_type)}" if domain_name(domain) else text(op_type)


def open_model(source: object, opset: int | None, mapped: bool) -> Model:
    if opset is not None and (type(opset) is not int or opset < 1):
        raise UsageError(f"opset is a version number such as 17, not {opset!r}")
    title, data, path = "the model", None, None
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        title, data = path.name, read_bytes(path, mapped=mapped)
    elif isinstance(source, bytes | bytearray | memoryview):
        data = memoryview(bytes(source))
    elif not isinstance(source, onnx.ModelProto):
        raise UsageError(f"expected an onnx.ModelProto, its bytes or a path, got {type(source).__name__}")
    proto: Any = source if data is None else _parsed(data, path, title)
    if not proto.HasField("graph"):
        raise InvalidModelError(f"{title} holds no graph; it is empty, cut off or not an ONNX model")
    return Model(proto, title, TensorReader(data, path, mapped), opset)


def _parsed(data: memoryview, path: Path | None, title: str) -> Any:
    if data[4:8] == ORT_IDENTIFIER:
        return read_ort(data, title)
    try:
        return onnx.ModelProto.FromString(without_weights(data))
    except (ValueError, DecodeError) as error:
        if path is not None and not is_onnx(head := read_head(path)):
            raise InvalidModelError(f"{title} {what_it_is(path, head, 'an ONNX')}") from None
        if isinstance(error, CutOff):
            raise InvalidModelError(f"{title} is cut off or damaged: {error}. Download or save it again") from None
        raise InvalidModelError(f"{title} is damaged, or is not an ONNX model: {error}") from None
