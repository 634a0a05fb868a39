"""The nodes of the original model that an operator was fused from.

Without debug metadata they are read from the result's name, which joins theirs with ";", last first.
"""

import functools
import re
from collections import Counter
from typing import NamedTuple

from importers.common.jax_names import scope_of
from importers.tflite.debug_metadata import DebugMetadata
from importers.tflite.model import Model, Operator, Subgraph, Tensor
from span.ir.spans import Frame

_CALL_PREFIX = re.compile(r"((Stateful)?PartitionedCall(_\d+)?/)+")
# Weights, and names that the converter made up.
_NOT_A_COMPUTATION = re.compile(
    r"(^|/)(ReadVariableOp|Const|unknown)[_\d]*(/resource\d*)?$|^(arith|std|tfl)\.\w+$|^\d*$"
    r"|^((Stateful)?PartitionedCall|Identity)[_\d]*(:\d+)?$"
)
_NUMBERED = re.compile(r"(BiasAdd|Conv2D|convolution|depthwise|FusedBatchNormV3|MatMul|Relu6|Reshape)\d+$")
# AI Edge Torch writes each module as its class, then "_" and its name within its parent.
_TORCH_MODULE = re.compile(r"(?:\w+\.)+[A-Z][A-Za-z\d]*(?:_(\w+))?")


class FusedNode(NamedTuple):
    framework: str
    node: str
    op_type: str
    scope: str
    frames: tuple[Frame, ...]


class History:
    """It reads nothing until it is first asked, and never raises."""

    def __init__(self, model: Model, debug_metadata: bytes) -> None:
        self._model = model
        self._debug_data = debug_metadata

    def fused_nodes(self, graph: Subgraph, operator: Operator) -> list[FusedNode]:
        """Last first. Equal constants are merged, and bring other layers' nodes into a name: those are left out."""
        nodes = self._mentioned[operator]
        weights = [node for tensor in self._own_weights(operator) for node in self._in_name(tensor)]
        if not nodes:
            # An output of the model has lost its name, but its weights have kept theirs.
            return weights
        own = [nodes[0], *weights, *(node for node in nodes if self._mentions[graph, node.node] == 1)]
        scopes = {node.scope for node in own}
        return [node for node in nodes if node.scope in scopes]

    @functools.cached_property
    def _mentioned(self) -> dict[Operator, list[FusedNode]]:
        debug = DebugMetadata(self._debug_data)
        table = {}
        for graph in self._model.subgraphs:
            for operator in graph.operators:
                traced = [_described(*node) for node in debug.nodes(graph.debug_index, operator.debug_index)]
                named = (node for tensor in operator.outputs for node in self._in_name(tensor))
                table[operator] = list({node.node: node for node in _computations(traced) or named}.values())
        return table

    @functools.cached_property
    def _mentions(self) -> Counter[tuple[Subgraph, str]]:
        operators = ((graph, operator) for graph in self._model.subgraphs for operator in graph.operators)
        return Counter((graph, node.node) for graph, operator in operators for node in self._mentioned[operator])

    @functools.cached_property
    def _readers(self) -> Counter[Tensor | None]:
        operators = (operator for graph in self._model.subgraphs for operator in graph.operators)
        return Counter(tensor for operator in operators for tensor in operator.inputs)

    @functools.cached_property
    def _tensor_names(self) -> set[str]:
        return {tensor.name for graph in self._model.subgraphs for tensor in graph.tensors}

    def _own_weights(self, operator: Operator) -> list[Tensor]:
        return [x for x in operator.inputs[1:2] if x and x.data and len(x.shape) > 1 and self._readers[x] == 1]

    def _in_name(self, tensor: Tensor) -> list[FusedNode]:
        names = _NUMBERED.sub(r"\1", self._without_counter(tensor.name)).split(";")
        return _computations([_described(name, "", ()) for name in names])

    def _without_counter(self, name: str) -> str:
        """The converter numbers a name that is taken. A lone "add_12" may be a node's own name, though."""
        if ";" in name or not re.search(r"_\d+$", name[-12:]):
            for digits in range(1, 4):
                if name[-digits:].isdigit() and name[:-digits] in self._tensor_names:
                    return name[:-digits]
        return name


def _computations(nodes: list[FusedNode]) -> list[FusedNode]:
    return [node for node in nodes if not _NOT_A_COMPUTATION.search(node.node)]


def _described(name: str, op_type: str, frames: tuple[Frame, ...]) -> FusedNode:
    if prefix := _CALL_PREFIX.match(name):
        name = name[prefix.end() :]
    parts = name.split("/")
    if "." in parts[0] and all(modules := [_TORCH_MODULE.fullmatch(part) for part in parts]):
        return FusedNode("pytorch", name, op_type, ".".join(m[1] for m in modules if m and m[1]), frames)
    if name.startswith("jit("):
        return FusedNode("jax", name, op_type, scope_of("/".join(parts[:-1])), frames)
    scope = "/".join(part for part in parts[:-1] if not part.startswith("jit("))
    return FusedNode("tensorflow", name, op_type, scope, frames)
