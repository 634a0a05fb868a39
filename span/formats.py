"""The table of model formats, and `load`. It is the only file of `span` that names an importer."""

import importlib
import os
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from span.boundary.decoding import LiveLanguageModel
from span.boundary.format import SHARED_OPTIONS, Format, Source, comes_from
from span.boundary.functions import BuiltModel, script_of
from span.boundary.named import Hints, NamedModel
from span.errors import InvalidModelError, MissingShapeError, UsageError
from span.ir.dims import DimLike
from span.ir.dtypes import DTypeLike
from span.module import Module
from span.support.collector import collector_paused
from span.support.file_kinds import what_it_is
from span.support.files import read_head
from span.support.plugins import plugin_formats

_IMPORTERS = ("tflite", "pytorch", "jax", "onnx", "tensorflow")
# For each module that came from a file or a name: the rest of its `Source`, and when the file was last written.
_loaded: weakref.WeakKeyDictionary[Module, tuple[dict[str, Any], int | None]] = weakref.WeakKeyDictionary()


def all_formats() -> Iterator[Format]:
    """Those with a magic number come before those told by their structure. None of them imports its framework yet.

    To load them all takes as long as to import a small model, so each waits for its turn.
    """
    for package in ("span.storage", *(f"importers.{name}" for name in _IMPORTERS)):
        yield importlib.import_module(f"{package}.format").FORMAT
    yield from plugin_formats()

    # These only name a model of one of the formats above.
    from importers.huggingface import format as huggingface

    options = SHARED_OPTIONS | {"capture", "example_inputs"}
    yield Format("huggingface", huggingface.matches, load, options=options, unpack=huggingface.unpack)
    yield Format(
        "function",
        lambda name, head: script_of(name) is not None,
        load,
        options=options,
        unpack=lambda name, trust: BuiltModel(name),
    )


def load(
    path: str | os.PathLike[str] | NamedModel,
    *,
    shape: Mapping[str, Sequence[DimLike]] | None = None,
    dtype: Mapping[str, DTypeLike] | None = None,
    outputs: Sequence[str] | None = None,
    **options: Any,
) -> Module:
    """Import a model file or folder of any format, which is told by its content, or `hf:ID` or `FILE.py:FUNCTION`.

    `options` are the importers' keywords.
    """
    if not isinstance(path, str | os.PathLike | NamedModel):
        raise _not_a_path(path)
    options |= {name: value for name, value in {"shape": shape, "dtype": dtype, "outputs": outputs}.items() if value}
    return open_source(path, **options).mod


def open_named(model: object, *, trust: bool = False) -> NamedModel | None:
    """What a name or a folder stands for. None for a model's own file, and for a live model."""
    if not isinstance(model, str | os.PathLike):
        return model if isinstance(model, NamedModel) else None
    unpack = detect_format(model).unpack
    return unpack(Path(model), trust) if unpack else None


def folder_beside(path: Path, *, trust: bool = False) -> NamedModel:
    """The tokenizer, the configuration and the other parts that lie with a model's file, or in this folder."""
    from importers.huggingface.folders import beside

    return beside(path, trust=trust)


def language_model(model: object) -> LiveLanguageModel | None:
    """For a live model that writes text by itself."""
    if not comes_from(model, "transformers") or not getattr(model, "can_generate", bool)():
        return None
    from importers.huggingface.decoding import TransformersModel

    return TransformersModel(model)


def open_source(model: object, *, hints: Hints | None = None, **options: Any) -> Source:
    """Import a path, a name or a framework's own object. `hints` are for a model that makes up its example inputs."""
    format_, named = (None, model) if isinstance(model, NamedModel) else (format_of(model), None)
    if format_ and format_.unpack and isinstance(model, str | os.PathLike):
        named = format_.unpack(Path(model), bool(options.get("trust")))
    if named is not None:
        source = _import_named(named, replace(hints or Hints(), shapes=options.get("shape", {})), options)
    else:
        assert format_ is not None
        source = _import(model, format_, options, options.get("example_inputs"))
    if source.path or source.named:
        rest = {name: value for name, value in vars(source).items() if name != "mod"}
        rest["model"] = source.path.absolute() if source.path else source.model
        _loaded[source.mod] = rest, _written(source)
    return source


def _import(model: Any, format_: Format, options: Mapping[str, Any], examples: Any) -> Source:
    model = Path(model) if isinstance(model, str | os.PathLike) else model
    with collector_paused():
        return Source(model, format_, format_.load(model, **options), options, example_inputs=examples)


def _import_named(named: NamedModel, hints: Hints, given: Mapping[str, Any]) -> Source:
    """Its examples give a model its graph, if it has none, or else the shapes that it does not state."""
    format_, options = format_of(named.model), {**named.options, **given}
    if format_.unpack:
        raise UsageError(f"{named.title} must give a model or its file, not another name")
    examples = named.examples(hints) if options.get("example_inputs") is None else options.pop("example_inputs")
    if examples is not None and format_.needs_examples(named.model):
        options["example_inputs"] = examples
    in_order = iter(format_.flatten(examples) if examples is not None else ())
    while True:
        try:
            return replace(_import(named.model, format_, options, examples), named=named)
        except MissingShapeError as error:
            value = next(in_order, None)
            value = examples.get(error.name, value) if isinstance(examples, Mapping) else value
            if value is None or error.name in options.get("shape", ()):
                raise
            options["shape"] = {**options.get("shape", {}), error.name: tuple(value.shape)}
            if not error.has_dtype:
                options["dtype"] = {error.name: value.dtype, **options.get("dtype", {})}


def source_of(mod: Module) -> Source:
    """The module with the file or the named model that it was loaded from, if that is still as it was."""
    if mod in _loaded:
        rest, written = _loaded[mod]
        if _written(source := Source(mod=mod, **rest)) == written:
            return source
    return Source(None, None, mod)


def _written(source: Source) -> int | None:
    return source.path.stat().st_mtime_ns if source.path and source.path.exists() else None


def detect_format(path: str | os.PathLike[str]) -> Format:
    """Nothing is downloaded or run to tell it."""
    if not isinstance(path, str | os.PathLike):
        raise _not_a_path(path)
    path = Path(path)
    if not os.path.lexists(path):
        for format_ in all_formats():
            if format_.unpack and format_.matches(path, b""):
                return format_
    head = read_head(path)
    for format_ in all_formats():
        if format_.matches(path, head):
            return format_
    raise InvalidModelError(f"{path} {what_it_is(path, head)}")


def _not_a_path(model: object) -> UsageError:
    return UsageError(f"expected the path of a model, got {type(model).__name__}; the importers take live objects")


def format_of(model: object) -> Format:
    """The format of a path or of a framework's own object."""
    if isinstance(model, str | os.PathLike):
        return detect_format(model)
    for format_ in all_formats():
        if format_.recognizes(model):
            return format_
    raise UsageError(f"expected a model's path, a framework's model or a Module, got {type(model).__name__}")


def share_source(mod: Module, twin: Module) -> None:
    """`twin` differs from `mod` only in its spans, and so has the same file."""
    if mod in _loaded:
        _loaded[twin] = _loaded[mod]
