"""ONNX graphs and their nodes, read from the protobuf and put in order."""

from __future__ import annotations

import graphlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import onnx

from importers.common.nodes import SourceNode, Unsupported
from importers.onnx import provenance
from importers.onnx.model import Model, domain_name, op_name
from importers.onnx.value_types import declared_type, text
from span.errors import InvalidModelError
from span.ir.dtypes import Array
from span.ir.spans import Origin, Span
from span.ir.types import TensorType, Type

_Attribute = onnx.AttributeProto
_NO_ATTRS: Mapping[str, Any] = {}
_LONGEST_SHOWN = 8
_KINDS = {
    "i": _Attribute.INT,
    "ints": _Attribute.INTS,
    "f": _Attribute.FLOAT,
    "floats": _Attribute.FLOATS,
    "s": _Attribute.STRING,
    "strings": _Attribute.STRINGS,
    "t": _Attribute.TENSOR,
    "g": _Attribute.GRAPH,
}
_PLAIN_ATTRIBUTES: dict[int, Callable[[Any], Any]] = {
    _Attribute.INT: lambda proto: proto.i,
    _Attribute.INTS: lambda proto: proto.ints[:],
    _Attribute.FLOAT: lambda proto: proto.f,
    _Attribute.FLOATS: lambda proto: proto.floats[:],
    _Attribute.STRING: lambda proto: text(proto.s),
    _Attribute.STRINGS: lambda proto: list(map(text, proto.strings)),
    _Attribute.TYPE_PROTO: lambda proto: proto.tp,
    _Attribute.TYPE_PROTOS: lambda proto: proto.type_protos[:],
}


@dataclass(slots=True, eq=False, kw_only=True)
class Node(SourceNode):
    """An empty name in `inputs` or `outputs` is one left out. `uses` adds what its subgraphs capture."""

    framework = "onnx"

    graph: Graph
    proto: Any
    inputs: list[str]
    outputs: list[str]
    uses: list[str]
    subgraphs: Sequence[Graph] = ()

    def wants(self, index: int) -> bool:
        """Whether the node names this optional output."""
        return index < len(self.outputs) and self.outputs[index] != ""

    def origins(self, next_id: Callable[[], int]) -> list[Origin | Span]:
        shown = self.graph.caller or self
        return provenance.origins(shown.proto, shown.name, self.op_type, self.graph.model, next_id)

    def declared_types(self) -> list[Type] | None:
        types = [self.graph.declared_type(name) for name in self.outputs]
        return None if None in types else [type_ for type_ in types if type_ is not None]

    def max_results(self) -> int:
        """A converter is not told which optional outputs the node leaves out, so it may return them all."""
        from onnx import defs

        name = self.proto.op_type, self.proto.domain
        outputs = defs.get_schema(*name).outputs if defs.has(*name) else ()
        return max(len(self.outputs), len(outputs))

    def declared_rank(self) -> int:
        """The rank of its first result, for a node whose operands do not settle it."""
        type_ = self.graph.declared_type(self.outputs[0])
        if not isinstance(type_, TensorType):
            raise Unsupported("the rank of its result is only known at run time; fix the inputs' sizes with shape=")
        return len(type_.shape)


class Graph:
    """The main graph, a branch, a loop's body, or the body of a function on behalf of `caller`.

    torch's exporter can give two tensors one name. A name then means the latest before the node that reads it.
    """

    def __init__(self, model: Model, proto: Any, opsets: Mapping[str, int], caller: Node | None = None) -> None:
        self.model = model
        self.proto = proto
        self.opsets = opsets
        self.caller = caller
        self.times_converted = 0
        self.inputs: list[str] = [value.name for value in proto.input]
        self.outputs: list[str] = [value.name for value in proto.output]
        self.initializers = {tensor.name: tensor for tensor in proto.initializer}
        self.initializers.update((tensor.values.name, tensor) for tensor in proto.sparse_initializer)
        self._operators: dict[tuple[str, str], tuple[str, int]] = {}
        self.nodes = [self._read_node(node, index) for index, node in enumerate(proto.node)]
        self.producers = {name: node for node in self.nodes for name in node.outputs if name}
        used = {name for node in self.nodes for name in node.uses}.union(self.outputs)
        self.captures = sorted(used.difference(self.producers, self.inputs, self.initializers, [""]), key=text)
        if not self._is_sorted():
            self.nodes = self._sorted()

    def needed_for(self, outputs: Sequence[str]) -> list[Node]:
        """The nodes that these values depend on, in an order that they can run in."""
        needed = set(outputs)
        nodes = []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                nodes.append(node)
                needed.difference_update(node.outputs)
                needed.update(node.uses)
                needed.discard("")
        return nodes[::-1]

    @cached_property
    def live_nodes(self) -> list[Node]:
        return self.needed_for(self.outputs)

    def initializer(self, name: str) -> Array:
        tensor, tensors = self.initializers[name], self.model.tensors
        return tensors.sparse(tensor) if isinstance(tensor, onnx.SparseTensorProto) else tensors.dense(tensor)

    def declared_type(self, name: str) -> Type | None:
        try:
            return declared_type(self._types[name], self.model.symbols.__contains__) if name in self._types else None
        except (Unsupported, ValueError):
            return None

    @cached_property
    def _types(self) -> dict[str, Any]:
        return {value.name: value.type for value in (*self.proto.value_info, *self.proto.output, *self.proto.input)}

    def _read_node(self, proto: Any, index: int) -> Node:
        key = proto.domain, proto.op_type
        if key not in self._operators:
            domain = domain_name(key[0])
            if not domain and domain not in self.opsets:
                raise InvalidModelError(
                    f"{self.model.title} declares no opset for ONNX's own operators. "
                    "It may be cut off; if it is whole, say which with opset="
                )
            self._operators[key] = op_name(*key), self.opsets.get(domain, 1)
        op_type, version = self._operators[key]
        name = text(proto.name) or f"{text(key[1])}_{index}"
        inputs = proto.input[:]
        while inputs and not inputs[-1]:
            inputs.pop()
        node = Node(
            name, op_type, _NO_ATTRS, version,
            graph=self, proto=proto, inputs=inputs, outputs=proto.output[:], uses=inputs,
        )  # fmt: skip
        if attributes := proto.attribute:
            node.attrs = {text(attribute.name): self._attribute(attribute, name) for attribute in attributes}
            if subgraphs := _graphs_among(node.attrs):
                node.subgraphs = subgraphs
                node.uses = [*inputs, *(name for graph in subgraphs for name in graph.captures)]
        return node

    def _attribute(self, proto: Any, node_name: str) -> Any:
        # The first IR version stored no type: the field that is set tells.
        kind = proto.type or next((_KINDS[set_.name] for set_, _ in proto.ListFields() if set_.name in _KINDS), 0)
        if kind in _PLAIN_ATTRIBUTES:
            return _PLAIN_ATTRIBUTES[kind](proto)
        match kind:
            case _Attribute.TENSOR:
                return self.model.tensors.dense(proto.t)
            case _Attribute.TENSORS:
                return list(map(self.model.tensors.dense, proto.tensors))
            case _Attribute.SPARSE_TENSOR:
                return self.model.tensors.sparse(proto.sparse_tensor)
            case _Attribute.SPARSE_TENSORS:
                return list(map(self.model.tensors.sparse, proto.sparse_tensors))
            case _Attribute.GRAPH:
                return Graph(self.model, proto.g, self.opsets, self.caller)
            case _Attribute.GRAPHS:
                return tuple(Graph(self.model, graph, self.opsets, self.caller) for graph in proto.graphs)
        raise InvalidModelError(f"the attribute {text(proto.name)!r} of the node {node_name!r} has no value")

    def _is_sorted(self) -> bool:
        pending = set(self.producers).difference(self.inputs, self.initializers)
        for node in self.nodes:
            if not pending.isdisjoint(node.uses):
                return False
            pending.difference_update(node.outputs)
        return True

    def _sorted(self) -> list[Node]:
        definitions = Counter([*{*self.inputs, *self.initializers}, *(n for node in self.nodes for n in node.outputs)])
        if repeated := [name for name in self.producers if definitions[name] > 1]:
            raise InvalidModelError(
                f"{self.model.title} defines the tensor {text(repeated[0])!r} twice, "
                "and its nodes are not in an order that tells which is meant"
            )
        earlier = {node: [self.producers[name] for name in node.uses if name in self.producers] for node in self.nodes}
        try:
            return list(graphlib.TopologicalSorter(earlier).static_order())
        except graphlib.CycleError as error:
            names = [repr(node.name) for node in error.args[1]]
            path = " -> ".join(names if len(names) <= _LONGEST_SHOWN else [*names[:_LONGEST_SHOWN], "..."])
            raise InvalidModelError(f"the nodes of {self.model.title} form a cycle: {path}") from None


def _graphs_among(attrs: Mapping[str, Any]) -> list[Graph]:
    values = (item for value in attrs.values() for item in (value if type(value) is tuple else [value]))
    return [value for value in values if isinstance(value, Graph)]
