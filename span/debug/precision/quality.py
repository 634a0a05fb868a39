"""How good a run's outputs are on some of the samples, and how far that is from what is required."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from span.backends.timing import arguments_of
from span.boundary.store import Store
from span.data.datasets import naming
from span.debug.effects.attribution import Loss, squared_error
from span.debug.effects.simulation import Simulation, named_outputs
from span.debug.judge.outputs import OutputTally, are_probabilities
from span.debug.judge.padding import Padding
from span.debug.judge.requirements import Requirement
from span.debug.pairing.outputs import real_outputs
from span.errors import ExecutionError, UsageError
from span.ir.dtypes import Array
from span.ir.values import Value
from span.module import Module
from span.support.quoting import printable

# Runs the model on the arguments of its main function.
Run: TypeAlias = Callable[[Sequence[Value]], Value]

# Two sets of samples differ by this many standard errors of one of them, about one time in ten.
_STANDARD_ERRORS = 2
# Where a few samples hold all the error, its standard error is no guide.
_WIDEST_MARGIN = 1.4
# A value beyond a calibrated range is rare and costly, so the spread of a few samples does not show it. One is allowed
# for, which adds this many times a sample's usual error.
_UNSEEN_CLIPPING = 3
_BY_ROWS = ("top1", "kl")


class Quality(NamedTuple):
    """`figures` has one for each requirement on each output, and `excesses` its error as a multiple of that allowed.

    Other samples may well have `margin` times the error. `by_sample` holds each sample's part in the worst excess.
    """

    metrics: dict[str, dict[str, float]]
    figures: dict[str, float]
    meets: bool
    excesses: dict[str, float]
    margin: float
    by_sample: dict[int, float]

    @property
    def excess(self) -> float:
        return max(self.excesses.values())


class Examiner:
    """Holds the samples, which go by their numbers, and the float model's `outputs` for them. It counts the `runs`."""

    def __init__(
        self,
        mod: Module,
        outputs: Sequence[str],
        simulation: Simulation,
        samples: Iterable[tuple[str, Mapping[str, Value]]],
        *,
        may_clip: bool,
    ) -> None:
        self._unseen = _UNSEEN_CLIPPING if may_clip else 0
        self._mod, self._judged, self._simulation = mod, outputs, simulation
        self._values, self._labels = Store(), list[str]()
        self._known: set[int] = set()
        self.required: dict[str, tuple[str, Requirement]] = {}
        self.runs = 0
        for label, inputs in samples:
            for name in mod.inputs:
                self._values[len(self._labels), "input", name] = copy.copy(inputs[name])
            self._labels.append(label)

    def __len__(self) -> int:
        return len(self._labels)

    def inputs(self, sample: int) -> dict[str, Value]:
        return {name: self._values[sample, "input", name] for name in self._mod.inputs}

    def require(self, requirements: Sequence[Requirement]) -> None:
        """Give each requirement its outputs. One that nothing is held to would pass in silence."""
        metrics = {}
        for name, expected in self.expected(0).items():
            (tally := OutputTally("float32")).add(expected, expected)
            metrics[name] = tally.metrics
        for one in requirements:
            named = one.output if one.output in metrics else self._mod.aliases.get(one.output or "")
            if one.output is not None and named not in metrics:
                known = ", ".join(map(repr, metrics))
                raise UsageError(f"a requirement names the output {one.output!r}, but the outputs are {known}")
            if not (names := [name for name in ([named] if named else metrics) if one.metric in metrics[name]]):
                raise UsageError(f"the requirement {one} cannot be checked, as no such output has that metric")
            for name in names:
                label = f"{printable(name)}:{one.metric}" if len(metrics) > 1 else one.metric
                self.required[label if label not in self.required else f"{label} ({one})"] = name, one

    def expected(self, sample: int) -> dict[str, Array]:
        if sample not in self._known:
            with naming(self._labels[sample]):
                outputs = self._outputs(self._simulation.run, sample)
            for name in self._judged:
                self._values[sample, "output", name] = outputs[name]
            self._known.add(sample)
        return {name: self._values[sample, "output", name] for name in self._judged}

    def measure(self, run: Run, *sets: Sequence[int], in_full: bool = False) -> list[Quality]:
        """The quality on each set of samples. Unless it is wanted `in_full`, only what is required is measured."""
        sheets = [_Sheet(self.required, in_full) for _ in sets]
        members = [set(samples) for samples in sets]
        for sample in sorted(set().union(*members)):
            expected, padding = self.expected(sample), Padding(self._mod, self.inputs(sample))
            try:
                actual = self._outputs(run, sample)
            except ExecutionError:
                # Rounding has spoiled a size or an index, which is as wrong as an output can be.
                actual = {name: np.zeros((0, *value.shape)) for name, value in expected.items()}
            keeps = {name: padding.of_output(self._mod.outputs[name], value.shape) for name, value in expected.items()}
            for sheet in (sheet for sheet, its in zip(sheets, members, strict=True) if sample in its):
                sheet.add(sample, actual, expected, keeps)
        return [sheet.quality(self._unseen) for sheet in sheets]

    def losses(self, quality: Quality) -> dict[str, Loss]:
        """For each output that falls short, the loss of the requirement that it misses most, in units of that."""
        worst = quality.excess
        found: dict[str, Loss] = {}
        for label in sorted(quality.excesses, key=quality.excesses.__getitem__):
            name, requirement = self.required[label]
            if quality.excesses[label] >= min(worst, 1 / _WIDEST_MARGIN):
                scale = float(np.square(np.nan_to_num(self.expected(0)[name], posinf=0, neginf=0), dtype=float).sum())
                found[name] = _divergence if requirement.metric == "kl" else squared_error(1 / (scale or 1))
        return found

    def _outputs(self, run: Run, sample: int) -> dict[str, Array]:
        self.runs += 1
        return real_outputs(self._mod, named_outputs(self._mod, run(arguments_of(self._mod, self.inputs(sample)))))


class _Sheet:
    """The tallies of one set of samples."""

    def __init__(self, required: Mapping[str, tuple[str, Requirement]], in_full: bool) -> None:
        self._required, self._in_full = required, in_full
        self._tallies: dict[str, OutputTally] = {}
        self._samples: list[int] = []
        self._totals: dict[str, list[float]] = {label: [0.0] for label in required}

    def add(
        self, sample: int, actual: Mapping[str, Array], expected: Mapping[str, Array], keeps: Mapping[str, Array | None]
    ) -> None:
        self._samples.append(sample)
        for name, right in expected.items():
            wanted = {one.metric for output, one in self._required.values() if output == name}
            if not wanted and not self._in_full:
                continue
            sides, kept = [actual[name], right], keeps[name]
            if not self._in_full and wanted.isdisjoint(_BY_ROWS):
                # Rows of one element spare the softmax.
                sides, kept = [side[..., None] for side in sides], None if kept is None else kept[..., None]
            self._tallies.setdefault(name, OutputTally("float32")).add(sides[0], sides[1], kept)
        for label, figure in self._figures().items():
            self._totals[label].append(_error(self._required[label][1].metric, figure) * len(self._samples))

    def quality(self, unseen: float) -> Quality:
        """Other samples may hide as much more error as `unseen` of these have."""
        figures = self._figures()
        excesses = {label: _excess(self._required[label][1], figure) for label, figure in figures.items()}
        parts = np.nan_to_num(np.diff(self._totals[max(excesses, key=excesses.__getitem__)]), posinf=1e100)
        spread = float(parts.std() / parts.mean()) / math.sqrt(max(len(parts) - 1, 1)) if parts.mean() > 0 else 0.0
        return Quality(
            {name: tally.metrics for name, tally in self._tallies.items()},
            figures,
            all(self._required[label][1].holds(figure) for label, figure in figures.items()),
            excesses,
            min(1 + max(_STANDARD_ERRORS * spread, unseen / len(parts)), _WIDEST_MARGIN),
            dict(zip(self._samples, parts.tolist(), strict=True)),
        )

    def _figures(self) -> dict[str, float]:
        """An output that has another shape, in any sample, has no figure."""
        metrics = {name: tally.metrics for name, tally in self._tallies.items()}
        return {
            label: metrics[name].get(one.metric, math.nan)
            if one.metric not in _BY_ROWS or math.isfinite(metrics[name]["max_abs_error"])
            else math.nan
            for label, (name, one) in self._required.items()
        }


def _error(metric: str, figure: float) -> float:
    """A figure as something that grows about as the squared error does."""
    if metric == "sqnr_db":
        return float(10 ** min(-figure / 10, 300))
    return figure * figure if metric == "max_abs_error" else figure if metric == "kl" else max(1 - figure, 0.0)


def _excess(requirement: Requirement, figure: float) -> float:
    found, allowed = _error(requirement.metric, figure), _error(requirement.metric, requirement.bound)
    ratio = found / allowed if allowed > 0 and math.isfinite(found) else math.inf if found else 0.0
    return min(ratio, 1.0) if requirement.holds(figure) else max(ratio, 1.01)


def _divergence(actual: Array, expected: Array) -> Array:
    """Weighs the errors so that they add up to the divergence, taken both ways."""
    if are_probabilities(expected):
        return np.asarray((actual - expected) / np.maximum((actual + expected) / 2, 1e-12))
    ours, theirs = (np.exp(side - side.max(-1, keepdims=True)) for side in (actual, expected))
    return np.asarray(ours / ours.sum(-1, keepdims=True) - theirs / theirs.sum(-1, keepdims=True))
