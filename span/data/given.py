"""One sample as it was given, with its files read. No model is needed yet, so its shapes can help to import one."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from span.data.files import ENDINGS, KINDS, read_file
from span.data.fitting import fit_value
from span.data.pictures import Picture
from span.data.preprocessing import Preprocessing
from span.data.sounds import Sound
from span.errors import InputError
from span.ir.dtypes import Array
from span.module import Module
from span.support.quoting import printable

# What `inputs=` takes: values by position or by name, one tensor or picture, a path, or a `Given`.
Inputs: TypeAlias = Any

_UNNAMED = re.compile(r"arr_\d+")


@dataclass(frozen=True)
class Given:
    """Values by position and by name. Those by position go to the inputs that are not named, in order.

    `label` is the file that the sample came from, if any. `archived` are the names that came from a .npz file,
    which may hold more than the inputs.
    """

    positional: tuple[Any, ...] = ()
    named: Mapping[str, Any] = field(default_factory=dict)
    label: str = ""
    archived: frozenset[str] = frozenset()

    def __bool__(self) -> bool:
        return bool(self.positional or self.named)

    def __or__(self, other: Given) -> Given:
        if twice := [name for name in other.named if name in self.named]:
            raise InputError(f"input {twice[0]!r} was given twice")
        named = {**self.named, **other.named}
        label = "" if self and other else self.label or other.label
        return Given(self.positional + other.positional, named, label, self.archived | other.archived)

    def split(self, first: Module, second: Module) -> tuple[Given, Given]:
        """What is for `first`, and what has a name that only `second` knows."""
        theirs = {k: v for k, v in self.named.items() if input_name(second, k) and not input_name(first, k)}
        ours = {key: value for key, value in self.named.items() if key not in theirs}
        return replace(self, named=ours), replace(self, positional=(), named=theirs)

    def examples(self, preprocessing: Preprocessing | None = None) -> dict[int | str, Any]:
        """Each value by its position or name, for a model whose input types are not known yet.

        A picture is (1, 3, height, width) and a sound (1, time). A NumPy array of float64 becomes float32.
        """
        values: dict[int | str, Any] = {**dict(enumerate(self.positional)), **self.named}  # type: ignore[dict-item]
        return {key: _example(value, preprocessing or Preprocessing()) for key, value in values.items()}


def input_name(mod: Module, key: str) -> str | None:
    """The input that `key` names, by its own name or another."""
    inputs = {param.name for param in mod.main.params}.difference(mod.state)
    return next((name for name in (key, mod.aliases.get(key)) if name in inputs), None)


def read_inputs(inputs: Inputs) -> Given:
    """Read the files among `inputs`. A string is left alone until it is known whether its input takes text."""
    if inputs is None or isinstance(inputs, Given):
        return inputs or Given()
    if isinstance(inputs, str | os.PathLike):
        return _from_file(Path(inputs))
    if isinstance(inputs, Mapping):
        if odd := [key for key in inputs if not isinstance(key, str)]:
            raise InputError(f"an input's name is a string, not {odd[0]!r}")
        return Given(named={name: read_value(value, name) for name, value in inputs.items()})
    if isinstance(inputs, list | tuple):
        return Given(tuple(read_value(value) for value in inputs))
    if hasattr(inputs, "dtype") or _is_image(inputs):
        return Given((read_value(inputs),))
    raise InputError(f"expected the inputs as a list, a dict, an array or {KINDS}, got {type(inputs).__name__}")


def read_value(value: Any, name: str = "") -> Any:
    """The value for the one input `name`: what a path holds, or else `value` itself."""
    if _is_image(value):
        return Picture(value)
    if not isinstance(value, os.PathLike):
        return value
    contents = read_file(Path(value))
    if not isinstance(contents, dict):
        return contents
    if name in contents or len(contents) == 1:
        return contents[name if name in contents else next(iter(contents))]
    wanted = f"none is called {name!r}" if name else "one input takes one"
    raise InputError(f"{printable(str(value))} holds the arrays {', '.join(map(repr, contents))}, and {wanted}")


def is_file_name(value: Any) -> bool:
    return isinstance(value, str) and value.lower().endswith(ENDINGS)


def _from_file(path: Path) -> Given:
    contents, label = read_file(path), printable(str(path))
    if not isinstance(contents, dict):
        return Given((contents,), label=label)
    # numpy.savez numbers the arrays that it is given without names.
    unnamed: Sequence[str] = sorted(filter(_UNNAMED.fullmatch, contents), key=lambda name: (len(name), name))
    named: dict[str, Array] = {name: array for name, array in contents.items() if name not in unnamed}
    return Given(tuple(contents[name] for name in unnamed), named, label, frozenset(named))


def _is_image(value: Any) -> bool:
    return any(class_.__module__ == "PIL.Image" and class_.__name__ == "Image" for class_ in type(value).__mro__)


def _example(value: Any, preprocessing: Preprocessing) -> Any:
    value = read_value(Path(value)) if is_file_name(value) and os.path.isfile(value) else value
    if isinstance(value, Picture | Sound):
        return fit_value(value, value.usual_type, None, preprocessing)[0]
    return value.astype(np.float32) if isinstance(value, np.ndarray) and value.dtype == np.float64 else value
