"""TFLite files, for `span.load`."""

from pathlib import Path
from typing import Any

from importers.tflite.containers import IDENTIFIER
from span.formats import Format
from span.module import Module


def _load(path: Path, *, shape: Any = None, dtype: Any = None, **options: Any) -> Module:
    from importers.tflite.importer import from_tflite

    return from_tflite(path, shape, dtype, **options)[0]


FORMAT = Format("tflite", lambda path, head: head[4:8] == IDENTIFIER, _load)
