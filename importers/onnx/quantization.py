"""The scales of a model's integer inputs and outputs, as the nodes next to them give them."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from importers.onnx.graph import Graph, Node
from importers.onnx.value_types import text
from span.ir.dtypes import Array
from span.module import Quantization

# For each operator, the position of each scale: its own operand's, or its result's. The zero point follows it.
_INPUT_SCALES = {"DequantizeLinear": (1,), "QLinearConv": (1,), "QLinearMatMul": (1, 4)}
_OUTPUT_SCALE = {"QuantizeLinear": 1, "QLinearConv": 6, "QLinearMatMul": 6}


def boundary_quantization(graph: Graph, nodes: Sequence[Node], outputs: Sequence[str]) -> dict[str, Quantization]:
    found = {}
    for name, node, position in _scaled_tensors(graph, nodes, outputs):
        parameters = node.inputs[position : position + 2]
        if parameters and not node.attrs.get("block_size") and all(key in graph.initializers for key in parameters):
            scale, *rest = (graph.initializer(key).astype(np.float64) for key in parameters)
            zero_point = (rest[0] if rest else np.zeros_like(scale)).astype(int)
            axis = node.attrs.get("axis", 1) if scale.size > 1 else None
            found[text(name)] = Quantization(_plain(scale), _plain(zero_point), axis)
    return found


def _scaled_tensors(graph: Graph, nodes: Sequence[Node], outputs: Sequence[str]) -> Iterator[tuple[str, Node, int]]:
    inputs = set(graph.inputs).difference(graph.initializers)
    for node in nodes:
        for position in _INPUT_SCALES.get(node.op_type, ()):
            if node.inputs[position - 1 : position] and node.inputs[position - 1] in inputs:
                yield node.inputs[position - 1], node, position
    for name in outputs:
        if (producer := graph.producers.get(name)) and producer.op_type in _OUTPUT_SCALE:
            yield name, producer, _OUTPUT_SCALE[producer.op_type]


def _plain(values: Array) -> Any:
    return values.item() if values.size == 1 else tuple(values.reshape(-1).tolist())
