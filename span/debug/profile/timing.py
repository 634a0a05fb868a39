"""Getting the timed runs of a model, and saying which expressions each of their kernels served."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from span.analysis.nodes import results_by_node
from span.backends.targets import get_target
from span.boundary.recording import KernelTime, Session
from span.errors import UsageError
from span.formats import source_of
from span.ir.expr import Expr
from span.ir.spans import Origin
from span.ir.values import Value
from span.module import Module
from span.runtimes.failures import reported
from span.runtimes.profiles.timings import Timings
from span.runtimes.table import On, runtime_name, start_session


class Timed(NamedTuple):
    """One kernel, `start` seconds into the run. It has no `expr` if no source node is known for it.

    `fused` are the other nodes that it computed.
    """

    kernel: str
    expr: Expr | None
    start: float
    seconds: float
    fused: Sequence[Expr] = ()


def timing_session(mod: Module, target: str, device: str, on: On | None, options: Mapping[str, Any]) -> Session:
    if on is not None:
        return reported(runtime_name(on), lambda: start_session(on, source_of(mod), options, timed=True))
    timer = get_target(target, device).timer
    if timer is None:
        raise UsageError(f"the {target} target cannot time its kernels; use numpy, torch or onnxruntime")
    return timer(mod, device)


def measured(
    mod: Module, runner: str, session: Session, inputs: Mapping[str, Value], runs: int
) -> tuple[Timings, list[list[Timed]]]:
    """`runs` runs, which follow one to warm up."""
    key = session(inputs).key
    kept = [(recording.kernels, recording.notes) for recording in (session(inputs) for _ in range(runs))]
    timings = Timings(runner, [kernels for kernels, _ in kept], kept[-1][1])
    return timings, attributed(mod, timings.runs, key)


def attributed(
    mod: Module, runs: Sequence[Sequence[KernelTime]], key: Callable[[Origin], str] = lambda origin: origin.node
) -> list[list[Timed]]:
    """A fused kernel's time goes to the first of its nodes that the module has."""
    named = {key(node): expr for node, expr in results_by_node(mod).items() if isinstance(node, Origin)}

    def timed(kernel: KernelTime) -> Timed:
        exprs = list(filter(None, (named.get(node) if isinstance(node, str) else node for node in kernel.nodes)))
        return Timed(kernel.name, exprs[0] if exprs else None, kernel.start, kernel.seconds, exprs[1:])

    return [list(map(timed, kernels)) for kernels in runs]
