"""`span reduce`."""

from pathlib import Path
from typing import Any

import click

import span
from span.cli.options import Importing, data_option, importer_options, input_options, model_argument, runtime_options
from span.cli.output import echo_blocks, echo_json, json_option, progress
from span.cli.prompts import steps_as_samples
from span.data.given import Given
from span.support.quoting import printable


@click.command("reduce")
@model_argument
@runtime_options
@input_options
@data_option
@click.option("--tolerance", type=float, help="The error that is allowed, as a share of a tensor's largest value.")
@click.option("--random-weights", is_flag=True, help="Replace the weights, if the failure survives that.")
@click.option(
    "-o",
    "folder",
    type=click.Path(path_type=Path, file_okay=False),
    default="reduced",
    show_default=True,
    metavar="FOLDER",
    help="Where the model, its inputs, its expected outputs and a script go.",
)
@json_option
@importer_options
@steps_as_samples
def command(
    model: Path, running: dict[str, Any], inputs: Given, folder: Path, as_json: bool, importing: Importing, **rest: Any
) -> None:
    """Write the smallest part of a model that still fails on a runtime, for a bug report."""
    with progress("reducing"):
        small = span.reduce(model, inputs=inputs, **running, **rest, **importing.keywords)
    paths = small.save(folder)
    if as_json:
        fields = ("summary", "spans", "only_when_fused", "cure", "has_random_weights", "runs", "notes")
        echo_json({**{name: getattr(small, name) for name in fields}, "files": list(map(str, paths))})
    else:
        echo_blocks(small.blocks())
        click.echo(f"\nwrote {', '.join(path.name for path in paths)} to {printable(str(folder))}")
