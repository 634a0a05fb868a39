"""`span export`."""

from pathlib import Path

import click

import span
from span.backends.onnx_export.metadata import Paths
from span.cli.options import Importing, importer_options, model_argument
from span.cli.output import progress
from span.errors import UsageError
from span.support.quoting import printable

_FORMAT_OF_ENDING = {".onnx": "onnx", ".span": "span"}


@click.command("export")
@model_argument
@click.option(
    "-o", "destination", required=True, type=click.Path(path_type=Path), metavar="FILE", help="For C, a folder."
)
@click.option("--format", "format_", type=click.Choice(["onnx", "span", "c"]), help="By default, the ending of FILE.")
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
    format_ = format_ or _FORMAT_OF_ENDING.get(destination.suffix.lower())
    if format_ is None:
        raise UsageError(
            f"cannot tell what to write from the name {destination.name!r}; end it in .onnx or .span, or give --format"
        )
    if format_ != "onnx" and (opset is not None or paths is not None):
        raise UsageError("--opset and --paths are for ONNX only")
    if format_ != "c" and (name is not None or line_directives):
        raise UsageError("--name and --line-directives are for C only")
    mod = importing.load(model)
    with progress(f"writing {destination.name}"):
        mod = span.optimize(mod) if optimize else mod
        if format_ == "onnx":
            from span.backends.onnx_export.export import write_onnx

            write_onnx(mod, destination, opset, paths or "relative")
        elif format_ == "span":
            span.save(mod, destination)
        else:
            span.to_c(mod, destination, name=name or "model", line_directives=line_directives)
    click.echo(f"wrote {printable(str(destination))}")
