"""Comparing two modules."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from span.analysis.nodes import node_of, results_by_node
from span.backends.executor import run
from span.debug.diagnosis import Fault
from span.debug.encodings import with_encodings
from span.debug.faults import MOST_FAULTS, FaultFinder, OutputPair
from span.debug.interfaces import (
    Feeds,
    arrangements,
    output_layout,
    pair_outputs,
    real_outputs,
    split_pairs,
    with_state_of,
)
from span.debug.measures import INCOMPARABLE, Errors, errors, masked_alike
from span.debug.pairing import Pair, Pairing
from span.debug.precision import QUANTIZED, Precision, precision_of
from span.debug.report import Comparison, OutputRow, Row
from span.debug.rows import OUTPUT_STEPS, coverage, figures, one_for_each, output_row, verdict_without_fault
from span.debug.trace import Step, Trace, descendants
from span.errors import ExecutionError
from span.ir.dtypes import Array
from span.ir.expr import Expr, Var
from span.ir.spans import Span
from span.module import Module
from span.support.quoting import printable


def compare_modules(
    a: Module,
    b: Module,
    inputs: Sequence[Any] | Mapping[str, Any] | None,
    pairs: Mapping[str, str],
    tolerance: float | None,
    seed: int,
) -> Comparison:
    a, b = with_encodings(with_state_of(a, b), b), with_encodings(with_state_of(b, a), a)
    precision_a, precision_b = precision_of(a), precision_of(b)
    precision = max(precision_a, precision_b).allowing(tolerance)
    input_pairs, output_pairs = split_pairs(a, b, pairs)
    feeds = _best_feeds(a, b, list(arrangements(a, b, input_pairs, inputs, seed)), output_pairs, precision)
    trace_a, trace_b = Trace(a, feeds.a, fine=True), Trace(b, feeds.b, fine=True)
    outputs = _output_rows(a, _outputs(trace_a, feeds.a), b, _outputs(trace_b, feeds.b), output_pairs, precision)
    # The finer model leads, so that each coarse layer is measured on exact inputs.
    pairing = Pairing(trace_a, trace_b, precision, swapped=precision_a > precision_b)
    finder = FaultFinder(pairing)
    finder.search(_output_steps(pairing, outputs))
    paired = _paired_steps(pairing)
    notes = [feeds.note, *_left_over("first", a, [row.name for row in outputs])]
    notes += _left_over("second", b, [row.other_name for row in outputs])
    if len(finder.faults) >= MOST_FAULTS:
        notes.append(f"the search stopped after {MOST_FAULTS} faults; are these the same weights?")
    if any(step.label.startswith("random") for trace in (trace_a, trace_b) for step in trace.steps):
        notes.append("a model draws random numbers, which differ from run to run")
    return Comparison(
        one_for_each(_rows(pairing, finder.faults)),
        outputs,
        coverage(trace_a, paired.__contains__),
        coverage(trace_b, paired.__contains__),
        precision.name,
        list(filter(None, notes)),
        a,
    )


def _best_feeds(a: Module, b: Module, choices: list[Feeds], pairs: Mapping[str, str], precision: Precision) -> Feeds:
    """Where inputs could be paired in several ways, the first whose outputs match, or else the nearest."""
    if len(choices) == 1:
        return choices[0]
    distances = []
    for feeds in choices:
        try:
            rows = _output_rows(
                a, real_outputs(a, run(a, feeds.a)), b, real_outputs(b, run(b, feeds.b)), pairs, precision
            )
        except ExecutionError:
            distances.append(np.inf)
            continue
        if all(row.matches for row in rows):
            return feeds
        distances.append(sum(min(row.relative_error, 1.0) for row in rows))
    # A fault spoils every arrangement, so the inputs' own order is left only for one that is clearly nearer.
    return choices[int(np.argmin(distances))] if min(distances) < distances[0] / 2 else choices[0]


def _outputs(trace: Trace, feeds: Mapping[str, Any]) -> dict[str, Array]:
    """The trace computes quantised ops in floats, so such a model is run again exactly."""
    mod = trace.mod
    exact = precision_of(mod) != QUANTIZED and len(trace.outputs) == len(mod.outputs)
    return real_outputs(mod, [trace.values[step] for step in trace.outputs.values()] if exact else run(mod, feeds))


def _output_rows(
    a: Module,
    values_a: Mapping[str, Array],
    b: Module,
    values_b: Mapping[str, Array],
    pairs: Mapping[str, str],
    precision: Precision,
) -> list[OutputRow]:
    rows = []
    for name, other, layout in pair_outputs(a, values_a, b, values_b, pairs):
        encodings = filter(None, [a.quantization.get(name), b.quantization.get(other)])
        steps = OUTPUT_STEPS * max((float(np.max(encoding.scale)) for encoding in encodings), default=0.0)
        actual = layout.apply(values_b[other]) if layout else None
        rows.append(output_row(name, other, actual, values_a[name], precision.model, steps))
    return rows


def _output_steps(pairing: Pairing, outputs: Sequence[OutputRow]) -> Iterator[OutputPair]:
    for row in outputs:
        leading, following = (row.other_name, row.name) if pairing.swapped else (row.name, row.other_name)
        step, partner = pairing.follower.outputs.get(following), pairing.leader.outputs.get(leading)
        if step and partner and pairing.can_pair(step) and pairing.can_pair(partner):
            yield OutputPair(step, partner, output_layout(pairing.leader.values[partner], pairing.value(step)))


def _left_over(which: str, mod: Module, paired: Sequence[str]) -> list[str]:
    left = [printable(name) for name in mod.outputs if name not in paired]
    return [f"these outputs of the {which} model have no counterpart: {', '.join(left)}"] if left else []


def _paired_steps(pairing: Pairing) -> set[Step]:
    steps = [*pairing.leader.steps, *pairing.follower.steps]
    roots = {step.producer.root for step in steps if pairing.is_paired(step)}
    return {step for step in steps if step.root in roots or pairing.is_paired(step)}


def _rows(pairing: Pairing, faults: Sequence[Fault]) -> Iterator[tuple[Hashable, Row]]:
    named = results_by_node(pairing.leader.mod) | results_by_node(pairing.follower.mod)

    def sides(pair: Pair) -> tuple[Step, Step]:
        return (pair.step, pair.partner) if pairing.swapped else (pair.partner, pair.step)

    def place(steps: Sequence[Step]) -> tuple[Expr, Span | None]:
        """The first step's node, in a span that also has the origins of the others."""
        exprs = list(dict.fromkeys(named.get(node_of(step.producer.expr), step.producer.expr) for step in steps))
        spans = [expr.span for expr in exprs if expr.span is not None]
        return exprs[0], Span(spans[0].source_name, spans) if len(spans) > 1 else exprs[0].span

    later = descendants(fault.pair.step for fault in faults)
    shown = [pair for pair in pairing.pairs.values() if _is_shown(pairing, pair)]
    entries = {pair.step: Fault(pair, sides(pair)[:1], sides(pair)[1:]) for pair in shown}
    entries |= {fault.pair.step: fault for fault in faults}
    for pair, suspects, other_suspects in sorted(
        entries.values(), key=lambda entry: [s.index for s in sides(entry[0])]
    ):
        (expr, span), (other, other_span) = place(suspects), place(other_suspects)
        found = _built_up(pairing, pair)
        verdict = pair.verdict
        if verdict in ("equal", "rounding"):
            verdict = verdict_without_fault(found, pairing.precision, after_fault=pair.step in later)
        shape, other_shape = (step.shape for step in sides(pair))
        row = Row(
            span, other_span, verdict, shape, other_shape, *figures(found), pair.added.rms, pair.note, expr, other
        )
        yield (node_of(expr), node_of(other)), row


def _is_shown(pairing: Pairing, pair: Pair) -> bool:
    """Rows are for the results of nodes. The inputs are equal by construction."""
    whole = pair.step.is_result or pair.partner.is_result or pair.imposed or pair.step.label == "dequantize"
    inputs = isinstance(pair.step.producer.expr, Var) and isinstance(pair.partner.producer.expr, Var)
    return whole and not inputs and pairing.is_checkpoint(pair)


def _built_up(pairing: Pairing, pair: Pair) -> Errors:
    """The errors between the two models' own runs."""
    value = pairing.follower.values[pair.step]
    if pair.layout is None or value.shape != pair.layout.shape:
        return INCOMPARABLE
    expected = pair.layout.apply(pairing.leader.values[pair.partner])
    return errors(masked_alike(value, expected), expected)
