"""Writing a module to the file that `-o` names."""

from pathlib import Path

import span
from span.errors import UsageError
from span.support.files import atomic_write


def write_module(mod: span.Module, path: Path) -> None:
    """As a .span file, as ONNX or as text, by the ending of `path`."""
    ending = path.suffix.lower()
    if ending == ".span":
        span.save(mod, path)
    elif ending == ".onnx":
        from span.backends.onnx_export.export import write_onnx

        write_onnx(mod, path)
    elif ending == ".txt":
        with atomic_write(path) as file:
            file.write(f"{mod}\n".encode())
    else:
        raise UsageError(f"cannot tell what to write from the name {path.name!r}; end it in .span, .onnx or .txt")
