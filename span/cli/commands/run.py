"""`span run`."""

import io
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import click
import numpy as np

import span
from span.cli.options import (
    Importing,
    device_option,
    importer_options,
    input_options,
    model_argument,
    runtime_options,
    target_option,
)
from span.cli.output import echo_json, echo_table, json_option, progress
from span.data.given import Given
from span.data.preprocessing import Preprocessing
from span.data.samples import samples
from span.errors import UsageError, counted
from span.formats import source_of
from span.ir.dims import format_shape
from span.ir.dtypes import STRING, Array, dtype_name, kind
from span.ir.values import Value
from span.runtimes.failures import reported
from span.runtimes.npz import write_npy, write_npz
from span.runtimes.table import On, check_runtime, runtime_name, start_session
from span.support.files import atomic_write


@click.command("run")
@model_argument
@input_options
@target_option
@device_option
@runtime_options
@click.option(
    "-o", "destination", type=click.Path(path_type=Path), metavar="FILE", help="Save to .npz, or one to .npy."
)
@json_option
@importer_options
def command(
    model: Path,
    inputs: Given,
    preprocessing: Preprocessing,
    seed: int,
    target: str,
    device: str,
    running: dict[str, Any],
    destination: Path | None,
    as_json: bool,
    importing: Importing,
) -> None:
    """Run a model once, on seeded inputs where none are given."""
    mod = importing.load_for(model, inputs, preprocessing)
    [sample] = samples(mod, inputs, None, preprocessing, seed)
    values = sample.values
    with progress("running"):
        results, notes = _run(mod, values, target, device, **running)
    outputs, notes = dict(_arrays(results)), [*sample.notes, *notes]
    if destination is not None:
        _save(outputs, destination)
    report = {
        "inputs": [_summary(*entry) for entry in _arrays(values)],
        "outputs": [_summary(*e) for e in outputs.items()],
    }
    if as_json:
        echo_json({**report, "notes": notes})
        return
    rows = [
        [
            role[:-1],
            row["name"],
            format_shape(row["shape"]),
            row["dtype"],
            *map(_figure, (row["min"], row["mean"], row["max"])),
        ]
        for role, summaries in report.items()
        for row in summaries
    ]
    echo_table(["", "name", "shape", "dtype", "min", "mean", "max"], rows, right=(4, 5, 6))
    for note in notes:
        click.echo(note)


def _run(
    mod: span.Module,
    inputs: Mapping[str, Value],
    target: str,
    device: str,
    on: On | None,
    on_options: Mapping[str, Any],
) -> tuple[Mapping[str, Value], list[str]]:
    """The outputs by name, and notes on where they came from."""
    check_runtime(on, on_options)
    if on is None or on == "none":
        return dict(zip(mod.outputs, span.run(mod, inputs, target, device), strict=True)), []
    if (target, device) != ("numpy", "cpu"):
        raise UsageError("a target runs the module and a runtime runs its file, so give only one of the two")
    recording = reported(runtime_name(on), lambda: start_session(on, source_of(mod), on_options))(inputs)
    missing = [f"{recording.runner} did not give the output {x!r}" for x in mod.outputs if x not in recording.outputs]
    return recording.outputs, [f"ran on {recording.runner}", *recording.notes, *missing]


def _arrays(values: Mapping[str, Any]) -> Iterator[tuple[str, Array]]:
    """Each element of a sequence is an array of its own, and an absent optional is left out."""
    for name, value in values.items():
        if isinstance(value, list | tuple):
            yield from _arrays({f"{name}.{index}": element for index, element in enumerate(value)})
        elif value is not None:
            yield name, np.asarray(value)


def _summary(name: str, array: Array) -> dict[str, Any]:
    summary = {
        "name": name,
        "shape": array.shape,
        "dtype": dtype_name(array.dtype),
        "min": None,
        "mean": None,
        "max": None,
    }
    if array.size and array.dtype != STRING:
        real = np.abs(array) if kind(array.dtype) == "complex" else array.astype(np.float64)
        with np.errstate(all="ignore"):
            return {**summary, "min": real.min(), "mean": real.mean(), "max": real.max()}
    return summary


def _figure(value: float | None) -> str:
    return "" if value is None else f"{value:.6g}"


def _save(outputs: Mapping[str, Array], path: Path) -> None:
    alone = path.suffix.lower() == ".npy"
    if alone and len(outputs) != 1:
        raise UsageError(f"a .npy file holds one array, but the model has {counted(len(outputs), 'output')}; use .npz")
    # A zip file is written with seeks, which a device does not honour.
    content = io.BytesIO()
    write_npy(content, *outputs.values()) if alone else write_npz(content, outputs)
    with atomic_write(path) as file:
        file.write(content.getbuffer())
