"""Running the last model's own file on a runtime, untouched, to see that it works where it ships."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from span.debug.compare.bisection import RuntimeFaults
from span.debug.compare.findings import Findings
from span.debug.compare.recorded import RecordedCase, Recorder
from span.debug.compare.trials import Output, Severity, severity_of
from span.debug.measures import errors
from span.debug.pairing.outputs import real_outputs
from span.errors import MissingDependencyError, NotRunnableError, RefusalError
from span.ir.dtypes import Array
from span.ir.values import Value
from span.support.quoting import printable


class Shipping:
    """A runtime that the user `chose` runs every sample, and must be there. The file's own runs once, if it is.

    Only a chosen runtime's faults become rows.
    """

    def __init__(self, recorder: Recorder, title: str, findings: Findings, *, chose: bool) -> None:
        self.chose = chose
        self._recorder = recorder
        self._title = title
        self._findings = findings
        self._done = False
        self._faults = RuntimeFaults(recorder, findings)

    def check(
        self, calls: Sequence[Mapping[str, Value]], ours: Sequence[Mapping[str, Array]]
    ) -> list[dict[str, Array]] | None:
        """Hold the runtime's outputs for these calls to `ours`, and return them."""
        if self._done:
            return None
        self._done = not self.chose
        if (recorded := self._record(calls)) is None:
            self._done = True
            return None
        runner = recorded.recordings[0].runner
        self._findings.note(f"{self._title} also ran on {runner}{'' if self.chose else ', once, with default options'}")
        outputs = [found for call, values in enumerate(ours) for found in recorded.outputs(call, values)]
        if differing := self._differing(outputs):
            self._report(runner, *differing[:3])
        if self.chose:
            rows = recorded.rows(outputs_agree=differing is None)
            self._findings.add_rows(
                (
                    ("runtime", key),
                    place,
                    replace(
                        row,
                        span=None,
                        expr=None,
                        other_span=row.span,
                        other_expr=row.expr,
                        note=f"on {runner}" + (f", {row.note}" if row.note else ""),
                    ),
                )
                for key, place, row in rows
                if row.verdict == "fault"
            )
            if not recorded.pairs:
                self._faults.search(severity_of(self._recorder, outputs, self._findings.tolerance))
        return [real_outputs(self._recorder.mod, recording.outputs) for recording in recorded.recordings]

    def _differing(self, outputs: Sequence[Output]) -> Output | None:
        """Rounding excuses poor outputs only if no part of the file is at fault. A chosen runtime is searched later."""
        severities = [severity_of(self._recorder, [one], self._findings.tolerance) for one in outputs]
        worst = max(severities, default=Severity.SOUND)
        is_wrong = worst is Severity.FAILURE or (not self.chose and self._faults.confirms(worst))
        return outputs[severities.index(worst)] if is_wrong else None

    def _record(self, calls: Sequence[Mapping[str, Value]]) -> RecordedCase | None:
        try:
            return RecordedCase(self._recorder, calls, self._recorder.record(calls), self._findings.tolerance)
        except (MissingDependencyError, NotRunnableError) as error:
            if self.chose:
                raise
            reason = "it is not installed" if isinstance(error, MissingDependencyError) else error.message
            self._findings.note(f"{self._title} was not run on {self._recorder.runner}: {reason}")
        except RefusalError as refusal:
            self._findings.problems.append(f"{self._title} does not run on {self._recorder.runner}")
            self._findings.note(refusal.message, self._advice())
            if self.chose:
                self._faults.search(refusal)
        return None

    def _report(self, runner: str, name: str, ours: Array, theirs: Array) -> None:
        if ours.shape != theirs.shape:
            difference = f"has shape {theirs.shape}, where the file means {ours.shape}"
        elif (found := errors(theirs, ours)).max_abs == float("inf"):
            difference = "has NaN or Inf in other places than the file means"
        else:
            difference = (
                f"is up to {found.max_abs:.3g} from what the file means, {found.relative:.2g} of its largest value"
            )
        problem = f"{self._title} gives other outputs on {self._recorder.runner} than its file means"
        if problem not in self._findings.problems:
            self._findings.problems.append(problem)
            self._findings.note(f"on {runner}, {printable(name)} {difference}", self._advice())

    def _advice(self) -> str:
        if self.chose:
            return ""
        look = f"`span compare {self._title} --on {self._recorder.runner}` looks at that run, and "
        return f"{look if ' ' not in self._recorder.runner else ''}`--on none` leaves it out"
