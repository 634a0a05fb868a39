"""What a report calls its models."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from span.support.quoting import printable


class Named(Protocol):
    @property
    def name(self) -> Path | None: ...


def titles_of(sources: Sequence[Named]) -> tuple[str, str]:
    """Two files go by their names, with as many of their folders as tell them apart."""
    paths = [source.name for source in sources]
    depths = range(1, 1 + max(len(_parts(path)) for path in paths if path)) if all(paths) else ()
    depth = next((depth for depth in depths if title_of(paths[0], depth) != title_of(paths[1], depth)), 1)
    return title_of(paths[0], depth) or "the first model", title_of(paths[1], depth) or "the second model"


def title_of(path: Path | None, depth: int = 1) -> str:
    return printable("/".join(_parts(path)[-depth:])) if path else ""


def _parts(path: Path) -> tuple[str, ...]:
    return Path(os.path.abspath(path)).parts[1:]
