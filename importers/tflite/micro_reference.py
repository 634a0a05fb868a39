"""Running a model in TFLite Micro's interpreter, which is the reference for `kernels="micro"`."""

from collections.abc import Mapping

import numpy as np

from importers.tflite.model import Model, Signature, Tensor
from span.errors import NotRunnableError
from span.ir.dtypes import Array
from span.runtimes.engines.micro import ample_arena
from span.support.extras import require
from span.support.native_log import native_log_muted


class MicroInterpreter:
    """It runs the first subgraph, at the shapes that the file declares, and keeps every tensor."""

    name = "TFLite Micro's reference kernels"
    notes = ()

    def __init__(self, model: Model, entry: Signature) -> None:
        runtime = require("tflite_micro.python.tflite_micro.runtime", 'Comparing a model imported with kernels="micro"')
        self._graph = model.subgraph(0)
        if entry.subgraph is not self._graph:
            raise NotRunnableError("TFLite Micro runs only a file's first subgraph, and this signature has another")
        arena = ample_arena(tensor.shape for graph in model.subgraphs for tensor in graph.tensors)
        keeping = runtime.InterpreterConfig.kPreserveAllTensors
        with native_log_muted():
            self._interpreter = runtime.Interpreter.from_bytes(
                bytes(model.source.view), arena_size=arena, intrepreter_config=keeping
            )

    def invoke(self, feeds: Mapping[int, Array]) -> None:
        for position, tensor in enumerate(self._graph.inputs):
            if (shape := feeds[tensor.index].shape) != tensor.shape:
                raise NotRunnableError(f"TFLite Micro cannot resize {tensor.label!r} from {tensor.shape} to {shape}")
            self._interpreter.set_input(np.ascontiguousarray(feeds[tensor.index]).reshape(shape), position)
        self._interpreter.invoke()

    def keeps(self, tensor: Tensor) -> bool:
        return 0 not in tensor.shape and tensor.type_name != "resource"

    def value(self, tensor: Tensor) -> Array:
        return np.array(self._interpreter.GetTensor(tensor.index, 0)["tensor_data"])
