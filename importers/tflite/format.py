"""TFLite files and MediaPipe's bundles of them, for `span.load`."""

import re
from pathlib import Path
from typing import Any

from span.analysis.nodes import all_origins
from span.boundary.cutting import FileGraph
from span.boundary.format import SHARED_OPTIONS, Format, Source, SourceNames, Spelling, comes_from
from span.boundary.recording import Session
from span.ir.visit import local_exprs
from span.module import Module
from span.support.bundles import TFLITE_IDENTIFIER, is_bundle

_NODE_NAME = re.compile(r"location: (\d+), output_name: (.*)", re.DOTALL)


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


def _names(mod: Module, path: Path | None) -> SourceNames:
    """An operator's name holds its position and its results' names, so the file itself is not needed."""
    in_main = {expr.span.origins[0] for expr in local_exprs(mod.main) if expr.span and expr.span.origins}
    nodes: dict[int, str] = {}
    producers: dict[str, str] = {}
    for origin in all_origins(mod):
        if origin.framework == "tflite" and (parts := _NODE_NAME.fullmatch(origin.node)):
            producers.update(dict.fromkeys(parts[2].split(", "), origin.node))
            # Each subgraph counts from zero, and a message does not say which it means.
            if not origin.recovered and (origin in in_main or int(parts[1]) not in nodes):
                nodes[int(parts[1])] = origin.node
    return SourceNames(nodes, producers)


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
    spelling=Spelling(names=_names),
)
