"""Time, arithmetic and memory."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace

from span.analysis.costs import estimated_cost
from span.data.sizes import choose_sizes
from span.debug.profile.memory import MemoryPeak
from span.debug.profile.report import Profile, ProfileRow, RowPair, SideBySide
from span.debug.titles import titles_of
from span.errors import counted
from span.explorer.overlays.interface import Fact, Mark, Overlay, Side
from span.formats import source_of
from span.module import Module

FLOP = "FLOP"


def profile(report: Profile) -> Iterator[Overlay]:
    yield _time(report)
    flops = (Mark(row.expr, "heat", amount=row.flops) for row in report.rows)
    yield _flops(flops, "in the profiled run")
    if report.memory:
        yield from memory(report.memory)


def side_by_side(report: SideBySide) -> Iterator[Overlay]:
    first, second = report.first, report.second
    titles = _titles(first, second)
    sides = Side(titles[0], first.mod), Side(titles[1], None if second.mod is first.mod else second.mod)
    # Rows come by the size of their change, and what got slower is worse than what got faster.
    pairs = sorted(report.rows, key=lambda pair: (pair.is_within_noise, pair.change <= 0))
    summary = f"{_ms(first.seconds)} ({titles[0]}) against {_ms(second.seconds)} ({titles[1]}), by {report.grouping}"
    changes = [_change(pair, named=report.grouping != "node") for pair in pairs if pair.change]
    yield Overlay("Change in time", summary, changes, notes=[*first.notes, *second.notes], sides=sides)
    yield replace(_time(first), name=f"Time, {titles[0]}")
    theirs = _time(second)
    findings, marks = (
        [replace(x, place=None, other=x.place) for x in some] for some in (theirs.findings, theirs.marks)
    )
    yield replace(theirs, name=f"Time, {titles[1]}", findings=findings, marks=marks, sides=sides)
    yield from itertools.islice(profile(first), 1, None)


def memory(peak: MemoryPeak) -> Iterator[Overlay]:
    marks = [Mark(x.expr, "heat", note=f"{x.type}, alive at the peak", amount=x.bytes) for x in peak.tensors]
    summary = f"Live activations peak at {peak.bytes:,} bytes, in {counted(len(marks), 'tensor')}"
    running = [Mark(peak.span, "heat", note="the peak comes while this node runs")]
    yield Overlay("Memory", summary, marks, running, unit="B")


def estimated_flops(mod: Module) -> Overlay:
    sizes = choose_sizes(mod, {})
    where = ", ".join(f"{name} = {size}" for name, size in sorted(sizes.items()))
    marks = (Mark(expr, "heat", amount=estimated_cost(expr, sizes).flops) for expr in mod.exprs())
    return _flops(marks, f"by the types{where and f', at {where}'}")


def _titles(first: Profile, second: Profile) -> tuple[str, str]:
    """Two models go by their files, and two runs of one by their runtimes."""
    if first.mod and second.mod and first.mod is not second.mod:
        ours, theirs = titles_of([source_of(first.mod), source_of(second.mod)])
    else:
        ours, theirs = first.target, second.target
    return (ours, theirs) if ours != theirs else (f"first on {ours}", f"second on {theirs}")


def _flops(marks: Iterable[Mark], basis: str) -> Overlay:
    ranked = sorted((mark for mark in marks if mark.amount), key=lambda mark: -mark.amount)
    return Overlay("FLOPs", f"{sum(mark.amount for mark in ranked):,.0f} FLOPs {basis}", ranked, unit=FLOP)


def _time(report: Profile) -> Overlay:
    def timed(row: ProfileRow) -> Mark:
        facts: list[Fact] = [("spread", _ms(row.spread))] if row.spread else []
        facts += [("fused with", span.source_name) for span in row.fused]
        return Mark(row.expr, "heat", "", f"{row.seconds / report.seconds:.1%} of the time", row.seconds, facts=facts)

    lost = [Mark(None, "heat", "", "not attributed", time, title=name) for name, time in report.unattributed.items()]
    marks = [*(timed(row) for row in report.rows if row.seconds), *lost]
    fused = [
        Mark(span, "heat", note=f"fused into {row.name}, which has the time of both")
        for row in report.rows
        for span in row.fused
    ]
    return Overlay(
        "Time",
        f"{_ms(report.seconds)} on {report.target}, {report.attributed:.1%} of it attributed",
        sorted(marks, key=lambda mark: -mark.amount),
        fused,
        tone="warn" if report.is_noisy else None,
        unit="s",
        notes=[*(["Noise swamps these times; use a quieter machine, or more runs."] * report.is_noisy), *report.notes],
    )


def _change(pair: RowPair, *, named: bool) -> Mark:
    first, second = (_ms(row.seconds) if row else "none" for row in (pair.first, pair.second))
    slower = pair.change > 0
    return Mark(
        pair.first.expr if pair.first else None,
        "warn" if pair.is_within_noise else "bad" if slower else "good",
        "within noise" if pair.is_within_noise else "slower" if slower else "faster",
        f"{first} against {second}",
        other=pair.second.expr if pair.second else None,
        # A line's name is its whole path, which the page does not hold.
        title=pair.name.replace("\\", "/").rpartition("/")[2] if named else "",
        facts=[("time", first, second)],
    )


def _ms(seconds: float) -> str:
    return f"{seconds * 1e3:,.{0 if seconds >= 1 else 3}f} ms"
