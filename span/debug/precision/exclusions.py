"""The kept nodes, in the words of each quantiser."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from span.analysis.nodes import all_origins
from span.errors import UsageError
from span.ir.spans import Span
from span.module import Module

_TFLITE_NODE = re.compile(r"location: \d+, output_name: (.*)", re.DOTALL)


class Quantiser(NamedTuple):
    """It takes files of that `framework`. `spelled` gives the Python that hands it a list of names."""

    title: str
    framework: str
    names: Callable[[Sequence[Span], Module | None], list[str]]
    spelled: Callable[[list[str]], str]

    def reads(self, spans: Sequence[Span]) -> bool:
        return all(span.node is not None and span.node.framework == self.framework for span in spans)


def _node_names(spans: Sequence[Span]) -> list[str]:
    return list(dict.fromkeys(span.node.node if span.node else span.source_name for span in spans))


def _onnx_names(spans: Sequence[Span], twin: Module | None) -> list[str]:
    """`quantize_dynamic` turns a Gemm into a MatMul of a longer name before it looks at the list."""
    made = {origin.node.removesuffix("_quant") for origin in all_origins(twin)} if twin else set()
    return [one for name in _node_names(spans) for one in (name, f"{name}_MatMul") if one == name or one in made]


def _tensor_names(spans: Sequence[Span], twin: Module | None) -> list[str]:
    """TFLite's operators have no names, and go by those of their results."""
    found = ((name, _TFLITE_NODE.fullmatch(name)) for name in _node_names(spans))
    return [tensor for name, match in found for tensor in (match[1].split(", ") if match else [name])]


def _as_recipe(names: list[str]) -> str:
    """It searches a node's scope, which is the name of each result with a semicolon after it."""
    regex = f"^({'|'.join(map(re.escape, names))});"
    return f'quantizer.update_quantization_recipe({regex!r}, "*", algorithm_key="no_quantize")'


QUANTISERS = {
    "onnxruntime": Quantiser("onnxruntime's quantisers", "onnx", _onnx_names, "nodes_to_exclude={!r}".format),
    "tflite": Quantiser(
        "TFLite's debugger", "tflite", _tensor_names, "QuantizationDebugOptions(denylisted_nodes={!r})".format
    ),
    "ai-edge-quantizer": Quantiser("ai-edge-quantizer", "tflite", _tensor_names, _as_recipe),
}


def quantiser_named(name: str) -> Quantiser:
    if name not in QUANTISERS:
        raise UsageError(f"there is no quantiser {name!r}; choose from {', '.join(QUANTISERS)}")
    return QUANTISERS[name]
