"""Choices that rounding tipped the other way: the order of near-equal scores, an argmax, a threshold."""

from span.analysis.quantization import Arithmetic
from span.debug.compare.layer_rows import built_up
from span.debug.judge.noise import decides
from span.debug.judge.outputs import LEAST_SQNR
from span.debug.measures import decibels, errors
from span.debug.pairing.by_values import Pairing
from span.debug.pairing.outputs import joined
from span.debug.pairing.pairs import Pair
from span.debug.tracing.steps import Step, descendants, in_order, replayed
from span.errors import ExecutionError
from span.ir.dtypes import Array, convert
from span.ir.values import Value


def outputs_with_ties_alike(pairing: Pairing, arithmetic: Arithmetic) -> dict[tuple[int, str], Array]:
    """The follower's outputs, by call and name, had it made the reference's choices. Only those that change are given.

    A choice is replaced if the two models make it alike on equal values, and if the values that each has in its own run
    are as near as an output would have to be. It can then differ only where they are nearly tied.
    """
    trace = pairing.follower.trace
    pairs = (pair for pair in pairing.pairs.values() if pair and decides(pair.step))
    choices = {pair.step: choice for pair in pairs if (choice := _other_choice(pairing, pair, arithmetic)) is not None}
    try:
        values = replayed(in_order(descendants(choices)), trace.value, choices, Step.as_in_file)
    except ExecutionError:
        return {}  # The other choice does not fit this run, so the outputs are judged as they are.
    outputs = ((call, name, step) for call, steps in enumerate(trace.outputs) for name, step in steps.items())
    return {(call, name): joined(step.real(values[step])) for call, name, step in outputs if step in values}


def _other_choice(pairing: Pairing, pair: Pair, arithmetic: Arithmetic) -> Value:
    ours, theirs = pairing.follower.trace.value(pair.step), pairing.reference.trace.value(pair.partner)
    theirs = pair.layout.apply(theirs) if pair.layout and theirs.size == pair.partner.size else theirs
    if ours.shape == theirs.shape and not errors(ours, theirs).max_abs:
        return None
    region = pairing.region(pair.step)
    scores = [found for step in region for source in step.sources if (found := pairing.pairs.get(source))]
    if not scores or any(decibels(built_up(pairing, one).rms) < LEAST_SQNR[arithmetic] for one in scores):
        return None
    return convert(theirs, ours.dtype)
