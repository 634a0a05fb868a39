"""A comparison as people read it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from span.debug.places import described, line_of, name_of
from span.errors import counted
from span.ir.expr import Expr
from span.ir.spans import Span
from span.support.rendering import Block, Table, Verdict

if TYPE_CHECKING:
    from span.debug.compare.report import Comparison, OutputRow, Row

_RANKED = 10
_MOST_FURTHER_NODES = 16
_FIGURES = ("max error ", "relative ", "cosine ", "SQNR dB ")


def comparison_blocks(report: Comparison, every_row: bool) -> Iterator[Block]:
    yield Verdict(f"{report.status}: {report.summary}", report.ok)
    for number, fault in enumerate(report.distinct_faults()):
        yield from ("", f"{'another' if number else 'first'} divergence{report.when(fault)}")
        yield from fault_lines(fault, two_models=report.other_mod is not None)
    yield from report.course()
    if report.outputs:
        yield from ("", _outputs(report))
    if every_row:
        yield from ("", "every pair, in order", _rows(report.rows))
    elif report.shows_ranking:
        harmful = [row for row in report.ranking if row.output_error > 0] or report.ranking
        yield from ("", "the layers that cause most error", ranking_table(harmful[:_RANKED]))
    shares = [
        f"{coverage.paired} of {counted(coverage.nodes, 'node')} in {title}"
        for coverage, title in zip((report.coverage, report.other_coverage), report.titles, strict=True)
        if coverage is not None
    ]
    yield from ("", f"paired {' and '.join(shares)}")
    yield from report.method()
    yield from report.notes


def further_nodes(place: Span | None, expr: Expr | None) -> list[Span]:
    """Those that one side of a fault's row names after the first."""
    parts = place.parts[1:] if place and expr and place is not expr.span else ()
    return [part for part in parts if isinstance(part, Span)]


def fault_lines(fault: Row, *, two_models: bool) -> Iterator[str]:
    sides = [("A", fault.span, fault.expr), ("B", fault.other_span, fault.other_expr)]
    for label, place, expr in sides if two_models else [("at", fault.span, fault.expr)]:
        if place is None and expr is None:
            continue
        own = expr.span if expr else place
        yield f"  {label:<5}  {described(own, expr.label if expr else '', ' ' * 11)}"
        word = "with" if fault._is_joint else "or"
        further = further_nodes(place, expr)
        yield from (f"         {word} {one.describe()}" for one in further[:_MOST_FURTHER_NODES])
        if rest := further[_MOST_FURTHER_NODES:]:
            yield f"         {word} {counted(len(rest), 'more node')}"
    if math.isfinite(fault.max_abs_error):
        absolute, relative, cosine, sqnr = _figures(fault)
        yield f"  error  {absolute} at most, {relative} of the largest value; cosine {cosine}; SQNR {sqnr} dB"
    if fault.note:
        yield f"  cause  {fault.note}"


def _outputs(report: Comparison) -> Table:
    # Most outputs are no classifier's, so these two are shown only where rounding could change an answer.
    shows_answers = report.precision != "float32" or report.samples > 2
    rows = [
        [
            row.name,
            row.other_name if report.other_mod else "",
            "matches" if row.matches else "differs",
            *_figures(row),
            *(
                f"{report.metrics[row.name][x]:.4g}" if shows_answers and x in report.metrics[row.name] else ""
                for x in ("top1", "kl")
            ),
            row.note,
        ]
        for row in report.outputs
    ]
    return Table.without_empty_columns(["output", "paired with", "", *_FIGURES, "top1 ", "kl ", "note"], rows)


def ranking_table(rows: Sequence[Row]) -> Table:
    cells = [
        [
            name_of(row.span, row.expr.label if row.expr else ""),
            line_of(row.span) or line_of(row.other_span),
            name_of(row.other_span),
            f"{row.output_error:.1%}",
            f"{row.added_error:.2g}",
            f"{row.sqnr_db:.1f}",
            row.cause,
            row.ranges,
            row.note,
        ]
        for row in rows
    ]
    header = ["node", "line", "paired with", "of output error ", "adds ", "SQNR dB ", "cause", "ranges", "note"]
    return Table.without_empty_columns(header, cells)


def _rows(rows: Sequence[Row]) -> Table:
    cells = [
        [
            name_of(row.span, row.expr.label if row.expr else ""),
            line_of(row.span) or line_of(row.other_span),
            name_of(row.other_span),
            "" if row.verdict in ("equal", "rounding") else row.verdict,
            f"{row.added_error:.2g}",
            *_figures(row),
            row.note,
        ]
        for row in rows
    ]
    return Table.without_empty_columns(["node", "line", "paired with", "", "adds ", *_FIGURES, "note"], cells)


def _figures(row: Row | OutputRow) -> list[str]:
    return [f"{row.max_abs_error:.3g}", f"{row.relative_error:.2g}", f"{row.cosine:.6f}", f"{row.sqnr_db:.1f}"]
