"""`span export`."""

from pathlib import Path

import click

import span
from span.backends.exporters import choose_exporter
from span.backends.onnx_export.metadata import Paths
from span.cli.destinations import MODEL_PATH
from span.cli.options import Importing, importer_options, model_argument
from span.cli.output import progress
from span.support.quoting import printable


@click.command("export")
@model_argument
@click.option("-o", "destination", required=True, type=MODEL_PATH, metavar="FILE", help="For C, a folder.")
@click.option(
    "--format", "format_", metavar="NAME", help="onnx, span, text, c or a plugin's. By default, by FILE's ending."
)
@click.option("--optimize", is_flag=True, help="Optimise the model first.")
@click.option("--opset", type=int, help="The ONNX opset. By default 21, or a later one if the model needs it.")
@click.option(
    "--paths",
    type=click.Choice(["relative", "absolute", "none"]),
    help="How ONNX metadata names source files. By default, relative to the current folder.",
)
@click.option("--name", help="For C: the name of the files, and the prefix of the symbols. By default, model.")
@click.option("--line-directives", is_flag=True, help="For C: make debuggers show the model's Python lines.")
@importer_options
def command(
    model: Path,
    destination: Path,
    format_: str | None,
    optimize: bool,
    opset: int | None,
    paths: Paths | None,
    name: str | None,
    line_directives: bool,
    importing: Importing,
) -> None:
    """Write a model as ONNX, as a .span file or as C, with its spans."""
    given = {"opset": opset, "paths": paths, "name": name, "line_directives": line_directives or None}
    options = {option: value for option, value in given.items() if value is not None}
    exporter = choose_exporter(destination, format_, options)
    mod = importing.load(model)
    with progress(f"writing {destination.name}"):
        summary = exporter.write(span.optimize(mod) if optimize else mod, destination, **options)
    click.echo(f"wrote {printable(str(destination))}")
    if summary:
        click.echo(summary)
