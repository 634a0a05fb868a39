"""A TFLite file on LiteRT, with its default delegates."""

import os
import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from span.boundary.format import Source
from span.boundary.recording import Recording, Session
from span.errors import NotRunnableError
from span.ir.dtypes import Array
from span.ir.values import Value
from span.module import unique_names
from span.support.bundles import choose_member, is_archive
from span.support.extras import require
from span.support.files import read_bytes
from span.support.native_log import native_log_muted
from span.support.quoting import printable


def start(source: Source, *, timed: bool) -> Session:
    litert = require("ai_edge_litert.interpreter", "Running a model on LiteRT")
    if timed:
        raise NotRunnableError("LiteRT does not give its kernels' times to Python")
    given, signature = _model_and_signature(source)
    with warnings.catch_warnings(action="ignore"), native_log_muted():
        interpreter = litert.Interpreter(**given)
        if registerers := kernels_for(op["op_name"] for op in interpreter._get_ops_details()):
            interpreter = litert.InterpreterWithCustomOps(registerers, **given)
    entry = _Entry(interpreter, source, signature)

    def run(inputs: Mapping[str, Value]) -> Recording:
        with native_log_muted():
            return Recording("LiteRT", entry.run(inputs))

    return run


def _model_and_signature(source: Source) -> tuple[dict[str, Any], str | None]:
    """How an interpreter is given the model, which may be a member of a bundle."""
    model, signature = (
        getattr(getattr(source.model, "_tab", None), "Bytes", source.model),
        source.options.get("signature"),
    )
    data = read_bytes(source.path, mapped=True) if source.path else memoryview(model)
    if is_archive(data):
        member = choose_member(data, source.path.name if source.path else "the model", signature)
        return {"model_content": bytes(member.data)}, member.signature
    return {"model_path": os.fspath(model)} if source.path else {"model_content": bytes(model)}, signature


def kernels_for(op_types: Iterable[str]) -> list[Any]:
    """What registers the custom kernels that these operators need. Some are not in LiteRT's Python package at all."""
    needed = set(op_types)
    if absent := sorted(name for name in needed if name.startswith(("Flex", "TensorList"))):
        raise NotRunnableError(
            f"LiteRT's Python package has no kernel for {printable(', '.join(absent))}. Compare the file with the "
            "model that it was converted from instead"
        )
    if any(name.startswith("odml.") for name in needed):
        return [require("ai_edge_litert.pywrap_genai_ops", "Running odml operators").GenAIOpsRegisterer]
    return []


class _Entry:
    """The subgraph that was imported: that of the chosen signature, or else the first."""

    def __init__(self, interpreter: Any, source: Source, signature: str | None) -> None:
        self._interpreter = interpreter
        self._mod, self._constants = source.mod, source.options.get("constants", {})
        keys = list(interpreter.get_signature_list())
        default = "serving_default" if "serving_default" in keys else keys[0] if len(keys) == 1 else None
        key = signature or default
        self._runner = interpreter.get_signature_runner(key) if key else None
        if self._runner:
            self._inputs, self._outputs = self._runner.get_input_details(), self._runner.get_output_details()
        else:
            self._inputs, self._outputs = map(
                _by_name, (interpreter.get_input_details(), interpreter.get_output_details())
            )
        self._shapes: dict[int, tuple[int, ...]] = {}
        if not any(self._own_name(key, tensor) in self._mod.outputs for key, tensor in self._outputs.items()):
            raise NotRunnableError("the options make it another model than the one in the file")

    def run(self, inputs: Mapping[str, Value]) -> dict[str, Value]:
        feeds = {key: self._feed(key, tensor, inputs) for key, tensor in self._inputs.items()}
        results = self._runner(**feeds) if self._runner else self._invoke(feeds)
        named = {self._own_name(key, self._outputs[key]): from_litert(value) for key, value in results.items()}
        return {name: value for name, value in named.items() if name in self._mod.outputs}

    def _own_name(self, key: str, tensor: Mapping[str, Any]) -> str:
        name: str = self._mod.aliases.get(key, tensor["name"]) if self._runner else key
        return name

    def _feed(self, key: str, tensor: Mapping[str, Any], inputs: Mapping[str, Value]) -> Value:
        if (name := self._own_name(key, tensor)) in inputs:
            return inputs[name]
        fixed = np.asarray(self._constants[key if key in self._constants else name], tensor["dtype"])
        return np.full(tensor["shape"], fixed.item(), fixed.dtype) if fixed.size == 1 else fixed

    def _invoke(self, feeds: Mapping[str, Value]) -> dict[str, Value]:
        by_index = {self._inputs[name]["index"]: value for name, value in feeds.items()}
        self._shapes = invoke(self._interpreter, by_index, self._shapes)
        return {name: self._interpreter.get_tensor(tensor["index"]) for name, tensor in self._outputs.items()}


def invoke(interpreter: Any, feeds: Mapping[int, Array], shapes: Mapping[int, Any]) -> dict[int, tuple[int, ...]]:
    """Run the first subgraph, and return the inputs' shapes.

    Allocating resets the model's state, so it is done only if they are not the `shapes` of the call before.
    """
    now = {index: value.shape for index, value in feeds.items()}
    if now != shapes or not shapes:
        for index, shape in now.items():
            interpreter.resize_tensor_input(index, shape)
        interpreter.allocate_tensors()
    for index, value in feeds.items():
        interpreter.set_tensor(index, value)
    interpreter.invoke()
    return now


def from_litert(value: Any) -> Array:
    array = np.asarray(value)
    return array.astype(str).astype(object) if array.dtype.kind in "SO" else array


def _by_name(tensors: list[Mapping[str, Any]]) -> dict[str, Mapping[str, Any]]:
    return dict(zip(unique_names(tensor["name"] for tensor in tensors), tensors, strict=True))
