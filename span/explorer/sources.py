"""The source files that a page names and embeds."""

import functools
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from span.backends.onnx_export.metadata import relative_name
from span.ir.spans import Frame, is_library_file

_LARGEST_EMBEDDED = 1 << 21
_TAB = 4


@dataclass
class SourceFiles:
    """Numbers the files of a model's frames. A model can name any path, so only .py files under `root` are read."""

    root: Path | None

    def __post_init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._lines = functools.cache(self._read)

    def frame(self, frame: Frame) -> list[Any]:
        """Its file, line and function, and the columns of its expression as the page shows that line."""
        place = [self._numbers.setdefault(frame.file, len(self._numbers)), frame.line, frame.function]
        lines = self._lines(frame.file) if frame.columns else None
        line = lines[frame.line - 1] if lines and 0 < frame.line <= len(lines) else ""
        return [*place, *(len(line[:end].expandtabs(_TAB)) for end in frame.characters(line) or ())]

    def as_json(self) -> list[dict[str, Any]]:
        return [
            {
                "name": relative_name(file),
                "library": is_library_file(file),
                "lines": (lines := self._lines(file)) and [line.expandtabs(_TAB) for line in lines],
            }
            for file in self._numbers
        ]

    def _read(self, file: str) -> list[str] | None:
        if self.root is None or is_library_file(file):
            return None
        try:
            root = Path(os.path.realpath(self.root))
            path = Path(os.path.realpath(root / file))
            allowed = file.endswith(".py") and path.suffix == ".py" and path.is_relative_to(root)
            if not allowed or not path.is_file() or path.stat().st_size > _LARGEST_EMBEDDED:
                return None
            text = path.read_bytes().decode("utf-8-sig", errors="replace")
        except (OSError, ValueError):
            return None
        # Not splitlines: Python's own line numbers pass over form feeds and other separators.
        return re.split(r"\r\n|\r|\n", text.rstrip("\r\n"))
