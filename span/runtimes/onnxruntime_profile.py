"""Reading onnxruntime's profile, whose kernels are those of the graph after its optimisations."""

import json
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from span.analysis.costs import estimated_cost
from span.boundary.recording import KernelTime
from span.ir.values import Value
from span.module import Module

_RENAMING = re.compile(r"^fused |(_bn|_mul)?_nchwc(_token_\d+)?$|(/\w+Fusion/?)?(_token_\d+)?$")
_KERNEL_SUFFIX = "_kernel_time"
# Their time is that of the kernels inside them.
_CONTROL_FLOW = frozenset({"If", "Loop", "Scan", "SequenceMap"})


def unfused(name: str) -> str:
    """The name of a node or of its result, less what onnxruntime adds when it replaces the node."""
    return _RENAMING.sub("", name)


class Profiler:
    """Gives the `settings` for a session that leaves in `folder` its profile and, if it is `fusing`, its new graph."""

    def __init__(self, folder: Path, *, fusing: bool = True) -> None:
        self._optimized = folder / "optimized.onnx" if fusing else None
        self.settings: dict[str, Any] = {"enable_profiling": True, "profile_file_prefix": str(folder / "run")}
        if fusing:
            self.settings["optimized_model_filepath"] = str(self._optimized)

    def timed(self, session: Any, feeds: Mapping[str, Value]) -> list[KernelTime]:
        """The kernels of one run, after one to warm up. A session's profile can be read only once."""
        for _ in range(2):
            session.run(None, dict(feeds))
        return runs_in(Path(session.end_profiling()).read_text(encoding="utf-8", errors="replace"))[-1]

    def attributed(self, kernels: Sequence[KernelTime], written: Any, flops: Mapping[str, int]) -> list[KernelTime]:
        """The kernels, each with the nodes of the `written` graph that it computed. `flops` are those nodes'."""
        fused = self.fused(written, flops)
        return [kernel._replace(nodes=fused.get(str(kernel.nodes[0]), kernel.nodes)) for kernel in kernels]

    def fused(self, written: Any, flops: Mapping[str, int]) -> dict[str, list[str]]:
        """For each node of the optimised graph, the written ones that it computes."""
        import onnx

        if self._optimized is None:
            return {}
        return _fused_nodes(written, onnx.load(self._optimized, load_external_data=False).graph, flops)


def runs_in(text: str) -> list[list[KernelTime]]:
    return list(_runs(json.loads(text, strict=False)))


def flops_by_node(mod: Module) -> Counter[str]:
    flops: Counter[str] = Counter()
    for expr in mod.exprs():
        if expr.span is not None and expr.span.origins:
            flops[expr.span.origins[0].node] += estimated_cost(expr).flops
    return flops


def _runs(events: Sequence[Mapping[str, Any]]) -> Iterator[list[KernelTime]]:
    """An event is written when it ends, so a run's own comes after those of its kernels. Times are in microseconds."""
    kernels: list[KernelTime] = []
    for event in events:
        if event["name"].endswith(_KERNEL_SUFFIX) and event["args"]["op_name"] not in _CONTROL_FLOW:
            node = event["name"].removesuffix(_KERNEL_SUFFIX)
            kernels.append(KernelTime(event["args"]["op_name"], [node], event["dur"] / 1e6, event["ts"] / 1e6))
        elif event["name"] == "model_run":
            yield [kernel._replace(start=kernel.start - event["ts"] / 1e6) for kernel in kernels]
            kernels = []


def _fused_nodes(written: Any, optimized: Any, flops: Mapping[str, int]) -> dict[str, list[str]]:
    """For each node of the optimised graph, the written ones that it computes.

    A kernel ends at the written node whose result or name it took, and reaches back to where others end.
    """
    nodes = {node.name or f"{node.op_type}_{index}": node for index, node in enumerate(written.node)}
    producers = {output: name for name, node in nodes.items() for output in node.output}
    ends = _ends(optimized, nodes, producers)
    taken = {end for _, end in ends.values()}
    fused = {}
    for kernel_name, (op_type, end) in ends.items():
        covered = [end]
        for name in covered:
            earlier = dict.fromkeys(one for x in nodes[name].input if (one := producers.get(x)) and one not in taken)
            taken.update(earlier)
            covered += earlier
        if nodes[end].op_type != op_type:
            covered.sort(key=lambda name: (nodes[name].op_type not in op_type, -flops.get(name, 0)))
        fused[kernel_name] = covered
    return fused


def _ends(optimized: Any, nodes: Mapping[str, Any], producers: Mapping[str, str]) -> dict[str, tuple[str, str]]:
    """Each kernel's type, and the written node at which it ends."""
    ends = {}
    for kernel in optimized.node:
        stem = unfused(kernel.name)
        found = [*map(producers.get, kernel.output), stem if stem in nodes else None, producers.get(stem)]
        if not kernel.op_type.startswith("Reorder") and (end := next(filter(None, found), None)):
            ends[kernel.name or end] = kernel.op_type, end
    return ends
