"""The table of model formats, and `load`. It is the only file of `span` that names an importer."""

import os
import weakref
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from span.boundary.format import Format, Source
from span.errors import InvalidModelError, UsageError
from span.ir.dims import DimLike
from span.ir.dtypes import DTypeLike
from span.module import Module
from span.support.collector import collector_paused
from span.support.file_kinds import what_it_is
from span.support.files import read_head
from span.support.plugins import plugin_formats

# For each module that `load` returned: its file, when that was last written, its format and its options.
_loaded: weakref.WeakKeyDictionary[Module, tuple[Path, int, Format, Mapping[str, Any]]] = weakref.WeakKeyDictionary()


def all_formats() -> Iterator[Format]:
    """Those with a magic number come before those told by their structure. None of them imports its framework yet."""
    from importers.tflite.format import FORMAT as TFLITE
    from span.storage.format import FORMAT as SPAN

    yield from (SPAN, TFLITE)

    # Loading these takes as long as importing a TFLite file does, so it waits until they are needed.
    from importers.onnx.format import FORMAT as ONNX
    from importers.pytorch.format import FORMAT as PYTORCH
    from importers.tensorflow.format import FORMAT as TENSORFLOW

    yield from (PYTORCH, ONNX, TENSORFLOW)
    yield from plugin_formats()


def load(
    path: str | os.PathLike[str],
    *,
    shape: Mapping[str, Sequence[DimLike]] | None = None,
    dtype: Mapping[str, DTypeLike] | None = None,
    outputs: Sequence[str] | None = None,
    **options: Any,
) -> Module:
    """Import a model file or folder of any format, which is told by its content.

    `options` are the importers' keywords.
    """
    format_ = detect_format(path)
    options |= {name: value for name, value in {"shape": shape, "dtype": dtype, "outputs": outputs}.items() if value}
    with collector_paused():
        mod = format_.load(Path(path), **options)
    _loaded[mod] = Path(path).absolute(), os.stat(path).st_mtime_ns, format_, options
    return mod


def source_of(mod: Module) -> Source:
    """The module with the file that it was loaded from, if that is still as it was."""
    if mod in _loaded:
        path, written, format_, options = _loaded[mod]
        if path.exists() and path.stat().st_mtime_ns == written:
            return Source(path, format_, mod, options)
    return Source(None, None, mod)


def detect_format(path: str | os.PathLike[str]) -> Format:
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"expected the path of a model, got {type(path).__name__}; the importers take live objects")
    path = Path(path)
    head = read_head(path)
    for format_ in all_formats():
        if format_.matches(path, head):
            return format_
    raise InvalidModelError(f"{path} {what_it_is(path, head)}")


def format_of(model: object) -> Format:
    """The format of a path or of a framework's own object."""
    if isinstance(model, str | os.PathLike):
        return detect_format(model)
    for format_ in all_formats():
        if format_.recognizes(model):
            return format_
    raise UsageError(f"expected a model's path, a framework's model or a Module, got {type(model).__name__}")
