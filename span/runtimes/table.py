"""The table of runtimes."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from span.boundary.format import Source
from span.boundary.recording import Session
from span.errors import UsageError
from span.support.tables import Table


@dataclass(frozen=True)
class Runtime:
    """`start(source, *, timed, **options)` gives a session on a model of one of the `formats`."""

    start: Callable[..., Session]
    formats: Collection[str]


def _built_in() -> dict[str, Runtime]:
    from span.runtimes import litert, onnxruntime

    return {"onnxruntime": Runtime(onnxruntime.start, ["onnx"]), "litert": Runtime(litert.start, ["tflite"])}


RUNTIMES = Table("runtime", _built_in)


def register_runtime(name: str, start: Callable[..., Session], *, formats: Collection[str]) -> None:
    """Add a runtime for `on=` and `--on`, which runs files of the named formats.

    `start(source, *, timed, **options)` gets the model as a `Source`, and returns a function from a dict of inputs to
    a `Recording`. With `timed`, the recording should hold each kernel's time. `options` are the user's `on_options`.
    """
    RUNTIMES.add(name, Runtime(start, [formats] if isinstance(formats, str) else list(formats)))


def start_session(name: str, source: Source, options: Mapping[str, Any], *, timed: bool = False) -> Session:
    runtime = RUNTIMES[name]
    if source.format is None:
        raise UsageError(f"{name} runs a model's own file, and this module has none; give the file's path")
    if source.format.name not in runtime.formats:
        raise UsageError(f"{name} runs {' and '.join(runtime.formats)} models, and this one is {source.format.name}")
    try:
        inspect.signature(runtime.start).bind(source, timed=timed, **options)
    except TypeError as error:
        raise UsageError(f"the {name} runtime {error}") from None
    return runtime.start(source, timed=timed, **options)
