"""Time, arithmetic and memory by source node, module or line."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np

from span.analysis.costs import estimated_cost, observed_cost
from span.analysis.nodes import fixed_exprs, is_result, node_of, results_by_node
from span.data.generation import complete_inputs
from span.data.samples import fit_inputs
from span.debug.calls import run_whole_calls
from span.debug.profile.memory import memory_peak
from span.debug.profile.report import Profile, ProfileRow, deviation, slowest_first
from span.debug.profile.timing import Timed, attributed, measured, timing_session
from span.debug.sourcemap.originals import mapped_module
from span.decoding.prompts import Prompt
from span.decoding.samples import as_samples, last_sample
from span.errors import UsageError
from span.formats import load, source_of
from span.ir.dims import Dim, substitute
from span.ir.expr import Call, Constant, Control, Expr
from span.ir.spans import Span
from span.ir.types import TensorType
from span.ir.values import Value, as_value
from span.ir.visit import walk
from span.module import Module, require_module
from span.runtimes.profiles.table import Paths, read_profile
from span.runtimes.table import On, check_runtime, runtime_name


def profile(
    mod: Module | str | os.PathLike[str],
    inputs: Sequence[Any] | Mapping[str, Any] | None = None,
    target: str = "numpy",
    device: str = "cpu",
    *,
    runs: int = 3,
    seed: int = 0,
    on: On | None = None,
    on_options: Mapping[str, Any] | None = None,
    recorded: Paths | None = None,
    prompt: Prompt = None,
    steps: int | None = None,
    original: Any = None,
) -> Profile:
    """Time a module's kernels on `target`, or its own file's `on` a runtime, and add them up by source node.

    The times are those of the fastest of `runs` runs, after one to warm up. Or they are read from the profile that a
    run elsewhere `recorded`, and then the inputs only give the sizes for counting FLOPs and bytes.
    With a `prompt` or `steps`, the last step is the one that is timed.
    The rows have the modules and lines of `original`, if the model was converted from one.
    """
    check_runtime(on, on_options)
    on = None if on == "none" else on
    if ((target, device) != ("numpy", "cpu")) + (on is not None) + (recorded is not None) > 1:
        raise UsageError(
            "a target runs the module, a runtime runs its file, and a recorded profile ran already; give only one"
        )
    if type(runs) is not int or runs < 1:
        raise UsageError(f"runs is a count of at least 1, not {runs!r}")
    mod = load(mod) if isinstance(mod, str | os.PathLike) else mod
    require_module(mod)
    mod = mapped_module(mod, original)
    if prompt is not None or steps is not None:
        inputs = fit_inputs(mod, last_sample(*as_samples(mod, inputs, None, prompt, steps, None, seed))).values
    feeds = complete_inputs(mod, inputs, seed)
    if recorded is None:
        session = timing_session(mod, target, device, on, on_options or {})
        timings, timed = measured(mod, runtime_name(on or target), session, feeds, runs)
    else:
        timings = read_profile(recorded, source_of(mod))
        timed = attributed(mod, timings.runs)
    totals = [math.fsum(kernel.seconds for kernel in run) for run in timed]
    fastest = totals.index(min(totals))
    rows = _rows(mod, feeds, timed, fastest)
    spread = deviation(totals) if timings.spread is None else timings.spread
    return Profile(
        rows, totals[fastest], timings.runner, timed[fastest], timings.notes, memory_peak(mod, feeds), spread, mod
    )


def _rows(mod: Module, feeds: Mapping[str, Value], runs: Sequence[Sequence[Timed]], fastest: int) -> list[ProfileRow]:
    named = results_by_node(mod)
    times: dict[Hashable, list[float]] = defaultdict(lambda: [0.0] * len(runs))
    fused: dict[Hashable, dict[Hashable, Span]] = defaultdict(dict)
    for number, kernels in enumerate(runs):
        for kernel in kernels:
            if kernel.expr is not None:
                times[node := node_of(kernel.expr)][number] += kernel.seconds
                named.setdefault(node, kernel.expr)
                fused[node] |= {node_of(x): x.span for x in kernel.fused if x.span and node_of(x) != node}
    flops, activations = _work(mod, feeds)
    weights = _parameter_bytes(mod)

    def row(node: Hashable, expr: Expr) -> ProfileRow:
        figures = times[node][fastest], flops[node], weights[node], activations[node]
        return ProfileRow(_name(expr), expr.span, *figures, expr, list(fused[node].values()), times[node])

    return slowest_first([row(node, expr) for node, expr in named.items() if node in times or node in flops])


def _work(mod: Module, feeds: Mapping[str, Value]) -> tuple[Counter[Hashable], Counter[Hashable]]:
    """Each node's FLOPs and the bytes of its results: from the types, or from a run where they do not tell."""
    flops: Counter[Hashable] = Counter()
    activations: Counter[Hashable] = Counter()
    exprs = mod.exprs()
    fixed = fixed_exprs(exprs)
    sizes: dict[str, Dim] = {}
    for name, type_ in mod.inputs.items():
        as_value(feeds[name], type_, name, sizes)
    shapes = {
        e: TensorType([substitute(dim, sizes) for dim in e.shape]).static_shape
        for e in exprs
        if isinstance(e.type, TensorType)
    }

    def count(expr: Expr, cost: int, size: int) -> None:
        if expr.operands and expr not in fixed and not isinstance(expr, Control):
            flops[node_of(expr)] += cost
            activations[node_of(expr)] += size if is_result(expr) else 0

    def observe(expr: Expr, operands: Sequence[Value], value: Value, seconds: float) -> None:
        count(expr, observed_cost(expr, operands, value).flops, value.nbytes if isinstance(value, np.ndarray) else 0)

    if None not in shapes.values() and not any(isinstance(expr, Control) for expr in exprs):
        for expr in exprs:
            shape = shapes.get(expr)
            if isinstance(expr, Call) or shape is not None:
                count(
                    expr,
                    estimated_cost(expr, sizes).flops,
                    0 if shape is None else math.prod(shape) * expr.dtype.itemsize,
                )
    else:
        run_whole_calls(mod, feeds, observe)
    return flops, activations


def _parameter_bytes(mod: Module) -> Counter[Hashable]:
    exprs = mod.exprs()
    unclaimed = fixed_exprs(exprs)
    counted: set[int] = set()
    weights: Counter[Hashable] = Counter()
    for user in [expr for expr in exprs if isinstance(expr, Call | Control) and expr not in unclaimed]:
        for source in walk(user.operands, unclaimed.__contains__):
            unclaimed.remove(source)
            if isinstance(source, Constant) and source in mod.constant_names and id(source.data) not in counted:
                counted.add(id(source.data))
                weights[node_of(user)] += source.data.nbytes
    return weights


def _name(expr: Expr) -> str:
    return expr.span.source_name if expr.span else expr.label
