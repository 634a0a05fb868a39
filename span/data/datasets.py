"""Many samples, read one at a time."""

import contextlib
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sized
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeAlias

from span.data.files import ENDINGS, KINDS
from span.data.given import Given, Inputs, read_inputs
from span.errors import ExecutionError, InputError, UsageError
from span.support.progress import progress
from span.support.quoting import printable

# What `data=` takes: an iterable of what `inputs=` takes, or a folder.
Data: TypeAlias = Iterable[Any] | str | os.PathLike[str] | None


class DataSet:
    """The samples of `data`, each together with `inputs`; without `data`, the one sample `inputs`.

    Only the first is kept, which `first` holds. `count` is None until an iterable of unknown length has ended.
    """

    def __init__(self, inputs: Inputs = None, data: Data = None) -> None:
        self._shared = read_inputs(inputs)
        self.is_many = data is not None
        self._source: Iterable[Any] = [None] if data is None else _entries(data)
        self.count = _length(self._source)
        self._unread: Iterator[Any] | None = iter(self._source)
        self.is_one_shot = self._unread is self._source
        for entry in itertools.islice(self._unread, 1):
            self.first = self._read(entry, 0)
            return
        raise InputError("the data holds no samples")

    def __iter__(self) -> Iterator[Given]:
        """Each sample in turn, with progress on a terminal. A generator's samples come only once."""
        rest, self._unread = self._unread, None
        if not self.is_many:
            yield self.first
            return
        if rest is None and self.is_one_shot:
            raise UsageError("the data is an iterator, which was used up; give a list or a folder to read it again")
        total = "" if self.count is None else f" of {self.count}"
        entries = iter(self._source) if rest is None else itertools.chain([None], rest)
        index = 0
        with progress(f"sample 1{total}") as show:
            for index, entry in enumerate(entries):
                show(f"sample {index + 1}{total}")
                yield self.first if index == 0 and rest is not None else self._read(entry, index)
        self.count = index + 1

    def _read(self, entry: Any, index: int) -> Given:
        if not self.is_many:
            return self._shared
        is_file = isinstance(entry, str | os.PathLike)
        with contextlib.nullcontext() if is_file else naming(f"sample {index}"):
            given = read_inputs(entry)
        label = given.label or f"sample {index}"
        with naming(label):
            if not given:
                raise InputError("it holds no inputs")
            return replace(self._shared | given, label=label)


@contextlib.contextmanager
def naming(subject: str) -> Iterator[None]:
    """Start the message of an error in reading or running a sample with what it is about."""
    try:
        yield
    except (ExecutionError, InputError) as error:
        if subject:
            raise type(error)(f"{subject}: {error.message}", error.span) from error
        raise


def sample_files(folder: Path) -> list[Path]:
    """The samples in a folder and in those under it, with 2 before 10. Hidden files and other kinds are left out."""

    def refuse(error: OSError) -> None:
        raise InputError(f"cannot open {printable(str(error.filename))}: {error.strerror}") from error

    found = []
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        # A link to a folder above would be followed without end.
        here = Path(parent).resolve()
        folders[:] = [f for f in folders if not _is_hidden(f) and not here.is_relative_to((here / f).resolve())]
        found += [Path(parent, name) for name in names if name.lower().endswith(ENDINGS) and not _is_hidden(name)]
    return sorted(found, key=_natural_order)


def _entries(data: Data) -> Iterable[Any]:
    if isinstance(data, str | os.PathLike):
        path = Path(os.path.expanduser(data))
        if os.path.isfile(path):
            raise InputError(f"{printable(str(path))} is a file; data is a folder that holds {KINDS} for each sample")
        if files := sample_files(path):
            return files
        raise InputError(f"{printable(str(path))} holds no samples; each is {KINDS}")
    iterable = isinstance(data, Iterable) or hasattr(data, "__getitem__")
    if not iterable or isinstance(data, Mapping) or getattr(data, "ndim", None) == 0:
        raise InputError(f"data is a folder or an iterable of samples, not {type(data).__name__}; one goes in inputs")
    assert data is not None
    return data


def _length(entries: Iterable[Any]) -> int | None:
    try:
        return len(entries) if isinstance(entries, Sized) else None
    except TypeError:
        # A loader over a stream has the method, but no length.
        return None


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or name == "__MACOSX"


def _natural_order(path: Path) -> tuple[list[int | str], str]:
    words = re.split(r"([0-9]+)", str(path).casefold())
    return [int(word) if at % 2 else word for at, word in enumerate(words)], str(path)
