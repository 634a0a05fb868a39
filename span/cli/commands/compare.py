"""`span compare`."""

from __future__ import annotations

import dataclasses
import math
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import span
from span.cli.options import Importing, importer_options, input_options, model_argument
from span.cli.output import FINDING, echo_blocks, echo_json, json_option, progress
from span.cli.pages import Page, page_options
from span.cli.typed_values import split_assignment
from span.data.given import Given
from span.data.preprocessing import Preprocessing
from span.debug.places import described, line_of, name_of
from span.errors import counted
from span.support.quoting import printable
from span.support.rendering import Table

if TYPE_CHECKING:
    from span.debug.report import Comparison, Coverage, OutputRow, Row

_RANKED = 10


@click.command("compare")
@model_argument
@click.argument("other", required=False, type=click.Path(path_type=Path))
@input_options
@click.option("--pair", "pairs", multiple=True, metavar="NAME=OTHER", help="Pair two inputs or two outputs by hand.")
@click.option("--tolerance", type=float, help="The error that one layer may add, as a share of its largest value.")
@click.option("--all", "everything", is_flag=True, help="List every pair of tensors.")
@json_option
@page_options()
@importer_options
def command(
    model: Path,
    other: Path | None,
    inputs: Given,
    preprocessing: Preprocessing,
    seed: int,
    pairs: Sequence[str],
    tolerance: float | None,
    everything: bool,
    as_json: bool,
    page: Page,
    importing: Importing,
) -> None:
    """Find where a model first differs from another, or its import from its own framework."""
    by_hand = dict(split_assignment(text, "--pair", "input=pixel_values") for text in pairs)
    given = list(inputs.positional) or dict(inputs.named) or None
    with progress("comparing"):
        report = span.compare(model, other, given, pairs=by_hand, tolerance=tolerance, seed=seed, **importing.keywords)
    page.write(report.mod, model, overlays=[report])
    if as_json:
        echo_json(_as_json(report))
    else:
        _echo(report, printable(model.name), printable(other.name) if other else None, everything)
    if not report.ok:
        sys.exit(FINDING)


def _as_json(report: Comparison) -> dict[str, Any]:
    def plain(row: Row | OutputRow) -> dict[str, Any]:
        return {field.name: getattr(row, field.name) for field in dataclasses.fields(row) if field.repr}

    return {
        "ok": report.ok,
        "first_divergence": report.first_divergence and plain(report.first_divergence),
        "precision": report.precision,
        "coverage": report.coverage._asdict(),
        "other_coverage": report.other_coverage and report.other_coverage._asdict(),
        "outputs": list(map(plain, report.outputs)),
        "rows": list(map(plain, report.rows)),
        "notes": report.notes,
    }


def _echo(report: Comparison, name: str, other: str | None, everything: bool) -> None:
    click.echo(_verdict(report, name, other or "its framework"))
    for number, fault in enumerate(report.faults):
        click.echo(f"\n{'another' if number else 'first'} divergence")
        _echo_fault(fault, two_models=other is not None)
    click.echo()
    header = ["output", "paired with", "", "max error ", "relative ", "cosine ", "SQNR dB "]
    outputs = [
        [row.name, row.other_name if other else "", "matches" if row.matches else "differs", *_figures(row)]
        for row in report.outputs
    ]
    if outputs:
        echo_blocks([Table.without_empty_columns(header, outputs)])
    if everything:
        _echo_rows("every pair, in order", report.rows)
    elif report.ranking and not report.faults and (report.precision != "float32" or not report.ok):
        _echo_rows("the layers that add most error", report.ranking[:_RANKED])
    shares = [
        _share(report.coverage, name),
        *([_share(report.other_coverage, other or "")] if report.other_coverage else []),
    ]
    click.echo(f"\npaired {' and '.join(shares)}")
    for note in report.notes:
        click.echo(note)


def _verdict(report: Comparison, name: str, other: str) -> str:
    if report.ok:
        return f"ok: {name} matches {other}" + (
            f", at {report.precision} precision" if report.precision != "float32" else ""
        )
    if report.faults:
        unseen = ", though the outputs match on these inputs" if all(row.matches for row in report.outputs) else ""
        return f"mismatch: {name} and {other} diverge in {counted(len(report.faults), 'place')}{unseen}"
    if all(row.matches for row in report.outputs):
        return f"mismatch: {name} and {other} have no output with elements to compare"
    if not report.rows:
        return f"mismatch: the outputs of {name} and {other} differ, and no inner tensors could be paired"
    cause = "quantisation error" if report.precision == "quantised" else "rounding"
    return f"mismatch: {cause} builds up until the outputs of {name} and {other} differ; no layer is at fault"


def _echo_fault(fault: Row, *, two_models: bool) -> None:
    sides = (
        [("A", fault.span, fault.expr), ("B", fault.other_span, fault.other_expr)]
        if two_models
        else [("at", fault.span, fault.expr)]
    )
    for label, place, expr in sides:
        own = expr.span if expr else place
        click.echo(f"  {label:<5}  {described(own, expr.label if expr else '', ' ' * 11)}")
        for further in place.parts[1:] if place and place is not own else ():
            assert isinstance(further, span.Span)
            click.echo(f"         or {further.describe()}")
    if math.isfinite(fault.max_abs_error):
        absolute, relative, cosine, sqnr = _figures(fault)
        click.echo(f"  error  {absolute} at most, {relative} of the largest value; cosine {cosine}; SQNR {sqnr} dB")
    if fault.note:
        click.echo(f"  cause  {fault.note}")


def _echo_rows(title: str, rows: Sequence[Row]) -> None:
    click.echo(f"\n{title}")
    header = ["node", "line", "paired with", "", "adds ", "max error ", "relative ", "cosine ", "SQNR dB "]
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
    echo_blocks([Table.without_empty_columns([*header, "note"], cells)])


def _figures(row: Row | OutputRow) -> list[str]:
    return [f"{row.max_abs_error:.3g}", f"{row.relative_error:.2g}", f"{row.cosine:.6f}", f"{row.sqnr_db:.1f}"]


def _share(coverage: Coverage, name: str) -> str:
    return f"{coverage.paired} of {counted(coverage.nodes, 'node')} in {name}"
