"""An ONNX file on onnxruntime."""

import functools
import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from span.boundary.format import Source
from span.boundary.recording import KernelTime, Recording, Session
from span.errors import NotRunnableError
from span.ir.values import Value
from span.runtimes import settings
from span.runtimes.engines.onnxruntime import LEVELS
from span.runtimes.hosted import ANOTHER_MODEL, Hosted
from span.runtimes.model_file import ModelFile
from span.runtimes.onnxruntime_profile import Profiler, flops_by_node, runs_in
from span.support.extras import require_installed
from span.support.files import read_head

PLAINER = (
    # Without it, products of uint8 and int8 saturate on an x86 processor that lacks VNNI.
    {"session.x64quantprecision": "1"},
    {"optimization": "extended"},
    {"optimization": "basic"},
    {"optimization": "none"},
)

_ORT_IDENTIFIER = b"ORTM"
_OPTIONS = "optimization, threads, disable, timeout, arithmetic, session.* entries, and a named provider's own"


def start(
    source: Source,
    *,
    timed: bool,
    provider: str = "cpu",
    optimization: str = "all",
    threads: int | None = None,
    disable: Any = "",
    timeout: float = settings.DEFAULT_TIMEOUT,
    **others: Any,
) -> Session:
    """Of the `others`, a key with a dot is an entry of the session's configuration, and the rest are the provider's."""
    require_installed("onnxruntime", "Running a model on onnxruntime")
    if source.options.get("opset"):
        raise NotRunnableError(ANOTHER_MODEL)
    provider_options = {key: text for key, text in settings.texts(others, "True", "False").items() if "." not in key}
    if provider.lower().startswith("cpu"):
        settings.refuse_unknown("onnxruntime", provider_options, _OPTIONS)
    file = ModelFile(source)
    is_ort = read_head(file.path)[4:8] == _ORT_IDENTIFIER
    # It would go by the ending of the file's name.
    config = {"session.load_model_format": "ORT" if is_ort else "ONNX"}
    options = {
        "provider": provider,
        "provider_options": provider_options,
        "level": settings.choice("optimization", optimization, LEVELS),
        "threads": settings.count("threads", threads) or 0,
        "disabled": disable.replace(",", " ").split() if isinstance(disable, str) else list(disable),
        "config": config | {key: text for key, text in settings.texts(others).items() if "." in key},
    }
    return _Session(Hosted("onnxruntime", "onnxruntime", source, file, options, timeout), source, is_ort, timed)


class _Session:
    def __init__(self, hosted: Hosted, source: Source, is_ort: bool, timed: bool) -> None:
        self._hosted, self._source, self._is_ort, self._timed = hosted, source, is_ort, timed
        self._timed_inputs: Mapping[str, Value] | None = None
        self._timed_runs: list[list[KernelTime]] = []

    def __call__(self, inputs: Mapping[str, Value]) -> Recording:
        feeds = self._hosted.feeds(inputs)
        outputs = self._hosted.outputs(feeds)
        for name, value in outputs.items():
            if isinstance(value, list) and value and isinstance(value[0], dict):
                outputs[name] = _unzipped(value, self._graph, name)
        if not self._timed:
            return self._hosted.recording(outputs)
        # Each profile takes a new session, so one serves several calls.
        if inputs is not self._timed_inputs or not self._timed_runs:
            self._timed_inputs, self._timed_runs = inputs, list(self._profiled(feeds))
        return self._hosted.recording(outputs, self._timed_runs.pop())

    def _profiled(self, feeds: Mapping[int, Value]) -> Iterator[list[KernelTime]]:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            # The nodes of a .ort file are its kernels already.
            profiler = Profiler(Path(folder), fusing=not self._is_ort)
            _, *runs = runs_in(self._hosted.child.call("profile", feeds, profiler.settings))
            fused = {} if self._is_ort else profiler.fused(self._graph, flops_by_node(self._source.mod))
        for kernels in runs:
            yield [kernel._replace(nodes=fused.get(str(kernel.nodes[0]), kernel.nodes)) for kernel in kernels]

    @functools.cached_property
    def _graph(self) -> Any:
        import onnx

        if not self._is_ort:
            return onnx.load(self._hosted.file.path, "protobuf", load_external_data=False).graph
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            self._hosted.child.call("save_as_onnx", copy := os.path.join(folder, "model.onnx"))
            return onnx.load(copy).graph


def _unzipped(rows: Any, graph: Any, name: str) -> Value:
    """A ZipMap's dictionaries as the matrix that the import has. They come sorted, so its labels give the order."""
    producers = {output: node for node in graph.node for output in node.output}
    node = producers[name]
    while node.op_type == "Identity" and node.input[0] in producers:
        node = producers[node.input[0]]
    labels = [
        label for attribute in node.attribute for label in (*attribute.ints, *map(bytes.decode, attribute.strings))
    ]
    if node.op_type != "ZipMap" or len(set(labels)) < len(labels):
        raise NotRunnableError(f"the output {name!r} holds dictionaries that cannot be put back in order")
    return np.array([[row[label] for label in labels] for row in rows], np.float32).reshape(-1, len(labels))
