"""`span run`."""

import io
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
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
from span.cli.prompts import prompt_options
from span.data.datasets import DataSet
from span.data.given import Given
from span.data.preprocessing import Preprocessing
from span.data.samples import Sample, completed, fit_inputs
from span.decoding.calls import Carrier
from span.decoding.decoder import Decoder
from span.decoding.graphs import GraphDecoder
from span.decoding.opening import DEFAULT_STEPS, Candidate, read_request, with_prompt
from span.decoding.prompts import Prompts, Vocabulary
from span.decoding.sessions import INTERPRETER, Start, interpreted, runtime
from span.errors import UsageError, counted
from span.formats import source_of
from span.ir.dims import format_shape
from span.ir.dtypes import STRING, Array, dtype_name, kind
from span.ir.values import Value
from span.runtimes.npz import write_npy, write_npz
from span.runtimes.table import On, check_runtime
from span.support.files import atomic_write
from span.support.quoting import printable


@click.command("run")
@model_argument
@input_options
@prompt_options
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
    prompt: Sequence[str] | None,
    steps: int | None,
    target: str,
    device: str,
    running: dict[str, Any],
    destination: Path | None,
    as_json: bool,
    importing: Importing,
) -> None:
    """Run a model once, on seeded inputs where none are given. With --prompt or --steps, call it in a row."""
    start = _starter(target, device, **running)
    if prompt is not None or steps is not None:
        candidate = Candidate(model, importing.keywords)
        if (decoder := candidate.decoder()) is not None and (steps or decoder.feeding.keeps_cache):
            decoder = decoder.on(start) if isinstance(decoder, GraphDecoder) else _as_it_is(decoder, target, running)
            _write(decoder, *read_request([decoder], DataSet(inputs), prompt, seed), steps, destination, as_json)
            return
        inputs = inputs if prompt is None else with_prompt([candidate], DataSet(inputs), prompt).first
    mod = importing.load_for(model, inputs, preprocessing)
    with progress("running"):
        values, results, notes = _run(mod, fit_inputs(mod, inputs, preprocessing), seed, steps, start)
    outputs = dict(_arrays(results))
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


def _starter(target: str, device: str, on: On | None, on_options: Mapping[str, Any]) -> Start:
    check_runtime(on, on_options)
    if on is None or on == "none":
        return partial(interpreted, target=target, device=device)
    if (target, device) != ("numpy", "cpu"):
        raise UsageError("a target runs the module and a runtime runs its file, so give only one of the two")
    return runtime(on, on_options)


def _as_it_is(decoder: Decoder, target: str, running: Mapping[str, Any]) -> Decoder:
    if target != "numpy" or running["on"] not in (None, "none"):
        raise UsageError("a live language model decodes in its own framework, so it takes no --target or --on")
    return decoder


def _run(
    mod: span.Module, given: Sample, seed: int, steps: int | None, start: Start
) -> tuple[Mapping[str, Value], Mapping[str, Value], list[str]]:
    """The last call's inputs and outputs by name, and notes on where they came from."""
    sample, session = completed(mod, given, seed), start(source_of(mod))
    inputs, notes = sample.values, list(sample.notes)
    recording = session(inputs)
    if steps is not None:
        (carrier := Carrier(mod)).require_memory()
        for number in range(1, steps):
            inputs = carrier.following(completed(mod, given, seed + number).values, recording.outputs)
            recording = session(inputs)
        notes += filter(None, [f"this is the last of {counted(steps, 'call')} in a row", carrier.note])
    if recording.runner != INTERPRETER:
        notes += [f"ran on {recording.runner}", *recording.notes]
    notes += [f"{recording.runner} did not give the output {x!r}" for x in mod.outputs if x not in recording.outputs]
    return inputs, recording.outputs, notes


def _write(
    decoder: Decoder,
    prompts: Prompts,
    vocabulary: Vocabulary,
    steps: int | None,
    destination: Path | None,
    as_json: bool,
) -> None:
    """What a language model writes. The saved logits are (prompts, steps, vocabulary)."""
    with progress("decoding"):
        logits = np.stack(list(decoder.decode(prompts, steps or DEFAULT_STEPS)), axis=1)
    tokens = logits.argmax(axis=-1)
    if destination is not None:
        _save({"logits": logits} | ({} if destination.suffix.lower() == ".npy" else {"tokens": tokens}), destination)
    texts = list(map(vocabulary.written, tokens.tolist()))
    if as_json:
        echo_json({"prompts": prompts.labels, "tokens": tokens.tolist(), "texts": texts, "notes": prompts.notes})
        return
    for label, text in zip(prompts.labels, texts, strict=True):
        click.echo(f"after {printable(repr(label))}\n  it writes {printable(repr(text))}")
    for note in prompts.notes:
        click.echo(note)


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
