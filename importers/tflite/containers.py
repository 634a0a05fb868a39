"""Where a model's bytes come from."""

import os
from pathlib import Path
from typing import Any

from importers.common.flatbuffer import Bytes
from span.errors import InvalidModelError, UsageError
from span.support.files import read_bytes

IDENTIFIER = b"TFL3"


def contents_of(model: Any, mapped: bool) -> Bytes:
    if isinstance(model, str | os.PathLike):
        source = Bytes(read_bytes(model, mapped=mapped), Path(model).name)
    elif type(model).__name__ == "Model" and hasattr(model, "_tab"):
        # Any generated reader of the schema will do. It says what the bytes are, so they need no identifier.
        return Bytes(_unchanging(model._tab.Bytes), "the model")
    else:
        source = Bytes(_unchanging(model), "the model")
    if source.view[4:8] != IDENTIFIER:
        raise InvalidModelError(f"{source.title} is not a TFLite model; span.load opens any format")
    return source


def _unchanging(data: Any) -> memoryview:
    """Only `bytes` cannot change under the module, so any other buffer is copied."""
    try:
        return memoryview(data if isinstance(data, bytes) else memoryview(data).tobytes())
    except TypeError:
        raise UsageError(f"expected a tflite.Model, bytes or a path, got {type(data).__name__}") from None
