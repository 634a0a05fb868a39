"""The options that commands share."""

import functools
import itertools
import operator
import os
import runpy
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

import click
import numpy as np

import span
from span.backends.exporters import EXPORTERS
from span.backends.targets import target_names
from span.boundary.named import Hints
from span.cli.output import echoed_log, progress
from span.cli.typed_values import parse_numbers, parse_shape, parse_value, split_assignment
from span.data.files import KINDS
from span.data.given import Given, is_file_name, read_inputs
from span.data.pictures import Picture
from span.data.preprocessing import Preprocessing
from span.data.sounds import Sound
from span.errors import MissingShapeError, SpanError, UsageError
from span.formats import detect_format
from span.ir.op import all_ops
from span.runtimes.own import Command
from span.runtimes.table import RUNTIMES

_Command: TypeAlias = Callable[..., None]

model_argument = click.argument("model", type=click.Path(path_type=Path))
target_option = click.option("--target", default="numpy", show_default=True, help="What runs the model.")
device_option = click.option("--device", default="cpu", show_default=True, help="cpu, or cuda for the torch target.")
data_option = click.option(
    "--data",
    type=click.Path(path_type=Path),
    metavar="FOLDER",
    help="Many samples: a .npz, .npy, picture or .wav file for each.",
)


def recorded_option(what: str) -> Callable[[_Command], _Command]:
    return click.option("--recorded", multiple=True, type=click.Path(path_type=Path), metavar="FILE", help=what)


@dataclass(frozen=True)
class Importing:
    """The importers' options that the user gave, as keywords of `span.load`."""

    keywords: dict[str, Any]

    def load(self, path: Path, **overrides: Any) -> span.Module:
        with progress(f"importing {path.name}"):
            return span.load(path, **{**self.keywords, **overrides})

    def load_for(self, path: Path, sample: Given, preprocessing: Preprocessing, **overrides: Any) -> span.Module:
        """An input whose shape the model does not give takes that of its value in `sample`."""
        keywords = {**self.keywords, **overrides}
        if detect_format(path).unpack:
            keywords["hints"] = Hints(sample.examples(preprocessing))
        unnamed = itertools.count()
        while True:
            try:
                return self.load(path, **keywords)
            except MissingShapeError as error:
                examples = sample.examples(preprocessing)
                key = error.name if error.name in examples else error.name.removesuffix(":0")
                example = examples.get(key if key in examples else next(unnamed))
                if not isinstance(example, np.ndarray) or error.name in keywords.get("shape", ()):
                    raise
                keywords["shape"] = {**keywords.get("shape", {}), error.name: example.shape}
                if not error.has_dtype:
                    keywords["dtype"] = {error.name: example.dtype, **keywords.get("dtype", {})}


def importer_options(command: _Command) -> _Command:
    """Adds the importers' options, and passes them to the command as `importing`."""

    @click.option(
        "--shape", multiple=True, metavar="NAME=1,3,224,224", help="An input's shape. Names and ? stay dynamic."
    )
    @click.option("--dtype", multiple=True, metavar="NAME=DTYPE", help="An input's dtype.")
    @click.option("--output", "outputs", multiple=True, metavar="NAME", help="A tensor to take as an output.")
    @click.option("--signature", metavar="KEY", help="The signature of a SavedModel or a TFLite file.")
    @click.option(
        "--kernels",
        type=click.Choice(["litert", "micro"]),
        help="Whose integer rounding a TFLite file gets: LiteRT's (the default) or TFLite Micro's.",
    )
    @click.option(
        "--capture",
        type=click.Choice(["export", "eager"]),
        help="How a live PyTorch module becomes a graph: by torch.export (the default), or from one real call.",
    )
    @click.option("--constant", multiple=True, metavar="NAME=VALUE", help="Fix an input to a value or a .npy file.")
    @click.option("--unsupported", type=click.Choice(["raise", "opaque"]), help="Whether unknown ops stop the import.")
    @click.option(
        "--original",
        type=click.Path(path_type=Path),
        metavar="MODEL",
        help="The model that this one was converted from, whose modules and lines it then has.",
    )
    @click.option("--trust", is_flag=True, help="Let Python that is stored in the file run.")
    @click.option("--plugin", multiple=True, metavar="FILE.py", help="A file that defines custom_convert_map.")
    @functools.wraps(command)
    def with_options(**given: Any) -> None:
        keywords = {
            "shape": _by_name(given.pop("shape"), "--shape", "input=1,3,224,224", parse_shape),
            "dtype": _by_name(given.pop("dtype"), "--dtype", "input=float32", str.lower),
            "constants": _by_name(given.pop("constant"), "--constant", "keep_prob=1.0", _parse_constant),
            "outputs": list(given.pop("outputs")),
            "custom_convert_map": {op: fn for path in given.pop("plugin") for op, fn in _load_plugin(path).items()},
            **{
                name: given.pop(name)
                for name in ("signature", "kernels", "capture", "unsupported", "original", "trust")
            },
        }
        with echoed_log():
            command(importing=Importing({name: value for name, value in keywords.items() if value}), **given)

    return with_options


def input_options(command: _Command) -> _Command:
    """Adds the options for one sample, and passes `inputs` (a `Given`), `preprocessing` and `seed`."""

    @click.option(
        "--input",
        "inputs",
        multiple=True,
        metavar="[NAME=]FILE",
        help="An input: a .npy, picture or .wav file, or NAME=VALUE. A .npz file gives several by name.",
    )
    @click.option("--scale", metavar="X", help="Multiplies a picture (by default 1/255) or a sound (1).")
    @click.option("--mean", metavar="X[,Y,Z]", help="Is then subtracted, for all channels or for each.")
    @click.option("--std", metavar="X[,Y,Z]", help="Then divides, for all channels or for each.")
    @click.option("--bgr", is_flag=True, help="Put a picture's blue channel first.")
    @click.option("--sample-rate", type=click.IntRange(min=1), metavar="HZ", help="Resample a sound.")
    @click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True, help="For inputs not given.")
    @functools.wraps(command)
    def with_options(inputs: Sequence[str], bgr: bool, sample_rate: int | None, **given: Any) -> None:
        texts = {name: given.pop(name) for name in ("scale", "mean", "std")}
        numbers = {name: parse_numbers(text, f"--{name}") for name, text in texts.items() if text is not None}
        plain: dict[str, Any] = {name: each if each[1:] else each[0] for name, each in numbers.items()}
        preprocessing = Preprocessing(**plain, bgr=bgr, sample_rate=sample_rate)
        sample = functools.reduce(operator.or_, map(_read_input, inputs), Given())
        command(inputs=sample, preprocessing=preprocessing, **given)

    return with_options


def _read_input(text: str) -> Given:
    if "=" not in text or os.path.isfile(text):
        if not is_file_name(text) and not os.path.exists(text):
            raise UsageError(f"--input takes {KINDS}, or a name and a value as in --input rate=16000, not {text!r}")
        return read_inputs(Path(text))
    name, value = split_assignment(text, "--input", "image=image.npy")
    return Given(named={name: parse_value(value, name)})


def _parse_constant(text: str) -> Any:
    if isinstance(value := parse_value(text), Picture | Sound):
        raise UsageError(f"--constant takes a value or a .npy file, and {text!r} is neither")
    return value


def runtime_options(command: _Command) -> _Command:
    """Adds `--on`, `--command` and `--on-option`, and passes them as `running`: the keywords `on` and `on_options`."""

    @click.option(
        "--on",
        metavar="RUNTIME",
        help="Run the file itself on onnxruntime[:PROVIDER], openvino[:DEVICE], litert, tflite-micro or torch.compile.",
    )
    @click.option(
        "--command",
        "own_command",
        metavar="'PROGRAM {model} {inputs} {outputs}'",
        help="Run the file with this program, which reads one .npz file and writes another.",
    )
    @click.option("--on-option", "on_options", multiple=True, metavar="KEY=VALUE", help="An option of that runtime.")
    @functools.wraps(command)
    def with_options(on: str | None, own_command: str | None, on_options: Sequence[str], **given: Any) -> None:
        if on is not None and own_command is not None:
            raise UsageError("--on and --command both say where the file runs, so give only one of the two")
        where = on if own_command is None else Command(own_command)
        command(running={"on": where, "on_options": _by_name(on_options, "--on-option", "threads=1", str)}, **given)

    return with_options


def _by_name(texts: Sequence[str], option: str, example: str, parse: Callable[[str], Any]) -> dict[str, Any]:
    values = {}
    for name, value in (split_assignment(text, option, example) for text in texts):
        if name in values:
            raise UsageError(f"{option} names {name!r} twice")
        values[name] = parse(value)
    return values


def _registered() -> list[Collection[str]]:
    return [list(all_ops()), target_names(), list(RUNTIMES.known()), list(EXPORTERS.known())]


def _load_plugin(path: str) -> dict[str, Any]:
    """Runs the user's file. It may also register ops, targets, runtimes or exporters, and then needs no converters."""
    registered = _registered()
    try:
        names = runpy.run_path(path, run_name="span_plugin")
    except SpanError:
        raise
    except Exception as error:
        raise UsageError(f"the plugin {path} failed: {type(error).__name__}: {error}") from error
    converters = names.get("custom_convert_map", {} if registered != _registered() else None)
    if not isinstance(converters, dict):
        raise UsageError(f'the plugin {path} must define a dict: custom_convert_map = {{"OpType": function}}')
    return converters
