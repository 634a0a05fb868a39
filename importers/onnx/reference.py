"""Running an ONNX model in onnxruntime, with the results of its nodes exposed."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from importers.onnx.detection import ORT_IDENTIFIER
from importers.onnx.graph import Graph
from importers.onnx.model import open_model
from importers.onnx.ort_file import read_ort
from importers.onnx.value_types import declared_shape, dtype_of, text
from span.analysis.nodes import exposable_nodes
from span.boundary.format import Source
from span.boundary.recording import Recording
from span.ir.values import Value
from span.runtimes.engines.onnxruntime import FATAL_ONLY
from span.support.extras import require

# For a model that uses none of the standard's own operators.
_IDENTITY_OPSET = 13


class ReferenceRun:
    """A session with no optimisations, on a copy of the model whose outputs are the results of all its nodes."""

    def __init__(self, source: Source) -> None:
        self._runtime = require("onnxruntime", "Comparing an ONNX model with its framework")
        self._source = source
        self._model = open_model(source.model, source.options.get("opset"), True)
        graph = Graph(self._model, self._model.proto.graph, self._model.opsets)
        self._outputs = list(source.options.get("outputs") or graph.outputs)
        self._nodes = graph.needed_for(self._outputs)
        # Unnamed nodes are numbered afresh in each branch and loop, so a name there may be a namesake.
        inner = {node.name for outer in self._nodes for body in outer.subgraphs for node in body.nodes}
        wanted = exposable_nodes(source.mod) - inner
        exposed = (node for node in self._nodes if node.name in wanted)
        self._exposed = [(node.name, name) for node in exposed for name in node.outputs if name]
        self._fetched = list(dict.fromkeys([*self._outputs, *(name for _, name in self._exposed)]))
        self._session: Any = None

    def __call__(self, inputs: Mapping[str, Value]) -> Recording:
        feeds = _feeds(self._model.proto.graph, inputs, self._source.options.get("constants", {}))
        self._session = self._session or self._start(feeds)
        values = dict(zip(self._fetched, self._session.run(self._fetched, feeds), strict=True))
        return Recording(
            f"onnxruntime {self._runtime.__version__}, unoptimised",
            dict(zip(self._source.mod.outputs, map(values.get, self._outputs), strict=True)),
            ((node, values.pop(name)) for node, name in self._exposed),
        )

    def _start(self, feeds: Mapping[str, Value]) -> Any:
        settings = self._runtime.SessionOptions()
        settings.log_severity_level = FATAL_ONLY
        settings.graph_optimization_level = self._runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
        settings.enable_cpu_mem_arena = False
        if path := self._source.path:
            folder = str(path.absolute().parent)
            settings.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
        model = self._exposing(feeds).SerializeToString()
        return self._runtime.InferenceSession(model, settings, providers=["CPUExecutionProvider"])

    def _exposing(self, feeds: Mapping[str, Value]) -> Any:
        proto = _whole_proto(self._source.model, self._model.title)
        made = {name for node in self._nodes for name in node.outputs if name}
        kept = [_without_maps(node) for node in proto.graph.node if not made.isdisjoint(node.output)]
        del proto.graph.node[:], proto.graph.output[:], proto.graph.value_info[:]
        proto.graph.node.extend(kept)
        proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in self._fetched)
        versions = {"": _IDENTITY_OPSET, **self._model.opsets}
        del proto.opset_import[:]
        proto.opset_import.extend(onnx.helper.make_opsetid(*entry) for entry in versions.items())
        _declare_as_fed(proto.graph, feeds)
        return proto


def _whole_proto(model: Any, title: str) -> Any:
    """A copy with its weights, but for those in external files."""
    if isinstance(model, onnx.ModelProto):
        return onnx.ModelProto.FromString(model.SerializeToString())
    data = Path(model).read_bytes() if isinstance(model, str | os.PathLike) else bytes(model)
    if data[4:8] == ORT_IDENTIFIER:
        return read_ort(memoryview(data), title, with_weights=True)
    return onnx.ModelProto.FromString(data)


def _without_maps(node: Any) -> Any:
    """The import leaves a ZipMap's scores as a matrix."""
    if (node.domain, node.op_type) != ("ai.onnx.ml", "ZipMap"):
        return node
    return onnx.NodeProto(name=node.name, op_type="Identity", input=node.input, output=node.output)


def _feeds(graph: Any, inputs: Mapping[str, Value], constants: Mapping[str, Any]) -> dict[str, Value]:
    feeds = {}
    for declared in graph.input:
        tensor_type = declared.type.tensor_type
        if declared.name in constants:
            fixed = np.asarray(constants[declared.name], dtype_of(tensor_type.elem_type))
            shape: Any = declared_shape(tensor_type) or ()
            spread = fixed.size == 1 and all(isinstance(dim, int) for dim in shape)
            feeds[declared.name] = np.full(shape, fixed.item(), fixed.dtype) if spread else fixed
        elif text(declared.name) in inputs:
            feeds[declared.name] = inputs[text(declared.name)]
    return feeds


def _declare_as_fed(graph: Any, feeds: Mapping[str, Value]) -> None:
    """Each input's declaration is changed to fit its value, as the import's was."""
    for declared in graph.input:
        if isinstance(value := feeds.get(declared.name), np.ndarray) and declared.type.HasField("tensor_type"):
            element = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
            declared.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, [None] * value.ndim))
