"""The table of operators that LiteRT's benchmark prints, or writes as CSV, and that its profiler gives."""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from span.boundary.recording import KernelTime
from span.errors import InputError
from span.runtimes.profiles.placement import Graph, Placement
from span.runtimes.profiles.timings import ProfileFile, Timings

_TITLE = re.compile(r"={5,} Run Order ={5,}")
_REGULAR = "Regular Benchmark Runs"
_NUMBER = r"-?(?:\d+(?:\.\d*)?(?:e[+-]?\d+)?|nan)"
# Android's log and LiteRT's own put something before each line.
_ROW = re.compile(
    rf"(?:.{{0,60}}? [A-Z][ /]\w+ *(?:\( *\d+\))?: |INFO: )?\s*(?P<type>\S.{{0,160}}?)(?:[,\s]+{_NUMBER}){{1,2}}"
    rf"[,\s]+(?P<ms>{_NUMBER})[,\s]+{_NUMBER}%[,\s]+(?P<cdf>{_NUMBER})%[,\s]+{_NUMBER}[,\s]+(?P<calls>\d+)"
    r"[,\s]+(?P<name>.*?)(?::(?P<index>\d+))?\s*"
)
_DEVIATION = re.compile(rf"count=\d+ first=.* std=({_NUMBER})")
# The profiler counts calls over all its runs, where the benchmark counts them in one.
_PROFILERS_NAMES = ("[Builtin]", "[Delegate]")


class Row(NamedTuple):
    """`seconds` are those of all its `calls`. A delegate's `number` counts that delegate's own operators."""

    op_type: str
    name: str
    number: int | None
    seconds: float
    calls: int
    is_delegated: bool


def matches(text: str) -> bool:
    return _TITLE.search(text) is not None


def read(file: ProfileFile, graph: Graph) -> Timings:
    rows = rows_in(file.text)
    if "tflite" not in graph.frameworks:
        raise InputError("this model is not a TFLite file, so it is the profile of another")
    runs = min(row.calls for row in rows) if rows[0].name in _PROFILERS_NAMES else 1
    kernels = placed([row._replace(seconds=row.seconds / runs, calls=row.calls // runs) for row in rows], graph)
    deviations = _DEVIATION.findall(file.text)
    spread = float(deviations[-1]) / 1e6 if deviations else None
    return Timings("LiteRT", [kernels], ["these are the means of the benchmark's runs"], spread)


def rows_in(text: str) -> list[Row]:
    """The first subgraph's, in the regular runs. The row of a loop holds the time of its body."""
    if "Benchmark Initialization" in text and _REGULAR not in text:
        raise InputError("it is cut short before the table of the regular runs")
    table = _TITLE.split(text[max(text.find(_REGULAR), 0) :])[1:2]
    lines, ending, _ = "".join(table).partition("=====")
    found = [match for line in lines.splitlines() if "%" in line and (match := _ROW.fullmatch(line))]
    if not found or not (ending or float(found[-1]["cdf"]) > 99.99):
        raise InputError("its table of operators is cut short")
    return [
        Row(
            match["type"].removeprefix("Delegate/"),
            match["name"],
            int(match["index"]) if match["index"] else None,
            float(match["ms"]) * max(int(match["calls"]), 1) / 1e3,
            max(int(match["calls"]), 1),
            "Delegate/" in (match["type"][:9], match["name"][:9]),
        )
        for match in found
    ]


def _each_time_once(rows: Sequence[Row]) -> Sequence[Row]:
    """XNNPACK's own row holds the time of its kernels' rows again, and a loop's that of its body's."""
    if any(row.is_delegated for row in rows):
        rows = [row for row in rows if "XNNPack" not in row.op_type]
    return [row for row in rows if row.calls == 1] if any(row.op_type == "WHILE" for row in rows) else rows


def placed(rows: Sequence[Row], graph: Graph) -> list[KernelTime]:
    rows = _each_time_once(rows)
    kernels, start = [], 0.0
    for row in rows:
        kernels.append(
            KernelTime(row.op_type, [] if row.is_delegated else list(_nodes(row, graph)), row.seconds, start)
        )
        start += row.seconds
    placement = Placement(graph, kernels)
    placement.reach_back()
    outside = {name for names in placement.nodes for name in names}
    # The rows of several partitions that share a type and a number are added up, and so belong to no one node.
    unnamed = [at for at, row in enumerate(rows) if row.is_delegated and row.calls == 1]
    placement.in_sequence(_partitioned(graph, outside), unnamed)
    return placement.kernels()


def _nodes(row: Row, graph: Graph) -> Iterator[str]:
    """Names are those of the results, which a converter may since have changed, so the number comes first."""
    numbered = graph.node_named(graph.names.nodes.get(row.number, "")) if row.number is not None else None
    if numbered and row.op_type == graph.nodes[numbered].op_type:
        yield numbered
    else:
        yield from filter(None, map(graph.producer, re.split(r"[,\t] ", row.name[1:-1])))


def _partitioned(graph: Graph, outside: Collection[str]) -> list[str]:
    """The order of a run. LiteRT takes all that is ready of a delegate's nodes, then of the others, and so on."""
    order: dict[str, None] = {}
    waiting, known = graph.main, set(graph.main)
    while waiting:
        side = waiting[0] in outside
        order[waiting[0]] = None
        for name in waiting:
            ready = all(earlier in order or earlier not in known for earlier in graph.nodes[name].sources)
            if ready and (name in outside) == side:
                order[name] = None
        waiting = [name for name in waiting if name not in order]
    return list(order)
