"""`span explore`."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import click

import span
from span.cli.destinations import check_destination
from span.cli.options import (
    Importing,
    data_option,
    device_option,
    importer_options,
    input_options,
    model_argument,
    target_option,
)
from span.cli.output import progress
from span.cli.pages import Page, page_options
from span.cli.prompts import steps_as_samples
from span.data.datasets import DataSet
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
@data_option
@target_option
@device_option
@importer_options
@steps_as_samples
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
    data: Path | None,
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
    first = DataSet(inputs, data).first
    imported = importing.load_for(model, first, preprocessing, unsupported=unsupported)
    values = fit_inputs(imported, first, preprocessing).values
    sampling: dict[str, Any] = {"data": data, "preprocessing": preprocessing, "seed": seed}
    with progress("analysing"):
        mod = span.optimize(imported) if optimize else imported
        overlays = [
            *([span.profile(mod, values, target, device, seed=seed)] if profile else []),
            *([span.check_numerics(mod, inputs, "float16", **sampling)] if numerics else []),
            *([span.partition_for_tensorrt(mod)] if tensorrt else []),
        ]
    page.write(mod, model, overlays=overlays, before=imported if optimize else None)
