"""`span numerics`."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import span
from span.cli.options import Importing, importer_options, input_options, model_argument
from span.cli.output import FINDING, echo_blocks, echo_json, json_option, progress
from span.cli.pages import Page, page_options
from span.data.given import Given
from span.data.preprocessing import Preprocessing
from span.data.samples import samples
from span.debug.places import described, line_of, name_of
from span.errors import counted
from span.support.rendering import Table

if TYPE_CHECKING:
    from span.debug.numerics import Finding, Numerics, Range

_LISTED = 20


def _bare_dtype_is_precision(command: Callable[..., None]) -> Callable[..., None]:
    """`--dtype float16`, with no input's name, can only mean the type to check against."""

    @functools.wraps(command)
    def sorted_out(dtype: Sequence[str], precision: str | None, **given: Any) -> None:
        bare = [text for text in dtype if "=" not in text]
        named = [text for text in dtype if "=" in text]
        command(dtype=named, precision=bare[-1] if bare else precision, **given)

    return sorted_out


@click.command("numerics")
@model_argument
@click.option("--precision", metavar="DTYPE", help="Also find what float16 or bfloat16 could not hold.")
@input_options
@json_option
@page_options()
@_bare_dtype_is_precision
@importer_options
def command(
    model: Path,
    precision: str | None,
    inputs: Given,
    preprocessing: Preprocessing,
    seed: int,
    as_json: bool,
    page: Page,
    importing: Importing,
) -> None:
    """Find the first NaN or Inf, and what would overflow or underflow in a narrower float."""
    mod = importing.load(model)
    [sample] = samples(mod, inputs, None, preprocessing, seed)
    with progress("running"):
        report = span.check_numerics(mod, sample.values, precision, seed=seed)
    page.write(mod, model, overlays=[report])
    if as_json:
        findings = list(map(_as_json, report.findings))
        first = findings[0] if findings else None
        echo_json(
            {"ok": report.ok, "dtype": report.dtype, "checked": report.checked, "first": first, "findings": findings}
        )
    else:
        _echo(report)
    if not report.ok:
        sys.exit(FINDING)


def _as_json(finding: Finding) -> dict[str, Any]:
    return {
        "kind": finding.kind,
        "span": finding.span,
        "message": finding.message,
        "result": finding.result._asdict(),
        "operands": [operand._asdict() for operand in finding.operands],
    }


def _echo(report: Numerics) -> None:
    if (first := report.first) is None:
        narrow = f", and all fit {report.dtype}" if report.dtype else ""
        click.echo(f"ok: no NaN or Inf in {counted(report.checked, 'tensor')}{narrow}")
        if not report.dtype:
            click.echo("To see what half precision would do, add --precision float16.")
        return
    click.echo(f"{first.kind}: {first.message}")
    click.echo(f"  at       {described(first.span, first.expr.label, ' ' * 13)}")
    for operand in first.operands:
        click.echo(f"  operand  {_range(operand)}")
    click.echo(f"  result   {_range(first.result)}")
    if rest := report.findings[1:]:
        click.echo(f"\nand later, in {counted(len(rest), 'place')}")
        rows = [[f.kind, name_of(f.span, f.expr.label), line_of(f.span), f.message] for f in rest[:_LISTED]]
        echo_blocks([Table.without_empty_columns(["", "node", "line", "finding"], rows)])
        if rest[_LISTED:]:
            click.echo(f"and {len(rest) - _LISTED} more; --json lists them all")


def _range(found: Range) -> str:
    others = [counted(count, noun) for count, noun in ((found.nans, "NaN"), (found.infs, "Inf")) if count]
    extent = f"{found.low:.4g}" if found.low == found.high else f"{found.low:.4g} to {found.high:.4g}"
    return ", ".join([extent, *others]) + (f"  ({found.name})" if found.name else "")
