"""Telling PyTorch's files by their content, with no torch and without running any pickle."""

import re
import zipfile
from pathlib import Path
from typing import Literal

FileKind = Literal["exported", "script", "mobile", "package", "pickle", "damaged"]

# optimize_for_mobile packs weights into objects and operators of these libraries.
MOBILE_NAMESPACES = ("prepacked::", "classes.xnnpack", "classes.metal", "classes.vulkan")
BEFORE_MOBILE = "Give the model from before optimize_for_mobile, saved with torch.jit.save or torch.export.save"

# torch.save from before 1.6 starts by pickling this magic number.
_LEGACY_PICKLE = b"\x8a\x0al\xfc\x9cF\xf9 j\xa8P\x19"
_FIRST_ENTRY = re.compile(rb"PK\x03\x04.{26}[^/]{1,255}/(data\.pkl|data/|models/|archive_format|version)", re.DOTALL)
# The first of these entries that an archive has tells its kind.
_KIND_BY_ENTRY: dict[str, FileKind] = {
    "archive_format": "exported",
    "serialized_exported_program.json": "exported",
    "bytecode.pkl": "mobile",
    "constants.pkl": "script",
    ".data/extern_modules": "package",
    "data.pkl": "pickle",
}


def file_kind(path: Path, head: bytes) -> FileKind | None:
    if not head.startswith(b"PK\x03\x04"):
        return "pickle" if head.startswith(b"\x80") and _LEGACY_PICKLE in head[:32] else None
    try:
        with zipfile.ZipFile(path) as archive:
            names = {name.partition("/")[2] or name for name in archive.namelist()}
    except (zipfile.BadZipFile, OSError, ValueError, NotImplementedError):
        return "damaged" if _FIRST_ENTRY.match(head) else None
    return next((kind for entry, kind in _KIND_BY_ENTRY.items() if entry in names), None)
