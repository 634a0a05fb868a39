"""LiteRT as the reference for what a .tflite file computes."""

import warnings

import numpy as np
import pytest

import span
from importers import from_tflite
from importers.common.flatbuffer import Bytes
from importers.tflite.model import Model

litert = pytest.importorskip("ai_edge_litert.interpreter")

KERNELS = {
    "reference": litert.OpResolverType.BUILTIN_REF,
    "optimized": litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "default": litert.OpResolverType.AUTO,
}


class Reference:
    """An interpreter that takes a list of inputs, gives a list of outputs, and keeps its state between calls."""

    def __init__(self, content, kernels="reference", keep_inner=False, registerers=()):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            self.interpreter = litert.InterpreterWithCustomOps(
                list(registerers),
                model_content=content,
                experimental_op_resolver_type=KERNELS[kernels],
                experimental_preserve_all_tensors=keep_inner,
            )
        self._shapes = None

    def __call__(self, inputs):
        details = self.interpreter.get_input_details()
        if self._shapes != (shapes := [np.shape(value) for value in inputs]):
            for detail, shape in zip(details, shapes, strict=True):
                if tuple(detail["shape"]) != shape:
                    self.interpreter.resize_tensor_input(detail["index"], shape)
            self.interpreter.allocate_tensors()
            self._shapes = shapes
        for detail, value in zip(details, inputs, strict=True):
            self.interpreter.set_tensor(detail["index"], value)
        self.interpreter.invoke()
        return [self.tensor(detail["index"]) for detail in self.interpreter.get_output_details()]

    def tensor(self, index):
        value = np.asarray(self.interpreter.get_tensor(index))
        return value.astype(str).astype(object) if value.dtype.kind in "SO" else value


def assert_inner_tensors_equal(content, calls):
    """Every integer tensor of the main subgraph equals the reference kernels', over these calls in a row."""
    graph = Model(Bytes(memoryview(content), "the model")).subgraph(0)
    tensors = [tensor for operator in graph.operators for tensor in operator.outputs if "int" in tensor.type_name]
    mod, _ = from_tflite(content, outputs=[tensor.label for tensor in tensors])
    function, reference = span.create_executor("vm", mod).evaluate(), Reference(content, keep_inner=True)
    for inputs in calls:
        reference(inputs)
        for tensor, actual in zip(tensors, function.outputs_for(inputs, {}), strict=True):
            np.testing.assert_array_equal(actual, reference.tensor(tensor.index), tensor.label, strict=True)
    assert tensors


class MicroReference:
    """As `Reference`, on TFLite Micro. The test is skipped where that is not installed."""

    def __init__(self, content):
        runtime = pytest.importorskip("tflite_micro.python.tflite_micro.runtime")
        self.interpreter = runtime.Interpreter.from_bytes(content, arena_size=2**24)
        self._outputs = len(Model(Bytes(memoryview(content), "the model")).subgraph(0).outputs)

    def __call__(self, inputs):
        for index, value in enumerate(inputs):
            self.interpreter.set_input(value, index)
        self.interpreter.invoke()
        return [self.interpreter.get_output(index).copy() for index in range(self._outputs)]
