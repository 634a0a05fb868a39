"""Which nodes of a file lead to which."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import Any

from span.boundary.cutting import FileNode
from span.boundary.format import Format, Source
from span.errors import UsageError
from span.module import Module


class Graph:
    """The `nodes` are those that the imported `outputs` need, and those that keep state."""

    def __init__(self, source: Source) -> None:
        self.source, self.format = source, cuttable_format(source)
        assert self.format.cut is not None
        self.file = self.format.cut(source)
        self.producers = {name: node for node in self.file.nodes for name in node.outputs}
        outputs = source.mod.outputs if source.options.get("outputs") else self.file.outputs
        self.outputs = [name for name in outputs if name in self.producers]
        effects = [node for node in self.file.nodes if not node.outputs]
        self.nodes = in_order(self.ancestors([*(self.producers[name] for name in self.outputs), *effects]))
        self.readers: dict[str, list[FileNode]] = defaultdict(list)
        for node in self.nodes:
            for name in node.inputs:
                self.readers[name].append(node)

    def ancestors(
        self, nodes: Iterable[FileNode], through: Callable[[str], bool] = lambda name: True
    ) -> list[FileNode]:
        """`nodes` and those that lead to them `through` the tensors that pass the test, the nearest first."""
        found = list(dict.fromkeys(nodes))
        seen = set(found)
        for node in found:
            for name in node.inputs:
                if (producer := self.producers.get(name)) and producer not in seen and through(name):
                    seen.add(producer)
                    found.append(producer)
        return found

    def entering(self, nodes: Collection[FileNode]) -> list[str]:
        """What these nodes read of the model's inputs, in their order, and then of other nodes' results."""
        made = {name for node in nodes for name in node.outputs}
        read = dict.fromkeys(name for node in nodes for name in node.inputs if name not in made)
        return [*(name for name in self.file.inputs if name in read), *(x for x in read if x in self.producers)]

    def leaving(self, nodes: Collection[FileNode]) -> list[str]:
        """The results of these nodes that the rest of the model reads or gives."""
        inside, outputs = set(nodes), set(self.outputs)
        results = (name for node in nodes for name in node.outputs)
        return [name for name in results if name in outputs or not inside.issuperset(self.readers[name])]

    def imported(self, tensors: Iterable[str]) -> Module:
        """The model with these tensors as its outputs."""
        options: dict[str, Any] = {**self.source.options, "outputs": list(tensors), "freeze_params": True}
        return self.format.load(self.source.model, **options)


def in_order(nodes: Iterable[FileNode]) -> list[FileNode]:
    return sorted(nodes, key=lambda node: node.position)


def cuttable_format(source: Source) -> Format:
    if source.format is None:
        raise UsageError("only a model's own file can be cut, and this module has none; give the file's path")
    if source.format.cut is None:
        raise UsageError(f"a {source.format.name} model cannot be cut in its own format; ONNX and TFLite files can")
    return source.format
