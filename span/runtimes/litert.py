"""A TFLite file on LiteRT."""

import os
from collections.abc import Mapping
from typing import Any

from span.boundary.format import Source
from span.boundary.recording import Recording, Session
from span.errors import NotRunnableError
from span.ir.values import Value
from span.runtimes import settings
from span.runtimes.hosted import Hosted
from span.runtimes.model_file import ModelFile
from span.runtimes.profiles.litert import Row, placed, rows_in
from span.runtimes.profiles.placement import Graph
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
    named = str(delegate).lower()
    library = None if named in ("xnnpack", "none") else os.fspath(delegate)
    if library is None:
        settings.refuse_unknown("litert", others, _OPTIONS)
    resolver = "AUTO" if named == "xnnpack" else "BUILTIN_WITHOUT_DEFAULT_DELEGATES"
    is_reference = settings.choice("kernels", kernels, ["optimized", "reference"]) == "reference"
    if timed and (named != "xnnpack" or is_reference):
        raise NotRunnableError("LiteRT is profiled here with XNNPACK alone; give its benchmark's log as recorded")
    file = ModelFile(source)
    options = {
        "signature": file.signature,
        "resolver": "BUILTIN_REF" if is_reference else resolver,
        "threads": settings.count("threads", threads),
        "library": os.path.abspath(library) if library and os.path.exists(library) else library,
        "library_options": settings.texts(others, "true", "false"),
    }
    hosted = Hosted("litert", "litert_profiler" if timed else "litert", source, file, options, timeout)
    return _timed(hosted, Graph(source)) if timed else hosted.run


def _timed(hosted: Hosted, graph: Graph) -> Session:
    earlier: dict[tuple[object, ...], Row] = {}

    def since_last_run(row: Row) -> Row:
        """The profiler's table holds the sums of all runs so far."""
        before, earlier[row[:3]] = earlier.get(row[:3], row._replace(seconds=0.0, calls=0)), row
        return row._replace(seconds=max(row.seconds - before.seconds, 0.0), calls=row.calls - before.calls)

    def run(inputs: Mapping[str, Value]) -> Recording:
        outputs = hosted.outputs(feeds := hosted.feeds(inputs))
        rows = map(since_last_run, rows_in(hosted.child.call("summary", feeds)))
        return hosted.recording(outputs, placed(list(rows), graph))

    return run
