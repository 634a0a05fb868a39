"""`span explore`."""

from dataclasses import replace
from pathlib import Path

import click

import span
from span.cli.destinations import check_destination
from span.cli.options import Importing, device_option, importer_options, input_options, model_argument, target_option
from span.cli.output import progress
from span.cli.pages import Page, page_options
from span.data.given import Given
from span.data.preprocessing import Preprocessing
from span.data.samples import fit_inputs


@click.command("explore")
@model_argument
@page_options("-o", "The page to write. By default the model's name with .html, in the current folder.")
@click.option("--optimize", is_flag=True, help="Show the model before and after optimising.")
@click.option("--profile", is_flag=True, help="Add an overlay of time.")
@click.option("--numerics", is_flag=True, help="Add an overlay of NaN, Inf and what float16 could not hold.")
@click.option("--tensorrt", is_flag=True, help="Add an overlay of TensorRT's regions and refusals.")
@input_options
@target_option
@device_option
@importer_options
def command(
    model: Path,
    page: Page,
    optimize: bool,
    profile: bool,
    numerics: bool,
    tensorrt: bool,
    inputs: Given,
    preprocessing: Preprocessing,
    seed: int,
    target: str,
    device: str,
    importing: Importing,
) -> None:
    """Write a page that shows a model's modules, source, IR and graph side by side."""
    if page.path is None:
        check_destination(path := Path(f"{model.resolve().stem}.html"))
        page = replace(page, path=path)
    # Unsupported ops are among the things to look at, so by default they do not stop the import.
    unsupported = importing.keywords.get("unsupported", "opaque")
    imported = importing.load_for(model, inputs, preprocessing, unsupported=unsupported)
    values = fit_inputs(imported, inputs, preprocessing).values
    with progress("analysing"):
        mod = span.optimize(imported) if optimize else imported
        overlays = [
            *([span.profile(mod, values, target, device, seed=seed)] if profile else []),
            *([span.check_numerics(mod, values, "float16", seed=seed)] if numerics else []),
            *([span.partition_for_tensorrt(mod)] if tensorrt else []),
        ]
    page.write(mod, model, overlays=overlays, before=imported if optimize else None)
