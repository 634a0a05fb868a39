"""The nodes of the original model that an operator was fused from."""

from typing import NamedTuple

from importers.tflite.model import Model, Operator, Subgraph
from span.ir.spans import Frame


class FusedNode(NamedTuple):
    framework: str
    node: str
    op_type: str
    scope: str
    frames: tuple[Frame, ...]


class History:
    def __init__(self, model: Model) -> None:
        self._model = model

    def fused_nodes(self, graph: Subgraph, operator: Operator) -> list[FusedNode]:
        names = dict.fromkeys(name for tensor in operator.outputs for name in tensor.name.split(";") if "/" in name)
        return [FusedNode("tensorflow", name, "", name.rpartition("/")[0], ()) for name in names]
