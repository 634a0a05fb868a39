"""Running a TFLite model in its own interpreter, with the results of its operators exposed."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from importers.tflite.containers import open_model
from importers.tflite.importer import choose_signature, selected_tensors
from importers.tflite.micro_reference import MicroInterpreter
from importers.tflite.model import Model, Signature, Tensor
from importers.tflite.tensor_data import dtype_of
from span.analysis.nodes import exposable_nodes
from span.boundary.format import Source
from span.boundary.recording import Recording
from span.ir.dtypes import Array
from span.ir.values import Value
from span.module import unique_names
from span.runtimes.engines.litert import from_litert, invoke, kernels_for
from span.support.extras import require
from span.support.native_log import native_log_muted

# The import follows the reference kernels to the bit, but some operators have only faster ones.
_KERNELS = {"BUILTIN_REF": "reference", "BUILTIN_WITHOUT_DEFAULT_DELEGATES": "optimised", "AUTO": "default"}


class ReferenceRun:
    """LiteRT, or TFLite Micro if the import follows that."""

    def __init__(self, source: Source) -> None:
        self._source = source
        contents, signature = open_model(source.model, source.options.get("signature"), mapped=True)
        self._model = Model(contents)
        self._entry = choose_signature(self._model, signature)
        self._exposed = exposable_nodes(source.mod)
        self._interpreter: _LitertInterpreter | MicroInterpreter
        if source.options.get("kernels") == "micro":
            self._interpreter = MicroInterpreter(self._model, self._entry)
        else:
            self._interpreter = _LitertInterpreter(self._model, self._entry)

    def __call__(self, inputs: Mapping[str, Value]) -> Recording:
        interpreter, chosen = self._interpreter, self._source.options.get("outputs")
        with native_log_muted():
            interpreter.invoke(_feeds(self._entry, inputs, self._source.options.get("constants", {})))
        results = selected_tensors(self._entry, chosen) if chosen else self._entry.subgraph.outputs
        outputs = dict(zip(self._source.mod.outputs, map(interpreter.value, results), strict=True))
        # The next call overwrites the tensors.
        return Recording(interpreter.name, outputs, list(self._inner()), notes=interpreter.notes)

    def _inner(self) -> Iterator[tuple[str, Value]]:
        for operator in self._entry.subgraph.operators:
            for result in operator.outputs if operator.name in self._exposed else ():
                if self._interpreter.keeps(result):
                    yield operator.name, self._interpreter.value(result)


class _LitertInterpreter:
    """It keeps all its tensors, on the plainest kernels that can run the model."""

    def __init__(self, model: Model, entry: Signature) -> None:
        self._litert = require("ai_edge_litert.interpreter", "Comparing a TFLite model with its framework")
        self._registerers = kernels_for(operator.op_type for graph in model.subgraphs for operator in graph.operators)
        self._model, self._entry = model, entry
        self._subgraph = model.subgraphs.index(entry.subgraph)
        self._resolver = ""
        self._interpreter: Any = None
        self._shapes: dict[int, tuple[int, ...]] = {}
        self.notes: list[str] = []

    @property
    def name(self) -> str:
        return f"LiteRT's {_KERNELS[self._resolver]} kernels"

    def invoke(self, feeds: Mapping[int, Array]) -> None:
        self._invoke(feeds) if self._resolver else self._start(feeds)

    def keeps(self, tensor: Tensor) -> bool:
        """A delegate keeps its tensors to itself, and an empty tensor has no memory."""
        return self._resolver != "AUTO" and all(
            self._interpreter._get_tensor_details(tensor.index, self._subgraph)["shape"]
        )

    def value(self, tensor: Tensor) -> Array:
        return from_litert(self._interpreter.get_tensor(tensor.index, self._subgraph))

    def _start(self, feeds: Mapping[int, Array]) -> None:
        for resolver, kernels in _KERNELS.items():
            try:
                with warnings.catch_warnings(action="ignore"):
                    self._interpreter = self._litert.InterpreterWithCustomOps(
                        self._registerers,
                        model_content=bytes(self._model.source.view),
                        experimental_op_resolver_type=getattr(self._litert.OpResolverType, resolver),
                        experimental_preserve_all_tensors=resolver != "AUTO",
                    )
                self._shapes = {}
                self._invoke(feeds)
            except (RuntimeError, ValueError) as error:
                if resolver == "AUTO":
                    raise
                self.notes.append(f"LiteRT's {kernels} kernels refuse it: {' '.join(str(error).split())}")
            else:
                self._resolver = resolver
                if resolver == "AUTO":
                    self.notes.append("only a delegate runs this model, so only its outputs were compared")
                return

    def _invoke(self, feeds: Mapping[int, Array]) -> None:
        if self._subgraph:
            key = next(key for key, signature in self._model.signatures.items() if signature is self._entry)
            named = {name: feeds[tensor.index] for name, tensor in self._entry.inputs.items()}
            self._interpreter.get_signature_runner(key)(**named)
        else:
            self._shapes = invoke(self._interpreter, feeds, self._shapes)


def _feeds(entry: Signature, inputs: Mapping[str, Value], constants: Mapping[str, Any]) -> dict[int, Array]:
    feeds = {}
    tensors = entry.subgraph.inputs
    for name, tensor in zip(unique_names(tensor.name for tensor in tensors), tensors, strict=True):
        if name in inputs:
            feeds[tensor.index] = inputs[name]
            continue
        keys = [name, *(key for key, meant in entry.inputs.items() if meant is tensor)]
        value = np.asarray(next(constants[key] for key in keys if key in constants), dtype_of(tensor))
        feeds[tensor.index] = np.full(tensor.shape, value.item(), value.dtype) if value.size == 1 else value
    return feeds
