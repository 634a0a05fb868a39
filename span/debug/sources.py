"""What `compare` is given: a path, a framework's own object, or a Module."""

import importlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from span.errors import InputError, MissingShapeError, SpanError, UsageError
from span.formats import detect_format, load
from span.ir.dims import UNKNOWN, DimLike, symbols_in
from span.ir.spans import Origin
from span.ir.types import TensorType
from span.ir.values import Value
from span.module import Module
from span.passes.weights import bind_params_by_name

_FRAMEWORK_OF_PACKAGE = {
    "torch": "pytorch",
    "tensorflow": "tensorflow",
    "keras": "tensorflow",
    "tf_keras": "tensorflow",
    "onnx": "onnx",
    "tflite": "tflite",
}
_PYTORCH_ONLY = ("input_infos", "example_inputs", "dynamic_shapes")
_BY_INPUT = ("shape", "dtype", "constants")


@dataclass
class Reference:
    """A run in a model's own framework, as `importers.<framework>.reference.run` returns it.

    `tensors` are the inner results that it could expose, each under the `key` of its node's origin.
    """

    runtime: str
    outputs: Sequence[Value]
    tensors: Iterable[tuple[str, Value]] = ()
    key: Callable[[Origin], str] = lambda origin: origin.node
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Source:
    """A model as it was given, its import, and the keywords that the import took."""

    model: Any
    framework: str | None
    mod: Module
    options: Mapping[str, Any]

    def reference(self, inputs: Mapping[str, Value]) -> Reference:
        if self.framework not in _FRAMEWORK_OF_PACKAGE.values():
            raise UsageError("this model has no framework of its own to be compared with; give a second model")
        run = importlib.import_module(f"importers.{self.framework}.reference").run
        reference: Reference = run(self.model, self.mod, inputs, self.options)
        return reference


def open_sources(models: Sequence[Any], options: Mapping[str, Any], inputs: Any) -> list[Source]:
    """Import each model with those of the keywords that are meant for it.

    A model that does not state an input's shape takes it from `inputs`, or from the other model.
    """
    refusals: dict[tuple[str, Any], list[SpanError]] = {}
    opened: dict[int, Source] = {}
    waiting = []
    for index, model in enumerate(models):
        try:
            opened[index] = _open(model, options, _given_shapes(inputs), inputs, refusals, shared=len(models) > 1)
        except MissingShapeError as error:
            waiting.append((index, error))
    for index, error in waiting:
        if not opened:
            raise error
        shapes = _declared_shapes(next(iter(opened.values())).mod)
        opened[index] = _open(models[index], options, shapes, inputs, refusals, shared=True)
    importable = sum(not isinstance(_unwrapped(model), Module) for model in models)
    if options and not importable:
        raise UsageError(f"a Module is imported already, so the option {next(iter(options))!r} has no use")
    for errors in refusals.values():
        if len(errors) >= importable:
            raise errors[0]
    return [opened[index] for index in range(len(models))]


def _open(
    model: Any,
    options: Mapping[str, Any],
    shapes: Mapping[str | int, tuple[Sequence[DimLike], Any]],
    inputs: Any,
    refusals: dict[tuple[str, Any], list[SpanError]],
    *,
    shared: bool,
) -> Source:
    model = _unwrapped(model)
    if isinstance(model, Module):
        return Source(model, None, model, {})
    framework = _framework_of(model)
    chosen = {name: dict(value) if name in _BY_INPUT else value for name, value in options.items() if value is not None}
    if framework == "pytorch" and _needs_examples(model) and inputs is not None:
        chosen.setdefault("example_inputs", inputs)
    refused: dict[tuple[str, Any], SpanError] = {}
    if shared and framework != "pytorch":
        for option in chosen.keys() & _PYTORCH_ONLY:
            refused[option, None] = UsageError(f"only a PyTorch model takes the option {option!r}")
            del chosen[option]
    while True:
        try:
            mod = _import(model, framework, chosen)
        except MissingShapeError as error:
            position = len(chosen.get("shape", ()))
            found = shapes.get(error.name) or shapes.get(position)
            if found is None or error.name in chosen.get("shape", ()):
                raise
            chosen.setdefault("shape", {})[error.name] = found[0]
            if framework == "pytorch":
                chosen.setdefault("dtype", {}).setdefault(error.name, found[1])
        except UsageError as error:
            if not shared or (option := _refused_option(error, chosen)) is None:
                raise
            refused[option] = error
        else:
            for option, reason in refused.items():
                refusals.setdefault(option, []).append(reason)
            return Source(model, framework, mod, chosen)


def _refused_option(error: SpanError, chosen: dict[str, Any]) -> tuple[str, Any] | None:
    """Takes from `chosen` the keyword, or the name within one, that the error is about."""
    message = error.message
    inner = [(option, key) for option in (*_BY_INPUT, "outputs") for key in chosen.get(option, ())]
    named = [(message.index(repr(key)), option, key) for option, key in inner if repr(key) in message]
    if named:
        _, option, key = min(named, key=lambda entry: (entry[0], entry[1] not in message))
        kept = [other for other in chosen[option] if other != key]
        chosen[option] = kept if option == "outputs" else {other: chosen[option][other] for other in kept}
        if not kept:
            del chosen[option]
        return option, key
    for option in chosen:
        if option in message and option not in _BY_INPUT:
            del chosen[option]
            return option, None
    return None


def _import(model: Any, framework: str, options: Mapping[str, Any]) -> Module:
    options = {**options, "freeze_params": True} if "freeze_params" in options else options
    if isinstance(model, str | os.PathLike):
        return load(model, **options)
    if framework == "tflite":
        options = {{"shape": "shape_dict", "dtype": "dtype_dict"}.get(name, name): v for name, v in options.items()}
    mod: Module = getattr(importlib.import_module("importers"), f"from_{framework}")(model, **options)[0]
    return mod


def _unwrapped(model: Any) -> Any:
    """What an importer returns stands for its module."""
    if isinstance(model, tuple) and len(model) == 2 and isinstance(model[0], Module):
        mod, params = model
        return bind_params_by_name(mod, params) if params.keys() & mod.inputs.keys() else mod
    return Path(model) if isinstance(model, str) else model


def _framework_of(model: Any) -> str:
    """Told from names, so that no framework is imported to ask."""
    if isinstance(model, os.PathLike):
        return detect_format(model).name.lower()
    if isinstance(model, bytes | bytearray | memoryview):
        return "tflite" if bytes(model[4:8]) == b"TFL3" else "onnx"
    for class_ in type(model).__mro__:
        package = "onnx" if class_.__name__ == "ModelProto" else class_.__module__.partition(".")[0]
        if package in _FRAMEWORK_OF_PACKAGE:
            return _FRAMEWORK_OF_PACKAGE[package]
    raise UsageError(f"expected a model's path, a framework's model or a Module, got {type(model).__name__}")


def _needs_examples(model: Any) -> bool:
    """Whether it is an `nn.Module` that has no graph yet."""
    classes = {class_.__name__ for class_ in type(model).__mro__}
    return "Module" in classes and "ScriptModule" not in classes


def _given_shapes(inputs: Any) -> dict[str | int, tuple[Sequence[DimLike], Any]]:
    values = list(inputs.values()) if isinstance(inputs, Mapping) else () if inputs is None else inputs
    if not isinstance(values, list | tuple):
        raise InputError(f"expected the inputs as a list or a dict, got {type(inputs).__name__}")
    types = [
        (tuple(np.shape(value)), str(getattr(value, "dtype", "float32")).removeprefix("torch.")) for value in values
    ]
    return {**dict(enumerate(types)), **dict(zip(inputs if isinstance(inputs, Mapping) else (), types, strict=False))}


def _declared_shapes(mod: Module) -> dict[str | int, tuple[Sequence[DimLike], Any]]:
    tensors = {name: type_ for name, type_ in mod.inputs.items() if isinstance(type_, TensorType)}
    types = [
        ([None if dim is UNKNOWN else str(dim) if symbols_in(dim) else dim for dim in type_.shape], type_.dtype)
        for type_ in tensors.values()
    ]
    return {**dict(enumerate(types)), **dict(zip(tensors, types, strict=True))}
