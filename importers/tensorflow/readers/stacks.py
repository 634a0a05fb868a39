"""The user's lines, from a live graph or from recorded debug information.

TensorFlow records whole stacks, from the script's first line on. Every node of a traced function
starts with the same frames, those of the call that traced it, and the nodes that tracing itself adds
have no others. So what the stacks have in common is cut off. That also leaves nothing of a graph that
was frozen or loaded, all of whose nodes point at the call that did so.
"""

import functools
import itertools
import os
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from importers.common.stacks import without_forwarders
from importers.tensorflow.model import Proto, Stacks
from span.ir.spans import Frame, is_library_file
from span.support.files import read_bytes

_IMPORTER_FILE = os.path.join("tensorflow", "python", "framework", "importer.py")


def live_stacks(graph: Any, *, traced: bool) -> Callable[[str], Stacks]:
    """For a `tf.Graph`. One that was not `traced` from a function keeps its whole stacks."""

    @functools.cache
    def stacks(function: str) -> Stacks:
        if function:
            inner = _functions_under(graph).get(function)
            return _without_callers(_by_function(inner.graph_debug_info)[""]) if inner else {}
        whole = {op.name: _frames_of(op.traceback or ()) for op in graph.get_operations()}
        return _without_callers(whole) if traced else whole

    return stacks


def recorded_stacks(read: Callable[[], Proto]) -> Callable[[str], Stacks]:
    """For a GraphDebugInfo, which is read when it is first needed."""
    everything = functools.cache(lambda: _by_function(read()))
    return functools.cache(lambda function: _without_callers(everything()[function]))


def saved_stacks(path: Path) -> Callable[[str], Stacks]:
    """For a SavedModel's debug file. The model is whole without one, so a damaged one only costs the lines."""

    data = bytes(read_bytes(path, mapped=False)) if path.is_file() else b""

    def parse() -> Proto:
        from google.protobuf.message import DecodeError
        from tensorflow.core.framework.graph_debug_info_pb2 import GraphDebugInfo

        try:
            return GraphDebugInfo.FromString(data)
        except DecodeError as error:
            warnings.warn(f"{path} is damaged, so the model has no Python lines: {error}", stacklevel=2)
            return GraphDebugInfo()

    return recorded_stacks(parse)


def _functions_under(graph: Any) -> dict[str, Any]:
    found: dict[str, Any] = {}
    pending = list(graph._functions.values())
    while pending:
        function = pending.pop()
        name = function.name.decode() if isinstance(function.name, bytes) else function.name
        if name not in found and hasattr(function, "graph_debug_info"):
            found[name] = function
            pending += function.children
    return found


def _frames_of(traceback: Iterable[Any]) -> tuple[Frame, ...]:
    frames = [Frame(frame.filename, frame.lineno, frame.name) for frame in traceback]
    return () if any(frame.file.endswith(_IMPORTER_FILE) for frame in frames) else _in_user_code(frames)


def _by_function(info: Proto) -> dict[str, dict[str, tuple[Frame, ...]]]:
    """Keys are "node@function".

    Older releases wrote `traces` instead: a few frames each, with no telling where the model's own begin.
    """
    files = dict(enumerate(info.files))

    def stack(trace: Proto) -> tuple[Frame, ...]:
        records = [info.frames_by_id[key] for key in trace.frame_id]
        return _in_user_code(Frame(files.get(each.file_index, ""), each.line, each.func) for each in records)

    shared = {key: stack(trace) for key, trace in info.traces_by_id.items()}
    by_function: dict[str, dict[str, tuple[Frame, ...]]] = defaultdict(dict)
    for name, key in info.name_to_trace_id.items():
        node, _, function = name.partition("@")
        by_function[function][node] = shared.get(key, ())
    return by_function


def _in_user_code(frames: Iterable[Frame]) -> tuple[Frame, ...]:
    return without_forwarders(frame for frame in frames if frame.line > 0 and _is_user_file(frame.file))


def _is_user_file(file: str) -> bool:
    return bool(file) and not is_library_file(file) and "__autograph_generated_file" not in file


def _without_callers(stacks: Stacks) -> Stacks:
    levels = zip(*set(stacks.values()), strict=False)
    shared = sum(1 for _ in itertools.takewhile(lambda frames: len(set(frames)) == 1, levels))
    return {name: frames[shared:] for name, frames in stacks.items()}
