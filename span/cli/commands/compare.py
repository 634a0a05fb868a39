"""`span compare`."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import span
from span.cli.options import (
    Importing,
    data_option,
    importer_options,
    input_options,
    model_argument,
    recorded_option,
    runtime_options,
)
from span.cli.output import FINDING, echo_blocks, echo_json, json_option, progress
from span.cli.pages import Page, page_options
from span.cli.prompts import prompt_options
from span.cli.typed_values import split_assignment
from span.data.given import Given
from span.data.preprocessing import Preprocessing
from span.support.files import atomic_write

if TYPE_CHECKING:
    from span.debug.compare.decoding.report import StepRow
    from span.debug.compare.report import Comparison, OutputRow, Row


@click.command("compare")
@model_argument
@click.argument("other", required=False, type=click.Path(path_type=Path))
@input_options
@data_option
@prompt_options
@click.option("--require", multiple=True, metavar="'top1>=0.99'", help="What the outputs must meet, over all samples.")
@runtime_options
@recorded_option("The tensors of a run elsewhere: a .npz file, a folder of .npy files or Polygraphy's JSON.")
@click.option("--pair", "pairs", multiple=True, metavar="NAME=OTHER", help="Pair two inputs or two outputs by hand.")
@click.option("--tolerance", type=float, help="The error that one layer may add, as a share of its largest value.")
@click.option("--all", "everything", is_flag=True, help="List every pair of tensors.")
@json_option
@click.option("--junit", type=click.Path(path_type=Path), metavar="FILE.xml", help="Also write the verdict for CI.")
@page_options()
@importer_options
def command(
    model: Path,
    other: Path | None,
    inputs: Given,
    preprocessing: Preprocessing,
    seed: int,
    data: Path | None,
    prompt: Sequence[str] | None,
    steps: int | None,
    require: Sequence[str],
    running: dict[str, Any],
    recorded: Sequence[Path],
    pairs: Sequence[str],
    tolerance: float | None,
    everything: bool,
    as_json: bool,
    junit: Path | None,
    page: Page,
    importing: Importing,
) -> None:
    """Find where a model first differs from another, or its import from its own framework."""
    by_hand = dict(split_assignment(text, "--pair", "input=pixel_values") for text in pairs)
    settings: dict[str, Any] = {"pairs": by_hand, "tolerance": tolerance, "seed": seed, "require": require}
    settings |= {"recorded": list(recorded) or None, "prompt": prompt, "steps": steps}
    with progress("comparing"):
        report = span.compare(
            model, other, inputs, data=data, preprocessing=preprocessing, **settings, **running, **importing.keywords
        )
    if junit is not None:
        from span.debug.compare.junit import junit_xml

        with atomic_write(junit) as file:
            file.write(junit_xml(report))
    page.write(report.mod, model, overlays=[report])
    if as_json:
        echo_json(_as_json(report))
    else:
        echo_blocks(report.blocks(everything))
    if not report.ok:
        sys.exit(FINDING)


def _as_json(report: Comparison) -> dict[str, Any]:
    from span.debug.compare.decoding.report import Generation

    def plain(row: Row | OutputRow | StepRow) -> dict[str, Any]:
        return {field.name: getattr(row, field.name) for field in dataclasses.fields(row) if field.repr}

    decoded: dict[str, Any] = {}
    if isinstance(report, Generation):
        decoded = {name: getattr(report, name) for name in ("prompts", "texts", "other_texts")}
        decoded["steps"] = list(map(plain, report.steps))
    return {
        "ok": report.ok,
        "status": report.status,
        "summary": report.summary,
        "samples": report.samples,
        "metrics": report.metrics,
        "first_divergence": report.first_divergence and plain(report.first_divergence),
        "precision": report.precision,
        "coverage": report.coverage._asdict(),
        "other_coverage": report.other_coverage and report.other_coverage._asdict(),
        "outputs": list(map(plain, report.outputs)),
        "rows": list(map(plain, report.rows)),
        "ranking": [
            {**plain(row), "output_error": row.output_error, "cause": row.cause, "ranges": row.ranges}
            for row in (report.ranking if report.shows_ranking else ())
        ],
        "notes": report.notes,
        **decoded,
    }
