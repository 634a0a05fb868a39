"""From an ONNX model to a Module."""

import os
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from typing import Any, Unpack

import onnx

import importers.onnx.converters  # noqa: F401  (fills the table)
from importers.common.builder import Builder
from importers.common.driver import Outputs, import_model
from importers.common.nodes import Unsupported
from importers.common.options import CustomConverter, DTypes, ImportOptions, Shapes, SharedKeywords
from importers.onnx.functions import check_local_functions, local_body, local_function
from importers.onnx.graph import Graph, Node
from importers.onnx.model import open_model
from importers.onnx.provenance import recovered_origins
from importers.onnx.quantization import boundary_quantization
from importers.onnx.scope import Scope
from importers.onnx.table import converter
from importers.onnx.value_types import declared_shape, declared_type, dtype_of, text
from span.errors import InputError, InvalidModelError, OptionError
from span.ir.dims import as_dim, symbols_in
from span.ir.dtypes import Array, as_dtype
from span.ir.expr import Expr
from span.ir.types import OptionalType, SequenceType, TensorType, Type
from span.module import Module
from span.support.collector import collector_paused


@collector_paused()
def from_onnx(
    model: onnx.ModelProto | bytes | str | os.PathLike[str],
    shape: Shapes | None = None,
    dtype: DTypes | None = None,
    opset: int | None = None,
    *,
    outputs: Sequence[str] | None = None,
    custom_convert_map: Mapping[str, CustomConverter] | None = None,
    **options: Unpack[SharedKeywords],
) -> tuple[Module, dict[str, Array]]:
    """Import a ModelProto, its bytes, or a file along with its external data.

    `shape` and `dtype` override what the inputs declare, and `opset` the version of the default
    domain. `outputs` names the tensors to compute, inner ones too; only what they need is converted.
    """
    settings = ImportOptions.of(shape=shape, dtype=dtype, custom_convert_map=custom_convert_map, **options)
    source = open_model(model, opset, settings.mmap)
    check_local_functions(source)
    graph = Graph(source, source.proto.graph, source.opsets)
    _check_names(graph)
    names = graph.outputs if outputs is None else _chosen_outputs(graph, outputs)
    if not names:
        raise InvalidModelError(f"{source.title} has no outputs; name the tensors to compute with outputs=")
    nodes = graph.needed_for(names)

    def convert(builder: Builder) -> Outputs:
        values = Scope(builder, graph, _inputs(builder, graph)).run(nodes, names)
        quantization = boundary_quantization(graph, nodes, names)
        return Outputs(list(zip(map(text, names), values, strict=True)), quantization=quantization)

    return import_model(
        "onnx",
        converter,
        settings,
        convert,
        nodes=lambda: _reached(nodes, settings),
        title=source.title,
        defer_origins=source.proto is not model,
    )


def _check_names(graph: Graph) -> None:
    title = graph.model.title
    if "" in graph.outputs or "" in graph.inputs:
        raise InvalidModelError(f"{title} has an input or an output with no name")
    for name in graph.captures:
        user = next((f"the node {node.name!r} reads" for node in graph.nodes if name in node.uses), "an output is")
        raise InvalidModelError(f"{title} is damaged: {user} {text(name)!r}, which no node, input or weight defines")


def _chosen_outputs(graph: Graph, outputs: Sequence[str]) -> list[str]:
    names = [outputs] if isinstance(outputs, str) else list(outputs)
    known = {*graph.producers, *graph.inputs, *graph.initializers}
    for name in names:
        if name not in known:
            made = [output for node in graph.nodes if node.name == name for output in node.outputs if output]
            near = made or get_close_matches(str(name), list(map(text, known))) or graph.outputs
            problem = f"{graph.model.title} has no tensor named {name!r}; try {', '.join(map(repr, near))}"
            raise OptionError(problem, "outputs", name)
    return names


def _inputs(builder: Builder, graph: Graph) -> dict[str, Expr]:
    """A weight that is listed as an input too stays a weight, unless the caller names it."""
    options = builder.options
    named = {*options.shape, *options.dtype, *options.constants}
    values = {}
    for value in graph.proto.input:
        if value.name not in graph.initializers or value.name in named:
            try:
                values[value.name] = _input(builder, value)
            except (Unsupported, ValueError) as error:
                raise InvalidModelError(f"cannot import the input {text(value.name)!r}: {error}") from None
    tensors = [value.type for value in values.values() if isinstance(value.type, TensorType)]
    graph.model.symbols = {name for type_ in tensors for dim in type_.shape for name in symbols_in(dim)}
    return values


def _input(builder: Builder, value: Any) -> Expr:
    name, proto, recovered = text(value.name), value.type, recovered_origins(value)
    if proto.WhichOneof("value") in ("tensor_type", None):
        code = proto.tensor_type.elem_type
        return builder.input(
            name, declared_shape(proto.tensor_type), dtype_of(code) if code else None, recovered=recovered
        )
    if name in builder.options.constants:
        raise InputError(f"the input {name!r} is not a tensor, so it cannot be fixed with constants=")
    type_ = declared_type(proto)
    if type_ is None:
        raise ValueError("the model does not declare its rank and dtype")
    return builder.typed_input(name, _overridden(type_, name, builder.options), recovered=recovered)


def _overridden(type_: Type, name: str, options: ImportOptions) -> Type:
    """For a sequence or an optional, `shape` and `dtype` describe the tensors inside."""
    if isinstance(type_, OptionalType):
        return OptionalType(_overridden(type_.element, name, options))
    assert isinstance(type_, TensorType | SequenceType)
    shape: Any = tuple(map(as_dim, options.shape[name])) if name in options.shape else type_.shape
    return type(type_)(shape, as_dtype(options.dtype.get(name, type_.dtype)))


def _reached(nodes: Sequence[Node], options: ImportOptions) -> Iterator[Node]:
    """These nodes, with those of their subgraphs and, once each, of the local functions that they call."""
    pending = list(reversed(nodes))
    entered = set()
    while pending:
        node = pending.pop()
        yield node
        inner = [inner for graph in node.subgraphs for inner in graph.live_nodes]
        key = node.op_type, node.proto.overload
        if local_function(node) is not None and key not in entered and node.op_type not in options.custom_convert_map:
            entered.add(key)
            inner += local_body(node).needed_for(local_function(node).output)
        pending += reversed(inner)
