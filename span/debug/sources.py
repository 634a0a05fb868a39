"""What `compare` is given: a path, a framework's own object, or a Module."""

import importlib
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from span.errors import InputError, MissingShapeError, UsageError
from span.formats import detect_format, load
from span.ir.dims import UNKNOWN, Dim, DimLike
from span.ir.dtypes import DTypeLike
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


class _InputType(NamedTuple):
    shape: Sequence[DimLike]
    dtype: DTypeLike


# By name, or by position where there is none, in order.
_InputTypes: TypeAlias = Mapping[Any, _InputType]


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
    openers = [_Opener(_unwrapped(model), options, inputs, shared=len(models) > 1) for model in models]
    opened: dict[_Opener, Source] = {}
    for opener in openers:
        try:
            opened[opener] = opener.open(_given_types(inputs))
        except MissingShapeError:
            if opener is openers[-1] and not opened:
                raise
    known = _declared_types(next(iter(opened.values())).mod)
    sources = [opened.get(opener) or opener.open(known) for opener in openers]
    importing = [opener for opener in openers if not isinstance(opener.model, Module)]
    if options and not importing:
        raise UsageError(f"a Module is imported already, so the option {next(iter(options))!r} has no use")
    for option, error in importing[0].refused.items() if importing else ():
        if option in importing[-1].refused:
            raise error
    return sources


class _Opener:
    """Where the keywords are `shared` with another model, it drops each that its importer refuses by name."""

    def __init__(self, model: Any, options: Mapping[str, Any], inputs: Any, *, shared: bool) -> None:
        self.model = model
        self.refused: dict[tuple[str, Any], UsageError] = {}
        self._framework = None if isinstance(model, Module) else _framework_of(model)
        self._options = {name: value for name, value in options.items() if value is not None}
        self._shared = shared
        if self._framework != "pytorch" and shared:
            for option in self._options.keys() & _PYTORCH_ONLY:
                self.refused[option, None] = UsageError(f"only a PyTorch model takes the option {option!r}")
                del self._options[option]
        elif self._framework == "pytorch" and _needs_examples(model) and inputs is not None:
            self._options.setdefault("example_inputs", inputs)

    def open(self, known: _InputTypes) -> Source:
        """An input that lacks a shape gets the `known` one of its name, or else the next in order."""
        if self._framework is None:
            return Source(self.model, None, self.model, {})
        in_order = iter(known.values())
        while True:
            try:
                mod = _import(self.model, self._framework, self._options)
                return Source(self.model, self._framework, mod, self._options)
            except MissingShapeError as error:
                following = next(in_order, None)
                found = known.get(error.name, following)
                if found is None or error.name in self._options.get("shape", ()):
                    raise
                self._options["shape"] = {**self._options.get("shape", {}), error.name: found.shape}
                if self._framework == "pytorch":
                    self._options["dtype"] = {error.name: found.dtype, **self._options.get("dtype", {})}
            except UsageError as error:
                if not self._shared or not self._drop_refused(error):
                    raise

    def _drop_refused(self, error: UsageError) -> bool:
        """Drop the keyword, or the name within one, that the error is about."""
        message, options = error.message, self._options
        keys = [
            (option, key)
            for option in (*_BY_INPUT, "outputs")
            for key in options.get(option, ())
            if repr(key) in message
        ]
        if keys:
            option, key = min(keys, key=lambda entry: (message.index(repr(entry[1])), entry[0] not in message))
            kept = [other for other in options[option] if other != key]
            options[option] = kept if option == "outputs" else {other: options[option][other] for other in kept}
        else:
            option, key = next((name for name in options if name in message and name not in _BY_INPUT), ""), None
        if option and (key is None or not options[option]):
            del options[option]
        self.refused[option, key] = error
        return bool(option)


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
        return detect_format(model).name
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


def _given_types(inputs: Any) -> _InputTypes:
    if inputs is not None and not isinstance(inputs, list | tuple | Mapping):
        raise InputError(f"expected the inputs as a list or a dict, got {type(inputs).__name__}")
    named = inputs.items() if isinstance(inputs, Mapping) else enumerate(inputs or ())
    arrays = {name: value for name, value in named if hasattr(value, "shape")}
    return {name: _InputType(tuple(x.shape), str(x.dtype).removeprefix("torch.")) for name, x in arrays.items()}


def _declared_types(mod: Module) -> _InputTypes:
    def spelled(dim: Dim) -> DimLike:
        return dim if isinstance(dim, int) else None if dim is UNKNOWN else str(dim)

    tensors = {name: type_ for name, type_ in mod.inputs.items() if isinstance(type_, TensorType)}
    return {name: _InputType(list(map(spelled, type_.shape)), type_.dtype) for name, type_ in tensors.items()}
