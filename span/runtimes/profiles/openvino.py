"""OpenVINO's counters."""

import re
from collections.abc import Iterator, Sequence

from span.boundary.recording import KernelTime
from span.runtimes.engines.openvino import Kernel
from span.runtimes.profiles.placement import Graph, Placement, kind_of

# It adds these to change a layout, and names them after their neighbours.
_ITS_OWN = "Reorder"
# A node that it made up a name for has its type and a serial number.
_SERIAL = re.compile(r"[A-Za-z]+_(\d+)")
_SUFFIX = re.compile(r"(/[^/]*|_original|_compressed|\.\d+)$")


def placed(counted: Sequence[Kernel], graph: Graph) -> list[KernelTime]:
    kernels, start = [], 0.0
    for kernel in counted:
        nodes = [] if kernel.kind == _ITS_OWN else list(_nodes(kernel.layers, graph))
        kernels.append(KernelTime(kernel.kind, nodes, kernel.seconds, start))
        start += kernel.seconds
    placement = Placement(graph, kernels)
    placement.reach_back()
    # Its reader of TFLite files keeps no names, but makes the convolutions in the file's order.
    serials = {at: _SERIAL.fullmatch(x.layers[0]) for at, x in enumerate(counted) if "Convolution" in x.kind}
    in_order = sorted((int(found[1]), at) for at, found in serials.items() if found)
    convolutions = (name for name in graph.main if "conv" in graph.nodes[name].op_type.lower())
    placement.by_order((at for _, at in in_order), convolutions)
    # Elsewhere the order is its own, so only a kernel that is alone of its kind can be placed.
    kinds = [kind_of(kernel.kind) for at, kernel in enumerate(counted) if not placement.nodes[at]]
    placement.by_order((at for at, x in enumerate(counted) if kinds.count(kind_of(x.kind)) == 1), graph.main)
    return placement.kernels()


def _nodes(layers: Sequence[str], graph: Graph) -> Iterator[str]:
    for name in layers:
        if found := graph.find(name) or graph.find(_SUFFIX.sub("", name)):
            yield found
