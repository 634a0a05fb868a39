"""What `profile` found, and two such reports side by side."""

import math
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

from span.analysis.nodes import op_type_of
from span.debug.places import line_of, name_of
from span.debug.profile.memory import MemoryPeak
from span.debug.profile.timing import Timed
from span.errors import UsageError
from span.ir.expr import Expr
from span.ir.spans import Span
from span.module import Module
from span.support.quoting import printable
from span.support.rendering import Block, Report, Table

Grouping: TypeAlias = Literal["node", "module", "line", "op"]

_TOP = 20
_MOST_NAMED = 3
_MOST_FUSED = 12
# With a spread of this share of the time, rows that are a factor of two apart may change places.
_SWAMPING = 0.25
_UNATTRIBUTED = "(not attributed)"


@dataclass(frozen=True)
class ProfileRow:
    """A source node, or a group of them under one `name`, of which `span` is then the slowest.

    A node that the runtime fused into another has no time of its own, and is among that one's `fused`. A shared weight
    counts for its first user. `spread` is the standard deviation of the `times` of all runs, if there were several.
    """

    name: str
    span: Span | None
    seconds: float
    flops: int
    parameter_bytes: int
    activation_bytes: int
    expr: Expr = field(repr=False)
    fused: Sequence[Span] = ()
    times: Sequence[float] = field(default=(), repr=False)

    @property
    def spread(self) -> float | None:
        return deviation(self.times)


@dataclass(frozen=True)
class Profile(Report):
    """`rows` are the source nodes, the slowest first. `seconds` is the time of all kernels in one run.

    `spread` is its standard deviation from run to run, where that is known. `mod` is the module that the rows are of.
    """

    rows: list[ProfileRow]
    seconds: float
    target: str
    kernels: Sequence[Timed] = field(repr=False)
    notes: Sequence[str] = ()
    memory: MemoryPeak | None = None
    spread: float | None = None
    mod: Module | None = field(default=None, repr=False, compare=False)

    @property
    def attributed(self) -> float:
        """The share of the kernels' time that belongs to a source node."""
        known = math.fsum(row.seconds for row in self.rows if row.span is not None)
        return min(known / self.seconds, 1.0) if self.seconds else 1.0

    @property
    def unattributed(self) -> dict[str, float]:
        """The seconds of the kernels that have no source node, by the runtime's name for them, the slowest first."""
        seconds: dict[str, float] = defaultdict(float)
        for kernel in self.kernels:
            if kernel.expr is None:
                seconds[kernel.kernel] += kernel.seconds
        return dict(sorted(seconds.items(), key=lambda entry: -entry[1]))

    @property
    def is_noisy(self) -> bool:
        """Whether the times vary so much from run to run that the order of the rows cannot be trusted."""
        noise = max(self.spread or 0, math.fsum(row.spread or 0 for row in self.rows))
        return noise > _SWAMPING * self.seconds > 0

    def by(self, grouping: Grouping, depth: int | None = None) -> list[ProfileRow]:
        """The rows summed by "node", "module", "line" or "op". `depth` cuts the paths of modules short."""
        if grouping == "node":
            return self.rows
        if grouping not in _GROUP_NAMES:
            raise UsageError(f"a profile is summed by node, module, line or op, not by {grouping!r}")
        groups: dict[str, list[ProfileRow]] = defaultdict(list)
        for row in self.rows:
            groups[_GROUP_NAMES[grouping](row, depth)].append(row)
        return slowest_first([_summed(name, rows) for name, rows in groups.items()])

    def beside(self, other: "Profile", by: Grouping | None = None, depth: int | None = None) -> "SideBySide":
        """Both profiles' times for each line. Where a model has no lines, the default is each node, or else each op."""
        if not isinstance(other, Profile):
            raise UsageError(f"a profile is set beside another profile, not a {type(other).__name__}")
        if by is None:
            have_lines = all(any(line_of(row.span) for row in one.rows) for one in (self, other))
            same_nodes = not {row.name for row in self.rows}.isdisjoint(row.name for row in other.rows)
            by = "line" if have_lines else "node" if same_nodes else "op"
        ours, theirs = ({row.name: row for row in one.by(by, depth)} for one in (self, other))
        pairs = [RowPair(name, ours.get(name), theirs.get(name)) for name in {**ours, **theirs}]
        return SideBySide(self, other, by, sorted(pairs, key=lambda pair: -abs(pair.change)))

    def chrome_trace(self) -> dict[str, Any]:
        """The run in the Trace Event Format, to be saved as JSON for Perfetto or chrome://tracing."""
        return {"traceEvents": list(map(_trace_event, self.kernels)), "displayTimeUnit": "ms"}

    def blocks(self, by: Grouping = "node", depth: int | None = None, top: int = _TOP) -> Iterator[Block]:
        rows, listed = self.by(by, depth), self._listed(by, depth)
        header = [
            by,
            "op",
            "line",
            "ms ",
            "+/- ",
            "share ",
            "FLOPs ",
            "parameters ",
            "activations ",
            "source",
            "fused with",
        ]
        cells = [self._cells(row, by) for row in listed[: top or None]]
        if lost := math.fsum(self.unattributed.values()):
            cells.append([_UNATTRIBUTED, "", "", _ms(lost), "", self._share(lost), "", "", "", "", ""])
        if cells:
            yield Table.without_empty_columns(header, cells)
        if rest := listed[top:] if top else []:
            yield f"and {len(rest)} more, which take {_ms(sum(row.seconds for row in rest))} ms; --top 0 shows all"
        if self.memory:
            yield from ["", *self.memory.blocks(top or None)]
        flops, weights = sum(row.flops for row in rows), sum(row.parameter_bytes for row in rows)
        yield f"\n{self._total()}; {_scaled(flops)}FLOPs, {_scaled(weights)}B of parameters"
        yield from self._remarks()

    def _listed(self, by: Grouping, depth: int | None) -> list[ProfileRow]:
        """A node that is shown with its kernel needs no row of its own."""
        fused = {span for row in self.rows for span in row.fused} if by == "node" else set()
        return [row for row in self.by(by, depth) if row.seconds or row.span not in fused]

    def _cells(self, row: ProfileRow, by: Grouping) -> list[str]:
        origins = row.span.origins if row.span else ()
        names = [
            _title(row, by),
            origins[0].op_type if origins and by == "node" else "",
            line_of(row.span) * (by == "node"),
        ]
        place = row.span.location if row.span else None
        return [
            *names,
            _ms(row.seconds),
            _ms(row.spread),
            self._share(row.seconds),
            _scaled(row.flops).rstrip(),
            f"{_scaled(row.parameter_bytes)}B",
            f"{_scaled(row.activation_bytes)}B",
            place.text if place and by == "line" else "",
            _named(row.fused) if by == "node" else "",
        ]

    def _share(self, seconds: float) -> str:
        return f"{seconds / self.seconds if self.seconds else 0:.1%}"

    def _total(self) -> str:
        spread = "" if self.spread is None else f" (+/- {_ms(self.spread)})"
        kernels = f"{_ms(self.seconds)} ms{spread} in {printable(self.target)}'s kernels"
        return f"{kernels}, {self.attributed:.1%} of it attributed"

    def _remarks(self) -> Iterator[str]:
        if kinds := [f"{printable(name)} ({_ms(seconds)} ms)" for name, seconds in self.unattributed.items()]:
            more = f" and {len(kinds) - _MOST_NAMED} more" if kinds[_MOST_NAMED:] else ""
            yield f"not attributed: {', '.join(kinds[:_MOST_NAMED])}{more}"
        if self.is_noisy:
            yield f"warning: noise swamps the times on {printable(self.target)}; use a quieter machine, or more runs"
        yield from map(printable, self.notes)


class RowPair(NamedTuple):
    """A row of two profiles, one of which may lack it."""

    name: str
    first: ProfileRow | None
    second: ProfileRow | None

    @property
    def change(self) -> float:
        return (self.second.seconds if self.second else 0) - (self.first.seconds if self.first else 0)

    @property
    def is_within_noise(self) -> bool:
        """Whether the change is less than twice its own standard deviation."""
        return abs(self.change) < 2 * math.hypot(*(row.spread or 0 for row in (self.first, self.second) if row))


@dataclass(frozen=True)
class SideBySide(Report):
    """`rows` come by the size of their change."""

    first: Profile
    second: Profile
    grouping: Grouping
    rows: list[RowPair]

    def blocks(self, top: int = _TOP) -> Iterator[Block]:
        cells = list(map(self._cells, self.rows[: top or None]))
        ours, theirs = (math.fsum(one.unattributed.values()) for one in (self.first, self.second))
        if ours or theirs:
            cells.append([_UNATTRIBUTED, _ms(ours), _ms(theirs), f"{(theirs - ours) * 1e3:+.3f}", "", ""])
        yield Table.without_empty_columns([self.grouping, "first, ms ", "second, ms ", "change ", "", "source"], cells)
        if rest := self.rows[top:] if top else []:
            yield f"and {len(rest)} more; --top 0 shows all"
        yield f"\nfirst: {self.first._total()}\nsecond: {self.second._total()}"
        yield from dict.fromkeys([*self.first._remarks(), *self.second._remarks()])

    def _cells(self, pair: RowPair) -> list[str]:
        row = pair.first or pair.second
        assert row is not None
        place = row.span.location if row.span and self.grouping == "line" else None
        times = (_ms(one.seconds) if one else "-" for one in (pair.first, pair.second))
        remark = "within noise" * pair.is_within_noise
        return [_title(row, self.grouping), *times, f"{pair.change * 1e3:+.3f}", remark, place.text if place else ""]


def deviation(times: Sequence[float]) -> float | None:
    return statistics.stdev(times) if len(times) > 1 else None


def _title(row: ProfileRow, by: Grouping) -> str:
    return name_of(row.span, row.name) if by == "node" else (by == "line" and line_of(row.span)) or row.name


def _named(spans: Sequence[Span]) -> str:
    more = f" and {len(spans) - _MOST_FUSED} more, which --json lists" if spans[_MOST_FUSED:] else ""
    return ", ".join(map(name_of, spans[:_MOST_FUSED])) + more


def _ms(seconds: float | None) -> str:
    return "" if seconds is None else f"{seconds * 1e3:.3f}"


def _scaled(count: float) -> str:
    """A count in three digits, and the prefix for its unit."""
    for prefix in ("", "k", "M", "G"):
        if count < 999.5:
            return f"{count:.3g} {prefix}"
        count /= 1000
    return f"{count:.3g} T"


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
        times=list(map(math.fsum, zip(*(row.times for row in rows), strict=True))),
    )


def slowest_first(rows: list[ProfileRow]) -> list[ProfileRow]:
    return sorted(rows, key=lambda row: (-row.seconds, -row.flops))


def _trace_event(kernel: Timed) -> dict[str, Any]:
    span = kernel.expr.span if kernel.expr else None
    fused = ", ".join(expr.span.source_name for expr in kernel.fused if expr.span)
    place = {"module": span.scope, "line": str(span.location or ""), "fused with": fused} if span else {}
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
