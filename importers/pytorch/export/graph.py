"""An exported program in a form that needs no torch. Both the live reader and the .pt2 reader make it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from importers.common.stacks import parse_traceback
from importers.pytorch.memory.placement import Placement
from importers.pytorch.nodes import TorchNode
from span.ir.dims import UNKNOWN, Dim
from span.ir.dtypes import Array, DType
from span.ir.spans import Frame
from span.ir.types import TensorType, Type


class Ref(NamedTuple):
    """An argument that is the value of an earlier node or of an input."""

    name: str


class Declared(NamedTuple):
    """What export recorded of a tensor. A dimension that is not an int is None."""

    dtype: DType
    shape: tuple[int | None, ...]
    contiguous: bool | None


class Recorded(NamedTuple):
    """The tensors that an operator took in one real call, and what it gave.

    `updates` are the new values of the arguments that it wrote. A result that is one of those is that argument's name.
    """

    operands: list[Array]
    results: Any
    updates: Mapping[str, list[Array]]


@dataclass(slots=True, eq=False)
class ExportNode(TorchNode):
    """`results` names the result, or each of a list of them; None is one that nothing uses.

    A node of a recorded call `has_exact_sizes`, and is `recorded` with its values if those must stand in for it.
    """

    has_fixed_ranks = True

    arguments: dict[str, Any] = field(default_factory=dict)
    results: str | list[Any] | None = None
    declared: Declared | list[Any] | None = None
    has_exact_sizes: bool = False
    recorded: Recorded | None = None

    def __post_init__(self) -> None:
        """It is made with export's own name for it, and the module path that export recorded."""
        path, self.scope = self.scope, ""
        # Nodes that export adds by itself have a placeholder for a path.
        self.place_in("" if path.startswith("_empty_nn_module_stack") else path)

    def place_in(self, scope: str) -> None:
        if scope and not self.scope:
            self.scope, self.name = scope, f"{scope}/{self.name}"
            # Export records no module inside a branch or a loop.
            for inner in self.inner_nodes():
                inner.place_in(scope)

    def inner_nodes(self) -> Iterator[ExportNode]:
        for argument in self.arguments.values():
            if isinstance(argument, Graph):
                yield from argument.all_nodes()

    def result_count(self) -> int | None:
        return len(self.results) if isinstance(self.results, list) else None

    def max_results(self) -> int | None:
        return 1 if isinstance(self.results, str) and isinstance(self.declared, Declared) else self.result_count()

    def result_is_used(self, index: int) -> bool:
        return not isinstance(self.results, list) or self.results[index] is not None

    def declared_types(self) -> Sequence[Type] | None:
        declared: list[Any] = self.declared if isinstance(self.declared, list) else [self.declared]
        if not declared or not all(isinstance(item, Declared) for item in declared):
            return None
        return [TensorType([UNKNOWN if dim is None else dim for dim in item.shape], item.dtype) for item in declared]


@dataclass
class Graph:
    inputs: list[str]
    nodes: list[ExportNode]
    outputs: list[Any]

    def __post_init__(self) -> None:
        used = set(_names_in([self.outputs, *(list(node.arguments.values()) for node in self.nodes)]))
        for node in self.nodes:
            if isinstance(node.results, list):
                # A name that nothing refers to is forgotten.
                node.results = [name if isinstance(name, list) or name in used else None for name in node.results]
        _forget_wrong_types(self.nodes)

    def all_nodes(self) -> Iterator[ExportNode]:
        for node in self.nodes:
            yield node
            yield from node.inner_nodes()


def _forget_wrong_types(nodes: list[ExportNode]) -> None:
    """torch 2.9 records an LSTM's states with an axis that they do not have, and so all that is made from them."""
    wrong: set[str] = set()
    for node in nodes:
        states = node.declared[1:] if node.op_type == "aten::lstm" and isinstance(node.declared, list) else []
        if any(state and len(state.shape) > 3 for state in states) or (
            wrong and not wrong.isdisjoint(_names_in(list(node.arguments.values())))
        ):
            wrong.update(map(str, node.results if isinstance(node.results, list) else [node.results]))
            for misled in (node, *node.inner_nodes()):
                misled.declared = None


def _names_in(arguments: list[Any]) -> Iterator[str]:
    for argument in arguments:
        if isinstance(argument, Ref):
            yield argument.name
        elif isinstance(argument, list):
            yield from _names_in(argument)


@dataclass
class Weight:
    """A parameter, buffer or constant. One with no elements has no `placement`."""

    name: str
    placement: Placement | None
    read: Callable[[], Array]


@dataclass
class UserInput:
    """A tensor, or with `is_number` a Python number.

    `recorded` reads its value in a recorded call, unless that call drew random numbers.
    """

    name: str
    shape: Sequence[Dim]
    dtype: DType
    is_number: bool = False
    recorded: Callable[[], Array] | None = None


@dataclass
class Program:
    """`inputs` has a `Weight`, a `UserInput` or a fixed value for each input of the graph.

    `mutates` gives, by position, the outputs that are new values of a weight, or None for those of an
    input. `output_keys` has a name for each other output that the model returns in a dict. `ranges`
    are the bounds that export put on symbols, and `guards` its other assumptions, as Python.
    """

    graph: Graph
    inputs: list[Any]
    mutates: Mapping[int, str | None]
    output_keys: Sequence[str | None]
    ranges: Mapping[str, tuple[int | None, int | None]]
    guards: Sequence[str]


@functools.lru_cache(maxsize=4096)
def frames_of(stack_trace: str) -> tuple[Frame, ...]:
    """The frames that export kept, less those of code that torch generated."""
    return tuple(frame for frame in parse_traceback(stack_trace) if not frame.file.startswith("<eval_with_key>"))


def python_op_type(function: str) -> str:
    """The op type for a function on numbers, such as `_operator.add` or `torch.sym_max`."""
    return f"python::{function.rpartition('.')[2].strip('_').removeprefix('sym_')}"


def leaf_keys(tree: Any, path: tuple[str, ...] = (), keyed: bool = False) -> Iterator[str | None]:
    """For a result's structure as nested dicts and lists: each leaf's path, if any key leads to it."""
    if isinstance(tree, dict | list):
        for key, child in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from leaf_keys(child, (*path, str(key)), keyed or isinstance(tree, dict))
    else:
        yield ".".join(path) if keyed else None
