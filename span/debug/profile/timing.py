"""Getting a timed recording, and saying which expression each of its kernels served."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from span.analysis.nodes import results_by_node
from span.backends.targets import get_target
from span.boundary.recording import Recording, Session
from span.errors import UsageError
from span.formats import source_of
from span.ir.expr import Expr
from span.ir.spans import Origin
from span.ir.values import Value
from span.module import Module
from span.runtimes.failures import reported
from span.runtimes.table import On, runtime_name, start_session


class Timed(NamedTuple):
    """One kernel, `start` seconds into the run. It has no `expr` if the runtime added it for its own reasons."""

    kernel: str
    expr: Expr | None
    start: float
    seconds: float


def timing_session(mod: Module, target: str, device: str, on: On | None, options: Mapping[str, Any]) -> Session:
    if on is not None:
        if (target, device) != ("numpy", "cpu"):
            raise UsageError("a target runs the module and a runtime runs its file, so give only one of the two")
        return reported(runtime_name(on), lambda: start_session(on, source_of(mod), options, timed=True))
    if options:
        raise UsageError("on_options are a runtime's, so they need on= or --on")
    timer = get_target(target, device).timer
    if timer is None:
        raise UsageError(f"the {target} target cannot time its kernels; use numpy, torch or onnxruntime")
    return timer(mod, device)


def fastest(session: Session, inputs: Mapping[str, Value], runs: int) -> Recording:
    """The fastest of `runs` runs, which follow one to warm up."""
    session(inputs)
    return min((session(inputs) for _ in range(runs)), key=lambda run: sum(kernel.seconds for kernel in run.kernels))


def attributed(mod: Module, recording: Recording) -> list[Timed]:
    """A fused kernel's time goes to the first of its nodes that the module has."""
    named = {recording.key(node): expr for node, expr in results_by_node(mod).items() if isinstance(node, Origin)}
    kernels = []
    for kernel in recording.kernels:
        exprs = (named.get(node) if isinstance(node, str) else node for node in kernel.nodes)
        kernels.append(Timed(kernel.name, next(filter(None, exprs), None), kernel.start, kernel.seconds))
    return kernels
