"""Running an engine in a child process, so that its crash or its hang is an error like any other."""

import atexit
import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
import time
import weakref
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from span.errors import SpanError
from span.runtimes.engines.interface import Interface
from span.runtimes.failures import crash, hang, last_words

_PROGRAM = Path(__file__).parent / "engines" / "serve.py"
# A bisection opens one file after another, beside the session on the whole model.
_MOST_IDLE = 2


class _Process:
    def __init__(self) -> None:
        self.owner = os.getpid()
        self.search_path = [os.path.abspath(folder) for folder in sys.path]
        self._log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115  (it lives as long as the process)
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-W", "ignore", _PROGRAM],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            # Starting NumPy's pool of threads takes a third of its import, and no engine uses it.
            env={**os.environ, "ORT_DISABLE_TELEMETRY": "1", "OPENBLAS_NUM_THREADS": "1"},
        )
        self.send(self.search_path)

    @property
    def is_usable(self) -> bool:
        return self.owner == os.getpid() and self._process.poll() is None

    def send(self, message: object) -> None:
        assert self._process.stdin is not None
        pickle.dump(message, self._process.stdin, pickle.HIGHEST_PROTOCOL)
        self._process.stdin.flush()

    def ask(self, runner: str, method: str, arguments: tuple[Any, ...], seconds: float) -> Any:
        assert self._process.stdout is not None
        self._log.truncate(self._log.seek(0))
        began = time.monotonic()
        try:
            self.send((method, arguments, seconds))
            result, error = pickle.load(self._process.stdout)
        except (BrokenPipeError, EOFError, pickle.UnpicklingError):
            status, words = self._process.wait(), last_words(self._log)
            self.end()
            timed_out = time.monotonic() - began >= seconds
            raise (hang(runner, seconds) if timed_out else crash(runner, status, words)) from None
        except BaseException:
            self.end()
            raise
        if error is None:
            return result
        # Some runtimes raise a generic error, and only print the cause.
        raise error if isinstance(error, SpanError) else RuntimeError(f"{error} {last_words(self._log)}")

    def end(self) -> None:
        if self.owner == os.getpid():
            self._process.kill()
            with contextlib.suppress(BrokenPipeError):  # a request may be left half sent
                self._process.__exit__(None, None, None)
            self._log.close()


_idle: list[_Process] = []


class Child:
    """The engine of that name in `span.runtimes.engines`, on a file. Each call may take `timeout` seconds.

    When it is dropped, its process waits for the next engine, which then need not import the runtime again.
    """

    def __init__(self, runner: str, engine: str, path: Path, settings: Mapping[str, Any], timeout: float) -> None:
        self._runner, self._timeout = runner, timeout
        self._process = _idle_process() or _Process()
        release = weakref.finalize(self, _release, self._process)
        try:
            self.interface: Interface = self.call("open", f"span.runtimes.engines.{engine}", str(path), dict(settings))
        except BaseException:
            release()
            raise

    def call(self, method: str, *arguments: Any) -> Any:
        if not self._process.is_usable:
            raise crash(self._runner, None, "its process ended in an earlier run")
        return self._process.ask(self._runner, method, arguments, self._timeout)


def start_ahead() -> None:
    """Have a process ready for an engine that will be wanted soon. It starts while this one does other work."""
    _idle.append(_idle_process() or _Process())


def _idle_process() -> _Process | None:
    while _idle:
        process = _idle.pop()
        if process.is_usable and process.search_path == [os.path.abspath(folder) for folder in sys.path]:
            return process
        process.end()
    return None


def _release(process: _Process) -> None:
    if process.is_usable and len(_idle) < _MOST_IDLE:
        with contextlib.suppress(BrokenPipeError):  # it is found dead when it is next wanted
            process.send(("close", (), 0))
        _idle.append(process)
    else:
        process.end()


@atexit.register
def _end_idle() -> None:
    while _idle:
        _idle.pop().end()
