"""Opening what a tool is given: a path, a name, a framework's own object, or a Module."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from span.boundary.format import Format, Source
from span.boundary.live import TracingError
from span.boundary.named import Hints, NamedModel
from span.data.datasets import DataSet
from span.data.given import Given
from span.errors import (
    ConversionError,
    InputError,
    InvalidModelError,
    MissingShapeError,
    OptionError,
    UnsupportedOpError,
    UsageError,
)
from span.formats import format_of, open_named, open_source, source_of
from span.ir.dims import UNKNOWN, Dim, DimLike
from span.ir.dtypes import DTypeLike
from span.ir.types import TensorType
from span.module import Module
from span.passes.weights import bind_params_by_name
from span.support.quoting import printable

# The label of a sample that a model made up for itself.
MADE_UP_EXAMPLES = "the made-up example"
_NOT_EXPORTED = "the model does not export, so one real call was recorded; `span check` lists the lines that block it"
_BY_INPUT = ("shape", "dtype", "constants")


class _InputType(NamedTuple):
    shape: Sequence[DimLike]
    dtype: DTypeLike


# By name, or by position where there is none, in order.
_InputTypes: TypeAlias = Mapping[Any, _InputType]


def open_sources(
    models: Sequence[Any], options: Mapping[str, Any], inputs: Any, *, records: bool = False
) -> list[Source]:
    """Import each model with those of the options that are meant for it. One that no model takes is an error.

    A model that does not state an input's shape takes it from `inputs`, or from the other model. Unless the options
    say how, a live model is exported or, with `records`, recorded from its real call. If that fails, it is the other.
    """
    given = {name: value for name, value in options.items() if value is not None}
    if "freeze_params" in given:
        given["freeze_params"] = True
    if isinstance(given.get("outputs"), str):
        given["outputs"] = [given["outputs"]]
    openers = [_Opener(unwrapped(model), given, inputs, shared=len(models) > 1, records=records) for model in models]
    opened: dict[_Opener, Source] = {}
    leaders = [opener for opener in openers if not opener.follows] or openers[:1]
    for opener in leaders:
        try:
            opened[opener] = opener.open(_given_types(inputs))
        except MissingShapeError:
            if opener is leaders[-1] and not opened:
                raise
    known = _declared_types(next(iter(opened.values())).mod)
    sources = [opened.get(opener) or opener.open(known, beside=True) for opener in openers]
    _check_options_are_taken(openers[0], openers[-1])
    return sources


def _check_options_are_taken(a: "_Opener", b: "_Opener") -> None:
    for first, second in ((a, b), (b, a)):
        for (option, name), error in first.refused.items():
            if (option, name) in second.refused or (option, None) in second.refused:
                raise error


def samples_for(sources: Sequence[Source], samples: DataSet) -> DataSet:
    """Where no sample is given, a model's own examples are one. A live model's samples may be nested like its call."""
    if not samples.first:
        owned = [(named.makes_up_examples, one.examples) for one in sources if (named := one.named) and one.examples]
        is_made_up, examples = min(owned, key=lambda entry: entry[0], default=(False, {}))
        return DataSet(Given(named=examples, label=MADE_UP_EXAMPLES * is_made_up))
    live = next((source for source in sources if "example_inputs" in source.options), None)
    if live is None or not _is_nested(samples.first, live):
        return samples

    def flat(given: Given) -> Given:
        values = live.by_input([*given.positional, *given.named.values()])
        return Given(named=values, label=given.label) if values else given

    return DataSet(None, map(flat, samples)) if samples.is_many else DataSet(flat(samples.first))


def exported_outputs(sources: Sequence[Source], note: Callable[[str], None]) -> list[str] | None:
    """A checkpoint returns all that it has. If the other model kept some of that by name, only those are compared."""
    for own, other in (sources, sources[::-1]):
        if own.named and own.named.makes_up_examples and other.mod.outputs.keys() < own.mod.outputs.keys():
            lacking = ", ".join(name for name in own.mod.outputs if name not in other.mod.outputs)
            note(f"these outputs of {own.named.title} were not exported, and are left out: {printable(lacking)}")
            return list(other.mod.outputs)
    return None


def _is_nested(given: Given, source: Source) -> bool:
    """Whether it holds more than plain tensors: containers, subclasses, or arguments that are fixed."""
    assert source.format is not None
    values = [*given.positional, *given.named.values()]
    return not all(hasattr(value, "dtype") and len(source.format.flatten(value)) == 1 for value in values)


class _Opener:
    """Where the options are `shared` with another model, it sets aside those, or the names in them, that do not fit.

    A model that makes up its own example inputs `follows` the other, whose inputs then show what to make.
    """

    def __init__(self, model: Any, options: Mapping[str, Any], inputs: Any, *, shared: bool, records: bool) -> None:
        self.refused: dict[tuple[str, str | None], UsageError] = {}
        named = open_named(model, trust=bool(options.get("trust")))
        self.follows = named is not None and named.makes_up_examples
        self._model: Any = named or model
        self._format = None if isinstance(model, Module) else format_of(named.model if named else model)
        self._given = dict(_by_key(inputs))
        self._options = dict(options)
        self._shared = shared
        if self._format is None:
            self._check_module(model)
        elif shared and self._format.options is not None:
            for option in options.keys() - set(self._format.options):
                self._set_aside(OptionError(f"a {self._format.name} model takes no option {option!r}", option))
        if self._format is not None and not named and self._format.needs_examples(model) and inputs is not None:
            self._options.setdefault("example_inputs", inputs)
        self._records = records
        self._chooses_capture = self._format is not None and _has_choice(self._format, named, model, options)

    def open(self, known: _InputTypes, *, beside: bool = False) -> Source:
        """An input that lacks a shape gets the `known` one of its name, or else the next in order.

        With `beside`, those are the other model's inputs.
        """
        if self._format is None:
            return source_of(self._model)
        in_order = iter(known.values())
        hints = Hints(self._given, beside={name: type_.shape for name, type_ in known.items()} if beside else {})
        while True:
            try:
                return self._import(hints)
            except MissingShapeError as error:
                self._give_shape(error, known.get(error.name, next(in_order, None)))
            except OptionError as error:
                if not self._shared or not self._set_aside(error):
                    raise

    def _import(self, hints: Hints) -> Source:
        attempt = partial(open_source, self._model, hints=hints, **self._options)
        if not self._chooses_capture:
            return attempt()
        usual, other = ("eager", "export") if self._records else ("export", "eager")
        try:
            return attempt(capture=usual)
        except (InvalidModelError, ConversionError, UnsupportedOpError) as error:
            if not self._records and not isinstance(error, TracingError):
                raise
            try:
                source = attempt(capture=other)
            except InvalidModelError:
                raise error from None
        return source if self._records else replace(source, notes=[_NOT_EXPORTED])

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


def _has_choice(format_: Format, named: NamedModel | None, model: Any, options: Mapping[str, Any]) -> bool:
    """Whether it is a live model of which nothing says how it becomes a graph."""
    stated = {*options, *(named.options if named else ())}
    is_live = "capture" in (format_.options or ()) and format_.needs_examples(named.model if named else model)
    return is_live and stated.isdisjoint({"capture", "dynamic_shapes"})


def unwrapped(model: Any) -> Any:
    """What an importer returns stands for its module."""
    if isinstance(model, tuple) and len(model) == 2 and isinstance(model[0], Module):
        mod, params = model
        return bind_params_by_name(mod, params) if params.keys() & mod.inputs.keys() else mod
    return Path(model) if isinstance(model, str) else model


def _by_key(inputs: Any) -> Iterable[tuple[Any, Any]]:
    if inputs is not None and not isinstance(inputs, list | tuple | Mapping):
        raise InputError(f"expected the inputs as a list or a dict, got {type(inputs).__name__}")
    return inputs.items() if isinstance(inputs, Mapping) else enumerate(inputs or ())


def _given_types(inputs: Any) -> _InputTypes:
    arrays = {name: value for name, value in _by_key(inputs) if hasattr(value, "shape")}
    return {name: _InputType(tuple(x.shape), str(x.dtype).removeprefix("torch.")) for name, x in arrays.items()}


def _declared_types(mod: Module) -> _InputTypes:
    def spelled(dim: Dim) -> DimLike:
        return dim if isinstance(dim, int) else None if dim is UNKNOWN else str(dim)

    tensors = {name: type_ for name, type_ in mod.inputs.items() if isinstance(type_, TensorType)}
    return {name: _InputType(list(map(spelled, type_.shape)), type_.dtype) for name, type_ in tensors.items()}
