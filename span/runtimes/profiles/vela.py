"""The per-layer CSV of Vela's `--verbose-performance`, which holds its estimates in cycles."""

import csv
import glob
import io
import re
from collections.abc import Iterator

from span.boundary.recording import KernelTime
from span.errors import InputError
from span.runtimes.profiles.placement import Graph, Placement, kind_of
from span.runtimes.profiles.timings import ProfileFile, Timings

# That of Vela's default systems for the Ethos-U55.
_USUAL_CLOCK = 500e6
# Vela names the steps of an operator after its operand or its result, with some words added.
_MOST_SUFFIXES = 8


def matches(text: str) -> bool:
    return ",NNG Operator," in text.partition("\n")[0]


def read(file: ProfileFile, graph: Graph) -> Timings:
    header, *rows = filter(None, csv.reader(io.StringIO(file.text)))
    if not rows or not file.text.endswith("\n") or any(len(row) < len(header) for row in rows):
        raise InputError("it is cut short")
    clock, clock_note = _clock(file)
    cycles, name = header.index("Op Cycles"), header.index("Name")
    kernels, start = [], 0.0
    for row in rows:
        # A comma in a name is not always quoted.
        node = _node(row[0], ",".join(row[name:]), graph)
        kernels.append(KernelTime(row[0], [node] if node else [], float(row[cycles]) / clock, start))
        start += kernels[-1].seconds
    # The share of the network's cycles follows their count.
    if 0 < (share := sum(float(row[cycles + 1]) for row in rows) / 100) < 0.99:
        kernels.append(KernelTime("cycles that the file does not list", [], start / share - start, start))
    placement = Placement(graph, kernels)
    placement.reach_back()
    note = f"these are Vela's estimates of cycles, {clock_note}; what stays on the CPU is not in them"
    return Timings("Ethos-U", [placement.kernels()], [note])


def _node(op_type: str, name: str, graph: Graph) -> str | None:
    for stem in _stems(name):
        if producer := graph.producer(stem):
            users = [user for user in graph.users[producer] if graph.nodes[user].kind == kind_of(op_type)]
            is_own = graph.nodes[producer].kind == kind_of(op_type)
            # An operand's name with the operator's own type added is a step of the operand's user.
            is_step = stem != name and (not is_own or op_type.lower() in name[len(stem) :].lower())
            return users[0] if is_step and len(users) == 1 else producer
    alike = [node for node in graph.main if graph.nodes[node].kind == kind_of(op_type)]
    return alike[0] if len(alike) == 1 and any(stem in graph.names.producers for stem in _stems(name)) else None


def _stems(name: str) -> Iterator[str]:
    yield name
    ends = [found.start() for found in re.finditer("[_/]", name)]
    yield from (name[:end] for end in ends[: -_MOST_SUFFIXES - 1 : -1])


def _clock(file: ProfileFile) -> tuple[float, str]:
    """The summary that Vela writes beside the file has it."""
    pattern = f"{glob.escape(file.path.name.removesuffix('_per-layer.csv'))}_summary_*.csv"
    if len(summaries := list(file.path.parent.glob(pattern))) == 1:
        summary = next(csv.DictReader(io.StringIO(summaries[0].read_text(errors="replace"))), {})
        if (clock := float(summary.get("core_clock") or 0)) > 0:
            return clock, f"at the {clock / 1e6:g} MHz of its summary"
    return _USUAL_CLOCK, f"at an assumed {_USUAL_CLOCK / 1e6:g} MHz, as no one summary of Vela's lies beside the file"
