"""Keeps a command from writing over a model, or over anything that it reads."""

import mmap
import os
import re
from collections.abc import Iterator
from pathlib import Path

import click

from span.boundary.functions import script_of
from span.errors import InvalidModelError, UsageError
from span.formats import detect_format
from span.support.quoting import printable

# The type of an option that names where a model goes. That may replace an earlier model, which a report may not.
MODEL_PATH = click.Path(path_type=Path)

_WRITING = {"-o", "--html", "--junit"}
# These take a file in their text, perhaps after a name and =.
_READING = {"--input", "--constant", "--plugin"}
# No model or data set is made of these.
_REPORT_ENDINGS = (".html", ".xml")
_OWN_ENDINGS = (*_REPORT_ENDINGS, ".json", ".npy", ".npz", ".onnx", ".span", ".txt")


def check_destinations(ctx: click.Context) -> None:
    """Refuse, before any work is done, each option of the command that would write where it must not."""
    written: dict[str, str] = {}
    for param in ctx.command.params:
        if (flags := _WRITING.intersection(param.opts)) and (value := ctx.params.get(param.name or "")):
            flag, path = flags.pop(), Path(value)
            if not (param.type is MODEL_PATH and _stays_the_same_kind(path, ctx)):
                check_destination(path, is_model=param.type is MODEL_PATH)
            other = written.setdefault(os.path.realpath(path), flag)
            if other != flag and (os.path.isfile(path) or not os.path.exists(path)):
                raise UsageError(f"{other} and {flag} both name {printable(str(path))}; give each a file of its own")


def check_destination(path: Path, *, is_model: bool = False) -> None:
    """For a file that the running command is about to write."""
    if not os.path.exists(path):
        return
    shown = printable(str(path))
    for source in _sources(click.get_current_context()):
        if os.path.samefile(path, source) and (os.path.isfile(path) or os.path.isdir(path)):
            raise UsageError(f"{shown} is read by this command, and would be lost; write to another name")
        if os.path.isfile(path) and _is_part_of(path.resolve(), source.resolve()):
            raise UsageError(f"{shown} is a part of {printable(str(source))}, and would be lost; write to another name")
    if not is_model and os.path.isfile(path) and _format_name(path):
        raise UsageError(f"{shown} is a model, and this report would replace it; write to another name")


def _stays_the_same_kind(path: Path, ctx: click.Context) -> bool:
    """A whole model may be rewritten in place, in the format that it already has."""
    kind = path.suffix.lower().removeprefix(".")
    is_rewritten = kind in ("span", "onnx") and ctx.params.get("format_") in (None, kind)
    if (original := ctx.params.get("original")) and path.exists() and original.exists() and path.samefile(original):
        return False
    return is_rewritten and os.path.isfile(path) and _format_name(path) == kind


def _sources(ctx: click.Context) -> Iterator[Path]:
    for param in ctx.command.params:
        value = ctx.params.get(param.name or "")
        if not value or _WRITING.intersection(param.opts) or "--source-root" in param.opts:
            continue
        texts = [str(each) for each in (value if isinstance(value, tuple) else [value])]
        if _READING.intersection(param.opts):
            texts += [text.partition("=")[2].strip().strip("\"'") for text in texts]
        elif not isinstance(param.type, click.Path):
            continue
        paths = (Path(text) for text in map(os.path.expanduser, texts))
        yield from filter(os.path.exists, (script_of(path) or path for path in paths))


def _is_part_of(path: Path, source: Path) -> bool:
    """A file in a folder that is read, or one beside a model that holds its weights."""
    if source.is_dir():
        return path.is_relative_to(source) and path.suffix.lower() not in _REPORT_ENDINGS
    if path.suffix.lower() in _OWN_ENDINGS or not source.is_file() or not path.is_relative_to(source.parent):
        return False
    # A checkpoint's files share a stem, and an ONNX file names those of its external data.
    if path.name.startswith((f"{source.stem}.data", f"{source.stem}.index", f"{source.stem}.meta")):
        return True
    if not source.stat().st_size:
        return False
    name = re.escape(os.fsencode(path.relative_to(source.parent)))
    with source.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return re.search(rb"location\x12.{1,2}(\./)?" + name, content, re.DOTALL) is not None


def _format_name(path: Path) -> str | None:
    try:
        return detect_format(path).name
    except InvalidModelError:
        return None
