"""`span diff`."""

import sys
from pathlib import Path

import click

import span
from span.cli.options import Importing, importer_options, model_argument
from span.cli.output import FINDING, echo_blocks, echo_json, json_option, progress
from span.cli.pages import Page, page_options


@click.command("diff")
@model_argument
@click.argument("other", type=click.Path(path_type=Path))
@click.option("--all", "everything", is_flag=True, help="List every change, and every weight.")
@json_option
@page_options()
@importer_options
def command(model: Path, other: Path, everything: bool, as_json: bool, page: Page, importing: Importing) -> None:
    """List what changed from one model to another: ops, attributes, types and weights.

    The two may be in any formats, and no inputs are needed. Status 1 means that they differ.
    """
    with progress("comparing"):
        report = span.diff(model, other, **importing.keywords)
    page.write(report.mod, model, overlays=[report])
    if as_json:
        fields = ("kind", "module", "span", "other_span", "message", "distance")
        changes = [{name: getattr(change, name) for name in fields} for change in report.changes]
        echo_json({"ok": report.ok, "summary": report.summary, "changes": changes, "notes": report.notes})
    else:
        echo_blocks(report.blocks(everything))
    if not report.ok:
        sys.exit(FINDING)
