"""Compiling C with the system's compiler into a cached shared library."""

import ctypes
import functools
import os
import platform
import shlex
import shutil
import subprocess
from pathlib import Path

from span.backends.c.cache import cache_folder, cached_library
from span.errors import MissingDependencyError, TargetError, UsageError

# None of these changes a value: the last two only let loops with sqrt or rint be vectorised.
_FLAGS = ("-std=c99", "-O3", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math")
_MOST_REPORTED = 2000


def load_library(source: str) -> ctypes.CDLL:
    """Reads `CC` and `CFLAGS`."""
    compiler = _compiler()
    native, fingerprint = _probe(compiler)
    command = [*compiler, *_FLAGS, *native, *_words("CFLAGS"), "-shared", "-fPIC"]

    def build(folder: Path) -> Path:
        (folder / "model.c").write_text(source, "utf-8")
        done = _run([*command, "model.c", "-o", "model.so", "-lm"], folder)
        if done.returncode:
            raise TargetError(f"{shlex.join(command)} failed:\n{done.stderr.strip()[:_MOST_REPORTED]}")
        return folder / "model.so"

    try:
        return ctypes.CDLL(str(cached_library(repr((command, fingerprint, source)), build)))
    except OSError as error:
        raise TargetError(f"cannot build in {cache_folder()}: {error}; MODELSPAN_CACHE names another folder") from error


def _words(variable: str) -> list[str]:
    try:
        return shlex.split(os.environ.get(variable, ""))
    except ValueError as error:
        raise UsageError(f"cannot read {variable}: {error}") from error


def _compiler() -> tuple[str, ...]:
    name, *options = _words("CC") or ["cc"]
    path = shutil.which(name)
    if path is None:
        raise MissingDependencyError(
            f"the c target needs a C compiler, and {name!r} was not found; install one, or set CC"
        )
    return os.path.abspath(path), *options


@functools.cache
def _probe(compiler: tuple[str, ...]) -> tuple[tuple[str, ...], str]:
    """The flags for this processor, and the predefined macros, which tell one compiler and processor from another."""
    for native in (("-march=native",), ("-mcpu=native",), ()):
        done = _run([*compiler, *native, "-dM", "-E", "-x", "c", os.devnull])
        if not done.returncode:
            break
    return native, platform.machine() + "".join(sorted(done.stdout.splitlines()))


def _run(command: list[str], folder: Path | None = None) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    except OSError as error:
        raise MissingDependencyError(f"cannot run the C compiler {command[0]}: {error.strerror}") from error
