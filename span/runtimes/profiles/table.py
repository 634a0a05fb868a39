"""The table of profile formats. A file is told by its content."""

import csv
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from span.boundary.format import Source
from span.errors import InputError, UsageError
from span.runtimes.profiles import litert, onnxruntime, trtexec, vela
from span.runtimes.profiles.placement import Graph
from span.runtimes.profiles.timings import ProfileFile, Timings
from span.support.quoting import printable

Paths: TypeAlias = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_READERS = {
    "onnxruntime's profile": (onnxruntime.matches, onnxruntime.read),
    "trtexec's profile": (trtexec.matches, trtexec.read),
    "Vela's per-layer CSV": (vela.matches, vela.read),
    "LiteRT's benchmark log or CSV": (litert.matches, litert.read),
}
_LARGEST = 1 << 30
# What a file of the right kind with the wrong content makes its reader raise.
_DAMAGE = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError, csv.Error)


def read_profile(recorded: Paths, source: Source) -> Timings:
    """One profile, which for trtexec may come with its layer information."""
    file, information = _sorted_out(list(map(_opened, _listed(recorded))))
    title = printable(file.path.name)
    kind = next((kind for kind, (matches, _) in _READERS.items() if matches(file.text)), None)
    if kind is None:
        raise InputError(f"{title} is none of these: {'; '.join(_READERS)}")
    read = _READERS[kind][1]
    if information and read is not trtexec.read:
        raise UsageError(f"layer information goes with trtexec's profile, and {title} is {kind}")
    graph = Graph(source)
    try:
        timings = trtexec.read(file, graph, information) if information else read(file, graph)
    except InputError as error:
        raise InputError(f"cannot read {title} as {kind}: {printable(error.message)}") from error
    except _DAMAGE as error:
        raise InputError(f"{title} starts like {kind}, but is cut short or damaged: {printable(str(error))}") from error
    return _checked(timings, title)


def _sorted_out(files: Sequence[ProfileFile]) -> tuple[ProfileFile, ProfileFile | None]:
    extras = [file for file in files if trtexec.is_layer_information(file.text)]
    if len(profiles := [file for file in files if file not in extras]) != 1 or extras[1:]:
        raise UsageError(
            "recorded is one profile, with at most one file of trtexec's layer information, which has no times itself"
        )
    return profiles[0], extras[0] if extras else None


def _checked(timings: Timings, title: str) -> Timings:
    kernels = [kernel for run in timings.runs for kernel in run]
    if not all(math.isfinite(kernel.seconds) and kernel.seconds >= 0 for kernel in kernels):
        raise InputError(f"{title} is damaged: it holds a time that is negative or not a number")
    if not any(kernel.nodes for kernel in kernels):
        advice = "".join(f" Or, {note}" for note in timings.notes if "--exportLayerInfo" in note)
        raise InputError(f"no kernel in {title} is a node of this model; is it the profile of another?{advice}")
    if 2 * sum(not kernel.nodes for kernel in kernels) > len(kernels):
        doubt = "most of its kernels fit no node, so check that it was recorded from this very file"
        return timings._replace(notes=[*timings.notes, doubt])
    return timings


def split_profiles(recorded: Sequence[Path]) -> list[list[Path]]:
    """The files of each profile. The first layer information goes with the first of trtexec's profiles, and so on."""
    files = list(map(_opened, recorded))
    extras = [file.path for file in files if trtexec.is_layer_information(file.text)]
    groups = [
        [file.path, *([extras.pop(0)] if extras and trtexec.matches(file.text) else [])]
        for file in files
        if not trtexec.is_layer_information(file.text)
    ]
    return [list(recorded)] if extras else groups


def _listed(recorded: Paths) -> list[Path]:
    paths = [recorded] if isinstance(recorded, str | os.PathLike) else recorded
    if not isinstance(paths, list | tuple) or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise UsageError(f"recorded is the path of a profile, or a list of paths, not {type(recorded).__name__}")
    return list(map(Path, paths))


def _opened(path: Path) -> ProfileFile:
    try:
        with path.open("rb") as file:
            content = file.read(min(path.stat().st_size or _LARGEST, _LARGEST) + 1)
    except OSError as error:
        raise InputError(f"cannot open {printable(str(path))}: {error.strerror}") from error
    if len(content) > _LARGEST:
        raise InputError(f"{printable(path.name)} is larger than 1 GiB; record fewer runs")
    # PowerShell writes a redirected log in UTF-16.
    return ProfileFile(path, content.decode("utf-16" if content[:2] == b"\xff\xfe" else "utf-8-sig", errors="replace"))
