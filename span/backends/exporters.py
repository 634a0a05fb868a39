"""The table of exporters: the kinds of file that a module can be written as."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from span.errors import UsageError
from span.module import Module
from span.support.files import atomic_write
from span.support.tables import Table


@dataclass(frozen=True)
class Exporter:
    """`write(mod, path, **options)` may return a line for the user. `endings` are those of its files' names."""

    write: Callable[..., str | None]
    endings: Sequence[str] = ()

    def takes(self, option: str) -> bool:
        return option in list(inspect.signature(self.write).parameters)[2:]


def _write_onnx(mod: Module, path: Path, *, opset: int | None = None, paths: Any = "relative") -> None:
    from span.backends.onnx_export.export import write_onnx

    write_onnx(mod, path, opset, paths)


def _write_span(mod: Module, path: Path) -> None:
    from span.storage.writer import save

    save(mod, path)


def _write_c(mod: Module, folder: Path, *, name: str = "model", line_directives: bool = False) -> str:
    from span.backends.c.export import to_c

    return str(to_c(mod, folder, name=name, line_directives=line_directives))


def _write_text(mod: Module, path: Path) -> None:
    with atomic_write(path) as file:
        file.write(f"{mod}\n".encode())


EXPORTERS = Table(
    "export format",
    lambda: {
        "onnx": Exporter(_write_onnx, [".onnx"]),
        "span": Exporter(_write_span, [".span"]),
        "text": Exporter(_write_text, [".txt"]),
        "c": Exporter(_write_c),
    },
)


def register_exporter(name: str, write: Callable[..., str | None], *, endings: Sequence[str] = ()) -> None:
    """Add a kind of file for `span export --format NAME`, and for any `-o` whose name has one of the `endings`.

    `write(mod, path)` writes it.
    """
    EXPORTERS.add(name, Exporter(write, [endings] if isinstance(endings, str) else list(endings)))


def choose_exporter(path: Path, name: str | None = None, options: Mapping[str, Any] = {}) -> Exporter:
    """The exporter of that name, or else the one for the ending of `path`. It must take all the `options`."""
    exporter = EXPORTERS[name] if name else _by_ending(path)
    for option in options:
        if not exporter.takes(option):
            takers = " and ".join(name for name, other in EXPORTERS.known().items() if other.takes(option))
            raise UsageError(f"--{option.replace('_', '-')} is for the {takers} format only")
    return exporter


def write_module(mod: Module, path: Path) -> None:
    """In the format that the ending of `path` stands for."""
    _by_ending(path).write(mod, path)


def _by_ending(path: Path) -> Exporter:
    for entries in (EXPORTERS.known, EXPORTERS.everything):
        by_ending = {ending: exporter for exporter in entries().values() for ending in exporter.endings}
        if path.suffix.lower() in by_ending:
            return by_ending[path.suffix.lower()]
    *others, last = by_ending
    advice = f"end it in {', '.join(others)} or {last}, or use `span export --format`"
    raise UsageError(f"cannot tell what to write from the name {path.name!r}; {advice}")
