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
@click.option(
    "-o",
    "destination",
    type=MODEL_PATH,
    metavar="FILE",
    help="A .span, .onnx or .txt file, or with --native one like MODEL.",
)
@click.option("--native", is_flag=True, help="Write an ONNX or TFLite file's own nodes, untouched, in its own format.")
@importer_options
def command(
    model: Path,
    starts: Sequence[str],
    ends: Sequence[str],
    destination: Path | None,
    native: bool,
    importing: Importing,
) -> None:
    """Cut out the part of a model between named nodes."""
    from span.passes.extraction import extract
    from span.passes.pipeline import count_ops

    if not (starts or ends or importing.keywords.get("outputs")):
        raise UsageError("name where to cut, with --from NODE, --to NODE or both; `span show` lists the names")
    if native:
        _write_native(model, starts, ends, destination, importing)
        return
    part = extract(importing.load(model), starts, ends)
    if destination is None:
        click.echo(part)
        return
    write_module(part, destination)
    sides = {"input": part.inputs, "output": part.outputs}
    echo_table(["", "name", "type"], [[side, *entry] for side, types in sides.items() for entry in types.items()])
    click.echo(f"\nwrote {counted(count_ops(part).total(), 'op')} to {printable(str(destination))}")


def _write_native(
    model: Path, starts: Sequence[str], ends: Sequence[str], destination: Path | None, importing: Importing
) -> None:
    from span.debug.cutting.extraction import write_native
    from span.formats import source_of

    if destination is None:
        raise UsageError("--native writes a file, so name one with -o")
    cut = write_native(source_of(importing.load(model)), starts, ends, destination)
    sides = {"input": cut.inputs, "output": cut.outputs}
    rows = [[side, name, type_ or "as in the model"] for side, types in sides.items() for name, type_ in types.items()]
    echo_table(["", "name", "type"], rows)
    click.echo(f"\nwrote {counted(len(cut.nodes), 'node')} to {printable(str(destination))}")
