"""The rows of a report on two models: one for each pair of source nodes."""

from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property

import numpy as np

from span.analysis.nodes import node_of, results_by_node
from span.debug.compare.findings import Findings
from span.debug.compare.report import Row
from span.debug.measures import INCOMPARABLE, Errors, decibels, errors, is_numeric, widened
from span.debug.pairing.by_values import Pairing
from span.debug.pairing.layouts import Probe
from span.debug.pairing.pairs import Divergence, Pair, Verdict
from span.debug.pairing.reference import REACH
from span.debug.tracing.steps import Step, descendants
from span.debug.tracing.trace import Trace
from span.errors import ExecutionError
from span.ir.expr import Expr
from span.ir.spans import Span
from span.ir.values import Value


class LayerRows:
    """Iterating gives each row with its key and its place in the first model's run. Each fault has its cause."""

    def __init__(
        self,
        pairing: Pairing,
        faults: Sequence[tuple[Divergence, str]],
        tolerance: float | None,
        purpose: str,
        *,
        follower_first: bool,
    ) -> None:
        self._pairing = pairing
        self._faults = faults
        self._tolerance = tolerance
        self._purpose = purpose
        self._follower_first = follower_first
        self._traces = pairing.follower.trace, pairing.reference.trace
        self._affected = descendants(found.pair.step for found, _ in faults)
        self._rounds = any(step.round or step.spacing for step in self._traces[0].steps)

    def __iter__(self) -> Iterator[tuple[Hashable, int, Row]]:
        faulty = {found.pair.step for found, _ in self._faults}
        for pair in self._pairing.pairs.values():
            if pair is not None and pair.step not in faulty and self._is_shown(pair):
                yield self.row(pair)
        for found, cause in self._faults:
            yield self.fault_row(found, cause)

    def row(self, pair: Pair) -> tuple[Hashable, int, Row]:
        found, added = built_up(self._pairing, pair), self._added(pair)
        verdict: Verdict = "rounding" if found.max_abs else "equal"
        if self._tolerance is not None and self._beyond_a_step(pair, added) > self._tolerance and not pair.imposed:
            verdict = "fault"
        elif (
            pair.step in self._affected
            and found.relative > self._pairing.judge.slack
            and not (self._rounds and added.rms * 4 > found.rms)
        ):
            verdict = "affected"
        return self._row(pair, [_producer(pair.step)], [pair.partner], verdict, found, added.rms, "")

    def fault_row(self, found: Divergence, note: str) -> tuple[Hashable, int, Row]:
        """The errors are those of the node's own result, where the fault lies in a part of it."""
        note = "; ".join(filter(None, [note, self._purpose and f"it shows only with {self._purpose}"]))
        figures = built_up(self._pairing, self._result_pair(found))
        return self._row(
            found.pair, found.suspects, found.reference_suspects, "fault", figures, found.pair.errors.rms, note
        )

    def count_coverage(self, findings: Findings) -> None:
        pairing = self._pairing
        for side, trace in enumerate(self._traces if self._follower_first else self._traces[::-1]):
            steps = [step for step in trace.steps if step.varies and step.size and not step.is_input]
            findings.nodes[side].update(node_of(step.expr) for step in steps)
            findings.paired[side].update(
                node_of(step.expr) for step in steps if step.is_result and pairing.is_paired(step)
            )
        computed = (pair for pair in pairing.pairs.values() if pair and pair.informative and not pair.imposed)
        inputs = {pairing.reference.root(step) for steps in self._traces[1].inputs for step in steps.values()}
        findings.has_inner_evidence |= any(pairing.reference.root(pair.partner) not in inputs for pair in computed)

    def _is_shown(self, pair: Pair) -> bool:
        """Rows are for the results of nodes. Where a model rounds, only its own results show all that a node adds."""
        whole = pair.step.is_result or (pair.partner.is_result and not self._rounds)
        return whole and not (pair.step.is_input and pair.partner.is_input)

    def _added(self, pair: Pair) -> Errors:
        """What the node adds to exact inputs, in the file's own arithmetic."""
        if not self._rounds or pair.layout is None or pair.imposed or pair.step.rearranges:
            return pair.errors
        try:
            value = pair.step.real(self._pairing.follower.as_in_file(pair.step, 4 * REACH))
        except ExecutionError:
            return INCOMPARABLE
        return errors(value, self._pairing.expected(pair)) if np.shape(value) == pair.layout.shape else INCOMPARABLE

    def _beyond_a_step(self, pair: Pair, added: Errors) -> float:
        """What a tolerance is held against. Rounding to an integer and saturating are not a layer's to choose."""
        if pair.step.encoding is None or pair.layout is None or not added.max_abs:
            return added.relative
        expected = widened(self._pairing.expected(pair))
        value = pair.step.real(self._pairing.follower.as_in_file(pair.step, 4 * REACH))
        gaps = np.abs(value - np.clip(expected, *pair.step.encoding.limits(expected.shape))) - pair.step.encoding.step(
            expected.shape
        )
        return float(gaps.max()) * added.relative / added.max_abs

    def _result_pair(self, found: Divergence) -> Pair:
        """The pair of the results of the two nodes that are named, if they are not the very steps that diverge."""
        pairing, pair = self._pairing, found.pair
        step, partner = _node_result(pair.step), _node_result(pair.partner)
        if (step, partner) == (pair.step, pair.partner) or step.size != partner.size or not step.is_comparable:
            return pair
        own = pairing.pairs.get(step)
        if own is not None and pairing.reference.root(own.partner) is pairing.reference.root(partner):
            return own
        if own is not None or not partner.is_comparable:
            return pair
        value, other = pairing.follower.real(step), pairing.reference.value(partner)
        return pairing.measured(step, value, partner, Probe(value).plausible(other, 1)[0])

    def _row(
        self,
        pair: Pair,
        ours: Sequence[Step],
        theirs: Sequence[Step],
        verdict: Verdict,
        found: Errors,
        added: float,
        note: str,
    ) -> tuple[Hashable, int, Row]:
        sides = [(pair.step, *self._place(ours)), (pair.partner, *self._place(theirs))]
        (step, expr, span), (other_step, other, other_span) = sides if self._follower_first else sides[::-1]
        figures = found.max_abs, found.relative, found.cosine, decibels(found.rms), added
        row = Row(
            span, other_span, verdict, step.shape, other_step.shape, *figures, note, expr, other, step=pair.step.call
        )
        return (node_of(expr), node_of(other)), step.index, row

    def _place(self, steps: Sequence[Step]) -> tuple[Expr, Span | None]:
        """The first step's node, in a span that also has the origins of the others."""
        exprs = list(dict.fromkeys(self._results.get(node_of(step.expr), step.expr) for step in steps))
        spans = [expr.span for expr in exprs if expr.span is not None]
        return exprs[0], Span(spans[0].source_name, spans) if len(spans) > 1 else exprs[0].span

    @cached_property
    def _results(self) -> dict[Hashable, Expr]:
        return results_by_node(self._traces[0].mod) | results_by_node(self._traces[1].mod)


def built_up(pairing: Pairing, pair: Pair) -> Errors:
    """The errors between the two models' own runs."""
    step, partner = pair.step, pair.partner
    if not (
        pair.imposed or step.moves or pairing.follower.is_changed(step) or pairing.reference.run.is_changed(partner)
    ):
        return pair.errors
    ours, theirs = _own(pairing.follower.trace, step), _own(pairing.reference.trace, partner)
    if pair.layout is None or not is_numeric(ours) or ours.shape != pair.layout.shape or np.size(theirs) != ours.size:
        return INCOMPARABLE
    return errors(ours, pair.layout.apply(theirs))


def _own(trace: Trace, step: Step) -> Value:
    return step.real(trace.value(step))


def _producer(step: Step) -> Step:
    """A dequantised value belongs to the step that made the integers."""
    return step.operands[0] if step.label == "dequantize" and step.operands[0].code else step


def _node_result(step: Step) -> Step:
    """The result of the source node that the step is a part of."""
    node, reached = node_of(step.expr), [step]
    for one in reached:
        if one.is_result and one.size:
            return one
        reached += [user for user in one.users if node_of(user.expr) == node and user not in reached][
            : REACH - len(reached)
        ]
    return step
