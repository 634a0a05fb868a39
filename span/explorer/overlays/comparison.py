"""Where two models, or a model and a run of it, part ways."""

import math
from collections.abc import Iterator

from span.debug.compare.report import Comparison, OutputRow, Row
from span.debug.compare.text import further_nodes
from span.errors import counted
from span.explorer.overlays.interface import Fact, Mark, Overlay, Plot, Point, Side, Tone
from span.ir.dims import format_shape

STATUS_TONES: dict[str, Tone] = {"ok": "good", "inconclusive": "warn", "mismatch": "bad"}
_VERDICTS: dict[str, tuple[Tone, str]] = {
    "fault": ("bad", "at fault"),
    "affected": ("warn", "affected"),
    "rounding": ("heat", ""),
    "equal": ("good", "equal"),
}
_SUSPECTED: tuple[Tone, str] = "warn", "suspected"


def errors(report: Comparison) -> Iterator[Overlay]:
    """Faults come first, then the outputs that are not good enough, then the layers whose rounding adds most."""
    ranks = report.shows_ranking
    marks = {id(row): _layer(row, report, ranked=ranks) for row in report.rows}
    outputs = [_output(row, report) for row in report.outputs]
    # The ranking by effect takes more runs, so it is read only where the report itself shows it.
    ranking = report.ranking if ranks else sorted(report.rows, key=lambda row: -row.added_error)
    rounding = [row for row in ranking if row.verdict == "rounding" and row.added_error]
    findings = [
        *(marks[id(row)] for row in report.faults),
        *(mark for mark in outputs if mark.tone == "bad"),
        *(marks[id(row)] for row in rounding),
    ]
    listed = set(findings)
    further = [mark for row in report.faults for mark in _further(row, report)]
    points = {id(row): Point(depth, row.relative_error, marks[id(row)]) for depth, row in enumerate(report.rows)}
    first = report.first_divergence
    rule = (points[id(first)], "first divergence") if first else None
    paired = f"{report.coverage.paired} of {counted(report.coverage.nodes, 'node')} paired"
    yield Overlay(
        "Error",
        f"{report.status}: {report.summary}",
        findings,
        [*further, *(mark for mark in (*marks.values(), *outputs) if mark not in listed)],
        tone=STATUS_TONES[report.status],
        notes=[f"{paired}, on {counted(report.samples, 'sample')}", *report.notes],
        plots=[Plot("Relative error", list(points.values()), ("first layer", "last"), logarithmic=True, rule=rule)],
        sides=(Side(report.titles[0], report.mod), Side(report.titles[1], report.other_mod)),
    )


def _layer(row: Row, report: Comparison, *, ranked: bool) -> Mark:
    tone, badge = _VERDICTS[row.verdict]
    facts: list[Fact] = [("shape", format_shape(row.shape), format_shape(row.other_shape)), *_figures(row)]
    facts += [("adds", f"{row.added_error:.2g}")] if row.added_error and math.isfinite(row.added_error) else []
    facts += [("sample", str(row.sample))] if report.samples > 1 else []
    facts += [("step", str(row.step))] if row.step else []
    note = row.note or (f"rounding, which adds {row.added_error:.2g}" if tone == "heat" else "")
    if ranked and row.added_error:
        share = f"{row.output_error:.1%} of the outputs' error" + (row.cause and f", from {row.cause}")
        note = "; ".join(filter(None, [share, row.ranges, row.note]))
    other = (row.other_expr or row.other_span) if report.other_mod else None
    return Mark(row.expr or row.span, tone, badge, note, row.relative_error, other, facts=facts)


def _further(fault: Row, report: Comparison) -> Iterator[Mark]:
    """The other nodes that take part in a fault, or in which it may lie."""
    tone, badge = _VERDICTS["fault"] if fault._is_joint else _SUSPECTED
    yield from (Mark(span, tone, badge, fault.note) for span in further_nodes(fault.span, fault.expr))
    for span in further_nodes(fault.other_span, fault.other_expr) if report.other_mod else ():
        yield Mark(None, tone, badge, fault.note, other=span)


def _output(row: OutputRow, report: Comparison) -> Mark:
    answers = [(name, f"{x:.4g}") for name, x in report.metrics.get(row.name, {}).items() if name in ("top1", "kl")]
    return Mark(
        row.name,
        "good" if row.matches else "bad",
        "matching" if row.matches else "different",
        row.note,
        other=row.other_name if report.other_mod else None,
        title=f"output {row.name}",
        facts=[*_figures(row), *answers],
    )


def _figures(row: Row | OutputRow) -> list[Fact]:
    if not math.isfinite(row.max_abs_error):
        return []
    return [
        ("max error", f"{row.max_abs_error:.3g}"),
        ("relative", f"{row.relative_error:.3g}"),
        ("cosine", f"{row.cosine:.6f}"),
        ("SQNR", f"{row.sqnr_db:.1f} dB"),
    ]
