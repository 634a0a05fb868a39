"""The table of runtimes, and the one way to start any of them."""

import functools
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeAlias, cast

from span.analysis.quantization import FINEST_FIRST, Arithmetic
from span.boundary.format import Source
from span.boundary.recording import Recording, Session
from span.errors import NotRunnableError, UsageError
from span.ir.values import Value
from span.runtimes import settings
from span.support.tables import Table

# A runtime's name, or a function from a file's path and a dict of inputs to a dict of outputs.
On: TypeAlias = str | Callable[..., Mapping[str, Any]]

_MOST_LISTED = 6


@dataclass(frozen=True)
class Runtime:
    """`start(source, *, timed, **options)` gives a session on a model of one of the `formats`, or of any.

    `plainer` lists the options that switch its optimisations off, the mildest first. `variant` is the option that a
    word after a colon sets. One that `reads_file_alone` can run a file that was not imported.
    """

    start: Callable[..., Session]
    formats: Collection[str] | None
    plainer: Sequence[Mapping[str, Any]] = ()
    variant: str | None = None
    reads_file_alone: bool = False


def _built_in() -> dict[str, Runtime]:
    from span.runtimes import litert, micro, onnxruntime, openvino, torch_compile

    return {
        "onnxruntime": Runtime(onnxruntime.start, ["onnx"], onnxruntime.PLAINER, "provider", reads_file_alone=True),
        "openvino": Runtime(openvino.start, ["onnx", "tflite"], openvino.PLAINER, "device", reads_file_alone=True),
        "litert": Runtime(litert.start, ["tflite"], litert.PLAINER, reads_file_alone=True),
        "tflite-micro": Runtime(micro.start, ["tflite"], reads_file_alone=True),
        "torch.compile": Runtime(torch_compile.start, ["pytorch"], torch_compile.PLAINER, "backend"),
    }


RUNTIMES = Table("runtime", _built_in)


def register_runtime(
    name: str, start: Callable[..., Session], *, formats: Collection[str], plainer: Sequence[Mapping[str, Any]] = ()
) -> None:
    """Add a runtime for `on=` and `--on`, which runs files of the named formats.

    `start(source, *, timed, **options)` gets the model as a `Source`, and returns a function from a dict of inputs to
    a `Recording`. With `timed`, the recording should hold each kernel's time. `options` are the user's `on_options`.
    `plainer` lists options that switch the runtime's optimisations off, the mildest first.
    """
    RUNTIMES.add(name, Runtime(start, [formats] if isinstance(formats, str) else list(formats), plainer))


def runtime_name(on: On) -> str:
    from span.runtimes.own import name_of

    return on if isinstance(on, str) else name_of(on)


def plainer_options(on: On, options: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Changes to `options` that each switch some of the runtime's optimisations off, the mildest first."""
    changes = _runtime(on)[0].plainer
    return [dict(change) for change in changes if any(str(options.get(k)) != str(v) for k, v in change.items())]


def check_runtime(on: object, options: object) -> None:
    """Refuse keywords `on` and `on_options` of the wrong kind, before any work is done."""
    if not (on is None or isinstance(on, str) or callable(on)):
        raise UsageError(f"on is the name of a runtime or a function, not {type(on).__name__}")
    if options and not (isinstance(options, Mapping) and all(isinstance(key, str) for key in options)):
        raise UsageError(f"on_options is a dict of options by name, not {options!r}")
    if options and on in (None, "none"):
        raise UsageError("on_options are a runtime's, so they need on= or --on")


def start_session(
    on: On, source: Source, options: Mapping[str, Any], *, timed: bool = False, file: Path | None = None
) -> Session:
    """A session on the source's own file, whose outputs are the module's.

    Another `file` of the same format, such as a part of the model, may be run in its place. That one's inputs and
    outputs go by their own names, and the recording has all of its outputs.
    """
    name, (runtime, implied) = runtime_name(on), _runtime(on)
    if source.format is None:
        raise UsageError(f"{name} runs a model's own file, and this module has none; give the file's path")
    if runtime.formats is not None and source.format.name not in runtime.formats:
        raise UsageError(f"{name} runs {' and '.join(runtime.formats)} models, and this one is {source.format.name}")
    options = {**implied, **options}
    stated = settings.choice("arithmetic", options.pop("arithmetic", "float32"), FINEST_FIRST)
    _check_options(name, runtime.start, source, timed=timed, **options)
    if not isinstance(on, str):
        _check_options(name, on, "", {}, **options)
    session = runtime.start(source if file is None else _in_place_of(source, file, runtime), timed=timed, **options)

    def run(inputs: Mapping[str, Value]) -> Recording:
        recording = session(inputs)
        recording.arithmetic = max(recording.arithmetic, cast(Arithmetic, stated), key=FINEST_FIRST.index)
        if recording.arithmetic != "float32":
            recording.notes = [*recording.notes, f"{recording.runner} computes in {recording.arithmetic}"]
        if file is None and recording.outputs:
            recording.outputs = _own_outputs(name, source, recording.outputs)
        return recording

    return run


def _runtime(on: On) -> tuple[Runtime, dict[str, str]]:
    """With the option that its name implies."""
    if not isinstance(on, str):
        from span.runtimes import own

        return Runtime(functools.partial(own.start, on), None, reads_file_alone=True), {}
    name, _, word = on.partition(":")
    if word and (runtime := RUNTIMES.known().get(name)) and runtime.variant:
        return runtime, {runtime.variant: word}
    return RUNTIMES[on], {}


def _check_options(name: str, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> None:
    try:
        inspect.signature(function).bind(*arguments, **options)
    except TypeError as error:
        raise UsageError(f"the runtime {name!r} cannot be called with these options: {error}") from None


def _in_place_of(source: Source, file: Path, runtime: Runtime) -> Source:
    assert source.format is not None
    if runtime.reads_file_alone:
        kept = {name: value for name, value in source.options.items() if name in ("constants", "signature")}
        return replace(source, model=file, options=kept)
    kept = {name: value for name, value in source.options.items() if name in ("custom_convert_map", "kernels")}
    return Source(file, source.format, source.format.load(file, **kept), kept)


def _own_outputs(runner: str, source: Source, outputs: Mapping[str, Value]) -> dict[str, Value]:
    if own := {name: outputs[name] for name in source.mod.outputs if name in outputs}:
        return own
    given, wanted = (", ".join(map(repr, list(names)[:_MOST_LISTED])) for names in (outputs, source.mod.outputs))
    cause = "the options make it another model than the one in the file: " if source.options.get("outputs") else ""
    raise NotRunnableError(f"{cause}{runner} gives {given}, and the model's outputs are {wanted}")
