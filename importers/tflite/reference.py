"""Running a TFLite model in LiteRT, with the results of its operators exposed."""

import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from importers.tflite.containers import contents_of
from importers.tflite.importer import choose_signature, selected_tensors
from importers.tflite.model import Model, Signature
from importers.tflite.tensor_data import dtype_of
from span.analysis.nodes import exposable_nodes
from span.boundary.format import Source
from span.boundary.recording import Recording
from span.ir.dtypes import Array
from span.ir.values import Value
from span.module import unique_names
from span.runtimes.litert import from_litert, invoke
from span.support.extras import require
from span.support.native_log import native_log_muted

# The import follows the reference kernels to the bit, but some operators have only faster ones.
_KERNELS = {"BUILTIN_REF": "reference", "BUILTIN_WITHOUT_DEFAULT_DELEGATES": "optimised", "AUTO": "default"}


class ReferenceRun:
    """An interpreter that keeps all its tensors, on the plainest kernels that can run the model."""

    def __init__(self, source: Source) -> None:
        self._litert = require("ai_edge_litert.interpreter", "Comparing a TFLite model with its framework")
        self._source = source
        self._model = Model(contents_of(source.model, True))
        self._entry = choose_signature(self._model, source.options.get("signature"))
        self._subgraph = self._model.subgraphs.index(self._entry.subgraph)
        self._exposed = exposable_nodes(source.mod)
        self._resolver = ""
        self._refusals: list[str] = []
        self._interpreter: Any = None
        self._shapes: dict[int, tuple[int, ...]] = {}

    def __call__(self, inputs: Mapping[str, Value]) -> Recording:
        feeds = _feeds(self._entry, inputs, self._source.options.get("constants", {}))
        with native_log_muted():
            self._invoke(feeds) if self._resolver else self._start(feeds)
        chosen = self._source.options.get("outputs")
        results = selected_tensors(self._entry, chosen) if chosen else self._entry.subgraph.outputs
        outputs = {name: self._tensor(one.index) for name, one in zip(self._source.mod.outputs, results, strict=True)}
        runner = f"LiteRT's {_KERNELS[self._resolver]} kernels"
        if self._resolver == "AUTO":
            hidden = "only a delegate runs this model, so only its outputs were compared"
            return Recording(runner, outputs, notes=[*self._refusals, hidden])
        # The next call overwrites the tensors.
        return Recording(runner, outputs, list(self._inner()), notes=self._refusals)

    def _start(self, feeds: Mapping[int, Array]) -> None:
        for resolver, kernels in _KERNELS.items():
            try:
                with warnings.catch_warnings(action="ignore"):
                    self._interpreter = self._litert.Interpreter(
                        model_content=bytes(self._model.source.view),
                        experimental_op_resolver_type=getattr(self._litert.OpResolverType, resolver),
                        experimental_preserve_all_tensors=resolver != "AUTO",
                    )
                self._invoke(feeds)
            except (RuntimeError, ValueError) as error:
                if resolver == "AUTO":
                    raise
                self._refusals.append(f"LiteRT's {kernels} kernels refuse it: {' '.join(str(error).split())}")
            else:
                self._resolver = resolver
                return

    def _invoke(self, feeds: Mapping[int, Array]) -> None:
        if self._subgraph:
            key = next(key for key, signature in self._model.signatures.items() if signature is self._entry)
            named = {name: feeds[tensor.index] for name, tensor in self._entry.inputs.items()}
            self._interpreter.get_signature_runner(key)(**named)
        else:
            self._shapes = invoke(self._interpreter, feeds, self._shapes)

    def _tensor(self, index: int) -> Array:
        return from_litert(self._interpreter.get_tensor(index, self._subgraph))

    def _inner(self) -> Iterator[tuple[str, Value]]:
        for operator in self._entry.subgraph.operators:
            for result in operator.outputs if operator.name in self._exposed else ():
                # An empty tensor has no memory, and cannot be read.
                if all(self._interpreter._get_tensor_details(result.index, self._subgraph)["shape"]):
                    yield operator.name, self._tensor(result.index)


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
