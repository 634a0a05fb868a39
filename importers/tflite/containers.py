"""Where a model's bytes come from."""

import os
from pathlib import Path
from typing import Any

from importers.common.flatbuffer import Bytes
from span.errors import InvalidModelError, UsageError
from span.support.bundles import TFLITE_IDENTIFIER, choose_member, is_archive
from span.support.files import read_bytes
from span.support.quoting import printable


def open_model(model: Any, signature: str | None, *, mapped: bool) -> tuple[Bytes, str | None]:
    """The model's bytes, and what is left of `signature` once it has picked a bundle's member."""
    if isinstance(model, str | os.PathLike):
        data, title = read_bytes(model, mapped=mapped), Path(model).name
    elif type(model).__name__ == "Model" and hasattr(model, "_tab"):
        # Any generated reader of the schema will do. It says what the bytes are, so they need no identifier.
        return Bytes(_unchanging(model._tab.Bytes), "the model"), signature
    else:
        data, title = _unchanging(model), "the model"
    if is_archive(data):
        member = choose_member(data, title, signature)
        return Bytes(member.data, f"{printable(member.name)} in {title}"), member.signature
    if data[4:8] != TFLITE_IDENTIFIER:
        raise InvalidModelError(f"{title} is not a TFLite model; span.load opens any format")
    return Bytes(data, title), signature


def _unchanging(data: Any) -> memoryview:
    """Only `bytes` cannot change under the module, so any other buffer is copied."""
    try:
        return memoryview(data if isinstance(data, bytes) else memoryview(data).tobytes())
    except TypeError:
        raise UsageError(f"expected a tflite.Model, bytes or a path, got {type(data).__name__}") from None
