"""Compiling C with the system's compiler into a cached shared library."""

import ctypes
import functools
import hashlib
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
from pathlib import Path

from span.errors import MissingDependencyError, TargetError, UsageError

# None of these changes a value: the last two only let loops with sqrt or rint be vectorised.
_FLAGS = ("-std=c99", "-O3", "-ffp-contract=off", "-fno-math-errno", "-fno-trapping-math")
_MOST_REPORTED = 2000


def load_library(source: str) -> ctypes.CDLL:
    """Reads `CC`, `CFLAGS` and `MODELSPAN_CACHE`."""
    compiler = _compiler()
    native, fingerprint = _probe(compiler)
    command = [*compiler, *_FLAGS, *native, *_words("CFLAGS"), "-shared", "-fPIC"]
    digest = hashlib.sha256(repr((command, fingerprint, source)).encode()).hexdigest()
    library = _cache_folder() / f"{digest[:32]}.so"
    try:
        if library.exists():
            return ctypes.CDLL(str(library))
    except OSError:
        pass  # A damaged entry is built again.
    try:
        library.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=library.parent) as folder:
            Path(folder, "model.c").write_text(source, "utf-8")
            done = _run([*command, "model.c", "-o", "model.so", "-lm"], folder)
            if done.returncode:
                raise TargetError(f"{shlex.join(command)} failed:\n{done.stderr.strip()[:_MOST_REPORTED]}")
            Path(folder, "model.so").replace(library)
        return ctypes.CDLL(str(library))
    except OSError as error:
        raise TargetError(f"cannot build in {library.parent}: {error}; MODELSPAN_CACHE names another folder") from error


def _cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "modelspan"
    return Path(os.environ.get("MODELSPAN_CACHE") or default).absolute() / "c"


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


def _run(command: list[str], folder: str | None = None) -> subprocess.CompletedProcess[str]:
    try:
        return subprocess.run(command, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    except OSError as error:
        raise MissingDependencyError(f"cannot run the C compiler {command[0]}: {error.strerror}") from error
