"""An ONNX graph as plain objects. Nothing in it has its final name yet, and weights are still views."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from span.ir.dtypes import Array
from span.ir.expr import Expr
from span.ir.spans import Span
from span.ir.types import Type


@dataclass(slots=True, eq=False)
class Wire:
    """A value: a graph's input, a node's output, or with `data` an initializer.

    `spans` are those of the expressions that it stands for and that have no node of their own.
    `note` describes an input or an output, and `initial` is what state starts as.
    """

    type: Type
    name: str = ""
    producer: Node | None = None
    data: Array | None = None
    spans: list[Span] = field(default_factory=list)
    note: str = ""
    initial: Array | None = None
    used: bool = False


@dataclass(slots=True, eq=False)
class Node:
    """An operator, and the expression that it helps to compute. `is_result` marks the one that yields its value."""

    op_type: str
    inputs: Sequence[Wire | None]
    attrs: Mapping[str, Any]
    graph: Graph
    expr: Expr
    outputs: list[Wire] = field(default_factory=list)
    is_result: bool = False


@dataclass(slots=True, eq=False)
class Graph:
    """The main graph, or a branch or a loop's body, which also sees the values of the graphs around it."""

    inputs: list[Wire] = field(default_factory=list)
    nodes: list[Node] = field(default_factory=list)
    outputs: list[Wire] = field(default_factory=list)

    def with_subgraphs(self) -> Iterator[Graph]:
        pending = [self]
        while pending:
            graph = pending.pop()
            yield graph
            pending += [value for node in graph.nodes for value in node.attrs.values() if isinstance(value, Graph)]
