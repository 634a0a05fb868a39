"""Samples as a model takes them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from span.backends.executor import name_inputs
from span.data.datasets import Data, DataSet, naming
from span.data.fitting import fit_value
from span.data.generation import complete_inputs
from span.data.given import Given, Inputs, input_name, is_file_name, read_inputs, read_value
from span.data.pictures import Picture
from span.data.preprocessing import Preprocessing
from span.data.sounds import Sound
from span.errors import InputError, UsageError, counted
from span.formats import source_of
from span.ir.dims import Dim
from span.ir.dtypes import STRING
from span.ir.types import TensorType
from span.ir.values import Value, as_value
from span.module import Module
from span.support.quoting import printable

_MOST_NAMED = 6


@dataclass(frozen=True)
class Sample:
    """`values` are by the model's input names. `notes` say what was done to them, in the same words for every
    sample that was treated alike. `label` is the sample's file or number, and is empty for plain `inputs`."""

    values: dict[str, Value]
    notes: tuple[str, ...] = ()
    label: str = ""


def samples(
    mod: Module, inputs: Inputs = None, data: Data = None, preprocessing: Preprocessing | None = None, seed: int = 0
) -> Iterator[Sample]:
    """Each sample with a value for every input: those given, fitted to the model, and made-up ones for the rest."""
    for given in DataSet(inputs, data):
        yield completed(mod, fit_inputs(mod, given, preprocessing), seed)


def completed(mod: Module, sample: Sample, seed: int = 0) -> Sample:
    """`sample` with made-up values for the inputs that it lacks, and a note if it had any of its own.

    For a model that was given by name, no inputs at all mean its examples.
    """
    if not sample.values and (source := source_of(mod)).named and (examples := source.examples):
        return fit_inputs(mod, examples)
    missing = [name for name in mod.inputs if name not in sample.values]
    notes = [f"made up from seed {seed}: {_listed(missing)}"] if missing and sample.values else []
    return replace(sample, values=complete_inputs(mod, sample.values, seed), notes=(*sample.notes, *notes))


def fit_inputs(mod: Module, inputs: Inputs, preprocessing: Preprocessing | None = None) -> Sample:
    """The inputs that were given, and only those, with exactly the model's names, dtypes and ranks."""
    if not isinstance(preprocessing, Preprocessing | None):
        raise UsageError(f"preprocessing is a span.Preprocessing, not {type(preprocessing).__name__}")
    given, types = read_inputs(inputs), mod.inputs
    values = {}
    sizes: dict[str, Dim] = {}
    with naming(given.label):
        by_name, notes = _by_name(mod, given)
        by_name = {name: _with_file_read(by_name[name], name, mod) for name in types if name in by_name}
        for name, value in by_name.items():
            with naming(f"input {name!r}"):
                value, steps = fit_value(
                    value, types[name], mod.quantization.get(name), preprocessing or Preprocessing()
                )
            values[name] = as_value(value, types[name], f"input {name!r}", sizes)
            notes += [f"{printable(name)}: {', '.join(steps)}"] if steps else []
    if preprocessing and not preprocessing.is_default and not any(map(_is_recorded, by_name.values())):
        notes.append("no preprocessing was applied: it is for pictures and sounds, and arrays are taken as they are")
    return Sample(values, tuple(notes), given.label)


def _is_recorded(value: Any) -> bool:
    return isinstance(value, Picture | Sound)


def _by_name(mod: Module, given: Given) -> tuple[dict[str, Any], list[str]]:
    strangers = [key for key in given.named if key in given.archived and input_name(mod, key) is None]
    values = name_inputs(mod, (), {k: v for k, v in given.named.items() if k not in strangers}, partial=True)
    unnamed = [name for name in mod.inputs if name not in values]
    if len(given.positional) > len(unnamed):
        raise _wrong_inputs(mod, str(len(given.positional) + len(values)))
    values.update(zip(unnamed, given.positional, strict=False))
    unnamed = unnamed[len(given.positional) :]
    if not strangers:
        return values, []
    if len(given.archived) == len(unnamed) == 1:
        return {**values, unnamed[0]: given.named[strangers[0]]}, [f"{printable(unnamed[0])}: the file's only array"]
    # While an input lacks a value, a name that fits none is more likely misspelt than extra.
    if unnamed:
        raise _wrong_inputs(mod, f"one named {strangers[0]!r}, and nothing for {unnamed[0]!r}")
    return values, [f"left out, as the model has no such input: {_listed(strangers)}"]


def _wrong_inputs(mod: Module, found: str) -> InputError:
    return InputError(f"expected {counted(len(mod.inputs), 'input')} ({', '.join(map(repr, mod.inputs))}), got {found}")


def _with_file_read(value: Any, name: str, mod: Module) -> Any:
    if not is_file_name(value):
        return value
    type_ = mod.inputs[name]
    return read_value(Path(value), name) if isinstance(type_, TensorType) and type_.dtype != STRING else value


def _listed(names: list[str]) -> str:
    rest = f" and {len(names) - _MOST_NAMED} more" if names[_MOST_NAMED:] else ""
    return ", ".join(map(printable, names[:_MOST_NAMED])) + rest
