"""`span precision`."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import span
from span.backends.exporters import choose_exporter
from span.cli.destinations import MODEL_PATH, check_destination
from span.cli.options import Importing, data_option, importer_options, input_options, model_argument
from span.cli.output import FINDING, echo_blocks, echo_json, json_option, progress
from span.cli.pages import Page, page_options
from span.cli.prompts import steps_as_samples
from span.cli.typed_values import split_assignment
from span.data.given import Given
from span.data.preprocessing import Preprocessing
from span.support.quoting import printable

if TYPE_CHECKING:
    from span.debug.precision.report import Choice


@click.command("precision")
@model_argument
@click.argument("quantised", required=False, type=click.Path(path_type=Path))
@click.option("--precision", metavar="DTYPE", help="float16 or bfloat16. Or give a quantised twin of the model.")
@input_options
@data_option
@click.option("--require", multiple=True, metavar="'top1>=0.99'", help="What the outputs must meet, over all samples.")
@click.option("-o", "destination", type=MODEL_PATH, metavar="FILE", help="Write the mixed model, as .onnx or .span.")
@click.option("--pair", "pairs", multiple=True, metavar="NAME=OTHER", help="Pair two inputs or two outputs by hand.")
@click.option(
    "--time-limit",
    type=click.FloatRange(min=0),
    metavar="SECONDS",
    help="Stop then with the best answer so far, as Ctrl-C does.",
)
@click.option("--all", "everything", is_flag=True, help="List every kept module, and every step of the trade.")
@json_option
@page_options()
@importer_options
@steps_as_samples
def command(
    model: Path,
    quantised: Path | None,
    precision: str | None,
    inputs: Given,
    preprocessing: Preprocessing,
    seed: int,
    data: Path | None,
    require: Sequence[str],
    destination: Path | None,
    pairs: Sequence[str],
    time_limit: float | None,
    everything: bool,
    as_json: bool,
    page: Page,
    importing: Importing,
) -> None:
    """Find the cheapest nodes to keep in float32, so that a float16, bfloat16 or quantised model is good enough."""
    exporter = destination and choose_exporter(destination)
    if destination is not None:
        # Other commands may rewrite a model in place, but this one's result does not hold all that its input did.
        check_destination(destination, is_model=True)
    keywords = dict(importing.keywords)
    settings: dict[str, Any] = {"data": data, "require": require, "seed": seed, "time_limit": time_limit}
    settings["pairs"] = dict(split_assignment(text, "--pair", "input=pixel_values") for text in pairs)
    settings["input_dtypes"] = keywords.pop("dtype", None)
    with progress("choosing"):
        choice = span.choose_precision(
            model, quantised, inputs, dtype=precision, preprocessing=preprocessing, **settings, **keywords
        )
    if as_json:
        echo_json(_as_json(choice))
    else:
        echo_blocks(choice.blocks(everything))
    if exporter and destination and choice.status != "mismatch":
        with progress(f"writing {destination.name}"):
            exporter.write(choice.mod, destination)
        click.echo(f"wrote {printable(str(destination))}", err=as_json)
    page.write(choice.source, model, overlays=[choice])
    if not choice.ok:
        sys.exit(FINDING)


def _as_json(choice: Choice) -> dict[str, Any]:
    from span.debug.precision.exclusions import QUANTISERS

    def plain(record: Any) -> dict[str, Any]:
        return {field.name: getattr(record, field.name) for field in dataclasses.fields(record) if field.repr}

    return {
        "ok": choice.ok,
        **plain(choice),
        "keep": choice.keep,
        "groups": [{**plain(group), "nodes": list(map(plain, group.nodes))} for group in choice.groups],
        "tradeoff": [point._asdict() for point in choice.tradeoff],
        "exclusions": {name: choice.exclusions(name) for name, one in QUANTISERS.items() if one.reads(choice.keep)},
    }
