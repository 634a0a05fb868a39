"""Timing each kernel of a run, and saying which expression it served."""

import json
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from span.analysis.costs import estimated_cost
from span.backends.executor import create_executor
from span.backends.targets import get_target
from span.debug.calls import arguments_of
from span.debug.nodes import before_fusion, fixed_exprs
from span.errors import UsageError
from span.ir.expr import Call, Expr
from span.ir.values import Value
from span.module import Module
from span.support.extras import require

_TIMED = ("numpy", "torch", "onnxruntime")
_KERNEL_SUFFIX = "_kernel_time"
# Their time is that of the kernels inside them.
_CONTROL_FLOW = frozenset({"If", "Loop", "Scan", "SequenceMap"})


class Timed(NamedTuple):
    """One kernel, `start` seconds into the run. It has no `expr` if the runtime added it for its own reasons."""

    kernel: str
    expr: Expr | None
    start: float
    seconds: float


def timed_run(mod: Module, inputs: Mapping[str, Value], target: str, device: str, runs: int) -> list[Timed]:
    """The kernels of the fastest of `runs` runs, which follow one to warm up."""
    get_target(target, device)
    if target not in _TIMED:
        raise UsageError(f"the {target} target cannot time its kernels; use one of {', '.join(_TIMED)}")
    if target == "onnxruntime":
        timings = _on_onnxruntime(mod, inputs, runs + 1)
    else:
        timings = _observed(mod, inputs, target, device, runs + 1)
    return min(timings[1:], key=lambda run: sum(timed.seconds for timed in run))


def _observed(mod: Module, inputs: Mapping[str, Value], target: str, device: str, runs: int) -> list[list[Timed]]:
    seen: list[tuple[Expr, float, float]] = []

    def observe(expr: Expr, operands: Sequence[Value], value: Value, seconds: float) -> None:
        seen.append((expr, time.perf_counter() - seconds, seconds))

    function = create_executor("vm", mod, device, target, observer=observe).evaluate()
    timings = []
    for _ in range(runs):
        seen.clear()
        function.reset()
        started = time.perf_counter()
        function.outputs_for((), inputs)
        # Only under an observer is work on the weights repeated for each call.
        fixed = fixed_exprs(expr for expr, _, _ in seen)
        kernels = [entry for entry in seen if isinstance(entry[0], Call) and entry[0] not in fixed]
        timings.append([Timed(expr.label, expr, start - started, seconds) for expr, start, seconds in kernels])
    return timings


def _on_onnxruntime(mod: Module, inputs: Mapping[str, Value], runs: int) -> list[list[Timed]]:
    import onnx

    from span.backends.onnxruntime.session import Session, open_session
    from span.backends.onnxruntime.target import export_function, feeds_for

    require("onnxruntime", "Profiling on onnxruntime")
    model = export_function(mod.main)
    feeds = feeds_for(model, mod.main, arguments_of(mod, inputs))
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        optimized = Path(folder, "optimized.onnx")

        def recorded(**settings: Any) -> Any:
            session = open_session(model, enable_profiling=True, profile_file_prefix=f"{folder}/run", **settings)
            for _ in range(runs):
                session.run(None, feeds)
            return json.loads(Path(session.end_profiling()).read_text(encoding="utf-8", errors="replace"), strict=False)

        try:
            events = recorded(optimized_model_filepath=str(optimized))
            fused = _fused_kernels(
                model.proto().graph, onnx.load(optimized, load_external_data=False).graph, model.exprs
            )
        except Exception:
            # This names the expression if the model itself is at fault, rather than a rewrite or the saving.
            Session(model).run(feeds)
            events, fused = recorded(optimize=False), {}
    return list(_runs(events, {**model.exprs, **fused}))


def _runs(events: Sequence[Mapping[str, Any]], exprs: Mapping[str, Expr]) -> Iterator[list[Timed]]:
    """An event is written when it ends, so a run's own comes after those of its kernels."""
    kernels: list[Mapping[str, Any]] = []
    for event in events:
        if event["name"].endswith(_KERNEL_SUFFIX) and event["args"]["op_name"] not in _CONTROL_FLOW:
            kernels.append(event)
        elif event["name"] == "model_run":
            yield [
                Timed(
                    kernel["args"]["op_name"],
                    exprs.get(kernel["name"].removesuffix(_KERNEL_SUFFIX)),
                    (kernel["ts"] - event["ts"]) / 1e6,
                    kernel["dur"] / 1e6,
                )
                for kernel in kernels
            ]
            kernels = []


def _fused_kernels(written: Any, optimized: Any, exprs: Mapping[str, Expr]) -> dict[str, Expr]:
    """For each node of the optimised graph, the expression that does most of its work.

    A kernel ends at the written node whose result or name it took, and reaches back to where others end.
    """
    producers = {output: node for node in written.node for output in node.output}
    named = {node.name: node for node in written.node}
    ends = {}
    for kernel in optimized.node:
        stem = before_fusion(kernel.name)
        found = [*(producers.get(output) for output in kernel.output), named.get(stem), producers.get(stem)]
        if not kernel.op_type.startswith("Reorder") and (end := next(filter(None, found), None)) is not None:
            ends[kernel.name] = kernel.op_type, end
    taken = {end.name for _, end in ends.values()}
    served = {}
    for name, (op_type, end) in ends.items():
        covered = [end]
        for node in covered:
            earlier = {
                one.name: one for tensor in node.input if (one := producers.get(tensor)) and one.name not in taken
            }
            taken.update(earlier)
            covered += earlier.values()
        main = max(covered, key=lambda node: (node.op_type in op_type, estimated_cost(exprs[node.name]).flops))
        served[name] = exprs[(end if end.op_type == op_type else main).name]
    return served
