"""Running parts of a model on a runtime, and holding each to what its file means."""

import re
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from span.boundary.recording import Recording
from span.debug.compare.recorded import RecordedCase, Recorder
from span.debug.compare.report import Row
from span.debug.compare.running import RuntimeRecorder
from span.debug.cutting.parts import Part, Parts
from span.debug.judge.outputs import is_good_enough
from span.debug.pairing.inputs import comparable
from span.errors import RefusalError, SpanError
from span.ir.dtypes import Array
from span.ir.values import Value

Output: TypeAlias = tuple[str, Array, Array, Array | None, bool]

# Two refusals are the same one if they share this much of their words.
_LEAST_SHARED = 0.6
_ON_THESE_INPUTS = "cannot run it on these inputs:"


class Severity(IntEnum):
    """The judge asks two things of outputs: whether they are good enough, and whether rounding explains their error.

    Those of a `FAILURE` pass neither test, those with an `EXCESS` only the first, and `POOR` ones only the second.
    Rounding may explain much over many quantised layers, so poor outputs can still hide a fault in one of them.
    """

    SOUND = 0
    POOR = 1
    EXCESS = 2
    FAILURE = 3


def severity_of(recorder: Recorder, outputs: Iterable[Output], tolerance: float | None) -> Severity:
    """Of what `RecordedCase.outputs` gives, which cannot show an excess."""
    worst = Severity.SOUND
    for name, ours, theirs, keeps, agree in outputs:
        if not agree:
            return Severity.FAILURE
        if not is_good_enough(ours, theirs, recorder.arithmetic[name], keeps, tolerance or 0.0):
            worst = Severity.POOR
    return worst


def outputs_of(case: RecordedCase) -> Iterator[Output]:
    for call in range(len(case.recordings)):
        yield from case.outputs(call, case.own_outputs(call))


class Trial(NamedTuple):
    """A part has no `severity` if it could not be tried. `row` is its worst output, and `message` a refusal."""

    severity: Severity | None
    row: Row | None = None
    message: str = ""


class Run(NamedTuple):
    """A trial, with what the part's outputs should be and what they were, in each call."""

    trial: Trial
    expected: Sequence[Mapping[str, Value]] = ()
    actual: Sequence[Mapping[str, Value]] = ()


class Trials:
    """A part fails only as the whole did: with the same `refusal` or, if there was none, with wrong outputs."""

    def __init__(
        self, parts: Parts, whole: RuntimeRecorder, refusal: RefusalError | None, tolerance: float | None
    ) -> None:
        self.parts, self.whole, self.refusal = parts, whole, refusal
        self.runs = 0
        self.known: dict[Part, Trial] = {}
        self._tolerance = tolerance

    def fails(self, part: Part, least: Severity = Severity.FAILURE) -> bool | None:
        if part not in self.known:
            self.known[part] = self.run(part).trial
        severity = self.known[part].severity
        return None if severity is None else severity >= least

    def run(self, part: Part, changes: Mapping[str, Any] = {}) -> Run:
        """`changes` are made to the runtime's options."""
        if not part.outputs:
            return Run(Trial(None, message="the part has no output that a runtime could give"))
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            try:
                self.parts.write(part, path := Path(folder, f"model{self.parts.graph.file.suffix}"))
                source = self.parts.opened(path)
                mod = comparable(source.mod, source.mod)
                recorder = RuntimeRecorder(source, mod, self.whole.on, {**self.whole.options, **changes})
                return self._judged(recorder, self.parts.calls(part))
            except SpanError as error:
                return Run(Trial(None, message=error.message))

    def _judged(self, recorder: RuntimeRecorder, calls: Sequence[Mapping[str, Value]]) -> Run:
        self.runs += 1
        try:
            recordings = recorder.record(calls)
        except RefusalError as refusal:
            trial = Trial(Severity.FAILURE if self._is_same(refusal) else None, message=refusal.message)
            return Run(trial, _expected(RecordedCase(recorder, calls, [], self._tolerance)))
        if missing := [name for name in recorder.mod.outputs if name not in recordings[0].outputs]:
            return Run(Trial(None, message=f"{recorder.runner} did not give the output {missing[0]!r}"))
        if self.refusal is not None:
            return Run(Trial(Severity.SOUND))
        case = RecordedCase(recorder, calls, list(map(_as_layer, recordings)), self._tolerance, is_part=True)
        if case.trace.failure is not None:
            raise case.trace.failure
        severity = severity_of(recorder, outputs_of(case), self._tolerance)
        rows = [row for _, _, row in case.rows(outputs_agree=severity is not Severity.FAILURE)]
        worst = max(rows, key=lambda row: (row.verdict == "fault", row.relative_error), default=None)
        trial = Trial(max(severity, Severity.EXCESS) if worst and worst.verdict == "fault" else severity, worst)
        return Run(trial, _expected(case), [recording.outputs for recording in recordings])

    def _is_same(self, refusal: RefusalError) -> bool:
        if self.refusal is None or type(refusal) is not type(self.refusal):
            return False
        ours, theirs = _words(refusal.message), _words(self.refusal.message)
        return len(ours & theirs) >= _LEAST_SHARED * min(len(ours), len(theirs))


def _as_layer(recording: Recording) -> Recording:
    """The outputs as the only recorded tensors, under no node's name, so that the judge sees the part as one layer."""
    tensors = ((f"output {name}", value) for name, value in recording.outputs.items())
    return Recording(
        recording.runner, recording.outputs, tensors, key=lambda origin: "", arithmetic=recording.arithmetic
    )


def _expected(case: RecordedCase) -> list[dict[str, Value]]:
    return [{name: case.trace.value(step) for name, step in steps.items()} for steps in case.trace.outputs]


def _words(message: str) -> set[str]:
    """Numbers and paths differ from part to part."""
    reason = re.sub(r"\S*[/\\]\S*", "", message.rpartition(_ON_THESE_INPUTS)[2])
    return set(re.findall(r"[^\W\d]{3,}", reason))
