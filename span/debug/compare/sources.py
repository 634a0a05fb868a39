"""Opening what `compare` is given: a path, a framework's own object, or a Module."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from span.boundary.format import Format, Source
from span.errors import InputError, MissingShapeError, OptionError, UsageError
from span.formats import format_of, load, source_of
from span.ir.dims import UNKNOWN, Dim, DimLike
from span.ir.dtypes import DTypeLike
from span.ir.types import TensorType
from span.module import Module
from span.passes.weights import bind_params_by_name

_BY_INPUT = ("shape", "dtype", "constants")


class _InputType(NamedTuple):
    shape: Sequence[DimLike]
    dtype: DTypeLike


# By name, or by position where there is none, in order.
_InputTypes: TypeAlias = Mapping[Any, _InputType]


def open_sources(models: Sequence[Any], options: Mapping[str, Any], inputs: Any) -> list[Source]:
    """Import each model with those of the options that are meant for it. One that no model takes is an error.

    A model that does not state an input's shape takes it from `inputs`, or from the other model.
    """
    given = {name: value for name, value in options.items() if value is not None}
    if "freeze_params" in given:
        given["freeze_params"] = True
    if isinstance(given.get("outputs"), str):
        given["outputs"] = [given["outputs"]]
    openers = [_Opener(_unwrapped(model), given, inputs, shared=len(models) > 1) for model in models]
    opened: dict[_Opener, Source] = {}
    for opener in openers:
        try:
            opened[opener] = opener.open(_given_types(inputs))
        except MissingShapeError:
            if opener is openers[-1] and not opened:
                raise
    known = _declared_types(next(iter(opened.values())).mod)
    sources = [opened.get(opener) or opener.open(known) for opener in openers]
    for first, second in ((openers[0], openers[-1]), (openers[-1], openers[0])):
        for (option, name), error in first.refused.items():
            if (option, name) in second.refused or (option, None) in second.refused:
                raise error
    return sources


class _Opener:
    """Where the options are `shared` with another model, it sets aside those, or the names in them, that do not fit."""

    def __init__(self, model: Any, options: Mapping[str, Any], inputs: Any, *, shared: bool) -> None:
        self.refused: dict[tuple[str, str | None], UsageError] = {}
        self._model = model
        self._format = None if isinstance(model, Module) else format_of(model)
        self._options = dict(options)
        self._shared = shared
        if self._format is None:
            self._check_module(model)
        elif shared and self._format.options is not None:
            for option in options.keys() - set(self._format.options):
                self._set_aside(OptionError(f"a {self._format.name} model takes no option {option!r}", option))
        if self._format is not None and self._format.needs_examples(model) and inputs is not None:
            self._options.setdefault("example_inputs", inputs)

    def open(self, known: _InputTypes) -> Source:
        """An input that lacks a shape gets the `known` one of its name, or else the next in order."""
        if self._format is None:
            return source_of(self._model)
        in_order = iter(known.values())
        while True:
            try:
                return Source(self._model, self._format, self._import(self._format), self._options)
            except MissingShapeError as error:
                self._give_shape(error, known.get(error.name, next(in_order, None)))
            except OptionError as error:
                if not self._shared or not self._set_aside(error):
                    raise

    def _import(self, format_: Format) -> Module:
        return (load if isinstance(self._model, os.PathLike) else format_.load)(self._model, **self._options)

    def _check_module(self, mod: Module) -> None:
        """It is imported already, but `outputs` may still choose among its own."""
        for option in self._options.keys() - {"outputs"}:
            self._set_aside(OptionError(f"a Module is imported already, so the option {option!r} has no use", option))
        for name in self._options.get("outputs", ()):
            if mod.aliases.get(name, name) not in mod.outputs:
                self._set_aside(OptionError(f"the module has no output {name!r}", "outputs", name))

    def _give_shape(self, error: MissingShapeError, found: _InputType | None) -> None:
        if found is None or error.name in self._options.get("shape", ()):
            raise error
        self._options["shape"] = {**self._options.get("shape", {}), error.name: found.shape}
        if not error.has_dtype:
            self._options["dtype"] = {**self._options.get("dtype", {}), error.name: found.dtype}

    def _set_aside(self, error: OptionError) -> bool:
        """Whether there was anything to set aside. An unknown input's name goes from every option that holds it."""
        name, options = error.name, self._options
        by_input = name is not None and error.option != "outputs"
        holders = [one for one in (_BY_INPUT if by_input else [error.option]) if one in options]
        holders = [option for option in holders if name is None or name in options[option]]
        for option in holders:
            self.refused[option, name] = error
            given = options.pop(option)
            if name is not None and (kept := [other for other in given if other != name]):
                options[option] = {other: given[other] for other in kept} if by_input else kept
        return bool(holders)


def _unwrapped(model: Any) -> Any:
    """What an importer returns stands for its module."""
    if isinstance(model, tuple) and len(model) == 2 and isinstance(model[0], Module):
        mod, params = model
        return bind_params_by_name(mod, params) if params.keys() & mod.inputs.keys() else mod
    return Path(model) if isinstance(model, str) else model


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
