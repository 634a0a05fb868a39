"""The profile that an onnxruntime session wrote, read without the optimised graph whose kernels it names."""

from collections.abc import Sequence

from span.boundary.recording import KernelTime
from span.errors import InputError
from span.ir.expr import Expr
from span.runtimes.onnxruntime_profile import runs_in, unfused
from span.runtimes.profiles.placement import Graph, Placement
from span.runtimes.profiles.timings import ProfileFile, Timings

# It adds these to change a layout or a device, and names them after their neighbours.
_ITS_OWN = ("Reorder", "Memcpy")


def matches(text: str) -> bool:
    return text.lstrip().startswith("[") and '"cat"' in text[:4096] and '"Session"' in text[:4096]


def read(file: ProfileFile, graph: Graph) -> Timings:
    runs = [run for run in runs_in(file.text) if run]
    if not runs:
        raise InputError("it holds no whole run")
    nodes = _nodes_by_kernel(runs, graph)
    # The first run also allocates and packs.
    timed = [[kernel._replace(nodes=nodes[kernel.nodes[0]]) for kernel in run] for run in runs[1:] or runs]
    return Timings("onnxruntime", timed, [] if runs[1:] else ["it holds one run, which also had to warm up"])


def _nodes_by_kernel(runs: list[list[KernelTime]], graph: Graph) -> dict[str | Expr, Sequence[str | Expr]]:
    kernels = {kernel.nodes[0]: kernel for run in runs for kernel in run}
    placement = Placement(graph, [kernel._replace(nodes=()) for kernel in kernels.values()])
    for at, (name, kernel) in enumerate(kernels.items()):
        if not kernel.name.startswith(_ITS_OWN) and (found := _node(str(name), graph)):
            placement.take(at, found)
    placement.reach_back()
    # Kinds alone would also fit the profile of another model.
    if any(placement.nodes):
        placement.by_order(range(len(kernels)), graph.main)
    return {name: kernel.nodes for name, kernel in zip(kernels, placement.kernels(), strict=True)}


def _node(name: str, graph: Graph) -> str | None:
    """A kernel in the blocked layout is named after a tensor, and any other after a node."""
    found = graph.producer(unfused(name)) if "_nchwc" in name else graph.node_named(name)
    return found or graph.find(unfused(name))
