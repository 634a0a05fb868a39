"""Reading tensor dumps. Nothing in them is unpickled or run."""

import base64
import binascii
import io
import json
import os
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from span.data.files import read_array, read_file
from span.errors import InputError, UsageError
from span.ir.dtypes import Array
from span.support.quoting import printable

Recorded: TypeAlias = str | os.PathLike[str] | Mapping[str, Any] | Sequence[str | os.PathLike[str]]
Tensors: TypeAlias = dict[str, Array]

_KINDS = "a .npz file, a folder of .npy files or Polygraphy's JSON"


class Dump(NamedTuple):
    """Tensors by the dump's own names, for each sample."""

    title: str
    samples: list[Tensors]
    notes: list[str]


def read_dump(recorded: Recorded) -> Dump:
    """Several paths are parts of one dump, as Polygraphy's inputs and outputs are."""
    if isinstance(recorded, Mapping):
        return Dump("the recording", [{str(name): np.asarray(value) for name, value in recorded.items()}], [])
    parts = list(map(_read, _paths(recorded)))
    if len({len(part.samples) for part in parts}) > 1:
        raise InputError("the recorded files hold different numbers of samples")
    samples = [dict(ChainMap(*same)) for same in zip(*(part.samples for part in parts), strict=True)]
    return Dump(" and ".join(part.title for part in parts), samples, [note for part in parts for note in part.notes])


def _paths(recorded: Recorded) -> list[Path]:
    paths = [recorded] if isinstance(recorded, str | os.PathLike) else recorded
    if not isinstance(paths, list | tuple) or not paths or not all(isinstance(x, str | os.PathLike) for x in paths):
        raise UsageError(f"recorded is a dict of arrays, or the path of {_KINDS}")
    return list(map(Path, paths))


def _read(path: Path) -> Dump:
    title = printable(path.absolute().name)
    try:
        if path.is_dir():
            files = sorted(file for file in path.rglob("*.npy") if not file.name.startswith("._"))
            if not files:
                raise InputError(f"{title} holds no .npy files")
            return Dump(title, [{_stem(file, path): _array_in(file) for file in files}], [])
        with path.open("rb") as file:
            head = file.read(64).lstrip()
        if head.startswith((b"{", b"[")):
            return _polygraphy(title, path.read_bytes())
    except OSError as error:
        raise InputError(f"cannot open {printable(str(path))}: {error.strerror}") from error
    if not head.startswith((b"PK", b"\x93NUMPY")):
        raise InputError(f"{title} is not {_KINDS}" + (", and pickles are never read" if head[:1] == b"\x80" else ""))
    contents = read_file(path)
    return Dump(title, [contents if isinstance(contents, dict) else {path.stem: np.asarray(contents)}], [])


def _stem(file: Path, folder: Path) -> str:
    """A slash in a tensor's name makes a folder."""
    return file.relative_to(folder).as_posix().removesuffix(".npy")


def _array_in(file: Path) -> Array:
    if not isinstance(contents := read_file(file), np.ndarray):
        raise InputError(f"{printable(str(file))} is not one array")
    return contents


def _polygraphy(title: str, content: bytes) -> Dump:
    """`--save-outputs` writes the iterations of each runner, and `--save-inputs` a list of dicts."""
    try:
        saved = json.loads(content)
    except (RecursionError, ValueError) as error:
        raise InputError(f"{title} is cut short, or is not JSON: {error}") from error
    try:
        notes = []
        if isinstance(saved, dict) and saved.get("polygraphy_class") == "RunResults":
            *others, (runner, iterations) = saved["lst"]
            notes = [f"{title} holds several runners' results; the last, {printable(runner)}, was read"] * bool(others)
            saved = [iteration["outputs"] for iteration in iterations]
        samples = [dict(_decoded(title, tensors)) for tensors in saved]
    except (AttributeError, KeyError, TypeError, ValueError, binascii.Error) as error:
        raise InputError(
            f"{title} is JSON, but not what Polygraphy's --save-outputs or --save-inputs writes"
        ) from error
    if not any(samples):
        raise InputError(f"{title} holds no tensors")
    return Dump(title, samples, notes)


def _decoded(title: str, tensors: Mapping[str, Any]) -> Iterator[tuple[str, Array]]:
    for name, saved in tensors.items():
        if "tensor" in (values := saved.get("values", saved)):
            raise InputError(
                f"{title} holds {name!r} as a pickled torch tensor, which is never read; save NumPy arrays"
            )
        try:
            yield name, read_array(io.BytesIO(base64.b64decode(values["array"], validate=True)))
        except InputError as error:
            raise InputError(f"cannot read {name!r} in {title}: {error.message}") from error
