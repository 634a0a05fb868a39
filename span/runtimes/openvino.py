"""An ONNX or a TFLite file on OpenVINO."""

from collections.abc import Mapping
from typing import Any

from span.boundary.format import Source
from span.boundary.recording import Recording, Session
from span.errors import NotRunnableError
from span.ir.values import Value
from span.runtimes import settings
from span.runtimes.hosted import ANOTHER_MODEL, Hosted
from span.runtimes.model_file import ModelFile
from span.runtimes.profiles.openvino import placed
from span.runtimes.profiles.placement import Graph
from span.support.extras import require_installed

PLAINER = (
    {"INFERENCE_PRECISION_HINT": "f32"},
    {"DYNAMIC_QUANTIZATION_GROUP_SIZE": "0"},
    {"SNIPPETS_MODE": "DISABLE"},
    {"LP_TRANSFORMS_MODE": "NO"},
)


def start(
    source: Source,
    *,
    timed: bool,
    device: str = "CPU",
    threads: int | None = None,
    timeout: float = settings.DEFAULT_TIMEOUT,
    **properties: Any,
) -> Session:
    require_installed("openvino", "Running a model on OpenVINO")
    if source.options.get("opset"):
        raise NotRunnableError(ANOTHER_MODEL)
    given = {"INFERENCE_NUM_THREADS": settings.count("threads", threads), "PERF_COUNT": timed or None, **properties}
    texts = settings.texts({key.upper(): value for key, value in given.items() if value is not None}, "YES", "NO")
    options = {"device": device.upper(), "properties": texts}
    hosted = Hosted("openvino", "openvino", source, ModelFile(source), options, timeout)
    if not timed:
        return hosted.run
    graph = Graph(source)

    def run(inputs: Mapping[str, Value]) -> Recording:
        outputs = hosted.outputs(hosted.feeds(inputs))
        return hosted.recording(outputs, placed(hosted.child.call("kernels"), graph))

    return run
