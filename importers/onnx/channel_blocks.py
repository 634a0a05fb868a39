"""The number of channels in a block of onnxruntime's NCHWc layout.

It is that of the processor which optimised the model, and the file does not record it. The shapes usually
allow only one. Where they allow both, the file means what it would to the onnxruntime on this machine.
"""

import functools
import warnings
from collections.abc import Iterator

import numpy as np
import onnx

from importers.common.nodes import Unsupported
from importers.onnx.graph import Graph, Node
from span.support.extras import require

DOMAIN = "com.microsoft.nchwc::"
# With SSE, AVX or AVX2, and with AVX-512 or Neon.
_SIZES = (8, 16)


def block_size(graph: Graph) -> int:
    model = graph.model
    if model.channel_block is None:
        possible = [size for size in _SIZES if all(_fits(*reader, size) for reader in _readers(graph))]
        if not possible:
            raise Unsupported(f"its shapes fit no block of {' or '.join(map(str, _SIZES))} channels")
        model.channel_block = possible[0] if len(possible) == 1 else _assumed_size(model.title)
    return model.channel_block


def _readers(graph: Graph) -> Iterator[tuple[Node, bool]]:
    """Each node, and whether its data comes in blocks. Nodes of other domains pass blocks on."""
    blocked: set[str] = set()
    for node in graph.nodes:
        own = node.op_type.startswith(DOMAIN)
        reads_blocks = not blocked.isdisjoint(node.inputs[:1] if own else node.inputs)
        yield node, reads_blocks
        if (own or reads_blocks) and node.op_type not in (DOMAIN + "ReorderOutput", "Shape"):
            blocked.update(node.outputs)


def _fits(node: Node, reads_blocks: bool, size: int) -> bool:
    """Whether onnxruntime could have written this node for blocks of this size."""
    if node.op_type == DOMAIN + "Conv" and (shape := _weight_shape(node)):
        outputs, inputs = shape[:2]
        depthwise = inputs == 1 and node.attrs.get("group", 1) > 1
        return outputs % size == 0 and (depthwise or (inputs % size == 0 if reads_blocks else inputs < size))
    if node.op_type == DOMAIN + "ReorderOutput" and (source := node.graph.producers.get(node.inputs[0])):
        padded = _weight_shape(source) if source.op_type == DOMAIN + "Conv" else []
        return not padded or bool(padded[0] - node.attrs.get("channels", 0) < size)
    if node.op_type == "Reshape" and reads_blocks and _weight_shape(node) == [5]:
        # To broadcast, it gives the channels of a block an axis of their own.
        return bool(node.graph.initializer(node.inputs[1])[-1] == size)
    return True


def _weight_shape(node: Node) -> list[int]:
    weight = node.graph.initializers.get(node.inputs[1]) if len(node.inputs) > 1 else None
    return [] if weight is None else list(weight.dims)


def _assumed_size(title: str) -> int:
    size = _size_on_this_machine()
    if size not in _SIZES:
        raise Unsupported("it is laid out for another kind of processor, and its shapes do not say which")
    warnings.warn(
        f"{title} was optimised for one kind of processor, and does not say which. It is read as onnxruntime reads "
        f"it here, in blocks of {size} channels. If it was made on another machine, give the original model",
        stacklevel=2,
    )
    return size


@functools.cache
def _size_on_this_machine() -> int | None:
    """What onnxruntime pads four channels to, if it has these kernels at all."""
    runtime = require("onnxruntime", "Reading a model that was optimised for one kind of processor")
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 13, "com.microsoft.nchwc": 1]> probe (float[1, 4, 1, 1] x) => '
        "(float[1, c, 1, 1] y) { y = com.microsoft.nchwc.ReorderInput(x) }"
    )
    errors = runtime.capi.onnxruntime_pybind11_state
    try:
        session = runtime.InferenceSession(model.SerializeToString(), providers=["CPUExecutionProvider"])
    except (errors.Fail, errors.InvalidGraph, errors.NotImplemented):
        return None
    return int(session.run(None, {"x": np.zeros((1, 4, 1, 1), np.float32)})[0].shape[1])
