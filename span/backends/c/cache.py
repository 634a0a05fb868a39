"""The folder of compiled libraries: checked before one is loaded, and pruned when one is added."""

import contextlib
import hashlib
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from span.errors import UsageError

_DEFAULT_MEGABYTES = 256
# Only what has one of these names is ever deleted.
_LIBRARY = re.compile(r"[0-9a-f]{32}(-[0-9a-f]{32})?\.so")
_WORKSHOP = "building-"
# No build takes this long, so its process must have been killed.
_ABANDONED_SECONDS = 24 * 3600


def cache_folder() -> Path:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "modelspan"
    return Path(os.environ.get("MODELSPAN_CACHE") or default).absolute() / "c"


def cached_library(recipe: str, build: Callable[[Path], Path]) -> Path:
    """The library that `recipe` describes. If there is no sound one, `build` makes it in the folder that it is given.

    A library's name ends in the hash of its bytes, because loading one that is cut off kills the process.
    """
    folder, key, limit = cache_folder(), _hash(recipe.encode()), _limit()
    for library in folder.glob(f"{key}-*.so"):
        # Another process may prune it at any moment.
        with contextlib.suppress(FileNotFoundError):
            if library.name == _name(key, library):
                _mark_used(library)
                return library
            library.unlink()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=_WORKSHOP, dir=folder) as workshop:
        built = build(Path(workshop))
        _prune(folder, limit - built.stat().st_size)
        return built.replace(folder / _name(key, built))


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _name(key: str, library: Path) -> str:
    return f"{key}-{_hash(library.read_bytes())}.so"


def _limit() -> float:
    """In bytes."""
    given = os.environ.get("MODELSPAN_CACHE_MB") or str(_DEFAULT_MEGABYTES)
    if not re.fullmatch(r"[0-9]+(\.[0-9]+)?", given):
        raise UsageError(f"MODELSPAN_CACHE_MB must be a number of megabytes, not {given!r}")
    return float(given) * 1e6


def _mark_used(library: Path) -> None:
    """Most file systems record reads only now and then."""
    if os.access(library, os.W_OK) and (status := library.stat()).st_uid == os.geteuid():
        os.utime(library, ns=(time.time_ns(), status.st_mtime_ns))


def _prune(folder: Path, room: float) -> None:
    """Keeps the libraries that were used last, as many as fit in `room` bytes."""
    libraries = []
    for path in folder.iterdir():
        with contextlib.suppress(FileNotFoundError):
            status = path.stat()
            if _LIBRARY.fullmatch(path.name):
                libraries.append((status.st_atime_ns, status.st_size, path))
            elif path.name.startswith(_WORKSHOP) and time.time() - status.st_mtime > _ABANDONED_SECONDS:
                shutil.rmtree(path)
    for _, size, path in sorted(libraries, reverse=True):
        room -= size
        if room < 0:
            path.unlink(missing_ok=True)
