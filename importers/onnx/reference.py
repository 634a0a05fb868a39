"""Running an ONNX model in onnxruntime, with the results of its nodes exposed."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from importers.onnx.graph import Graph
from importers.onnx.model import open_model
from importers.onnx.value_types import declared_shape, dtype_of, text
from span.debug.blame import SourceNames
from span.debug.nodes import exposable_nodes
from span.debug.sources import Reference
from span.ir.values import Value
from span.module import Module
from span.support.extras import require

_FATAL_ONLY = 4


def run(model: Any, mod: Module, inputs: Mapping[str, Value], options: Mapping[str, Any]) -> Reference:
    runtime = require("onnxruntime", "Comparing an ONNX model with its framework")
    source = open_model(model, options.get("opset"), True)
    graph = Graph(source, source.proto.graph, source.opsets)
    outputs = list(options.get("outputs") or graph.outputs)
    nodes = graph.needed_for(outputs)
    # Unnamed nodes are numbered afresh in each branch and loop, so a name there may be a namesake.
    inner = {node.name for outer in nodes for body in outer.subgraphs for node in body.nodes}
    wanted = exposable_nodes(mod) - inner
    exposed = [(node.name, name) for node in nodes if node.name in wanted for name in node.outputs if name]
    fetched = list(dict.fromkeys([*outputs, *(name for _, name in exposed)]))

    proto = _whole_proto(model)
    made = {name for node in nodes for name in node.outputs if name}
    kept = [node for node in proto.graph.node if not made.isdisjoint(node.output)]
    del proto.graph.node[:], proto.graph.output[:], proto.graph.value_info[:]
    proto.graph.node.extend(kept)
    proto.graph.output.extend(onnx.ValueInfoProto(name=name) for name in fetched)
    feeds = _feeds(proto.graph, inputs, options.get("constants", {}))
    for entry in proto.opset_import:
        if entry.domain in ("", "ai.onnx"):
            entry.version = source.opsets[""]

    settings = runtime.SessionOptions()
    settings.log_severity_level = _FATAL_ONLY
    settings.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    settings.enable_cpu_mem_arena = False
    if isinstance(model, str | os.PathLike):
        folder = str(Path(model).absolute().parent)
        settings.add_session_config_entry("session.model_external_initializers_file_folder_path", folder)
    session = runtime.InferenceSession(proto.SerializeToString(), settings, providers=["CPUExecutionProvider"])
    values = dict(zip(fetched, session.run(fetched, feeds), strict=True))
    return Reference(
        f"onnxruntime {runtime.__version__}",
        [values[name] for name in outputs],
        ((node, values.pop(name)) for node, name in exposed),
    )


def source_names(path: Path) -> SourceNames:
    """For `blame`: an expression knows its node, but not the names of that node's tensors, nor its position."""
    source = open_model(path, None, True)
    graphs = [Graph(source, source.proto.graph, source.opsets)]
    for graph in graphs:
        graphs += [inner for node in graph.nodes for inner in node.subgraphs]
    producers = {text(name): node.name for graph in reversed(graphs) for name, node in graph.producers.items()}
    in_order = [producers.get(text(next(filter(None, node.output), "")), "") for node in source.proto.graph.node]
    return SourceNames(in_order, producers)


def _whole_proto(model: Any) -> Any:
    """A copy with its weights, but for those in external files."""
    if isinstance(model, onnx.ModelProto):
        return onnx.ModelProto.FromString(model.SerializeToString())
    return onnx.ModelProto.FromString(
        Path(model).read_bytes() if isinstance(model, str | os.PathLike) else bytes(model)
    )


def _feeds(graph: Any, inputs: Mapping[str, Value], constants: Mapping[str, Any]) -> dict[str, Value]:
    """The values by name. Each input's declaration is changed to fit its value, as the import's was."""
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
        if isinstance(value := feeds.get(declared.name), np.ndarray) and declared.type.HasField("tensor_type"):
            element = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
            declared.type.CopyFrom(onnx.helper.make_tensor_type_proto(element, [None] * value.ndim))
    return feeds
