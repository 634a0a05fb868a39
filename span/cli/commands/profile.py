"""`span profile`."""

from __future__ import annotations

import dataclasses
import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import span
from span.cli.options import (
    Importing,
    device_option,
    importer_options,
    input_options,
    model_argument,
    runtime_options,
    target_option,
)
from span.cli.output import echo_blocks, echo_json, json_option, progress
from span.cli.pages import Page, page_options
from span.data.given import Given
from span.data.preprocessing import Preprocessing
from span.data.samples import samples
from span.debug.places import line_of, name_of
from span.support.files import atomic_write
from span.support.quoting import printable
from span.support.rendering import Table

if TYPE_CHECKING:
    from span.debug.profile.profiling import Grouping, ProfileRow


@click.command("profile")
@model_argument
@click.option("--by", type=click.Choice(["node", "module", "line", "op"]), default="node", help="What a row is.")
@click.option("--depth", type=click.IntRange(min=1), help="With --by module, how many levels of a path to keep.")
@click.option("--top", type=click.IntRange(min=0), default=20, show_default=True, help="Rows to show; 0 for all.")
@click.option("--runs", type=click.IntRange(min=1), default=3, show_default=True, help="The fastest is reported.")
@click.option("-o", "--trace", type=click.Path(path_type=Path), metavar="FILE.json", help="Write a Chrome trace.")
@input_options
@target_option
@device_option
@runtime_options
@json_option
@page_options()
@importer_options
def command(
    model: Path,
    by: Grouping,
    depth: int | None,
    top: int,
    runs: int,
    trace: Path | None,
    inputs: Given,
    preprocessing: Preprocessing,
    seed: int,
    target: str,
    device: str,
    running: dict[str, Any],
    as_json: bool,
    page: Page,
    importing: Importing,
) -> None:
    """Show where time, arithmetic and memory go, by node, module or line."""
    mod = importing.load(model)
    [sample] = samples(mod, inputs, None, preprocessing, seed)
    with progress(f"profiling on {running['on'] or target}"):
        report = span.profile(mod, sample.values, target, device, runs=runs, seed=seed, **running)
    if trace is not None:
        with atomic_write(trace) as file:
            file.write(json.dumps(report.chrome_trace()).encode())
    page.write(mod, model, overlays=[report])
    rows = report.by(by, depth)
    if as_json:
        plain = [{f.name: getattr(row, f.name) for f in dataclasses.fields(row) if f.repr} for row in rows]
        echo_json(
            {
                "target": report.target,
                "seconds": report.seconds,
                "attributed": report.attributed,
                "rows": plain,
                "notes": report.notes,
                "memory": report.memory and report.memory.as_json(),
            }
        )
        return
    header = [by, "op", "line", "ms ", "share ", "FLOPs ", "parameters ", "activations ", "source"]
    cells = [_cells(row, by, report.seconds) for row in rows[: top or None]]
    if cells:
        echo_blocks([Table.without_empty_columns(header, cells)])
    if rest := rows[len(cells) :]:
        click.echo(
            f"and {len(rest)} more, which take {sum(row.seconds for row in rest) * 1e3:.3f} ms; --top 0 shows all"
        )
    if report.memory:
        echo_blocks(["", *report.memory.blocks(top or None)])
    flops, weights = sum(row.flops for row in rows), sum(row.parameter_bytes for row in rows)
    totals = f"{_scaled(flops)}FLOPs, {_scaled(weights)}B of parameters"
    kernels = f"{report.seconds * 1e3:.3f} ms in {report.target}'s kernels"
    click.echo(f"\n{kernels}, {report.attributed:.1%} of it attributed; {totals}")
    for note in report.notes:
        click.echo(printable(note))


def _cells(row: ProfileRow, by: Grouping, total: float) -> list[str]:
    place = row.span.location if row.span else None
    origins = row.span.origins if row.span else ()
    names = {
        "node": [name_of(row.span, row.name), origins[0].op_type if origins else "", line_of(row.span)],
        "line": [line_of(row.span) or row.name, "", ""],
    }
    return [
        *names.get(by, [row.name, "", ""]),
        f"{row.seconds * 1e3:.3f}",
        f"{row.seconds / total if total else 0:.1%}",
        _scaled(row.flops).rstrip(),
        f"{_scaled(row.parameter_bytes)}B",
        f"{_scaled(row.activation_bytes)}B",
        place.text if place and by == "line" else "",
    ]


def _scaled(count: float) -> str:
    """A count in three digits, and the prefix for its unit."""
    for prefix in ("", "k", "M", "G"):
        if count < 999.5:
            return f"{count:.3g} {prefix}"
        count /= 1000
    return f"{count:.3g} T"
