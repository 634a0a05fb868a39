"""Holding a framework's or a runtime's run of a model to what its file means."""

import copy
import itertools
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from span.analysis.nodes import node_of
from span.analysis.quantization import FINEST_FIRST, Arithmetic, output_arithmetic
from span.boundary.recording import Recording, Session
from span.debug.compare.evidence import nan_origin
from span.debug.compare.report import Row
from span.debug.judge.layers import FRAMEWORK_SLACK, Judge
from span.debug.judge.noise import Roundings, perturbed_runs
from span.debug.judge.outputs import is_good_enough
from span.debug.judge.padding import Padding
from span.debug.measures import INCOMPARABLE, decibels, errors, is_informative, is_numeric, widened
from span.debug.pairing.by_nodes import NodePair, NodePairing
from span.debug.pairing.outputs import joined, real_outputs
from span.debug.pairing.pairs import Verdict
from span.debug.tracing.lockstep import Lockstep
from span.debug.tracing.steps import RANDOM, Step, descendants
from span.debug.tracing.trace import Trace
from span.debug.tracing.tracer import Tracer
from span.ir.dtypes import Array, as_dtype
from span.ir.values import Value
from span.module import Module
from span.runtimes.failures import reported

# A runtime that narrows float32 rounds a layer's operands, its sums and its result: sixteen roundoffs of the narrow
# float are allowed, or eight steps of an int8.
SLACK: Mapping[Arithmetic, float] = {
    "float32": FRAMEWORK_SLACK,
    "float16": 16 * 2.0**-11,
    "bfloat16": 16 * 2.0**-8,
    "quantised": 8 / 127,
}


class Recorder:
    """Runs a model elsewhere. Its session is kept from sample to sample, unless that would carry state over."""

    def __init__(self, mod: Module, runner: str, start: Callable[[], Session]) -> None:
        self.mod = mod
        self.runner = runner
        self.tracer = Tracer(mod)
        self.arithmetic: Mapping[str, Arithmetic] = output_arithmetic(mod)
        self.draws = any(expr.label in RANDOM for expr in mod.exprs())
        self._start = start
        self._session: Session | None = None

    def record(self, calls: Sequence[Mapping[str, Value]]) -> list[Recording]:
        if self._session is None or self.mod.state:
            self._session = reported(self.runner, self._start)
        recordings = list(map(self._session, calls))
        used = [recording.arithmetic for recording in recordings]
        self.arithmetic = {name: max([own, *used], key=FINEST_FIRST.index) for name, own in self.arithmetic.items()}
        return recordings


class RecordedCase:
    """Recordings of some calls, beside our own run of them, which is traced only if it is needed.

    That a runtime narrows float32 excuses the error of a layer, or of a model that `is_part` of one. It is no excuse
    for a whole model's poor outputs, as the file does not ask for it.
    """

    def __init__(
        self,
        recorder: Recorder,
        calls: Sequence[Mapping[str, Value]],
        recordings: Sequence[Recording],
        tolerance: float | None,
        *,
        is_part: bool = False,
    ) -> None:
        self._is_part = is_part
        self.recordings = recordings
        self._recorder = recorder
        self._calls = calls
        self._tolerance = tolerance
        self._paddings = [Padding(recorder.mod, inputs) for inputs in calls]
        coarsest = max([FINEST_FIRST[0], *(one.arithmetic for one in recordings)], key=FINEST_FIRST.index)
        self._narrowed = as_dtype(coarsest) if coarsest in ("float16", "bfloat16") else None
        self._judge = Judge(SLACK[coarsest] if tolerance is None else tolerance, self._paddings[0])

    @cached_property
    def trace(self) -> Trace:
        return self._recorder.tracer.trace(self._calls)

    @cached_property
    def pairs(self) -> list[NodePair]:
        if not any(recording.has_tensors for recording in self.recordings):
            return []
        return list(self._pairing.pairs())

    def own_outputs(self, call: int) -> dict[str, Array]:
        """Where the model draws at random, ours carries on from the recorded draws."""
        steps = self.trace.outputs[call]
        drawn = self._random if self.pairs else set()
        values = {
            name: (self._pairing.follower if step in drawn else self.trace).value(step) for name, step in steps.items()
        }
        return real_outputs(self._recorder.mod, values)

    def outputs(self, call: int, ours: Mapping[str, Array]) -> Iterator[tuple[str, Array, Array, Array | None, bool]]:
        """Each recorded output: its name, our value, theirs, the elements that count, and whether they agree."""
        mod = self._recorder.mod
        for name, theirs in real_outputs(mod, self.recordings[call].outputs).items():
            if name in ours and not self.is_left_to_chance(call, name):
                # A list of maps, or of tensors, is recorded in one piece.
                flat = isinstance(self.recordings[call].outputs[name], list) and theirs.size == ours[name].size
                theirs = theirs.reshape(ours[name].shape) if flat else theirs
                keeps = self._paddings[call].of_output(mod.outputs[name], theirs.shape)
                yield name, ours[name], theirs, keeps, self._agree(call, name, ours[name], theirs, keeps)

    def is_left_to_chance(self, call: int, name: str) -> bool:
        """Whether the output follows from random numbers that the recording does not hold."""
        return self._recorder.draws and self.trace.outputs[call].get(name) in self._random and not self.pairs

    def rows(self, outputs_agree: bool) -> Iterator[tuple[Hashable, int, Row]]:
        """A NaN or an Inf on one side is no fault if the model goes on to discard it, as it does for a masked row."""
        faults = [pair for pair in self.pairs if self._is_fault(pair, outputs_agree)]
        at_fault, later = {pair.step for pair in faults}, descendants(pair.step for pair in faults)
        for step, expr, recorded, added, _, note in self.pairs:
            own = self.trace.value(step)
            found = errors(own, recorded) if own.shape == recorded.shape else INCOMPARABLE
            affected = (step in later or step in self._random) and found.relative > self._judge.slack
            verdict: Verdict = (
                "fault" if step in at_fault else "affected" if affected else "rounding" if found.max_abs else "equal"
            )
            figures = found.max_abs, found.relative, found.cosine, decibels(found.rms), added.rms
            row = Row(expr.span, None, verdict, step.shape, recorded.shape, *figures, note, expr, step=step.call)
            yield node_of(expr), step.index, row

    def nodes(self) -> tuple[set[Hashable], set[Hashable]]:
        """The nodes that ran, and those of them that were compared."""
        ran = {node_of(step.expr) for step in self.trace.steps if step.is_comparable and not step.is_input}
        return ran, {node_of(pair.step.expr) for pair in self.pairs if pair.step.is_result}

    def has_inner_evidence(self) -> bool:
        return any(is_informative(pair.recorded) for pair in self.pairs if not pair.step.rearranges)

    def nan_notes(self) -> list[str]:
        return nan_origin(self.trace)

    @cached_property
    def _pairing(self) -> NodePairing:
        return NodePairing(self.trace, self.recordings, self._judge, self._narrowed)

    @cached_property
    def _random(self) -> set[Step]:
        return descendants(step for step in self.trace.steps if step.is_random)

    @cached_property
    def _draws(self) -> Iterator[dict[Step, Value]]:
        """The outputs with other roundings all along the way. Each run is made once, and shared by them."""
        outputs = [step for steps in self.trace.outputs for step in steps.values()]
        steps = [step for step in self.trace.steps if step.varies]
        narrowed = self._narrowed if self._is_part else None
        runs = (
            {step: run.get(step) for step in outputs}
            for run in perturbed_runs(Lockstep(self.trace), steps, Roundings.RUNTIME, narrowed)
        )
        return itertools.tee(runs, 1)[0]

    def _is_fault(self, pair: NodePair, outputs_agree: bool) -> bool:
        if self._tolerance is not None and pair.errors.relative > self._tolerance and not pair.note:
            return True
        if not pair.is_fault or not outputs_agree or pair.errors.max_abs != np.inf:
            return pair.is_fault
        ours = self.trace.value(pair.step)
        if ours.shape != pair.recorded.shape:
            return True
        finite = np.isfinite(widened(ours)) & np.isfinite(widened(pair.recorded))
        return not is_good_enough(ours[finite], pair.recorded[finite], "float32")

    def _agree(self, call: int, name: str, ours: Array, theirs: Array, keeps: Array | None) -> bool:
        mod = self._recorder.mod
        if is_good_enough(ours, theirs, self._recorder.arithmetic[name], keeps, self._tolerance or 0.0):
            return True
        step = self.trace.outputs[call].get(name) if call < len(self.trace.outputs) else None
        if step is None or not step.varies or not is_numeric(ours):
            return False
        one_step = 1.01 * np.max(mod.quantization[name].scale) if name in mod.quantization else 0
        if ours.shape == theirs.shape and errors(ours, theirs).max_abs <= one_step:
            return True
        draws = (real_outputs(mod, {name: joined(run[step])})[name] for run in copy.copy(self._draws))
        return self._judge.explains(ours, theirs, real_outputs(mod, {name: self.trace.value(step)})[name], draws)
