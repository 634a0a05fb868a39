"""A runtime of the user's own: a function, or a command, that runs a file. This is how a device joins in."""

import contextlib
import copy
import itertools
import os
import re
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any, TypeAlias

import numpy as np

from span.boundary.format import Source
from span.boundary.recording import Recording, Session
from span.errors import NotRunnableError, RefusalError, UsageError
from span.ir.dtypes import Array
from span.ir.types import TensorType
from span.ir.values import Value
from span.runtimes import settings
from span.runtimes.failures import crash, hang, last_words
from span.runtimes.hosted import fixed_value
from span.runtimes.model_file import ModelFile
from span.runtimes.npz import write_npz
from span.support.quoting import printable

RunFile: TypeAlias = Callable[..., Mapping[str, Any]]

_PLACEHOLDER = re.compile(r"\{(model|inputs|outputs)\}")
_ONLY_FIRST = "the model keeps state, which a function or a command does not carry, so only first calls were compared"


def name_of(function: RunFile) -> str:
    return printable(getattr(function, "__name__", "").strip("<>") or type(function).__name__)


def start(function: RunFile, source: Source, *, timed: bool, **options: Any) -> Session:
    runner = name_of(function)
    if timed:
        raise NotRunnableError(f"{runner} gives no kernels' times; have it save its profile, and give that as recorded")
    file, constants, calls = ModelFile(source), _constants(source), itertools.count()

    def run(inputs: Mapping[str, Value]) -> Recording:
        if source.mod.state and next(calls) > 0:
            return Recording(runner, {}, notes=[_ONLY_FIRST])
        # It may write into what it is given, and into what it gave.
        outputs = function(str(file.path), copy.deepcopy({**constants, **inputs}), **options)
        if not isinstance(outputs, Mapping):
            raise UsageError(f"{runner} must return a dict of the outputs by name, not a {type(outputs).__name__}")
        return Recording(runner, {source.mod.aliases.get(name, name): _value(x) for name, x in outputs.items()})

    return run


def _value(given: Any) -> Value:
    if isinstance(given, list) and given and all(isinstance(item, np.ndarray) for item in given):
        return list(map(np.array, given))
    array = np.asarray(given).copy()
    return array.astype(str).astype(object) if array.dtype.kind in "SU" else array


def _constants(source: Source) -> dict[str, Array]:
    """The inputs that the import fixed, as the file still wants them."""
    if not (constants := source.options.get("constants")) or source.format is None:
        return {}
    plain = source.format.load(source.model, **{k: v for k, v in source.options.items() if k != "constants"})
    given = {plain.aliases.get(name, name): value for name, value in constants.items()}
    return {
        name: fixed_value(given[name], type_.dtype, type_.shape)
        for name, type_ in plain.inputs.items()
        if name in given and isinstance(type_, TensorType)
    }


class Command:
    """A program that runs `{model}` on the `.npz` file `{inputs}`, and writes the `.npz` file `{outputs}`.

    The text is split into words as a shell would split it, but no shell runs it.
    """

    def __init__(self, text: str) -> None:
        try:
            self.words = shlex.split(text, posix=os.name == "posix")
        except ValueError as error:
            raise UsageError(f"cannot split the command into words: {str(error).lower()}") from None
        if not any("{outputs}" in word for word in self.words):
            raise UsageError('the command must say where its outputs go, as in "run.sh {model} {inputs} {outputs}"')
        self.__name__ = "the command"

    def __call__(
        self, path: str, inputs: Mapping[str, Value], timeout: float = settings.DEFAULT_TIMEOUT
    ) -> dict[str, Array]:
        if others := [name for name, value in inputs.items() if not isinstance(value, np.ndarray)]:
            raise NotRunnableError(f"a .npz file holds only tensors, and the input {others[0]!r} is not one")
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder, tempfile.TemporaryFile() as log:
            files = {"model": path, **{name: os.path.join(folder, f"{name}.npz") for name in ("inputs", "outputs")}}
            with open(files["inputs"], "wb") as file:
                write_npz(file, inputs)
            words = [_PLACEHOLDER.sub(lambda found: files[found[1]], word) for word in self.words]
            status = self._run(words, log, settings.seconds(timeout))
            if status < 0:
                raise crash(self.__name__, status, last_words(log))
            if status or not os.path.exists(files["outputs"]):
                failure = f"failed with exit status {status}" if status else "wrote no outputs"
                raise RefusalError(f"the command {failure}: {printable(last_words(log)) or 'it printed nothing'}")
            return _read_outputs(Path(files["outputs"]))

    def _run(self, words: Sequence[str], log: IO[bytes], seconds: float) -> int:
        try:
            process = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True)
        except OSError as error:
            raise UsageError(f"cannot start {printable(words[0])}: {error.strerror}") from error
        try:
            return process.wait(seconds)
        except subprocess.TimeoutExpired:
            raise hang(self.__name__, seconds) from None
        finally:
            if process.poll() is None:
                # What it started must end with it.
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL) if os.name == "posix" else process.kill()
                process.wait()


def _read_outputs(path: Path) -> dict[str, Array]:
    try:
        with path.open("rb") as file:
            return dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
    except Exception as error:  # a damaged archive fails in many ways
        raise RefusalError(f"the command's outputs are not a .npz file of arrays: {printable(str(error))}") from error
