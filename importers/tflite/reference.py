"""Running a TFLite model in LiteRT, with the results of its operators exposed."""

import contextlib
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from importers.tflite.containers import contents_of
from importers.tflite.importer import choose_signature, selected_tensors
from importers.tflite.model import Model, Signature
from importers.tflite.tensor_data import dtype_of
from span.debug.nodes import exposable_nodes
from span.debug.sources import Reference
from span.ir.dtypes import Array
from span.ir.values import Value
from span.module import Module, unique_names
from span.support.extras import require

# The import follows the reference kernels to the bit, but some operators have only faster ones.
_KERNELS = {"BUILTIN_REF": "reference", "BUILTIN_WITHOUT_DEFAULT_DELEGATES": "optimised", "AUTO": "default"}


def run(model: Any, mod: Module, inputs: Mapping[str, Value], options: Mapping[str, Any]) -> Reference:
    litert = require("ai_edge_litert.interpreter", "Comparing a TFLite model with its framework")
    parsed = Model(contents_of(model, True))
    entry = choose_signature(parsed, options.get("signature"))
    feeds = _feeds(entry, inputs, options.get("constants", {}))
    subgraph = parsed.subgraphs.index(entry.subgraph)
    key = next((key for key, signature in parsed.signatures.items() if signature is entry), None)

    def invoked(resolver: str) -> Any:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            interpreter = litert.Interpreter(
                model_content=bytes(parsed.source.view),
                experimental_op_resolver_type=getattr(litert.OpResolverType, resolver),
                experimental_preserve_all_tensors=resolver != "AUTO",
            )
        if subgraph:
            interpreter.get_signature_runner(key)(**{name: feeds[t.index] for name, t in entry.inputs.items()})
            return interpreter
        for index, value in feeds.items():
            interpreter.resize_tensor_input(index, value.shape)
        interpreter.allocate_tensors()
        for index, value in feeds.items():
            interpreter.set_tensor(index, value)
        interpreter.invoke()
        return interpreter

    for resolver in _KERNELS:
        try:
            interpreter = invoked(resolver)
            break
        except (RuntimeError, ValueError):
            if resolver == "AUTO":
                raise

    def tensor(index: int) -> Array:
        value = np.asarray(interpreter.get_tensor(index, subgraph))
        return value.astype(str).astype(object) if value.dtype.kind in "SO" else value

    wanted = exposable_nodes(mod)

    def exposed() -> Iterator[tuple[str, Value]]:
        for operator in entry.subgraph.operators:
            for result in operator.outputs if operator.name in wanted else ():
                # An empty tensor cannot be read.
                with contextlib.suppress(ValueError):
                    yield operator.name, tensor(result.index)

    results = selected_tensors(entry, options["outputs"]) if options.get("outputs") else entry.subgraph.outputs
    # A delegate keeps its inner tensors to itself.
    hidden = resolver == "AUTO"
    return Reference(
        f"LiteRT's {_KERNELS[resolver]} kernels",
        [tensor(result.index) for result in results],
        () if hidden else exposed(),
        notes=["only a delegate runs this model, so only its outputs were compared"] if hidden else [],
    )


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
