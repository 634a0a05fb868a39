"""Telling PyTorch's files by their content, with no torch and without running any pickle."""

import re
import zipfile
from pathlib import Path
from typing import Any, Literal

from span.errors import UsageError
from span.formats import Format
from span.module import Module

FileKind = Literal["exported", "script", "pickle", "damaged"]

# torch.save from before 1.6 starts by pickling this magic number.
_LEGACY_PICKLE = b"\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"
_FIRST_ENTRY = re.compile(rb"PK\x03\x04.{26}[^/]{1,255}/(data\.pkl|data/|models/|archive_format|version)", re.DOTALL)


def file_kind(path: Path, head: bytes) -> FileKind | None:
    if not head.startswith(b"PK\x03\x04"):
        return "pickle" if head.startswith(b"\x80") and _LEGACY_PICKLE in head[:32] else None
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.partition("/")[2] or name for name in archive.namelist()}
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
        return "damaged" if _FIRST_ENTRY.match(head) else None
    if names & {"archive_format", "serialized_exported_program.json"}:
        return "exported"
    return "script" if "constants.pkl" in names else "pickle" if "data.pkl" in names else None


def _load(path: Path, **options: Any) -> Module:
    from importers.pytorch.importer import from_pytorch

    if "outputs" in options:
        raise UsageError("a PyTorch model's outputs are what forward returns; take a part of it with span.extract")
    return from_pytorch(path, **options)[0]


FORMAT = Format("pytorch", lambda path, head: file_kind(path, head) is not None, _load)
