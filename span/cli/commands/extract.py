"""`span extract`."""

from collections.abc import Sequence
from pathlib import Path

import click

from span.backends.exporters import write_module
from span.cli.destinations import MODEL_PATH
from span.cli.options import Importing, importer_options, model_argument
from span.cli.output import echo_table
from span.errors import UsageError, counted
from span.support.quoting import printable


@click.command("extract")
@model_argument
@click.option("--from", "starts", multiple=True, metavar="NODE", help="A node whose result becomes an input.")
@click.option("--to", "ends", multiple=True, metavar="NODE", help="A node whose result becomes an output.")
@click.option("-o", "destination", type=MODEL_PATH, metavar="FILE", help="A .span, .onnx or .txt file.")
@importer_options
def command(
    model: Path, starts: Sequence[str], ends: Sequence[str], destination: Path | None, importing: Importing
) -> None:
    """Cut out the part of a model between named nodes."""
    from span.passes.extraction import extract
    from span.passes.pipeline import count_ops

    if not (starts or ends or importing.keywords.get("outputs")):
        raise UsageError("name where to cut, with --from NODE, --to NODE or both; `span show` lists the names")
    part = extract(importing.load(model), starts, ends)
    if destination is None:
        click.echo(part)
        return
    write_module(part, destination)
    sides = {"input": part.inputs, "output": part.outputs}
    echo_table(["", "name", "type"], [[side, *entry] for side, types in sides.items() for entry in types.items()])
    click.echo(f"\nwrote {counted(count_ops(part).total(), 'op')} to {printable(str(destination))}")
