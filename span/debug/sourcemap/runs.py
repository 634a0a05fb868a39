"""Running a converted model beside its original, on made-up inputs, and pairing the two runs."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from span.data.given import Given
from span.debug.cases import Case, Exercise, try_made_up_cases
from span.debug.judge.layers import OWN_SLACK, Judge
from span.debug.judge.padding import Padding
from span.debug.measures import errors, norm
from span.debug.pairing.by_values import Pairing
from span.debug.pairing.inputs import Arrangement, Feeds, arrangements, comparable
from span.debug.pairing.layouts import Layout, Probe
from span.debug.pairing.outputs import pair_outputs
from span.debug.pairing.pairs import Pair
from span.debug.pairing.reference import REACH, Reference
from span.debug.pairing.search import OutputPair, Search
from span.debug.sourcemap.work import OPAQUE, is_layer
from span.debug.tracing.expansion import composites_to_expand
from span.debug.tracing.steps import Step
from span.debug.tracing.tracer import ExactTracer
from span.ir.dtypes import FLOAT32, Array, is_float
from span.ir.expr import Call
from span.ir.types import TensorType, TupleType, Type
from span.ir.values import Value
from span.module import Module

# So many elements do not come this near to others by chance, and int8 weights leave a long run nearer.
_FEWEST_ELEMENTS = 16
_NEAR = 0.1


class Run(NamedTuple):
    """The original is the pairing's reference. `outputs` gives the original's step for each output that has one."""

    pairing: Pairing
    outputs: Mapping[Step, Step]
    diverges: bool


def for_each_run(mod: Module, original: Module, visit: Callable[[Run], None]) -> None:
    """One run, and more only while an arm of a branch has not been taken."""
    original, mod = comparable(original, mod), comparable(mod, original)
    runner, exercise = _Runner(original, mod), Exercise([original, mod])
    arrangement = runner.best(list(arrangements(original, mod, {}, across_layouts=True)))

    def inspect(case: Case) -> bool:
        if case.purpose and not exercise.untaken_arms():
            return True
        pairing = runner.paired(arrangement, case.calls)
        traces = pairing.reference.trace, pairing.follower.trace
        exercise.arms |= traces[0].arms | traces[1].arms
        visit(_past_faults(pairing))
        return all(trace.failure is None for trace in traces)

    try_made_up_cases(arrangement, functools.partial(arrangement.feeds, Given(), None), 0, exercise, inspect)


class _Runner:
    def __init__(self, original: Module, mod: Module) -> None:
        composites = composites_to_expand(original, mod)
        self._tracers = _LenientTracer(original, composites), _LenientTracer(mod, composites)

    def paired(self, arrangement: Arrangement, calls: Sequence[Feeds]) -> Pairing:
        theirs, ours = (tracer.trace([feeds.both[at] for feeds in calls]) for at, tracer in enumerate(self._tracers))
        pairing = _PersistentPairing(Reference(theirs), ours, Judge(OWN_SLACK, Padding(theirs.mod, calls[0].a)), {})
        inputs = zip(theirs.inputs, ours.inputs, strict=False)
        pairing.follow_all({b[other]: a[name] for a, b in inputs for name, other in arrangement.pairs.items()})
        return pairing

    def best(self, choices: Sequence[Arrangement]) -> Arrangement:
        """The first way of pairing the inputs in which the outputs are found, or else that in which most values are."""
        counts = []
        for choice in choices if choices[1:] else ():
            pairing = self.paired(choice, [choice.feeds(Given(), None, 0)])
            outputs = [step for steps in pairing.follower.trace.outputs for step in steps.values()]
            if outputs and all(_agrees(pairing, step) for step in outputs):
                return choice
            counts.append(sum(_agrees(pairing, step) and not step.rearranges for step in pairing.pairs))
        return choices[counts.index(max(counts)) if counts else 0]


def _past_faults(pairing: Pairing) -> Run:
    """A search gives up after some faults. It is resumed for as long as layers agree in between."""
    outputs, agreeing, faults = _output_steps(pairing), -1, 0
    while (now := sum(is_layer(step) and _agrees(pairing, step) for step in pairing.pairs)) > agreeing:
        agreeing = now
        lost = [_output_pair(pairing, *both) for both in outputs.items() if not _agrees(pairing, both[0])]
        search = Search(pairing, lost)
        faults += len(list(search)) if lost else 0
        if search.complete:
            break
    return Run(pairing, _output_steps(pairing), faults > 0)


def _agrees(pairing: Pairing, step: Step) -> bool:
    pair = pairing.pairs.get(step)
    return pair is not None and pair.informative and not pair.imposed


def _output_steps(pairing: Pairing) -> dict[Step, Step]:
    ours, theirs = pairing.follower.trace, pairing.reference.trace
    found: dict[Step, Step] = {}
    for steps, partners in zip(ours.outputs, theirs.outputs, strict=False):
        values = {name: pairing.follower.real(step) for name, step in steps.items() if step.is_comparable}
        others = {name: pairing.reference.value(step) for name, step in partners.items() if step.is_comparable}
        names = pair_outputs(ours.mod, values, theirs.mod, others, {})
        found |= {steps[name]: partners[other] for name, other in names.items()}
    return found


def _output_pair(pairing: Pairing, step: Step, partner: Step) -> OutputPair:
    fits = step.size == partner.size
    layout = Probe(pairing.follower.real(step)).best(pairing.reference.value(partner), 0)[1] if fits else None
    return OutputPair(step, partner, layout)


class _PersistentPairing(Pairing):
    """It takes up the trail again after a long stretch of rounded weights, as in a quantised LSTM that was unrolled.

    No verdict could be given there. But a value that is near only one of the original's is no other.
    """

    def _match(self, step: Step, value: Array) -> tuple[Pair | None, bool]:
        pair, certain = super()._match(step, value)
        if pair and self._agrees_only_when_clipped(pair, value):
            return None, False
        if pair or value.size < _FEWEST_ELEMENTS or not step.is_real or not self.follower.is_noisy(step):
            return pair, certain
        near = self._near(value)
        if not near or len(self.follower.region(step, REACH)) <= REACH or not (found := self._nearest(value, near)):
            return None, False
        pair = self.measured(step, value, *found)
        pair.informative = True
        return pair, True

    def _agrees_only_when_clipped(self, pair: Pair, value: Array) -> bool:
        """A comparison excuses saturation. But the ReLU that begins a spelled-out PReLU is not that PReLU, clipped."""
        if not pair.step.saturates or pair.layout is None:
            return False
        return errors(value, self.expected(pair)).rms > max(4 * pair.errors.rms, _NEAR / 10)

    def _near(self, value: Array) -> list[Step]:
        reference, wanted = self.reference, norm(value)
        near = [x for x in reference.near(value.size, wanted) if abs(reference.norms[x] - wanted) < _NEAR * wanted]
        return [one for one in near if not self.is_paired(one) and reference.is_informative(one)]

    def _nearest(self, value: Array, near: Sequence[Step]) -> tuple[Step, Layout] | None:
        reference, probe = self.reference, Probe(value)
        tried = [(*probe.best(reference.value(member), 0), member) for one in near for member in reference.members(one)]
        error, layout, partner = min(tried, key=lambda entry: entry[0])
        rivals = (other for other, _, one in tried if reference.root(one) is not reference.root(partner))
        return (partner, layout) if error < _NEAR and all(other > 2 * error for other in rivals) else None


class _LenientTracer(ExactTracer):
    """A node with no converter gives noise. That makes it a fault, and pairing finds its way past those."""

    def _planned(self, call: Call, codes: tuple[bool, ...]) -> Any:
        if call.op.name != OPAQUE:
            return super()._planned(call, codes)
        return lambda run, owner, held: run.record(owner, call, functools.partial(_noise, call.type), held)


def _noise(type_: Type, *operands: Value) -> Value:
    """A size that is not known is taken to be that of the first operand."""
    if isinstance(type_, TupleType):
        return tuple(_noise(field, *operands) for field in type_.fields)
    if not isinstance(type_, TensorType):
        raise ValueError(f"it has no converter, and no {type_} can be made up for it")
    like = (*getattr(operands[0] if operands else None, "shape", ()), *[1] * len(type_.shape))
    shape = [dim if isinstance(dim, int) else size for dim, size in zip(type_.shape, like, strict=False)]
    noise = np.asarray(np.random.default_rng(0).random(shape, FLOAT32))
    return noise if is_float(type_.dtype) and type_.dtype.itemsize <= 4 else noise.astype(type_.dtype)
