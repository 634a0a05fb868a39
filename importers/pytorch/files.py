"""Opening a PyTorch file: the program in it, or why it holds none."""

import warnings
from pathlib import Path
from typing import Any

from importers.common.options import ImportOptions
from importers.pytorch.export.archive import NeedsPickle, read_archive
from importers.pytorch.file_kinds import BEFORE_MOBILE, MOBILE_NAMESPACES, file_kind
from span.errors import InvalidModelError
from span.support.extras import require
from span.support.file_kinds import what_it_is
from span.support.files import read_head

HOW_TO_EXPORT = """\
  program = torch.export.export(model.eval(), (example_input,))
  torch.export.save(program, "model.pt2")"""
_NO_GRAPH: dict[str | None, str] = {
    "pickle": "is a state_dict or a pickled module from torch.save, and holds no graph. "
    f"Build the model, load this file into it, and export it:\n{HOW_TO_EXPORT}",
    "package": "is a torch.package archive, which holds Python code and no graph. "
    f"Load the model with torch.package.PackageImporter, and export it:\n{HOW_TO_EXPORT}",
    "damaged": "is a PyTorch archive that was cut off or damaged; download or save it again",
}


def open_model(path: Path, options: ImportOptions) -> Any:
    """A `Program` read from a .pt2 file, or what torch loads where only torch can."""
    kind = file_kind(path, head := read_head(path))
    if kind is None:
        raise InvalidModelError(f"{path} {what_it_is(path, head, 'a PyTorch')}")
    if kind in _NO_GRAPH:
        raise InvalidModelError(f"{path} {_NO_GRAPH[kind]}")
    if kind in ("script", "mobile"):
        torch = require("torch", "Reading a TorchScript file")
        return _load_with(lambda file: torch.jit.load(file, map_location="cpu"), path, is_mobile=kind == "mobile")
    try:
        return read_archive(path, mapped=options.mmap)
    except NeedsPickle as reason:
        if not options.trust:
            raise InvalidModelError(
                f"opening {path} would run Python from it, because {reason}. To allow that, pass trust=True or --trust"
            ) from None
    return _load_with(require("torch", "Reading this .pt2 file").export.load, path)


def _load_with(load: Any, path: Path, *, is_mobile: bool = False) -> Any:
    try:
        with warnings.catch_warnings(), path.open("rb") as file:
            warnings.simplefilter("ignore")
            return load(file)
    except Exception as error:  # torch reports a file that it cannot read with errors of every class
        cause = " ".join(str(error).strip().split("\n")[:2])
        if is_mobile or any(word in str(error) for word in MOBILE_NAMESPACES):
            raise InvalidModelError(
                f"{path} is TorchScript that was prepared for PyTorch Mobile, and this torch cannot load it. "
                f"{BEFORE_MOBILE}. torch says: {cause}"
            ) from error
        hint = " Import the library that registers this operator first." if "Unknown builtin op" in cause else ""
        raise InvalidModelError(f"torch cannot load {path}: {cause}{hint}") from error
