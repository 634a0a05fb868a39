"""What trtexec's `--exportProfile` and `--exportLayerInfo` write."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from span.boundary.recording import KernelTime
from span.errors import InputError
from span.runtimes.profiles.placement import Graph
from span.runtimes.profiles.timings import ProfileFile, Timings

_NAME = re.compile(r'("name"\s*:\s*")(.*?)("\s*,\s*"timeMs")')
_ONNX_LAYER = re.compile(r"\[ONNX Layer: (.*?)\](?=[\x1e\x1f\s\[]|$)")
_FOREIGN = re.compile(r"\{ForeignNode\[(.+?)(?:\.\.\.(.+))?\]\}")
_JOINS = re.compile(r" \+ | \|\| |PWN\(|, ")
_MYELIN_SUFFIX = re.compile(r"_myl\d+_\d+$")
_ITS_OWN = "Reformatting CopyNode"


def matches(text: str) -> bool:
    return re.match(r'\s*\[\s*\{\s*"count"\s*:', text) is not None


def is_layer_information(text: str) -> bool:
    return re.match(r'\s*\{\s*"Layers"\s*:', text) is not None


def read(file: ProfileFile, graph: Graph, information: ProfileFile | None = None) -> Timings:
    header, *layers = _parsed(file.text)
    metadata = _metadata(information) if information else {}
    if information and metadata.keys().isdisjoint(layer["name"] for layer in layers):
        raise InputError(f"{information.path.name} describes none of its layers, so it is of another engine")
    named = [list(_nodes(layer["name"], metadata.get(layer["name"], ""), graph)) for layer in layers]
    claimed = {name for names in named for name in names}
    kernels, start = [], 0.0
    for layer, names in zip(layers, named, strict=True):
        inside = [name for name in _foreign_nodes(layer["name"], graph) if name not in claimed]
        ranked = sorted(dict.fromkeys([*names, *inside]), key=lambda name: -graph.nodes[name].flops)
        kernels.append(KernelTime(layer["name"], ranked, float(layer["averageMs"]) / 1e3, start))
        start += kernels[-1].seconds
    return Timings("TensorRT", [kernels], list(_notes(header["count"], layers, any(metadata.values()))))


def _notes(count: object, layers: list[Any], has_metadata: bool) -> Iterator[str]:
    yield f"these are the means of {count} runs, and the file does not hold their spread"
    if not has_metadata and any("__myl" in layer["name"] for layer in layers):
        yield "for its __myl kernels, add the file of --exportLayerInfo, built with --profilingVerbosity=detailed"
    total = sum(layer["averageMs"] for layer in layers)
    gap = sum(abs(layer["averageMs"] - layer.get("medianMs", layer["averageMs"])) for layer in layers)
    if gap > total / 4 > 0:
        yield f"warning: noise swamps the times, as the layers' means are {gap / total:.0%} from their medians"


def _parsed(text: str) -> list[Any]:
    try:
        return list(json.loads(text, strict=False))
    except json.JSONDecodeError:
        # trtexec does not escape the layers' names.
        return list(json.loads(_NAME.sub(lambda x: x[1] + json.dumps(x[2])[1:-1] + x[3], text), strict=False))


def _metadata(file: ProfileFile) -> Mapping[str, str]:
    """Unless the engine was built with detailed verbosity, a layer is only its name."""
    try:
        layers = json.loads(file.text, strict=False)["Layers"]
    except json.JSONDecodeError as error:
        raise InputError(f"{file.path.name}, its layer information, is cut short or damaged: {error}") from error
    return dict((x, "") if isinstance(x, str) else (x["Name"], x.get("Metadata", "")) for x in layers)


def _nodes(layer: str, metadata: str, graph: Graph) -> Iterator[str]:
    if layer.startswith(_ITS_OWN):
        return
    plain = _MYELIN_SUFFIX.sub("", layer)
    parts = [plain] if graph.node_named(plain) else _JOINS.split(plain)
    spellings = [one for part in parts for one in (part, part.rstrip(")"), *part.split("+"))]
    yield from filter(None, map(graph.node_named, _ONNX_LAYER.findall(metadata) or spellings))


def _foreign_nodes(layer: str, graph: Graph) -> list[str]:
    """Such a layer names its first node and its last. The first may be a weight, which has no place in the order."""
    if layer.startswith(_ITS_OWN) or not (found := _FOREIGN.search(layer)):
        return []
    first, last = (
        [graph.node_named(part) for part in (end or found[1]).split(" + ") if graph.node_named(part) in graph.main]
        for end in found.groups()
    )
    if not last:
        return [name for name in first if name]
    start = graph.main.index(str(first[0])) if first else 0
    return graph.main[start : graph.main.index(str(last[-1])) + 1]
