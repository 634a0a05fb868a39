"""What `reduce` returns."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from span.debug.compare.bisection import Bisection, RuntimeFault
from span.debug.compare.trials import Run
from span.debug.cutting.parts import Part
from span.debug.places import described
from span.debug.reduce.script import reproducing_script
from span.errors import UsageError, counted
from span.ir.spans import Span
from span.ir.values import Value
from span.runtimes.npz import write_npz
from span.support.quoting import printable
from span.support.rendering import Block, Report, Verdict

_SCRIPT = "reproduce.py"


class Reduction(Report):
    """The smallest part of a model that still fails on a runtime.

    `spans` are its nodes, as the whole model has them. `cure` holds the runtime's options that make the failure go
    away, or is None. `runs` counts the runs of parts that it took to find.
    """

    def __init__(self, bisection: Bisection, fault: RuntimeFault, part: Part, run: Run, notes: list[str]) -> None:
        self._parts, self._whole, self._part, self._run = bisection.parts, bisection.trials.whole, part, run
        self.spans: list[Span] = [span for span, _ in bisection.places(part)]
        self.only_when_fused: bool = bool(fault.only_when_fused)
        self.cure: Mapping[str, Any] | None = fault.cure
        self.has_random_weights: bool = part.seed is not None
        self.runs: int = bisection.trials.runs
        self.summary: str = bisection.explanation(fault)
        self.notes = notes

    def blocks(self) -> Iterator[Block]:
        before = counted(len(self._parts.graph.nodes), "node")
        yield Verdict(f"reduced {before} to {len(self.spans)}, in {counted(self.runs, 'run')}", False)
        yield from ("", *(f"  at     {described(span, '', ' ' * 11)}" for span in self.spans))
        if (row := self._run.trial.row) and np.isfinite(row.max_abs_error):
            yield f"  error  {row.max_abs_error:.3g} at most, {row.relative_error:.2g} of the largest value"
        yield f"  cause  {self.summary}"
        yield from ("", *self.notes) if self.notes else ()

    def save(self, folder: str | os.PathLike[str]) -> list[Path]:
        """Write the model, its inputs, its expected outputs and `reproduce.py`, and return their paths.

        They replace those of an earlier reduction, and no other files.
        """
        folder = Path(folder)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder, prefix=".") as drafts:
                self._write(Path(drafts))
                names = sorted(os.listdir(drafts))
                self._check_replaceable([folder / name for name in names])
                return [Path(drafts, name).replace(folder / name) for name in names]
        except OSError as error:
            raise UsageError(f"cannot write to the folder {printable(str(folder))}: {error.strerror}") from error

    def _write(self, folder: Path) -> None:
        model = f"model{self._parts.graph.file.suffix}"
        self._parts.write(self._part, folder / model)
        calls = []
        for call, sides in enumerate(zip(self._parts.calls(self._part), self._run.expected, strict=False)):
            ending = f"_{call}.npz" if call else ".npz"
            calls.append((f"inputs{ending}", f"expected{ending}"))
            for name, values in zip(calls[-1], sides, strict=True):
                with (folder / name).open("wb") as file:
                    write_npz(file, _arrays(values))
        script = reproducing_script(model, calls, self._run, self._whole.on, self._whole.options)
        (folder / _SCRIPT).write_text(script, encoding="utf-8")

    def _check_replaceable(self, paths: list[Path]) -> None:
        source = self._whole.source.path
        for path in filter(Path.exists, paths):
            if not path.with_name(_SCRIPT).exists() or (source and source.exists() and path.samefile(source)):
                raise UsageError(f"{printable(str(path))} would be lost; save to another folder")


def _arrays(values: Mapping[str, Value]) -> Mapping[str, Value]:
    if others := [name for name, value in values.items() if not isinstance(value, np.ndarray | np.generic)]:
        raise UsageError(f"a .npz file holds only tensors, and {others[0]!r} is not one")
    return values
