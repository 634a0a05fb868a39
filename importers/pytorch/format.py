"""PyTorch's entry in the table of formats."""

from pathlib import Path
from typing import Any

from importers.pytorch.file_kinds import file_kind
from span.errors import UsageError
from span.formats import Format
from span.module import Module


def _load(path: Path, **options: Any) -> Module:
    from importers.pytorch.importer import from_pytorch

    if "outputs" in options:
        raise UsageError("a PyTorch model's outputs are what forward returns; take a part of it with span.extract")
    return from_pytorch(path, **options)[0]


FORMAT = Format("pytorch", lambda path, head: file_kind(path, head) is not None, _load)
