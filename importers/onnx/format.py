"""ONNX's entry in the table of formats."""

from typing import Any

from importers.onnx.detection import is_onnx
from importers.onnx.spelling import SPELLING
from span.boundary.cutting import FileGraph
from span.boundary.format import SHARED_OPTIONS, Format, Source
from span.boundary.recording import Session
from span.module import Module


def _load(model: Any, **options: Any) -> Module:
    from importers.onnx.importer import from_onnx

    return from_onnx(model, **options)[0]


def _reference(source: Source) -> Session:
    from importers.onnx.reference import ReferenceRun

    return ReferenceRun(source)


def _cut(source: Source) -> FileGraph:
    from importers.onnx.cutting import OnnxGraph

    return OnnxGraph(source)


FORMAT = Format(
    "onnx",
    lambda path, head: is_onnx(head),
    _load,
    options=SHARED_OPTIONS | {"outputs", "opset"},
    # The bytes of a model have no magic number, so any that no other format knows are taken to be one.
    recognizes=lambda model: type(model).__name__ == "ModelProto" or isinstance(model, bytes | bytearray | memoryview),
    reference=_reference,
    cut=_cut,
    runtime="onnxruntime",
    spelling=SPELLING,
)
