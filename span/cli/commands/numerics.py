"""`span numerics`."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import span
from span.cli.options import Importing, data_option, importer_options, input_options, model_argument, runtime_options
from span.cli.output import FINDING, echo_blocks, echo_json, json_option, progress
from span.cli.pages import Page, page_options
from span.cli.prompts import steps_as_samples
from span.data.datasets import DataSet
from span.data.given import Given
from span.data.preprocessing import Preprocessing

if TYPE_CHECKING:
    from span.debug.numerics import Finding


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
@data_option
@runtime_options
@json_option
@page_options()
@_bare_dtype_is_precision
@importer_options
@steps_as_samples
def command(
    model: Path,
    precision: str | None,
    inputs: Given,
    preprocessing: Preprocessing,
    seed: int,
    data: Path | None,
    running: dict[str, Any],
    as_json: bool,
    page: Page,
    importing: Importing,
) -> None:
    """Find where a NaN or Inf starts, and what would overflow or underflow in a narrower float."""
    mod = importing.load_for(model, DataSet(inputs, data).first, preprocessing)
    with progress("running"):
        report = span.check_numerics(
            mod, inputs, precision, data=data, preprocessing=preprocessing, seed=seed, **running
        )
    page.write(mod, model, overlays=[report])
    if as_json:
        findings = list(map(_as_json, report.findings))
        echo_json(
            {
                "ok": report.ok,
                "dtype": report.dtype,
                "checked": report.checked,
                "samples": report.samples,
                "first": findings[0] if findings else None,
                "findings": findings,
                "discarded": list(map(_as_json, report.discarded)),
                "notes": report.notes,
                "failure": report.failure or None,
            }
        )
    else:
        echo_blocks(report.blocks())
    if not report.ok:
        sys.exit(FINDING)


def _as_json(finding: Finding) -> dict[str, Any]:
    return {
        "kind": finding.kind,
        "span": finding.span,
        "message": finding.message,
        "sample": finding.sample,
        "label": finding.label,
        "result": finding.result._asdict(),
        "operands": [operand._asdict() for operand in finding.operands],
    }
