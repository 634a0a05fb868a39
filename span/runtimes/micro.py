"""A TFLite file on TFLite Micro."""

from span.boundary.format import Source
from span.boundary.recording import Session
from span.errors import NotRunnableError
from span.runtimes import settings
from span.runtimes.hosted import Hosted
from span.runtimes.model_file import ModelFile
from span.support.extras import require_installed


def start(
    source: Source, *, timed: bool, arena: int | None = None, timeout: float = settings.DEFAULT_TIMEOUT
) -> Session:
    require_installed("tflite_micro", "Running a model on TFLite Micro")
    if timed:
        raise NotRunnableError("TFLite Micro does not give its kernels' times to Python")
    options = {"arena": settings.count("arena", arena)}
    return Hosted("tflite-micro", "micro", source, ModelFile(source), options, timeout).run
