"""Spans as ONNX `metadata_props`. This is a saved format: every later release must read it.

The entry `modelspan.span` holds one JSON object, complete in itself, so that it survives tools that
move or drop other nodes:

    {"name": source name, "part": true, "origins": [origin, ...], "absorbed": [origin, ...]}
    origin: {"framework": ..., "node": ..., "op_type": ..., "scope": ..., "frames": [[file, line, function], ...]}

A frame whose columns are known ends with them: its start, and its end or null.

`part` says that the node does not yield the result of its first origin. The first release did not write it,
and there a part is told by a name that is not its origin's.

An empty field is left out, and a reader skips fields that it does not know. A change that older
readers would misread takes a new key. The entry `modelspan.source` is for people, and is never read.
"""

import json
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeAlias, get_args

from span.errors import UsageError
from span.ir.spans import Frame, Origin, Span, is_library_file

SPAN_KEY = "modelspan.span"
SUMMARY_KEY = "modelspan.source"
# Also part of the format: a sequence's unset slot holds an empty tensor of this shape, which no element has.
UNSET_SHAPE = (0,) * 9

Paths: TypeAlias = Literal["relative", "absolute", "none"]

_TEXT_FIELDS = ("framework", "node", "op_type", "scope")
_ABSOLUTE = re.compile(r"/|[A-Za-z]:/|~|\.\./")
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/(.+)")


def read_origins(metadata: Mapping[str, str]) -> list[Origin]:
    """The origins that an export recorded, absorbed ones last. Whatever is damaged is left out."""
    return read_provenance(metadata)[0]


def read_provenance(metadata: Mapping[str, str]) -> tuple[list[Origin], bool]:
    """As `read_origins`, and whether the node yields the result of the first of them."""
    if SPAN_KEY not in metadata:
        return [], False
    try:
        record = json.loads(metadata[SPAN_KEY])
    except (ValueError, RecursionError):
        return [], False
    entries = [*_list_at(record, "origins"), *_list_at(record, "absorbed")]
    origins = [origin for origin in map(_read_origin, entries) if origin is not None]
    if not origins:
        return [], False
    return origins, not record.get("part", record.get("name", "") != origins[0].node)


def _list_at(record: object, key: str) -> list[Any]:
    value = record.get(key) if isinstance(record, dict) else None
    return value if isinstance(value, list) else []


def _read_origin(entry: object) -> Origin | None:
    if not isinstance(entry, dict) or "node" not in entry:
        return None
    framework, node, op_type, scope = texts = [entry.get(field, "") for field in _TEXT_FIELDS]
    if not all(isinstance(text, str) for text in texts):
        return None
    stack = _list_at(entry, "frames")
    # With one frame missing, its caller would pass for the location.
    whole = all(isinstance(frame, list) and list(map(type, frame[:3])) == [str, int, str] for frame in stack)
    frames = tuple(map(_read_frame, stack)) if whole else ()
    return Origin(framework, node, op_type, scope, frames, recovered=True)


def _read_frame(entry: list[Any]) -> Frame:
    match entry[3:5]:
        case [int(start), int() | None as end] if start >= 0 and (end is None or end >= start):
            return Frame(*entry[:3], columns=(start, end))
    return Frame(*entry[:3])


class SpanWriter:
    """Makes the metadata entries for spans, with file names as `paths` asks."""

    def __init__(self, paths: Paths) -> None:
        if paths not in get_args(Paths):
            raise UsageError(f'paths is "relative", "absolute" or "none", not {paths!r}')
        self._paths = paths
        self._files: dict[str, str | None] = {}
        self._origins: dict[Origin, Origin] = {}

    def entries(self, span: Span, absorbed: Iterable[Span] = (), *, helper: bool = False) -> dict[str, str]:
        """A `helper` is a node that only helps to compute the value of the span's expression."""
        own = dict.fromkeys(span.origins)
        others = dict.fromkeys(origin for other in absorbed for origin in other.origins if origin not in own)
        saved = Span(span.source_name, map(self._saved, own))
        record = {
            "name": span.source_name,
            "part": helper or not span.is_result,
            "origins": _records(saved.origins),
            "absorbed": _records(list(map(self._saved, others))),
        }
        return {SUMMARY_KEY: saved.describe(), SPAN_KEY: json.dumps(_without_empty(record), separators=(",", ":"))}

    def _saved(self, origin: Origin) -> Origin:
        if self._paths == "absolute" or not origin.frames:
            return origin
        if origin not in self._origins:
            stack = () if self._paths == "none" else origin.frames
            frames = [frame._replace(file=file) for frame in stack if (file := self._short_name(frame.file))]
            self._origins[origin] = Origin(
                origin.framework, origin.node, origin.op_type, origin.scope, tuple(frames), origin.id
            )
        return self._origins[origin]

    def _short_name(self, file: str) -> str | None:
        """None for a library's file whose short name would pass for the model's own code."""
        if file not in self._files:
            short = relative_name(file)
            self._files[file] = None if is_library_file(file) and not is_library_file(short) else short
        return self._files[file]


def _records(origins: Sequence[Origin]) -> list[dict[str, Any]]:
    return [_record(origin) for origin in origins]


def _record(origin: Origin) -> dict[str, Any]:
    texts = {field: getattr(origin, field) for field in _TEXT_FIELDS}
    frames = [[*frame, *(frame.columns or ())] for frame in origin.frames]
    return _without_empty({**texts, "frames": frames}) | {"node": origin.node}


def _without_empty(record: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in record.items() if value}


def relative_name(file: str) -> str:
    """A path from the current folder; for a file outside it, its path within its package, or its base name."""
    name = file.replace("\\", "/")
    if installed := _INSTALLED.fullmatch(name):
        return installed[1]
    if not _ABSOLUTE.match(name):
        return name
    path, here = Path(os.path.normpath(name)), Path.cwd()
    # From the root folder, a relative path would give the whole absolute one away.
    if here.parent != here and path.is_relative_to(here):
        return path.relative_to(here).as_posix()
    top = path.parent
    while top != top.parent and os.path.isfile(top / "__init__.py"):
        top = top.parent
    return path.relative_to(top).as_posix()
