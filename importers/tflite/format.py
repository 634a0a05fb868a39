"""TFLite files and MediaPipe's bundles of them, for `span.load`."""

from typing import Any

from importers.tflite.spelling import SPELLING
from span.boundary.cutting import FileGraph
from span.boundary.format import SHARED_OPTIONS, Format, Source, comes_from
from span.boundary.recording import Session
from span.module import Module
from span.support.bundles import TFLITE_IDENTIFIER, is_bundle


def _load(model: Any, *, shape: Any = None, dtype: Any = None, **options: Any) -> Module:
    from importers.tflite.importer import from_tflite

    return from_tflite(model, shape, dtype, **options)[0]


def _reference(source: Source) -> Session:
    from importers.tflite.reference import ReferenceRun

    return ReferenceRun(source)


def _recognizes(model: object) -> bool:
    if isinstance(model, bytes | bytearray | memoryview):
        return bytes(model[4:8]) == TFLITE_IDENTIFIER
    return comes_from(model, "tflite")


def _cut(source: Source) -> FileGraph:
    from importers.tflite.cutting import TfliteGraph

    return TfliteGraph(source)


FORMAT = Format(
    "tflite",
    lambda path, head: head[4:8] == TFLITE_IDENTIFIER or is_bundle(path, head),
    _load,
    options=SHARED_OPTIONS | {"outputs", "signature", "kernels"},
    recognizes=_recognizes,
    reference=_reference,
    cut=_cut,
    runtime=lambda source: "tflite-micro" if source.options.get("kernels") == "micro" else "litert",
    channels_last=True,
    spelling=SPELLING,
)
