"""Timing each kernel of a module's export on onnxruntime."""

import tempfile
from collections.abc import Mapping
from pathlib import Path

from span.analysis.costs import estimated_cost
from span.backends.onnx_export.model import ExportedModel
from span.backends.onnxruntime.session import Session, open_session
from span.boundary.recording import Recording
from span.errors import SpanError
from span.ir.values import Value
from span.runtimes.onnxruntime_profile import Profiler


def timed_run(model: ExportedModel, feeds: Mapping[str, Value]) -> Recording:
    """With onnxruntime's optimisations, or else without them and with a note that says why."""
    try:
        return _recorded(model, feeds, [], optimize=True)
    except SpanError:
        raise
    except Exception as error:  # onnxruntime's errors share no base class
        # This names the expression if the model itself is at fault, rather than a rewrite or the saving.
        Session(model).run(feeds)
        note = f"these are the times of an unoptimised session, as the optimised one failed: {error}"
    return _recorded(model, feeds, [" ".join(note.split())], optimize=False)


def _recorded(model: ExportedModel, feeds: Mapping[str, Value], notes: list[str], *, optimize: bool) -> Recording:
    flops = {name: estimated_cost(expr).flops for name, expr in model.exprs.items()}
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        profiler = Profiler(Path(folder), fusing=optimize)
        kernels = profiler.timed(open_session(model, optimize=optimize, **profiler.settings), feeds)
        kernels = profiler.attributed(kernels, model.proto().graph, flops)
    named = [one._replace(nodes=[model.exprs[x] for x in map(str, one.nodes) if x in model.exprs]) for one in kernels]
    return Recording("onnxruntime", {}, (), named, notes=notes)
