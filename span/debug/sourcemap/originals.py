"""`original=`: opening the model that another was converted from, and mapping that other to it."""

import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from span.analysis.nodes import all_origins
from span.analysis.quantization import Encoding
from span.boundary.format import Source
from span.data.generation import complete_inputs
from span.debug.pairing.inputs import comparable
from span.debug.sourcemap.mapping import NotAConversionError, source_map
from span.debug.sourcemap.report import SourceMap
from span.debug.sources import open_sources
from span.debug.titles import title_of
from span.errors import SpanError, UnsupportedOpError, UsageError
from span.formats import format_of, load, share_source, source_of
from span.ir.dtypes import FLOAT32, Array, convert, is_float
from span.ir.spans import Span
from span.ir.values import Value
from span.module import Module
from span.support.progress import progress

_LOG = logging.getLogger("span.sourcemap")

# The importers' options that the original takes too. Those for a live model are its alone, if the other is a file.
_FOR_LIVE_MODELS = frozenset({"capture", "example_inputs", "dynamic_shapes"})
_FOR_BOTH = frozenset({"trust", "custom_convert_map"})


def map_sources(model: Any, original: Any, **options: Any) -> SourceMap:
    """Find the nodes of `original` that each node of `model`, which was converted from it, computes or serves.

    Either is a path, a framework's object or a Module. A live `original` may come in a tuple with its example inputs.
    `options` are the importers' keywords for `model`.
    """
    (source,) = open_sources([model], own_options([model], original, options), None)
    return _Original(original, options).map(source)


def load_mapped(path: str | os.PathLike[str], original: Any, options: Mapping[str, Any]) -> Module:
    """`span.load` with an original, which also gives lines to the nodes that stop the import."""
    own = own_options([path], original, options)
    try:
        mod = load(path, **own)
    except UnsupportedOpError as error:
        try:
            lenient = mapped_module(load(path, **{**own, "unsupported": "opaque"}), original, options)
        except UnsupportedOpError:
            raise error from None  # The file does not declare their types, so nothing after them can be imported.
        raise _placed(error, lenient) from None
    return mapped_module(mod, original, options)


def _placed(error: UnsupportedOpError, mod: Module) -> UnsupportedOpError:
    by_name = {origin.node: origin for origin in all_origins(mod) if not origin.recovered}
    placed = {node: by_name.get(node.node, node) for node in error.nodes}
    lines = [
        f"  {Span(new.node, (new,)).describe()}"
        for old, new in placed.items()
        if new.frames != old.frames or new.scope != old.scope
    ]
    message = "\n".join([error.message, *(["In the original, they are:", *lines] if lines else [])])
    return UnsupportedOpError(
        message, list(placed.values()), {placed[node]: why for node, why in error.reasons.items()}
    )


def own_options(models: Sequence[Any], original: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    """`options` without those that only the original has a use for."""
    if original is None:
        return dict(options)
    spare = (_FOR_LIVE_MODELS | _FOR_BOTH).difference(*map(_options_of, models))
    return {name: value for name, value in options.items() if name not in spare}


def with_original(sources: Sequence[Source], original: Any, options: Mapping[str, Any] = {}) -> list[Source]:
    """Each source with the spans that `original` gives it. Of several, one must be a conversion of it, or itself."""
    if original is None:
        return list(sources)
    opener, mapped, strangers = _Original(original, options), [], []
    for source in sources:
        try:
            mapped.append(source if opener.is_itself(source) else replace(source, mod=_told(opener.map(source))))
        except NotAConversionError as error:
            mapped.append(source)
            strangers.append(error)
    if len(strangers) == len(sources):
        raise strangers[0]
    for stranger in strangers:
        _LOG.warning(stranger.message.partition("\n")[0])
    return mapped


def mapped_module(
    mod: Module, original: Any, options: Mapping[str, Any] = {}, params: Mapping[str, Array] = {}
) -> Module:
    """`with_original` for one module, of whose inputs some may be weights that are given in `params`."""
    if original is None:
        return mod
    opener, source = _Original(original, options), source_of(mod)
    return mod if opener.is_itself(source) else _told(opener.map(source, params))


def _told(found: SourceMap) -> Module:
    _LOG.log(logging.WARNING if found.unmapped else logging.INFO, "%s", found.summary)
    return found.mod


class _Original:
    def __init__(self, original: Any, options: Mapping[str, Any]) -> None:
        self._model, self._options = original, dict(options)
        if isinstance(original, tuple) and len(original) == 2 and not isinstance(original[0], Module):
            self._model, self._options["example_inputs"] = original
        self._opened: Source | None = None

    def is_itself(self, source: Source) -> bool:
        if source.path and isinstance(self._model, str | os.PathLike) and os.path.exists(self._model):
            return source.path.samefile(self._model)
        return self._model is source.mod or self._model is source.model

    def map(self, source: Source, params: Mapping[str, Array] = {}) -> SourceMap:
        """An original that does not state its inputs takes the model's, with the channels at either end."""
        failures = []
        for examples in _examples(source.mod, params):
            try:
                opened = self._opened or self._open(source.mod, examples)
                titles = title_of(source.name) or "the model", title_of(opened.name) or "the original"
                with progress(f"mapping {titles[0]} to {titles[1]}"):
                    found = source_map(source.mod, opened.mod, titles, params)
            except UsageError as error:
                failures.append(error)
                if self._opened:
                    break
            else:
                share_source(source.mod, found.mod)
                return found
        raise next((error for error in failures if isinstance(error, NotAConversionError)), failures[0])

    def _open(self, mod: Module, examples: list[Value]) -> Source:
        """It is kept for the next model, unless the examples shaped it."""
        try:
            given = {**self._options, "unsupported": "opaque"}
            taken = (_FOR_LIVE_MODELS | _FOR_BOTH | {"unsupported"}) & _options_of(self._model)
            options = {name: given[name] for name in taken & given.keys()}
            # A model that is given by name makes its own examples, to fit the other's inputs.
            is_named = isinstance(self._model, str | os.PathLike) and format_of(self._model).unpack
            _, opened = open_sources([mod, self._model], options, None if is_named else examples)
        except SpanError as error:
            raise UsageError(f"the original cannot be imported: {error.message}", error.span) from error
        if is_named or opened.options.keys().isdisjoint({"shape", "example_inputs"} - self._options.keys()):
            self._opened = opened
        return opened


def _options_of(model: Any) -> frozenset[str]:
    return frozenset(() if isinstance(model, Module | tuple) else format_of(model).options or ())


def _examples(mod: Module, params: Mapping[str, Array]) -> Iterator[list[Value]]:
    """Real numbers for the module's inputs: as they are, then with their last axis second, then with that one last."""
    mod = comparable(mod, mod)
    made = complete_inputs(mod, {name: params[name] for name in params.keys() & mod.inputs.keys()})
    values = [_real(mod, name, value) for name, value in made.items() if name not in params]
    yield values
    movable = [isinstance(x, np.ndarray) and x.ndim > 2 and x.dtype.kind == "f" for x in values]
    for axes in ((-1, 1), (1, -1)) if any(movable) else ():
        yield [np.moveaxis(x, *axes).copy() if moves else x for x, moves in zip(values, movable, strict=True)]


def _real(mod: Module, name: str, value: Value) -> Value:
    if name in mod.quantization:
        return Encoding.declared(mod.quantization[name], value.dtype).real(value)
    is_narrow = isinstance(value, np.ndarray) and is_float(value.dtype) and value.dtype.itemsize < FLOAT32.itemsize
    return convert(value, FLOAT32) if is_narrow else value
