"""A file's nodes apart from its format, and which of them stand for one another when a fault is named."""

from collections import defaultdict
from typing import NamedTuple


class Node(NamedTuple):
    """`role` is "quantize", "dequantize", "shape" (it reads no values) or "layer"."""

    name: str
    role: str
    inputs: list
    outputs: list


class Dataflow:
    """Nodes are known by their index, and come in the order in which they run. `parts` maps helpers to their layer."""

    def __init__(self, nodes, inputs, parts=()):
        self.nodes, self._parts = nodes, dict(parts)
        self.producer = {tensor: index for index, node in enumerate(nodes) for tensor in node.outputs}
        self._readers = defaultdict(list)
        self.varying = set(inputs)
        for index, node in enumerate(nodes):
            for tensor in node.inputs:
                self._readers[tensor].append(index)
            if node.role != "shape" and not self.varying.isdisjoint(node.inputs):
                self.varying.update(node.outputs)

    def varies(self, index):
        return self.nodes[index].outputs[0] in self.varying

    def readers(self, index):
        return sorted({reader for tensor in self.nodes[index].outputs for reader in self._readers[tensor]})

    def first_user(self, index):
        """The node itself if it depends on the inputs, and else the first such node that its result reaches."""
        if self.varies(index):
            return index
        return min((user for user in map(self.first_user, self.readers(index)) if user is not None), default=None)

    def _producing_layer(self, index):
        node = self.nodes[index]
        if node.role == "layer":
            return self._parts.get(index, index)
        source = self.producer.get(next((tensor for tensor in node.inputs if tensor in self.varying), None))
        return index if source is None else self._producing_layer(source)

    def stands_for(self, index):
        if not self.varies(index):
            user = self.first_user(index)
            return {index} if user is None else self.stands_for(user)
        readers = self.readers(index) if self.nodes[index].role == "dequantize" else []
        return {index, self._producing_layer(index), *readers}

    def accepted(self, planted):
        """The indices of the nodes that count as naming one of the `planted` ones."""
        places = set().union(*map(self.stands_for, planted))
        return [index for index in range(len(self.nodes)) if places & self.stands_for(index)]
