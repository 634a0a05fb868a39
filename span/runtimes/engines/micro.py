"""An interpreter of TFLite Micro, with its reference kernels."""

import math
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from span.runtimes.engines.interface import Interface, Port
from span.support.extras import require

# Enough for the interpreter's own records, and for any kernel's scratch space besides a copy of its tensors.
_ARENA_BESIDES = 2**20


class Engine:
    def __init__(self, path: str, *, arena: int | None) -> None:
        runtime = require("tflite_micro.python.tflite_micro.runtime", "Running a model on TFLite Micro")
        content = Path(path).read_bytes()
        graphs = runtime.convert_bytearray_to_object(content).subgraphs
        arena = arena or ample_arena(_shape(tensor) for graph in graphs for tensor in graph.tensors)
        self._interpreter = interpreter = runtime.Interpreter.from_bytes(content, arena_size=arena)

        def ports(indices: Iterable[int], details: Any) -> list[Port]:
            tensors = (graphs[0].tensors[index] for index in indices)
            return [
                Port((tensor.name or b"").decode(errors="replace"), np.dtype(details(at)["dtype"]).name, _shape(tensor))
                for at, tensor in enumerate(tensors)
            ]

        self.interface = Interface(
            "TFLite Micro",
            ports(graphs[0].inputs, interpreter.get_input_details),
            ports(graphs[0].outputs, interpreter.get_output_details),
        )

    def run(self, feeds: Mapping[int, Any]) -> list[Any]:
        for position, value in feeds.items():
            self._interpreter.set_input(np.ascontiguousarray(value).reshape(value.shape), position)
        self._interpreter.invoke()
        return [np.array(self._interpreter.get_output(at)) for at in range(len(self.interface.outputs))]


def ample_arena(shapes: Iterable[Sequence[int]]) -> int:
    """Bytes that are enough for a model whose tensors have these shapes, even if all of them are kept."""
    return _ARENA_BESIDES + sum(256 + 16 * math.prod(shape) for shape in shapes)


def _shape(tensor: Any) -> tuple[int, ...]:
    return () if tensor.shape is None else tuple(map(int, tensor.shape))
