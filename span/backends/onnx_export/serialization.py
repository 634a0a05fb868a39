"""Turns a `Graph` into a `ModelProto`."""

import base64
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import onnx

from span.backends.onnx_export.element_types import element_code
from span.backends.onnx_export.graph import Graph, Node, Wire
from span.backends.onnx_export.metadata import SpanWriter
from span.backends.onnx_export.naming import Namespace, encodable
from span.errors import TargetError
from span.ir.dims import UNKNOWN, Shape
from span.ir.dtypes import Array, DType
from span.ir.spans import Span
from span.ir.types import OptionalType, SequenceType, TensorType, Type
from span.support.version import __version__

# Writes a tensor's bytes elsewhere, and returns the entries of its `external_data`.
ExternalStore: TypeAlias = Callable[[bytes], Mapping[str, str]]

# On a state input that does not start as zeros: its first value, a TensorProto in base64.
INITIAL_KEY = "modelspan.initial"

# Shape inference reads shapes and axes from the model itself, so small tensors always stay there.
_LARGEST_INLINE = 1024


class Serializer:
    """Without `spans` the model has no metadata, and without `store` it holds all its weights."""

    def __init__(self, node_names: Mapping[Node, str], spans: SpanWriter | None, store: ExternalStore | None) -> None:
        self._node_names = node_names
        self._spans = spans
        self._store = store
        self._model = onnx.ModelProto(producer_name="modelspan", producer_version=__version__)
        self._namespace = Namespace()
        self._names: dict[Wire, str] = {}
        self._literals: dict[object, str] = {}
        self._boundary: dict[Wire, None] = {}

    def model(self, graph: Graph, opset: int) -> Any:
        self._model.opset_import.add(domain="", version=opset)
        self._model.ir_version = onnx.helper.find_min_ir_version_for(self._model.opset_import)
        self._boundary = dict.fromkeys((*graph.inputs, *graph.outputs))
        for wire in self._boundary:
            self._names[wire] = self._namespace.claim(wire.name)
        self._graph(graph, self._model.graph, "main")
        return self._model

    def _graph(self, graph: Graph, proto: Any, name: str) -> None:
        proto.name = name
        for wire in graph.inputs:
            if wire not in self._names:
                self._names[wire] = self._namespace.claim(wire.name or "carried")
            self._annotate(self._declare(wire, proto.input), self._unsaid(wire, None))
        outputs = set(graph.outputs)
        for node in graph.nodes:
            self._node(node, proto.node.add())
            # A sequence's unset slots do not have its elements' shape.
            for wire in node.outputs if node.op_type != "SequenceAt" else ():
                if wire not in outputs and isinstance(wire.type, TensorType):
                    self._declare(wire, proto.value_info)
        for wire in graph.outputs:
            self._declare(wire, proto.output)

    def _declare(self, wire: Wire, infos: Any) -> Any:
        info = infos.add(name=self._names[wire])
        _set_type(info.type, wire.type, element_shapes=wire in self._boundary)
        if wire.note:
            info.doc_string = encodable(wire.note)
        if wire.initial is not None and wire.initial.any():
            tensor = onnx.numpy_helper.from_array(wire.initial).SerializeToString()
            info.metadata_props.add(key=INITIAL_KEY, value=base64.b64encode(tensor).decode())
        return info

    def _node(self, node: Node, proto: Any) -> None:
        name = proto.name = self._node_names[node]
        proto.op_type = node.op_type
        for wire in node.inputs:
            if wire is not None and wire not in self._names:
                self._names[wire] = self._initializer(wire, node)
            proto.input.append("" if wire is None else self._names[wire])
        for key, value in node.attrs.items():
            if isinstance(value, Graph):
                self._graph(value, proto.attribute.add(name=key, type=onnx.AttributeProto.GRAPH).g, f"{name}#{key}")
            elif isinstance(value, TensorType | SequenceType):
                _set_type(proto.attribute.add(name=key, type=onnx.AttributeProto.TYPE_PROTO).tp, value)
            else:
                proto.attribute.append(onnx.helper.make_attribute(key, value))
        for index, wire in enumerate(node.outputs):
            if wire not in self._names:
                self._names[wire] = self._namespace.claim(f"{name}:{index}" if len(node.outputs) > 1 else name)
            proto.output.append(self._names[wire])
        if node.expr.span is not None:
            spans = [node.expr.span, *(other for wire in node.outputs for other in wire.spans)]
            self._annotate(proto, spans, helper=not node.is_result)

    def _annotate(self, proto: Any, spans: Sequence[Span], helper: bool = False) -> None:
        if self._spans is not None and spans:
            for key, value in self._spans.entries(spans[0], spans[1:], helper=helper).items():
                proto.metadata_props.add(key=key, value=encodable(value))

    def _unsaid(self, wire: Wire, user: Node | None) -> Sequence[Span]:
        """The spans of an input or an initializer, unless its name and its user already tell them."""
        told = set(user.expr.span.origins) if user and user.expr.span else set()
        origins = (origin for other in wire.spans for origin in other.origins)
        return wire.spans if any(o.node != wire.name and o not in told for o in origins) else ()

    def _initializer(self, wire: Wire, user: Node) -> str:
        data = wire.data
        assert data is not None
        spans = self._unsaid(wire, user) if self._spans else ()
        plain = data.nbytes <= _LARGEST_INLINE and not (wire.name or spans or data.dtype.hasobject)
        key = (data.dtype, data.shape, data.tobytes()) if plain else wire
        if key not in self._literals:
            tensor = self._model.graph.initializer.add()
            self._set_data(tensor, data)
            tensor.name = self._literals[key] = self._namespace.claim(wire.name or "const")
            self._annotate(tensor, spans)
        return self._literals[key]

    def _set_data(self, tensor: Any, data: Array) -> None:
        tensor.data_type = _code(data.dtype)
        tensor.dims.extend(data.shape)
        if data.dtype.hasobject:
            tensor.string_data.extend(text.encode(errors="replace") for text in data.flat)
            return
        # The library packs the types that are narrower than a byte.
        standard = data.dtype.kind in "biu" or data.dtype.itemsize > 1
        raw = data.tobytes() if standard else onnx.numpy_helper.from_array(np.asarray(data)).raw_data
        if self._store is None or len(raw) <= _LARGEST_INLINE:
            tensor.raw_data = raw
            return
        tensor.data_location = onnx.TensorProto.EXTERNAL
        for key, value in self._store(raw).items():
            tensor.external_data.add(key=key, value=value)


def _code(dtype: DType) -> int:
    if not element_code(dtype):
        raise TargetError(f"ONNX has no tensors of {dtype}")
    return element_code(dtype)


def _set_type(proto: Any, type_: Type, element_shapes: bool = True) -> None:
    if isinstance(type_, OptionalType):
        _set_type(proto.optional_type.elem_type, type_.element, element_shapes)
    elif isinstance(type_, SequenceType):
        shape = type_.shape if element_shapes and not isinstance(type_.shape, str) else None
        _set_tensor_type(proto.sequence_type.elem_type.tensor_type, shape, type_.dtype)
    elif isinstance(type_, TensorType):
        _set_tensor_type(proto.tensor_type, type_.shape, type_.dtype)
    else:
        raise TargetError(f"ONNX has no values of type {type_}")


def _set_tensor_type(proto: Any, shape: Shape | None, dtype: DType) -> None:
    proto.elem_type = _code(dtype)
    if shape is not None:
        proto.shape.SetInParent()
        add = proto.shape.dim.add
        for dim in shape:
            if isinstance(dim, int):
                add(dim_value=dim)
            else:
                add(dim_param=None if dim is UNKNOWN else encodable(repr(dim)))
