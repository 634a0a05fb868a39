"""Parts of a model that run by themselves, on the values that they would be given inside the whole."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from span.boundary.cutting import Cut, FileNode
from span.boundary.format import Source
from span.debug.cutting.graph import Graph, in_order
from span.debug.tracing.tracer import Tracer
from span.ir.dtypes import Array
from span.ir.types import TensorType
from span.ir.values import Value

# The importers' options that say what nodes mean. The others are about the whole model's inputs and outputs.
_KEPT_OPTIONS = ("custom_convert_map", "kernels", "trust", "unsupported")


class Part(NamedTuple):
    """A `static` part declares the very sizes that it runs on. With a `seed`, its weights are drawn at random."""

    nodes: tuple[FileNode, ...]
    outputs: tuple[str, ...]
    static: bool = False
    seed: int | None = None


class Parts:
    """Each tensor that passes between two nodes is computed once, by what the file means, for each of the `calls`."""

    def __init__(self, graph: Graph, calls: Sequence[Mapping[str, Value]]) -> None:
        self.graph = graph
        self._calls = calls
        names = _passing(graph)
        mod = graph.imported(names) if names else graph.source.mod
        self._trace = Tracer(mod).trace(calls)
        if self._trace.failure is not None:
            raise self._trace.failure
        own_names = dict(zip(names, mod.outputs, strict=False))
        self._types = {name: mod.outputs[own] for name, own in own_names.items()}
        self._steps = {
            name: [outputs[own] for outputs in self._trace.outputs]
            for name, own in own_names.items()
            if own in self._trace.outputs[0]
        }
        self.fixed = {name for name in self._steps if self._is_fixed(name)}

    def can_cut(self, name: str) -> bool:
        """Runtimes take and give only arrays of NumPy's own numbers."""
        type_ = self._types.get(name)
        return isinstance(type_, TensorType) and type_.dtype.isbuiltin == 1 and not type_.dtype.hasobject

    def part(self, nodes: Iterable[FileNode]) -> Part:
        """These nodes, with any that they cannot be cut from. It gives what the rest of the model reads of it."""
        graph = self.graph
        closed = in_order(graph.ancestors(nodes, lambda name: not self.can_cut(name)))
        outputs = [name for name in graph.leaving(closed) if self.can_cut(name) or name in graph.outputs]
        made = {name for node in closed for name in node.outputs}
        last = [*(graph.producers[name] for name in outputs), *(node for node in closed if not node.outputs)]
        return Part(tuple(in_order(graph.ancestors(last, made.__contains__))), tuple(outputs))

    def exposing(self, part: Part) -> Part:
        """The same nodes with every result as an output, which keeps a runtime from fusing them."""
        inner = (name for node in part.nodes for name in node.outputs if self.can_cut(name))
        return part._replace(outputs=tuple(dict.fromkeys([*part.outputs, *inner])))

    def hiding(self, part: Part) -> Part:
        """The same nodes with no outputs but the results that none of them reads."""
        read = {name for node in part.nodes for name in node.inputs}
        return part._replace(outputs=tuple(name for name in part.outputs if name not in read))

    def calls(self, part: Part) -> list[dict[str, Value]]:
        names = [name for name in self.graph.entering(part.nodes) if name not in self.fixed]
        return [{name: self._value(name, call) for name in names} for call in range(len(self._calls))]

    def write(self, part: Part, path: Path) -> None:
        entering = self.graph.entering(part.nodes)
        cut = Cut(
            part.nodes,
            {name: self._type(name, part.static) for name in entering if name not in self.fixed},
            {name: self._type(name, part.static) for name in part.outputs},
            {name: np.asarray(self._value(name, 0)) for name in entering if name in self.fixed},
            None if part.seed is None else _random_like(np.random.default_rng(part.seed)),
        )
        self.graph.file.write(cut, path)

    def opened(self, path: Path) -> Source:
        """A part that was written, imported as the whole was."""
        whole, format_ = self.graph.source.options, self.graph.format
        options = {name: whole[name] for name in _KEPT_OPTIONS if name in whole}
        if "mmap" in (format_.options or ()):
            options["mmap"] = False
        return Source(path, format_, format_.load(path, **options), options)

    def _is_fixed(self, name: str) -> bool:
        """Whether it follows from the weights and the inputs' sizes alone."""
        steps = self._steps[name]
        if any(step.varies for step in steps):
            return False
        first = self._trace.value(steps[0])
        return all(step is steps[0] or np.array_equal(self._trace.value(step), first) for step in steps)

    def _value(self, name: str, call: int) -> Value:
        if name not in self._steps:
            return self._calls[call][name]
        return np.array(self._trace.value(self._steps[name][call]), order="C")

    def _type(self, name: str, static: bool) -> TensorType | None:
        is_input = name in self._calls[0]
        if static and (is_input or self.can_cut(name)) and isinstance(value := self._value(name, 0), np.ndarray):
            return TensorType(value.shape, value.dtype)
        type_ = self._types.get(name)
        return type_ if isinstance(type_, TensorType) and name not in self.graph.file.outputs else None


def _passing(graph: Graph) -> list[str]:
    """The tensors that nodes read of other nodes, and the inputs that the import fixed."""
    file, given = graph.file, graph.source.mod.inputs
    read = (name for name, readers in graph.readers.items() if readers and name not in given)
    return [name for name in read if (name in graph.producers or name in file.inputs) and name not in file.opaque]


def _random_like(generator: np.random.Generator) -> Callable[[Array], Array]:
    """Uniform over the weight's own range, which keeps a variance positive and an integer able to overflow."""

    def drawn(weight: Array) -> Array:
        wide = weight.astype(np.float64)
        finite = np.isfinite(wide)
        if np.count_nonzero(finite) < 2:
            return weight
        values = generator.uniform(wide[finite].min(), wide[finite].max(), weight.shape)
        whole = "int" in weight.dtype.name
        return np.where(finite, np.rint(values) if whole else values, wide).astype(weight.dtype)

    return drawn
