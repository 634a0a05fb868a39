"""Operators that are defined by a body of other nodes: the model's own functions, and the standard's."""

from collections.abc import Iterator, Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import Any

import onnx

from importers.common.builder import Builder, Refusal
from importers.common.nodes import Unsupported
from importers.onnx.graph import Graph, Node
from importers.onnx.model import Model, domain_name, op_name
from importers.onnx.scope import Scope, Subgraph
from importers.onnx.value_types import text
from span.errors import InvalidModelError
from span.ir.dims import SymbolicDim
from span.ir.expr import Expr
from span.ir.types import OptionalType, SequenceType, TensorType, Type

_MOST_EXPANDED_NODES = 5_000_000


def local_function(node: Node) -> Any:
    """The model's own definition of the node's operator, or None."""
    functions = node.graph.model.functions
    return functions.get((node.op_type, node.proto.overload)) if functions else None


def schema_of(node: Node) -> Any:
    """The standard's schema of the node's operator at the node's version, or None."""
    try:
        return onnx.defs.get_schema(node.proto.op_type, node.version, domain_name(node.proto.domain))
    except (onnx.defs.SchemaError, TypeError):
        return None


def check_attributes(node: Node) -> None:
    """The standard's function body would pass over an attribute that its schema lacks."""
    schema = schema_of(node)
    if schema is None:
        raise Unsupported(f"onnx {onnx.__version__} has no definition of it")
    if unknown := node.attrs.keys() - schema.attributes.keys():
        raise Unsupported(f"its attribute {min(unknown)!r} is not supported")


def call_local(*inputs: Expr | None, node: Node, builder: Builder, **attrs: Any) -> list[Expr]:
    function = local_function(node)
    return _run(function, local_body(node), inputs, node, builder)


def local_body(node: Node) -> Graph:
    function = local_function(node)
    return _body(function, node, function.attribute_proto, node.graph.model.opsets_of(function))


def call_standard(*inputs: Expr | None, node: Node, builder: Builder, **attrs: Any) -> list[Expr]:
    """Converts a node by the function body that the standard gives for its operator."""
    schema = schema_of(node)
    fixed, dependent = schema.function_opset_versions, schema.context_dependent_function_opset_versions
    versions = sorted({*fixed, *dependent})
    version = max((version for version in versions if version <= node.version), default=versions[0])
    if version in dependent:
        types = [_type_proto(None if value is None else value.type).SerializeToString() for value in inputs]
        build = schema.get_context_dependent_function_with_opset_version
        encoded = build(version, node.proto.SerializeToString(), types)
    else:
        encoded = schema.get_function_with_opset_version(version)
    function = onnx.FunctionProto.FromString(encoded)
    if not function.node:
        raise Unsupported("the standard has no definition for these operands; fix any open sizes with shape=")
    defaults = [attribute.default_value for attribute in schema.attributes.values() if attribute.default_value.type]
    opsets = {domain_name(entry.domain): entry.version for entry in function.opset_import}
    try:
        return _run(function, _body(function, node, defaults, {**node.graph.opsets, **opsets}), inputs, node, builder)
    except Refusal as refusal:
        raise Unsupported(f"its definition uses {refusal.node.op_type}: {refusal.reason or 'no converter'}") from None


def check_local_functions(model: Model) -> None:
    """Refuses functions that call themselves, or whose calls multiply beyond any real model."""

    def calls(nodes: Any) -> list[tuple[str, str]]:
        return [(op_name(node.domain, node.op_type), node.overload) for node in _nested(nodes)]

    if not model.functions:
        return
    bodies = {key: calls(function.node) for key, function in model.functions.items()}
    sizes: dict[tuple[str, str], int] = {}
    try:
        for key in TopologicalSorter(bodies).static_order():
            sizes[key] = min(1 + sum(sizes[callee] for callee in bodies.get(key, ())), _MOST_EXPANDED_NODES + 1)
    except CycleError as error:
        raise InvalidModelError(f"the function {error.args[1][0][0]!r} in {model.title} calls itself") from None
    if sum(sizes.get(key, 0) for key in calls(model.proto.graph.node)) > _MOST_EXPANDED_NODES:
        raise InvalidModelError(f"the functions in {model.title} expand to more than {_MOST_EXPANDED_NODES:,} nodes")


def _run(function: Any, body: Graph, inputs: Sequence[Expr | None], node: Node, builder: Builder) -> list[Any]:
    if len(inputs) > len(function.input):
        raise ValueError(f"its function takes {len(function.input)} inputs, not {len(inputs)}")
    # A graph that is passed as an attribute still sees the values around the call.
    passed = [value for value in node.attrs.values() if isinstance(value, Subgraph)]
    if any(name in body.producers or name in body.inputs for value in passed for name in value.graph.captures):
        raise Unsupported("its graph attribute captures a name that the function defines too")
    values = dict.fromkeys(function.input) | dict(zip(function.input, inputs, strict=False))
    wanted = [name if node.wants(index) else "" for index, name in enumerate(function.output)]
    scope = Scope(builder, body, values, passed[0].outer if passed else None)
    return scope.run(body.needed_for([name for name in wanted if name]), wanted)


def _body(function: Any, node: Node, defaults: Sequence[Any], opsets: Mapping[str, int]) -> Graph:
    """The function as a graph, with the call's attributes in place of the references to them."""
    proto = onnx.GraphProto(node=function.node, value_info=function.value_info)
    proto.input.extend(onnx.ValueInfoProto(name=text(name)) for name in function.input)
    given = {attribute.name: attribute for attribute in (*defaults, *node.proto.attribute)}
    for inner in list(_nested(proto.node)):
        for attribute in [attribute for attribute in inner.attribute if attribute.ref_attr_name]:
            if attribute.ref_attr_name in given:
                name = text(attribute.name)
                attribute.CopyFrom(given[attribute.ref_attr_name])
                attribute.name = name
            else:
                inner.attribute.remove(attribute)
    return Graph(node.graph.model, proto, opsets, node.graph.caller or node)


def _nested(nodes: Any) -> Iterator[Any]:
    """These NodeProtos, and those of their subgraphs."""
    pending = list(nodes)
    for node in pending:
        yield node
        for attribute in node.attribute:
            pending.extend(inner for graph in (attribute.g, *attribute.graphs) for inner in graph.node)


def _type_proto(type_: Type | None) -> Any:
    if isinstance(type_, OptionalType):
        return onnx.helper.make_optional_type_proto(_type_proto(type_.element))
    if not isinstance(type_, TensorType | SequenceType):
        return onnx.TypeProto()
    shape = None
    if not isinstance(type_.shape, str):
        shape = [d if isinstance(d, int) else d.text if isinstance(d, SymbolicDim) else None for d in type_.shape]
    tensor = onnx.helper.make_tensor_type_proto(onnx.helper.np_dtype_to_tensor_dtype(type_.dtype), shape)
    return tensor if isinstance(type_, TensorType) else onnx.helper.make_sequence_type_proto(tensor)
