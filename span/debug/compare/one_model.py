"""Comparing a model with a run of itself, in its own framework or on a runtime."""

import itertools
from collections.abc import Iterable

from span.debug.cases import Case, Exercise
from span.debug.compare.bisection import RuntimeFaults
from span.debug.compare.findings import Findings
from span.debug.compare.recorded import RecordedCase, Recorder
from span.debug.compare.report import Row
from span.debug.compare.trials import Output, severity_of
from span.debug.judge.outputs import OutputTally
from span.debug.tracing.trace import Trace
from span.errors import RefusalError
from span.ir.dtypes import Array
from span.support.quoting import printable


class OneModel:
    """With `refusal_is_finding`, it is a mismatch if the recorder cannot run the model, and otherwise an error."""

    def __init__(
        self,
        recorder: Recorder,
        findings: Findings,
        exercise: Exercise,
        *,
        refusal_is_finding: bool,
    ) -> None:
        self._recorder = recorder
        self._findings = findings
        self._exercise = exercise
        self._refusal_is_finding = refusal_is_finding
        self._faults = RuntimeFaults(recorder, findings)
        self.outputs: list[dict[str, Array]] = []

    def inspect(self, case: Case) -> bool:
        findings, calls = self._findings, [feeds.a for feeds in case.calls]
        try:
            recorded = RecordedCase(self._recorder, calls, self._recorder.record(calls), self._findings.tolerance)
        except RefusalError as refusal:
            return self._refused(case, refusal)
        self._exercise.arms |= recorded.trace.arms
        findings.note(f"compared with {recorded.recordings[0].runner}", *recorded.recordings[0].notes)
        if recorded.trace.failure is not None:
            findings.add_rows([failure_row(recorded.trace, case.purpose)])
            return True
        self.outputs = [recorded.own_outputs(call) for call in range(len(calls))]
        outputs = [list(recorded.outputs(call, ours)) for call, ours in enumerate(self.outputs)]
        if not recorded.pairs:
            self._faults.search(severity_of(self._recorder, itertools.chain(*outputs), findings.tolerance))
        agreements = [self._tally(recorded, call, found) for call, found in enumerate(outputs)]
        findings.add_rows(recorded.rows(outputs_agree=all(agreements)))
        findings.worst.offer(calls[0], list(findings.tallies.values()))
        ran, compared = recorded.nodes()
        findings.nodes[0].update(ran)
        findings.paired[0].update(compared)
        findings.has_inner_evidence = findings.has_inner_evidence or recorded.has_inner_evidence()
        findings.note(*([] if findings.has_fault else recorded.nan_notes()))
        return True

    def _tally(self, recorded: RecordedCase, call: int, outputs: Iterable[Output]) -> bool:
        findings, all_agree = self._findings, True
        for name, ours, theirs, keeps, agree in outputs:
            tally = findings.tallies.setdefault(
                (name, name), OutputTally(self._recorder.arithmetic[name], self._findings.tolerance or 0)
            )
            tally.add(ours, theirs, keeps)
            # Once the runtime has a fault, rounding is no excuse for poor outputs.
            if not agree or self._faults.has_found:
                tally.hold(ours, theirs, keeps)
            all_agree &= agree
        for name in self._recorder.mod.outputs:
            if recorded.is_left_to_chance(call, name):
                findings.doubts.append(
                    f"the output {printable(name)} is drawn at random, and the draws were not recorded"
                )
            elif name not in recorded.recordings[call].outputs:
                findings.note(f"{self._recorder.runner} did not give the output {printable(name)}")
        return all_agree

    def _refused(self, case: Case, refusal: RefusalError) -> bool:
        trace = self._recorder.tracer.trace([feeds.a for feeds in case.calls])
        if trace.failure is not None:
            if not case.purpose:
                raise trace.failure from refusal
            self._findings.note(
                f"the model does not run with {case.purpose}: {' '.join(trace.failure.summary.split())}"
            )
            return False
        if not self._refusal_is_finding and not case.purpose:
            raise refusal
        if self._refusal_is_finding:
            self._findings.problems.append(refusal.message)
            self._faults.search(refusal)
        else:
            self._findings.note(f"with {case.purpose}, {refusal.message}")
        return self._refusal_is_finding


def failure_row(trace: Trace, purpose: str) -> tuple[object, int, Row]:
    """The place at which our run stopped, where the other side's went on."""
    assert trace.failure is not None
    expr = trace.failed.expr if trace.failed else None
    note = f"{f'with {purpose}, ' if purpose else ''}only this side fails: {printable(trace.failure.message)}"
    infinite = float("inf")
    row = Row(trace.failure.span, None, "fault", (), (), infinite, infinite, 0.0, -infinite, infinite, note, expr)
    return ("failure", expr), len(trace.steps), row
