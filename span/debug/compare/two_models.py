"""Comparing two models with each other."""

from collections.abc import Callable, Collection, Mapping, Sequence

from span.debug.cases import Case, Exercise
from span.debug.compare.diagnosis import cause
from span.debug.compare.evidence import nan_origin
from span.debug.compare.failures import failure_rows
from span.debug.compare.findings import Findings
from span.debug.compare.layer_rows import LayerRows
from span.debug.compare.model import Model
from span.debug.compare.output_pairs import OutputPairs
from span.debug.compare.saturation import Saturation
from span.debug.compare.shipping import Shipping
from span.debug.effects.meetings import meetings_of
from span.debug.judge.layers import OWN_SLACK, Judge
from span.debug.judge.padding import Padding
from span.debug.pairing.by_values import Correspondence, Pairing
from span.debug.pairing.inputs import Arrangement, Feeds
from span.debug.pairing.pairs import Divergence
from span.debug.pairing.reference import Reference
from span.debug.pairing.regrouping import regrouped_steps
from span.debug.pairing.search import MOST_FAULTS, Search
from span.debug.tracing.expansion import composites_to_expand
from span.debug.tracing.lockstep import Unrounded
from span.debug.tracing.memo import Memo
from span.debug.tracing.steps import Step
from span.debug.tracing.trace import Trace
from span.ir.dtypes import Array


class TwoModels:
    """The finer model is the reference, so that each coarse layer is measured on exact inputs.

    `choices` are the ways in which the inputs could be paired, and `first` gives the first sample for each.
    """

    def __init__(
        self,
        choices: Sequence[Arrangement],
        first: Callable[[Arrangement], Feeds],
        output_pairs: Mapping[str, str],
        wanted: Collection[str] | None,
        findings: Findings,
        exercise: Exercise,
        shipping: Shipping | None,
    ) -> None:
        composites = composites_to_expand(*findings.mods)
        self._a, self._b = (Model(mod, composites) for mod in findings.mods)
        self._a_follows = self._a.coarseness > self._b.coarseness
        self._findings, self._exercise, self._shipping = findings, exercise, shipping
        self._saturation = Saturation(findings)
        self._correspondence: Correspondence = {}
        self._regrouped: set[object] = set()
        self.most_faults = MOST_FAULTS
        # Moves a fault, with its cause, to where it is best reported.
        self.place: Callable[..., tuple[Divergence, str]] = lambda pairing, found, cause, **_: (found, cause)
        # What the rounded weights stood for, in the latest sample.
        self.unrounded: Mapping[Step, Unrounded] = {}

        def outputs_for(choice: Arrangement) -> OutputPairs:
            return OutputPairs(self._a, self._b, output_pairs, wanted, any_order=choice.moves_channels)

        self.arrangement = choices[0] if len(choices) == 1 else self._best(choices, first, outputs_for)
        self._outputs = outputs_for(self.arrangement)
        findings.note(self.arrangement.note)

    def inspect(self, case: Case) -> bool:
        findings = self._findings
        calls_a, calls_b = [feeds.a for feeds in case.calls], [feeds.b for feeds in case.calls]
        memo = Memo()
        a, b = self._a.trace(calls_a, memo), self._b.trace(calls_b, memo)
        if a.failure is not None and b.failure is not None:
            if not case.purpose:
                raise a.failure
            findings.note(f"neither model runs with {case.purpose}: {' '.join(a.failure.summary.split())}")
            return False
        self._exercise.arms |= a.arms | b.arms
        # After a fault, further samples could only show it again, and serve the metrics.
        pairing = None if findings.has_fault else self._paired(self.arrangement, a, b, case.calls[0])
        if a.failure is None and b.failure is None:
            self._inspect_runs(case, pairing, a, self._a.outputs(calls_a, a), self._b.outputs(calls_b, b))
        elif pairing is not None:
            findings.add_rows(failure_rows(pairing, case.purpose, self._regrouped, follower_first=self._a_follows))
        return True

    def conclude(self, *, inputs_are_real: bool) -> None:
        self._saturation.conclude(inputs_are_real=inputs_are_real)
        self._outputs.note_lost(self._findings)

    def _best(
        self,
        choices: Sequence[Arrangement],
        first: Callable[[Arrangement], Feeds],
        outputs_for: Callable[[Arrangement], OutputPairs],
    ) -> Arrangement:
        """The first whose outputs agree. A fault spoils them all, and then it is the one in which most values do."""
        counts = []
        for choice in choices:
            feeds = first(choice)
            a, b = self._a.trace([feeds.a]), self._b.trace([feeds.b])
            runs = a.failure is None and b.failure is None
            if runs and outputs_for(choice).agree(self._a.outputs([feeds.a], a)[0], self._b.outputs([feeds.b], b)[0]):
                return choice
            pairs = filter(None, self._paired(choice, a, b, feeds).pairs.values())
            counts.append(sum(pair.informative and not pair.step.rearranges for pair in pairs))
        return choices[counts.index(max(counts))]

    def _paired(self, arrangement: Arrangement, a: Trace, b: Trace, feeds: Feeds) -> Pairing:
        calls = zip(a.inputs, b.inputs, strict=False)
        inputs = [(ours[name], theirs[other]) for ours, theirs in calls for name, other in arrangement.pairs.items()]
        follower, reference = (a, b) if self._a_follows else (b, a)
        judge = Judge(max(OWN_SLACK, self._findings.tolerance or 0), Padding(self._a.mod, feeds.a))
        pairing = Pairing(Reference(reference), follower, judge, self._correspondence)
        pairing.follow_all(dict(inputs if self._a_follows else ((y, x) for x, y in inputs)))
        return pairing

    def _inspect_runs(
        self,
        case: Case,
        pairing: Pairing | None,
        a: Trace,
        values_a: Sequence[Mapping[str, Array]],
        values_b: Sequence[Mapping[str, Array]],
    ) -> None:
        findings, shipping = self._findings, self._shipping
        self._outputs.pair(values_a[0], values_b[0])
        if pairing is not None:
            self._inspect_layers(pairing, case)
        shipped = shipping.check([feeds.b for feeds in case.calls], values_b) if shipping else None
        if shipped and shipping and shipping.chose:
            values_b = [{**ours, **theirs} for ours, theirs in zip(values_b, shipped, strict=True)]
        for call, feeds in enumerate(case.calls):
            self._outputs.tally(findings, (values_a[call], values_b[call]), Padding(a.mod, feeds.a), a, call, pairing)
        findings.worst.offer(case.calls[0].both[self._a_follows], list(findings.tallies.values()))
        findings.note(*([] if findings.has_fault else nan_origin(a)))

    def _inspect_layers(self, pairing: Pairing, case: Case) -> None:
        findings, outputs = self._findings, self._outputs.steps(pairing)
        search = Search(pairing, outputs, self._regrouped, self.most_faults)
        faults = [(found, cause(pairing, found, follower_first=self._a_follows)) for found in search]
        faults = [self.place(pairing, *fault, follower_first=self._a_follows) for fault in faults]
        rows = LayerRows(pairing, faults, findings.tolerance, case.purpose, follower_first=self._a_follows)
        findings.add_rows(rows)
        rows.count_coverage(findings)
        self._saturation.inspect(pairing, rows, [output.step for output in outputs])
        earlier, self._correspondence = self._correspondence, pairing.correspondence()
        if faults or earlier != self._correspondence:
            pairs = self.arrangement.pairs
            findings.worst.meetings = meetings_of(
                pairing, pairs if self._a_follows else {y: x for x, y in pairs.items()}
            )
        self.unrounded = pairing.follower.weights
        self._regrouped = self._regrouped or regrouped_steps(pairing)
        if len(faults) >= self.most_faults:
            doubt = "; are these the same weights?" * (len(faults) >= MOST_FAULTS)
            findings.note(f"the search stopped after {len(faults)} faults{doubt}")
        elif not search.complete:
            findings.doubts.append("the two models share too few values for the search to finish")
