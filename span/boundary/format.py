"""All that `span` knows of an importer."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from span.boundary.cutting import FileGraph
from span.boundary.live import LiveModel
from span.boundary.named import NamedModel
from span.boundary.recording import Session
from span.ir.dtypes import Array
from span.module import Module

# The keywords that every built-in importer takes.
SHARED_OPTIONS = frozenset(
    {"shape", "dtype", "constants", "custom_convert_map", "freeze_params", "spans", "unsupported", "trust", "mmap"}
)


class SourceNames(NamedTuple):
    """What a message may call a node besides its name: its position, and the name of a tensor that it makes.

    Where each subgraph counts from zero, `inner` has the nodes of branches and loop bodies by their positions.
    """

    nodes: Mapping[int, str] = {}
    producers: Mapping[str, str] = {}
    inner: Mapping[int, Sequence[str]] = {}


def plain_kind(op_type: str) -> str:
    """A type without its namespace, its capitals and its underscores."""
    return re.split(r"[:.]", op_type)[-1].replace("_", "").lower()


@dataclass(frozen=True)
class Spelling:
    """How the tools of a format refer to its nodes, in messages and in profiles.

    Each pattern in `quotes` matches a sentence about one node. A group without a name holds a node's or a tensor's
    name, and these may stand beside it:

    - `number`: the node's position in the file.
    - `op`: its type, which must agree with the model. `ops` is a list of types, separated by commas.
    - `kernel`: a type in the runtime's own words, which helps to choose among fused nodes and need not agree.
    - `place`: the path of its module, with slashes, of which parts may be missing.

    `kind` gives one word for all the ways in which tools write a type. `unfused` strips from a name what a runtime
    adds when it replaces the node. `names(mod, path)` gets a path only for a file of this format.
    """

    quotes: Sequence[str] = ()
    unfused: Callable[[str], str] = lambda name: name
    names: Callable[[Module, Path | None], SourceNames] = lambda mod, path: SourceNames()
    kind: Callable[[str], str] = plain_kind


def flat_arrays(examples: Any) -> list[Array]:
    """The tensors inside lists, tuples and dicts, in order."""
    if isinstance(examples, Mapping | list | tuple):
        items = examples.values() if isinstance(examples, Mapping) else examples
        return [array for item in items for array in flat_arrays(item)]
    return [np.asarray(examples)] if hasattr(examples, "dtype") else []


@dataclass(frozen=True)
class Format:
    """A kind of model. A package adds one through the entry point group `span.importers`.

    `matches(path, head)` gets a file's first bytes, or none for a folder. `load(path, **options)` returns a Module;
    it is passed only the options that the caller gave, and `options` names those that it takes.

    `load` is also given each live object that the format `recognizes`. One that `needs_examples` has no graph until it
    is run, and gets the inputs of a comparison as `example_inputs`. `flatten` gives the tensors inside such
    arguments, in the order of the module's inputs. `live(source)` gives the program itself, where a graph may not be
    true to it. The option `capture` must then be taken, as "export" or "eager".

    `reference(source)` runs the model in its own framework, as plainly as that allows, and records inner tensors.
    `runtime` names the runtime that such a file ships on, where that is not the same thing; it is a function if the
    options decide. A converter to or from a format with `channels_last` may have moved the channels of the inputs and
    outputs.

    `cut(source)` gives the file's own graph, of which it can write parts. `load` must then take `outputs`.

    A format with `unpack(name, trust)` only names a model of another format. Its `matches` is also asked about a name
    that no file has.
    """

    name: str
    matches: Callable[[Path, bytes], bool]
    load: Callable[..., Module]
    _: KW_ONLY
    options: Collection[str] | None = None
    recognizes: Callable[[object], bool] = lambda model: False
    needs_examples: Callable[[object], bool] = lambda model: False
    reference: Callable[[Source], Session] | None = None
    runtime: str | Callable[[Source], str] | None = None
    spelling: Spelling = Spelling()
    channels_last: bool = False
    cut: Callable[[Source], FileGraph] | None = None
    flatten: Callable[[Any], Sequence[Array]] = flat_arrays
    unpack: Callable[[Path, bool], NamedModel] | None = None
    live: Callable[[Source], LiveModel | None] = lambda source: None


@dataclass(frozen=True)
class Source:
    """A model as it was given (a path or a live object), its import, and the options that the import took.

    A model that was given by a name or a folder has that in `named`, and `model` is what it stands for. `notes` say
    where it was opened otherwise than usual.
    """

    model: Any
    format: Format | None
    mod: Module
    options: Mapping[str, Any] = field(default_factory=dict)
    _: KW_ONLY
    named: NamedModel | None = None
    example_inputs: Any = None
    notes: Sequence[str] = ()

    @property
    def path(self) -> Path | None:
        return Path(self.model) if isinstance(self.model, str | os.PathLike) else None

    @property
    def name(self) -> Path | None:
        """What the user called it, which need not be a file."""
        return self.named.name if self.named else self.path

    @property
    def examples(self) -> dict[str, Array]:
        """The values in `example_inputs`, by the module's inputs."""
        return {} if self.example_inputs is None else self.by_input(self.example_inputs)

    def by_input(self, arguments: Any) -> dict[str, Array]:
        """The tensors in a call's arguments, however they are nested. Empty unless there is one for each input."""
        flatten = self.format.flatten if self.format else flat_arrays
        if isinstance(arguments, Mapping) and all(name in arguments for name in self.mod.inputs):
            arguments = {name: arguments[name] for name in self.mod.inputs}
        values = flatten(arguments)
        return dict(zip(self.mod.inputs, values, strict=True)) if len(values) == len(self.mod.inputs) else {}

    @property
    def own_runtime(self) -> str | None:
        runtime = self.format.runtime if self.format else None
        return runtime(self) if callable(runtime) else runtime


def comes_from(model: object, *packages: str) -> bool:
    """Whether the object's class derives from one of these packages. Nothing is imported to find out."""
    return any(class_.__module__.partition(".")[0] in packages for class_ in type(model).__mro__)
