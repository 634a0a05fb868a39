"""An ONNX file on onnxruntime, with the options that a default session has."""

import functools
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from span.boundary.format import Source
from span.boundary.recording import KernelTime, Recording, Session
from span.errors import NotRunnableError
from span.ir.dtypes import as_dtype
from span.ir.values import Value
from span.runtimes.onnxruntime_profile import Profiler, flops_by_node
from span.support.extras import require
from span.support.files import read_head

FATAL_ONLY = 4

_ORT_IDENTIFIER = b"ORTM"
_DTYPE_NAMES = {"float": "float32", "double": "float64"}


def start(source: Source, *, timed: bool) -> Session:
    runtime = require("onnxruntime", "Running a model on onnxruntime")
    runner = f"onnxruntime {runtime.__version__}"
    model = source.model
    given = os.fspath(model) if source.path else model.SerializeToString() if hasattr(model, "graph") else bytes(model)
    is_ort = (read_head(Path(given)) if isinstance(given, str) else given)[4:8] == _ORT_IDENTIFIER

    def opened(**settings: Any) -> Any:
        options = runtime.SessionOptions()
        options.log_severity_level = FATAL_ONLY
        # It would go by the ending of the file's name.
        options.add_session_config_entry("session.load_model_format", "ORT" if is_ort else "ONNX")
        for name, value in settings.items():
            setattr(options, name, value)
        return runtime.InferenceSession(given, options, providers=["CPUExecutionProvider"], enable_fallback=False)

    session = opened()
    names = [output.name for output in session.get_outputs() if output.name in source.mod.outputs]
    if not names or source.options.get("opset"):
        raise NotRunnableError("the options make it another model than the one in the file")

    @functools.cache
    def graph() -> Any:
        import onnx

        if not is_ort:
            return (onnx.load(given, load_external_data=False) if source.path else onnx.load_from_string(given)).graph
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            opened(optimized_model_filepath=(copy := os.path.join(folder, "model.onnx")))
            return onnx.load(copy).graph

    def run(inputs: Mapping[str, Value]) -> Recording:
        feeds = _feeds(session, inputs, source.options)
        outputs = dict(zip(names, _outputs(session, names, feeds), strict=True))
        for name in (output.name for output in session.get_outputs() if output.type.startswith("seq(map(")):
            if name in outputs:
                outputs[name] = _unzipped(outputs[name], graph(), name)
        return Recording(runner, outputs, kernels=timings(feeds) if timed else ())

    def timings(feeds: Mapping[str, Value]) -> list[KernelTime]:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            # The nodes of a .ort file are its kernels already.
            profiler = Profiler(Path(folder), fusing=not is_ort)
            kernels = profiler.timed(opened(**profiler.settings), feeds)
            return kernels if is_ort else profiler.attributed(kernels, graph(), flops_by_node(source.mod))

    return run


def _feeds(session: Any, inputs: Mapping[str, Value], options: Mapping[str, Any]) -> dict[str, Value]:
    feeds = {}
    constants = options.get("constants", {})
    for declared in (*session.get_inputs(), *session.get_overridable_initializers()):
        if declared.name in constants:
            dtype = declared.type.removeprefix("tensor(").removesuffix(")")
            fixed = np.asarray(constants[declared.name], as_dtype(_DTYPE_NAMES.get(dtype, dtype)))
            spread = fixed.size == 1 and all(isinstance(dim, int) for dim in declared.shape)
            feeds[declared.name] = np.full(declared.shape, fixed.item(), fixed.dtype) if spread else fixed
        elif declared.name in inputs:
            feeds[declared.name] = value = inputs[declared.name]
            sizes = zip(declared.shape, getattr(value, "shape", ()), strict=False)
            resized = any(isinstance(dim, int) and dim != size for dim, size in sizes)
            if resized or declared.name in options.get("dtype", ()):
                raise NotRunnableError(f"the options change the input {declared.name!r} from what the file declares")
    return feeds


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


def _outputs(session: Any, names: list[str], feeds: Mapping[str, Value]) -> list[Value]:
    """Its Python interface takes and gives only NumPy's own dtypes."""
    types = {value.type for value in (*session.get_inputs(), *session.get_outputs())}
    if foreign := [type_ for type_ in types if any(part in type_ for part in ("bfloat", "float8", "int4", "float4"))]:
        raise NotRunnableError(f"onnxruntime cannot be given, or asked for, a {min(foreign)} from Python")
    return list(session.run(names, dict(feeds)))
