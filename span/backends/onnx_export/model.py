"""An exported module, before it is a protobuf or a file."""

import contextlib
import os
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

from span.backends.onnx_export.graph import Graph
from span.backends.onnx_export.metadata import SpanWriter
from span.backends.onnx_export.naming import node_names
from span.backends.onnx_export.operators import NEWEST_OPSET, OLDEST_OPSET
from span.backends.onnx_export.preparation import prepare
from span.backends.onnx_export.serialization import ExternalStore, Serializer
from span.backends.onnx_export.writer import NeedsOpset, Writer
from span.errors import UsageError
from span.ir.expr import Expr
from span.ir.types import TensorType
from span.module import Module
from span.support.files import atomic_write

# The newest that onnxruntime 1.20 reads.
USUAL_OPSET = 21
# The first in which convolutions and pools take bfloat16.
_BFLOAT16_OPSET = 22

# A protobuf holds 2 GiB, in which the nodes and their metadata need room too.
_LARGEST_INLINE_WEIGHTS = 2**31 - 2**27
# Runtimes can map a tensor that starts on a page.
_PAGE = 4096


class ExportedModel:
    """The ONNX form of a module that has a flat interface (see `with_flat_interface`)."""

    def __init__(self, mod: Module, opset: int | None = None, keeps_halves: bool = False) -> None:
        if opset is not None and (type(opset) is not int or not OLDEST_OPSET <= opset <= NEWEST_OPSET):
            raise UsageError(f"the opset must be a number from {OLDEST_OPSET} to {NEWEST_OPSET}, not {opset!r}")
        self.opset, self.graph = _write(prepare(mod), opset, keeps_halves)
        self._nodes = [node for graph in self.graph.with_subgraphs() for node in graph.nodes]
        self._names = node_names(self._nodes)

    @cached_property
    def exprs(self) -> Mapping[str, Expr]:
        """For each node's name, the expression that it helps to compute.

        These are the module's own, or where the export rewrote them, their successors with the same spans.
        """
        return {name: node.expr for node, name in self._names.items()}

    @cached_property
    def needs_external_data(self) -> bool:
        wires = {wire for node in self._nodes for wire in node.inputs if wire is not None}
        return sum(wire.data.nbytes for wire in wires if wire.data is not None) > _LARGEST_INLINE_WEIGHTS

    def proto(self, spans: SpanWriter | None = None, store: ExternalStore | None = None) -> Any:
        return Serializer(self._names, spans, store).model(self.graph, self.opset)

    def save(self, path: str | os.PathLike[str], spans: SpanWriter | None = None) -> None:
        """Weights that do not fit go to `NAME.data` beside the file. Neither is replaced until both are whole."""
        with contextlib.ExitStack() as files:
            file = files.enter_context(atomic_write(path))
            store = None
            if self.needs_external_data:
                real = Path(os.path.realpath(path))
                name = f"{real.name}.data"
                store = _appending_to(files.enter_context(atomic_write(real.with_name(name))), name)
            file.write(self.proto(spans, store).SerializeToString())
            file.flush()


def _write(mod: Module, opset: int | None, keeps_halves: bool) -> tuple[int, Graph]:
    """Unless one was asked for, the opset rises as far as the module needs."""
    trying = opset or (_BFLOAT16_OPSET if keeps_halves and _has_bfloat16(mod) else USUAL_OPSET)
    while True:
        try:
            return trying, Writer(mod, trying, keeps_halves).main()
        except NeedsOpset as refusal:
            if opset is not None:
                raise
            trying = refusal.opset


def _has_bfloat16(mod: Module) -> bool:
    return any(isinstance(expr.type, TensorType) and expr.dtype.name == "bfloat16" for expr in mod.exprs())


def _appending_to(file: BinaryIO, location: str) -> ExternalStore:
    def store(raw: bytes) -> dict[str, str]:
        file.write(bytes(-file.tell() % _PAGE))
        offset = file.tell()
        file.write(raw)
        return {"location": location, "offset": str(offset), "length": str(len(raw))}

    return store
