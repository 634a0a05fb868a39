"""Converting the nodes of a graph, each name looked up from the innermost graph outwards."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from importers.common.builder import Builder, Refusal, as_list
from importers.common.nodes import Unsupported
from importers.onnx.graph import Graph, Node
from importers.onnx.provenance import recovered_origins
from importers.onnx.value_types import text
from span.errors import ConversionError, InvalidModelError, counted
from span.ir.expr import Expr

# A loop's body is converted again until its types settle, and that multiplies with each loop around it.
_MOST_CONVERSIONS = 3000


class Scope:
    """The values of one graph. `None` stands for an optional operand that was left out."""

    def __init__(self, builder: Builder, graph: Graph, values: dict[str, Any], outer: Scope | None = None) -> None:
        self.builder = builder
        self._graph = graph
        self._values = {"": None, **values}
        self._outer = outer

    def run(self, nodes: Sequence[Node], outputs: Sequence[str]) -> list[Any]:
        values = self._values
        convert = self.builder.convert if self._graph.caller is None else self._convert_for_caller
        for node in nodes:
            inputs = [values[name] if name in values else self._find(name) for name in node.inputs]
            if node.subgraphs:
                node = replace(node, attrs={name: self._bound(value) for name, value in node.attrs.items()})
            results = convert(node, inputs)
            if len(node.outputs) == 1 and isinstance(results, Expr):
                values[node.outputs[0]] = results
            else:
                self._define(node, as_list(results))
        return [self._find(name) for name in outputs]

    def _convert_for_caller(self, node: Node, inputs: Sequence[Any]) -> Any:
        """What a function's body emits is left for the calling node to tag."""
        try:
            return self.builder.apply(node, inputs)
        except Unsupported as reason:
            raise Refusal(node, str(reason)) from None

    def _define(self, node: Node, results: list[Any]) -> None:
        for index, name in enumerate(node.outputs):
            if name and not (index < len(results) and isinstance(results[index], Expr)):
                message = f"the converter gave no result for output {index} of this node, {text(name)!r}"
                raise ConversionError(message, self.builder.span_of(node))
            if name:
                self._values[name] = results[index]

    def _find(self, name: str) -> Any:
        scope = self
        while name not in scope._values:
            if name in scope._graph.initializers:
                recovered = recovered_origins(scope._graph.initializers[name])
                scope._values[name] = self.builder.weight(
                    text(name), scope._graph.initializer(name), recovered=recovered
                )
            elif scope._outer is None:
                raise ConversionError(f"nothing defines the tensor {text(name)!r}")
            else:
                scope = scope._outer
        return scope._values[name]

    def _bound(self, attribute: Any) -> Any:
        if isinstance(attribute, tuple):
            return list(map(self._bound, attribute))
        return Subgraph(attribute, self) if isinstance(attribute, Graph) else attribute


@dataclass(frozen=True)
class Subgraph:
    """A graph attribute, as converters get it. Calling it converts the graph on these inputs."""

    graph: Graph
    outer: Scope

    def __call__(self, *inputs: Expr) -> list[Expr]:
        graph = self.graph
        graph.times_converted += 1
        if graph.times_converted > _MOST_CONVERSIONS:
            raise InvalidModelError(f"{graph.model.title} nests its loops too deeply for their types to be inferred")
        names = graph.inputs
        if len(inputs) != len(names):
            names = [name for name in names if name not in graph.initializers]
        if len(inputs) != len(names):
            raise ConversionError(f"its subgraph takes {counted(len(names), 'input')}, but is given {len(inputs)}")
        scope = Scope(self.outer.builder, graph, dict(zip(names, inputs, strict=True)), self.outer)
        return scope.run(graph.live_nodes, graph.outputs)
