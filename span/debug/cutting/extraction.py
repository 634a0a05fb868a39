"""Writing the part of a file that lies between named nodes, in the file's own operators."""

import difflib
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from span.backends.executor import create_executor
from span.boundary.cutting import Cut, FileNode
from span.boundary.format import Source
from span.data.generation import complete_inputs
from span.debug.cutting.graph import Graph, in_order
from span.errors import UsageError
from span.ir.dtypes import Array
from span.ir.types import TensorType


def write_native(source: Source, starts: Sequence[str], ends: Sequence[str], path: Path) -> Cut:
    """Each name is that of a tensor, or of whatever `find` takes, which stands for the results that leave it."""
    graph = Graph(source)
    if path.suffix.lower() != graph.file.suffix:
        raise UsageError(f"a native part keeps its format, so its file's name must end in {graph.file.suffix}")
    given, outputs = _named(graph, starts), _named(graph, ends) or graph.outputs
    nodes = _between(graph, given, outputs)
    entering = graph.entering(nodes)
    if unused := [name for name in given if name not in entering]:
        raise UsageError(f"no output depends on {unused[0]!r} other than through another input")
    inputs = list(dict.fromkeys([*given, *entering]))
    constants = _fixed_inputs(graph, [name for name in entering if name not in (*given, *source.mod.inputs)])
    inputs = [name for name in inputs if name not in constants]
    types = _types(graph, [*inputs, *outputs])
    cut = Cut(nodes, {x: types.get(x) for x in inputs}, {x: types.get(x) for x in outputs}, constants)
    graph.file.write(cut, path)
    return cut


def _named(graph: Graph, names: Sequence[str]) -> list[str]:
    file, tensors = graph.file, []
    for name in names:
        if not (found := _tensors(graph, name)):
            close = difflib.get_close_matches(name, {*graph.producers, *(node.name for node in file.nodes)})
            hint = f"did you mean {' or '.join(map(repr, close))}?" if close else "`span show` lists the names"
            raise UsageError(f"the model's main graph has no node or tensor {name!r}; {hint}")
        tensors += found
    if opaque := [one for one in tensors if one in file.opaque and one not in (*file.inputs, *file.outputs)]:
        raise UsageError(f"the file cannot be cut at {opaque[0]!r}, which is a handle or shares its name")
    return list(dict.fromkeys(tensors))


def _tensors(graph: Graph, name: str) -> list[str]:
    """The model's inputs and outputs come before a node of the same name, and that before an inner tensor."""
    mod, file = graph.source.mod, graph.file
    if (port := mod.aliases.get(name, name)) in (*file.inputs, *file.outputs):
        return [port]
    if named := [node for node in file.nodes if node.name == name]:
        return graph.leaving(named) or list(named[0].outputs)
    if name in graph.producers:
        return [name]
    found = {expr.span.node.node for expr in mod.find(name) if expr.span and expr.span.node}
    return graph.leaving([node for node in graph.nodes if node.name in found])


def _between(graph: Graph, given: Sequence[str], outputs: Sequence[str]) -> list[FileNode]:
    if direct := [name for name in outputs if name in given or name not in graph.producers]:
        raise UsageError(f"{direct[0]!r} would be both an input and an output, with no node between")
    nodes = graph.ancestors((graph.producers[name] for name in outputs), lambda name: name not in given)
    return _with_writers(graph, nodes, given)


def _with_writers(graph: Graph, nodes: Sequence[FileNode], given: Sequence[str]) -> list[FileNode]:
    """A node that writes state stays if the part reads that state."""
    waiting = [node for node in graph.nodes if not node.outputs]
    while True:
        handles = {name for node in nodes for name in node.inputs if name in graph.file.opaque}
        if not (writers := [node for node in waiting if not handles.isdisjoint(node.inputs)]):
            return in_order(nodes)
        waiting = [node for node in waiting if node not in writers]
        nodes = graph.ancestors([*nodes, *writers], lambda name: name not in given)


def _fixed_inputs(graph: Graph, names: Sequence[str]) -> dict[str, Array]:
    """The values of the inputs that `constants` fixes."""
    if not (names := [name for name in names if name in graph.file.inputs]):
        return {}
    mod = graph.imported(names)
    values = create_executor("vm", mod).evaluate().outputs_for((), complete_inputs(mod, {}, 0))
    return dict(zip(names, map(np.asarray, values), strict=True))


def _types(graph: Graph, names: Sequence[str]) -> Mapping[str, TensorType]:
    """For inner tensors. The model's inputs and outputs stay as declared, unless an option changed them."""
    source, file = graph.source, graph.file
    changed = {"shape", "dtype"} & source.options.keys()
    known = {**source.mod.outputs, **source.mod.inputs} if changed else {}
    inner = [name for name in names if name not in (*file.inputs, *file.outputs)]
    types = {**known, **dict(zip(inner, graph.imported(inner).outputs.values() if inner else (), strict=True))}
    if others := [name for name in inner if not isinstance(types[name], TensorType)]:
        raise UsageError(f"the file cannot be cut at {others[0]!r}, which is not a tensor")
    return {name: type_ for name, type_ in types.items() if isinstance(type_, TensorType)}
