"""The table of model formats, and `load`. Telling a file's format imports no framework."""

import importlib
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from span.errors import InvalidModelError, UsageError
from span.ir.dims import DimLike
from span.ir.dtypes import DTypeLike
from span.module import Module
from span.support.collector import collector_paused
from span.support.file_kinds import what_it_is
from span.support.plugins import plugin_formats

_HEAD_BYTES = 1 << 16

# Modules that hold a `FORMAT`. Formats with a magic number come before those told by their structure.
_BUILT_IN = (
    "span.storage.format",
    "importers.tflite.format",
    "importers.pytorch.format",
    "importers.onnx.format",
    "importers.tensorflow.format",
)


@dataclass(frozen=True)
class Format:
    """A kind of model file. A package adds one through the entry point group `span.importers`.

    `matches(path, head)` gets the file's first bytes, or none for a folder. `load(path, **options)`
    returns a Module; it is passed `shape`, `dtype` and `outputs` only where the caller gave them.
    """

    name: str
    matches: Callable[[Path, bytes], bool]
    load: Callable[..., Module]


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
    chosen = {name: value for name, value in {"shape": shape, "dtype": dtype, "outputs": outputs}.items() if value}
    with collector_paused():
        return format_.load(Path(path), **chosen, **options)


def detect_format(path: str | os.PathLike[str]) -> Format:
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"expected the path of a model, got {type(path).__name__}; the importers take live objects")
    path = Path(path)
    try:
        if path.is_dir():
            head = b""
        else:
            with path.open("rb") as file:
                head = file.read(_HEAD_BYTES)
    except OSError as error:
        raise InvalidModelError(f"cannot open {path}: {error.strerror}") from error
    for format_ in _formats():
        if format_.matches(path, head):
            return format_
    raise InvalidModelError(f"{path} {what_it_is(path, head)}")


def _formats() -> Iterator[Format]:
    yield from (importlib.import_module(module).FORMAT for module in _BUILT_IN)
    yield from plugin_formats()
