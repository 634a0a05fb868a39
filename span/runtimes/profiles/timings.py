"""What a reader makes of a profile."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from span.boundary.recording import KernelTime


class ProfileFile(NamedTuple):
    path: Path
    text: str


class Timings(NamedTuple):
    """The kernels of each run, or their means as one run. Then the file may state the `spread` of a whole run."""

    runner: str
    runs: Sequence[Sequence[KernelTime]]
    notes: Sequence[str] = ()
    spread: float | None = None
