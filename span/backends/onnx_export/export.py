"""`to_onnx`, and the same as a file."""

import os
import re
from typing import TYPE_CHECKING

from span.backends.onnx_export.interface import with_flat_interface
from span.backends.onnx_export.metadata import Paths, SpanWriter
from span.backends.onnx_export.model import ExportedModel
from span.module import Module, require_module
from span.support.collector import collector_paused

if TYPE_CHECKING:
    from onnx import ModelProto

# What partitioning calls a region for TensorRT, and `choose_precision` its result. Their narrow floats are meant.
_FOR_HALVES = re.compile(r"tensorrt_\d+|mixed_precision")


@collector_paused()
def to_onnx(mod: Module, opset: int | None = None, paths: Paths = "relative") -> "ModelProto":
    """The module as an ONNX model whose node names and metadata carry the spans.

    The default opset is 21, or a later one if the module needs it. `paths` says how source files are
    named: "relative" to the current folder, "absolute", or "none" to leave the frames out. State
    becomes trailing inputs and outputs. Raises `TargetError`, with the span, for what ONNX cannot say.
    """
    spans = SpanWriter(paths)
    return _exported(mod, opset).proto(spans)


@collector_paused()
def write_onnx(mod: Module, path: str | os.PathLike[str], opset: int | None = None, paths: Paths = "relative") -> None:
    """Write what `to_onnx` gives. Weights of about 2 GB or more go to a second file, `NAME.data`."""
    spans = SpanWriter(paths)
    _exported(mod, opset).save(path, spans)


def _exported(mod: Module, opset: int | None) -> ExportedModel:
    require_module(mod)
    keeps_halves = _FOR_HALVES.fullmatch(mod.main.name or "") is not None
    exported = ExportedModel(with_flat_interface(mod), opset, keeps_halves)
    for wire in (*exported.graph.inputs, *exported.graph.outputs):
        if encoding := mod.quantization.get(wire.name):
            wire.note = f"Stands for {encoding.scale} * (value - {encoding.zero_point})."
        elif wire.name in mod.state:
            wire.note = f"State: pass the last call's {wire.name}_next."
            wire.initial = mod.state[wire.name].initial
    return exported
