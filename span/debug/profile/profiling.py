"""Time, arithmetic and memory by source node, module or line."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias

import numpy as np

from span.analysis.costs import estimated_cost, observed_cost
from span.analysis.nodes import fixed_exprs, is_result, node_of, op_type_of, results_by_node
from span.data.generation import complete_inputs
from span.debug.calls import run_whole_calls
from span.debug.profile.memory import MemoryPeak, memory_peak
from span.debug.profile.timing import Timed, attributed, fastest, timing_session
from span.errors import UsageError
from span.formats import load
from span.ir.dims import Dim, substitute
from span.ir.expr import Call, Constant, Control, Expr
from span.ir.spans import Span
from span.ir.types import TensorType
from span.ir.values import Value, as_value
from span.ir.visit import walk
from span.module import Module, require_module
from span.runtimes.table import On, runtime_name

Grouping: TypeAlias = Literal["node", "module", "line", "op"]


@dataclass(frozen=True)
class ProfileRow:
    """A source node, or a group of them under one `name`, of which `span` is then the slowest.

    A node that the runtime fused into another has no time of its own. A shared weight counts for its first user.
    """

    name: str
    span: Span | None
    seconds: float
    flops: int
    parameter_bytes: int
    activation_bytes: int
    expr: Expr = field(repr=False)


@dataclass(frozen=True)
class Profile:
    """`rows` are the source nodes, the slowest first. `seconds` is the time of all kernels in one run."""

    rows: list[ProfileRow]
    seconds: float
    target: str
    kernels: Sequence[Timed] = field(repr=False)
    notes: Sequence[str] = ()
    memory: MemoryPeak | None = None

    @property
    def attributed(self) -> float:
        """The share of the kernels' time that belongs to a source node."""
        known = math.fsum(row.seconds for row in self.rows if row.span is not None)
        return min(known / self.seconds, 1.0) if self.seconds else 1.0

    def by(self, grouping: Grouping, depth: int | None = None) -> list[ProfileRow]:
        """The rows summed by "node", "module", "line" or "op". `depth` cuts the paths of modules short."""
        if grouping == "node":
            return self.rows
        if grouping not in _GROUP_NAMES:
            raise UsageError(f"a profile is summed by node, module, line or op, not by {grouping!r}")
        groups: dict[str, list[ProfileRow]] = defaultdict(list)
        for row in self.rows:
            groups[_GROUP_NAMES[grouping](row, depth)].append(row)
        return _slowest_first([_summed(name, rows) for name, rows in groups.items()])

    def chrome_trace(self) -> dict[str, Any]:
        """The run in the Trace Event Format, to be saved as JSON for Perfetto or chrome://tracing."""
        return {"traceEvents": list(map(_trace_event, self.kernels)), "displayTimeUnit": "ms"}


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
) -> Profile:
    """Time a module's kernels on `target`, or its own file's `on` a runtime, and add them up by source node.

    The times are those of the fastest of `runs` runs, after one to warm up.
    """
    mod = load(mod) if isinstance(mod, str | os.PathLike) else mod
    require_module(mod)
    if type(runs) is not int or runs < 1:
        raise UsageError(f"runs is a count of at least 1, not {runs!r}")
    feeds = complete_inputs(mod, inputs, seed)
    recording = fastest(timing_session(mod, target, device, on, on_options or {}), feeds, runs)
    kernels = attributed(mod, recording)
    named = results_by_node(mod)
    seconds: dict[Hashable, float] = defaultdict(float)
    for kernel in kernels:
        if kernel.expr is not None:
            seconds[node_of(kernel.expr)] += kernel.seconds
            named.setdefault(node_of(kernel.expr), kernel.expr)
    flops, activations = _work(mod, feeds)
    weights = _parameter_bytes(mod)
    rows = [
        ProfileRow(_name(expr), expr.span, seconds[node], flops[node], weights[node], activations[node], expr)
        for node, expr in named.items()
        if node in seconds or node in flops
    ]
    return Profile(
        _slowest_first(rows),
        math.fsum(kernel.seconds for kernel in kernels),
        runtime_name(on or target),
        kernels,
        recording.notes,
        memory_peak(mod, feeds),
    )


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


def _module_name(row: ProfileRow, depth: int | None) -> str:
    scope = row.span.scope if row.span else ""
    separator = "/" if "/" in scope else "."
    return separator.join(scope.split(separator)[:depth]) or "(top level)"


def _line_name(row: ProfileRow, _: int | None) -> str:
    location = row.span.location if row.span else None
    return f"{location.file}:{location.line}" if location else "(no line)"


_GROUP_NAMES: dict[str, Callable[[ProfileRow, int | None], str]] = {
    "module": _module_name,
    "line": _line_name,
    "op": lambda row, _: op_type_of(row.expr),
}


def _summed(name: str, rows: Sequence[ProfileRow]) -> ProfileRow:
    return ProfileRow(
        name,
        rows[0].span,
        math.fsum(row.seconds for row in rows),
        sum(row.flops for row in rows),
        sum(row.parameter_bytes for row in rows),
        sum(row.activation_bytes for row in rows),
        rows[0].expr,
    )


def _slowest_first(rows: list[ProfileRow]) -> list[ProfileRow]:
    return sorted(rows, key=lambda row: (-row.seconds, -row.flops))


def _trace_event(kernel: Timed) -> dict[str, Any]:
    span = kernel.expr.span if kernel.expr else None
    place = {"module": span.scope, "line": str(span.location or "")} if span else {}
    return {
        "name": span.source_name if span else kernel.kernel,
        "cat": kernel.kernel,
        "ph": "X",
        "ts": kernel.start * 1e6,
        "dur": kernel.seconds * 1e6,
        "pid": 0,
        "tid": 0,
        "args": {key: text for key, text in place.items() if text},
    }
