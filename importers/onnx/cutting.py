"""Writing a part of an ONNX model as a model of its own."""

import contextlib
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import onnx
from onnx import defs, helper, numpy_helper

from importers.onnx.graph import Graph
from importers.onnx.model import domain_name, open_model
from importers.onnx.value_types import text
from span.boundary.cutting import Cut, FileNode
from span.boundary.format import Source
from span.ir.dims import Dim, SymbolicDim
from span.ir.dtypes import Array, is_float
from span.ir.types import TensorType
from span.support.files import atomic_write

# Protobuf holds less than 2 GB, so a larger model has its weights in a file beside it.
_MOST_INLINE_BYTES = 3 << 29
_SMALLEST_EXTERNAL = 1024
_ALIGNMENT = 64
# Before this version, each initializer had to be an input too.
_IR_WITH_PLAIN_INITIALIZERS = 4
# How the standard's operators name the operands that are settings rather than weights.
_SETTINGS = ("_scale", "zero_point", "scales", "roi")
_QUANTISED_LAYERS = ("DequantizeLinear", "QLinearConv", "QGemm")


class OnnxGraph:
    suffix = ".onnx"

    def __init__(self, source: Source) -> None:
        self._model = open_model(source.model, source.options.get("opset"), True)
        self._graph = graph = Graph(self._model, self._model.proto.graph, self._model.opsets)
        self.nodes: Sequence[FileNode] = [
            FileNode(position, node.name, node.op_type, _named(node.uses), _named(node.outputs))
            for position, node in enumerate(graph.nodes)
        ]
        named = {*source.mod.inputs, *source.options.get("constants", ())}
        self.inputs: Sequence[str] = [x for x in _named(graph.inputs) if x not in graph.initializers or x in named]
        self.outputs: Sequence[str] = _named(graph.outputs)
        made = Counter(name for node in graph.nodes for name in node.outputs if name)
        self.opaque: Collection[str] = {text(x) for x, count in made.items() if count > 1 or not isinstance(x, str)}

    def write(self, cut: Cut, path: Path) -> None:
        whole = self._model.proto
        part = onnx.ModelProto(
            ir_version=whole.ir_version, producer_name=whole.producer_name, producer_version=whole.producer_version
        )
        part.opset_import.extend(whole.opset_import)
        for entry in part.opset_import:
            entry.version = self._model.opsets[domain_name(entry.domain)]
        part.graph.name = whole.graph.name or "part"
        part.graph.node.extend(self._graph.nodes[node.position].proto for node in cut.nodes)
        part.functions.extend(_called(part.graph.node, whole.functions))
        self._add_weights(part.graph, cut)
        self._declare(part.graph, cut)
        self._save(part, cut, path)

    def _add_weights(self, graph: Any, cut: Cut) -> None:
        whole = self._graph.proto
        read = {name for node in cut.nodes for name in node.inputs}.union(cut.outputs)
        stored = read.difference(cut.inputs, cut.constants)
        graph.initializer.extend(x for x in whole.initializer if text(x.name) in stored)
        graph.sparse_initializer.extend(x for x in whole.sparse_initializer if text(x.values.name) in stored)
        graph.initializer.extend(numpy_helper.from_array(value, name) for name, value in cut.constants.items())

    def _declare(self, graph: Any, cut: Cut) -> None:
        whole = self._graph.proto
        declared = {text(value.name): value for value in (*whole.value_info, *whole.output, *whole.input)}
        for values, types in ((graph.input, cut.inputs), (graph.output, cut.outputs)):
            values.extend(
                _value_info(name, type_) if type_ else declared.get(name) or onnx.ValueInfoProto(name=name)
                for name, type_ in types.items()
            )
        # A weight that is an input too may be overridden, and so runtimes neither fold nor fuse it.
        listed = set(self._graph.inputs).difference(cut.constants)
        graph.input.extend(
            helper.make_tensor_value_info(weight.name, weight.data_type, weight.dims)
            for weight in graph.initializer
            if weight.name in listed or self._model.proto.ir_version < _IR_WITH_PLAIN_INITIALIZERS
        )
        inner = {name for node in cut.nodes for name in node.outputs}.difference(cut.outputs)
        graph.value_info.extend(value for value in whole.value_info if value.name in inner)

    def _save(self, part: Any, cut: Cut, path: Path) -> None:
        """Until now, each large tensor is only a note of where its bytes are."""
        nodes = list(_with_inner(node for owner in (part.graph, *part.functions) for node in owner.node))
        tensors = list(_tensors(part.graph, nodes))
        values = [self._model.tensors.dense(tensor) for _, tensor in tensors]
        is_large = sum(value.nbytes for value in values) > _MOST_INLINE_BYTES
        settings, quantised = _settings(nodes), _quantised(nodes)
        data_path = path.with_name(f"{path.name}.data")
        with atomic_write(path) as file, atomic_write(data_path) if is_large else contextlib.nullcontext() as data:
            for (name, tensor), value in zip(tensors, values, strict=True):
                if cut.reweigh and name is not None and name not in settings and _is_weight(value, name in quantised):
                    _store(tensor, cut.reweigh(value))
                elif tensor.external_data:
                    _store(tensor, value)
                if data is not None and len(tensor.raw_data) >= _SMALLEST_EXTERNAL:
                    _move_out(tensor, data, data_path.name)
            file.write(part.SerializeToString())


def _named(names: Iterable[str]) -> list[str]:
    return [text(name) for name in names if name]


def _value_info(name: str, type_: TensorType) -> Any:
    def spelled(dim: Dim) -> int | str | None:
        return dim if isinstance(dim, int) else dim.name if isinstance(dim, SymbolicDim) else None

    element = helper.np_dtype_to_tensor_dtype(type_.dtype)
    return helper.make_tensor_value_info(name, element, list(map(spelled, type_.shape)))


def _subgraphs(node: Any) -> Iterator[Any]:
    for attribute in node.attribute:
        yield from (*([attribute.g] if attribute.HasField("g") else []), *attribute.graphs)


def _with_inner(nodes: Iterable[Any]) -> Iterator[Any]:
    for node in nodes:
        yield node
        yield from _with_inner(inner for graph in _subgraphs(node) for inner in graph.node)


def _called(nodes: Iterable[Any], functions: Sequence[Any]) -> list[Any]:
    """The local functions that these nodes lead to."""
    left = {(function.domain, function.name, function.overload): function for function in functions}
    pending = list(nodes)
    while pending and left:
        for node in _with_inner([pending.pop()]):
            if (function := left.pop((node.domain, node.op_type, node.overload), None)) is not None:
                pending += function.node
    return [function for function in functions if (function.domain, function.name, function.overload) not in left]


def _tensors(graph: Any, nodes: Sequence[Any]) -> Iterator[tuple[str | None, Any]]:
    """Each stored tensor, with the name by which nodes read it, if they do."""
    for owner in (graph, *(inner for node in nodes for inner in _subgraphs(node))):
        yield from ((tensor.name, tensor) for tensor in owner.initializer)
        for sparse in owner.sparse_initializer:
            yield from ((sparse.values.name, sparse.values), (None, sparse.indices))
    for node in nodes:
        name = node.output[0] if node.op_type == "Constant" else None
        for attribute in node.attribute:
            yield from ((name, one) for one in ([attribute.t] if attribute.HasField("t") else attribute.tensors))


def _settings(nodes: Iterable[Any]) -> set[str]:
    return {
        name
        for node in nodes
        if defs.has(node.op_type)
        for name, formal in zip(node.input, defs.get_schema(node.op_type).inputs, strict=False)
        if formal.name.endswith(_SETTINGS) or node.op_type in ("Resize", "Upsample")
    }


def _quantised(nodes: Iterable[Any]) -> set[str]:
    """Among these are biases, whose wide integers would elsewhere be sizes or indices."""
    return {name for node in nodes if node.op_type in _QUANTISED_LAYERS for name in node.input}


def _is_weight(value: Array, is_quantised: bool) -> bool:
    return is_quantised or is_float(value.dtype) or value.dtype.name.endswith(("int8", "int4"))


def _store(tensor: Any, value: Array) -> None:
    tensor.CopyFrom(numpy_helper.from_array(value, tensor.name))


def _move_out(tensor: Any, data: Any, location: str) -> None:
    data.write(bytes(-data.tell() % _ALIGNMENT))
    for key, value in {"location": location, "offset": data.tell(), "length": data.write(tensor.raw_data)}.items():
        tensor.external_data.add(key=key, value=str(value))
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.ClearField("raw_data")
