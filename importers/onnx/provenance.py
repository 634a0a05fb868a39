"""What exporters leave in a node about where it came from: its module and its Python stack."""

import functools
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from importers.common.stacks import inside_model, parse_traceback
from importers.onnx.model import Model
from importers.onnx.value_types import text
from span.backends.onnx_export.metadata import read_origins, read_provenance
from span.ir.spans import Frame, Origin, Span

_NAME_SCOPES = "pkg.torch.onnx.name_scopes"
_STACK_TRACE = "pkg.torch.onnx.stack_trace"
_QUOTED = re.compile(r"'([^']*)'|\"([^\"]*)\"")
_TRACED_FRAME = re.compile(r"^(.+)\((\d{1,9})\): (\S+)$", re.MULTILINE)
_TENSORFLOW_PRODUCERS = ("tf2onnx", "keras2onnx")


def origins(proto: Any, name: str, op_type: str, model: Model, next_id: Callable[[], int]) -> list[Origin | Span]:
    """The node's own origin, then those that Modelspan's export recorded in it."""
    entries = proto.metadata_props
    metadata = _as_dict(entries) if entries else {}
    earlier, is_result = read_provenance(metadata)
    if earlier:
        own = Origin("onnx", name, op_type, id=next_id())
        earlier = [replace(origin, id=next_id()) for origin in earlier]
        return [own, *earlier] if is_result else [own, Span(earlier[0].node, earlier, is_result=False)]
    if _NAME_SCOPES in metadata:
        scope = _exported_scope(metadata[_NAME_SCOPES])
    else:
        scope = _scope_in_name(name, model) if "/" in name else ""
    if _STACK_TRACE in metadata:
        frames = _exported_frames(metadata[_STACK_TRACE])
    else:
        frames = _traced_frames(text(proto.doc_string)) if proto.doc_string else ()
    return [Origin("onnx", name, op_type, scope, frames, next_id())]


def recovered_origins(proto: Any) -> list[Origin]:
    """The nodes that an input or a weight stood for when Modelspan exported it."""
    entries = getattr(proto, "metadata_props", None)
    return read_origins(_as_dict(entries)) if entries else []


def _as_dict(entries: Any) -> dict[str, str]:
    return {entry.key: text(entry.value) for entry in entries}


def _exported_scope(name_scopes: str) -> str:
    """torch's dynamo exporter lists the path of each enclosing module, and then the node."""
    paths = [single or double for single, double in _QUOTED.findall(name_scopes)]
    return str(paths[-2]) if len(paths) > 1 else ""


@functools.lru_cache(maxsize=1024)
def _exported_frames(stack_trace: str) -> tuple[Frame, ...]:
    return tuple(parse_traceback(stack_trace))


def _scope_in_name(name: str, model: Model) -> str:
    if name.startswith("/"):
        return _traced_scope(name[1:].rpartition("/")[0])
    if model.proto.producer_name in _TENSORFLOW_PRODUCERS:
        return name.partition(";")[0].rpartition("/")[0].replace("/", ".")
    return ""


@functools.lru_cache(maxsize=1024)
def _traced_scope(path: str) -> str:
    """torch's legacy exporter repeats a container's name in its items: `layer1/layer1.0/conv1`."""
    modules: list[str] = []
    for module in path.split("/"):
        if modules and re.fullmatch(rf"{re.escape(modules[-1])}(\.\d+)+", module):
            modules.pop()
        modules.append(module)
    return ".".join(modules)


@functools.lru_cache(maxsize=1024)
def _traced_frames(doc_string: str) -> tuple[Frame, ...]:
    """With `verbose=True`, the legacy exporter keeps the whole stack, innermost first."""
    frames = [Frame(file, int(line), function) for file, line, function in _TRACED_FRAME.findall(doc_string)]
    return inside_model(frames[::-1], lambda frame: frame.basename == "_trace.py")
