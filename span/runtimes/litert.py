"""A TFLite file on LiteRT."""

import os
from typing import Any

from span.boundary.format import Source
from span.boundary.recording import Session
from span.errors import NotRunnableError
from span.runtimes import settings
from span.runtimes.hosted import Hosted
from span.runtimes.model_file import ModelFile
from span.support.extras import require_installed

PLAINER = ({"delegate": "none"}, {"delegate": "none", "kernels": "reference"})

_OPTIONS = "delegate, kernels, threads, timeout, arithmetic, and the options of a delegate's library"


def start(
    source: Source,
    *,
    timed: bool,
    delegate: Any = "xnnpack",
    kernels: str = "optimized",
    threads: int | None = None,
    timeout: float = settings.DEFAULT_TIMEOUT,
    **others: Any,
) -> Session:
    """`delegate` is "xnnpack", "none" or a shared library, whose options are the `others`."""
    require_installed("ai_edge_litert", "Running a model on LiteRT")
    if timed:
        raise NotRunnableError("LiteRT does not give its kernels' times to Python")
    named = str(delegate).lower()
    library = None if named in ("xnnpack", "none") else os.fspath(delegate)
    if library is None:
        settings.refuse_unknown("litert", others, _OPTIONS)
    resolver = "AUTO" if named == "xnnpack" else "BUILTIN_WITHOUT_DEFAULT_DELEGATES"
    is_reference = settings.choice("kernels", kernels, ["optimized", "reference"]) == "reference"
    file = ModelFile(source)
    options = {
        "signature": file.signature,
        "resolver": "BUILTIN_REF" if is_reference else resolver,
        "threads": settings.count("threads", threads),
        "library": os.path.abspath(library) if library and os.path.exists(library) else library,
        "library_options": settings.texts(others, "true", "false"),
    }
    return Hosted("litert", "litert", source, file, options, timeout).run
