"""Pairing two models' steps, from their structure, provenance, weights and values together.

One model is the reference. The other follows it in lock step: at each step it looks for its value among the
reference's, first just beyond where the two last met, and carries on from the value that it finds.
"""

import copy
import heapq
import math
from collections import ChainMap
from collections.abc import Iterator, Mapping, MutableMapping, Sequence
from typing import Any, NamedTuple, Self, TypeAlias

import numpy as np

from span.debug.judge.layers import Judge
from span.debug.judge.noise import Roundings, perturbations
from span.debug.measures import EQUAL, INCOMPARABLE, errors, is_informative, is_numeric, norm, widened
from span.debug.pairing.biases import biased_layer
from span.debug.pairing.layouts import Layout, Probe
from span.debug.pairing.meter import Meter
from span.debug.pairing.pairs import Pair
from span.debug.pairing.reference import REACH, Reference, shared_provenance
from span.debug.pairing.weights import rounded_weights, unrounded
from span.debug.tracing.lockstep import Lockstep
from span.debug.tracing.steps import PERMUTATIONS, Step, ancestors
from span.debug.tracing.trace import Trace
from span.ir.dtypes import Array, convert

# A pairing in a form that outlives its traces: for each step of the follower, its partner's index and their layout.
Correspondence: TypeAlias = Mapping[int, tuple[int, Layout]]

# No rounding moves a tensor by half of itself, and unrelated tensors are farther apart than that.
_RELATED = 0.5
# Tensors that agree to the slack, which is a share of their peak, have norms as near as this.
_CLOSE = 2e-3
# Of the candidates that a few elements cannot tell apart, this many are compared whole.
_FINALISTS = 4


class _Candidate(NamedTuple):
    error: float
    partner: Step
    layout: Layout


class _Overlay(ChainMap[Any, Any]):
    """A trial's changes over its original. A search spends its time in `get`, and ChainMap's own is slow."""

    def get(self, key: Any, default: Any = None) -> Any:
        changes, original = self.maps
        return changes[key] if key in changes else original.get(key, default)


class Pairing:
    """`pairs` holds the pair of each step of the `follower`, or None. A `fork` is a trial that leaves this one alone.

    The pairs of an `earlier` sample are tried first, and so are seldom searched for twice.
    """

    def __init__(self, reference: Reference, follower: Trace, judge: Judge, earlier: Correspondence) -> None:
        self.reference = reference
        self.follower = Lockstep(follower)
        self.judge = judge
        self.pairs: MutableMapping[Step, Pair | None] = {}
        self._claims: MutableMapping[Step, frozenset[Step]] = {}
        self._earlier = earlier
        # Forks share it.
        self.meter = Meter()
        self._tried: set[tuple[Step, frozenset[Step]]] = set()

    def follow_all(self, inputs: Mapping[Step, Step]) -> None:
        """`inputs` are paired whatever their values, which differ where one model takes them in a coarser type."""
        for step in self.follower.trace.steps:
            if (partner := inputs.get(step)) and step.is_comparable and step.size == partner.size:
                layout = Probe(self.follower.real(step)).best(self.reference.value(partner), 0)[1]
                self._settle(
                    step, Pair(step, partner, layout, EQUAL, self.reference.is_informative(partner)), copy=True
                )
            else:
                self._follow(step)

    def fork(self) -> Self:
        fork = copy.copy(self)
        fork.follower = self.follower.fork()
        fork.pairs, fork._claims = _Overlay({}, self.pairs), _Overlay({}, self._claims)
        return fork

    def correspondence(self) -> Correspondence:
        pairs = filter(None, self.pairs.values())
        return {
            pair.step.index: (pair.partner.index, pair.layout) for pair in pairs if pair.layout and not pair.imposed
        }

    def is_paired(self, step: Step) -> bool:
        """Whether the elements of a step, of either model, were found in the other."""
        return self.pairs.get(step) is not None or bool(self._claims.get(self.reference.root(step)))

    def claims(self, partner: Step) -> frozenset[Step]:
        """The follower's steps that hold the elements of this one of the reference's."""
        return self._claims.get(self.reference.root(partner), frozenset())

    def region(self, step: Step, most: int | None = None) -> list[Step]:
        """A step of either model, after the unpaired ones that lead to it."""
        return ancestors(step, lambda other: other.varies and not self.is_paired(other), most)

    def anchors(self, region: Sequence[Step]) -> set[Step]:
        """The reference's values that a region of either model starts from."""
        sources = {source for step in region for source in step.sources}.difference(region)
        return {self.in_reference(source) for source in sources if self.is_paired(source)}

    def in_reference(self, paired: Step) -> Step:
        pair = self.pairs.get(paired)
        return self.reference.root(pair.partner if pair else paired)

    def passes_on(self, paired: Step) -> bool:
        """Whether a step of either model holds what one of its operands does."""
        return any(
            self.is_paired(one) and self.in_reference(one) is self.in_reference(paired) for one in paired.sources
        )

    def onward(self, step: Step) -> list[Step]:
        """The reference's steps from where the follower last met it before `step`."""
        return self.reference.onward(self.anchors(self.region(step, REACH)), self.is_paired)

    def could_pair(self, step: Step, partner: Step) -> bool:
        """Whether one could take the other's place: real numbers for real numbers, and whole ones for whole ones."""
        comparable = step.is_comparable and partner.is_comparable and step.size == partner.size
        return comparable and step.is_real == partner.is_real

    def expected(self, pair: Pair) -> Array:
        assert pair.layout is not None
        return pair.layout.apply(self.reference.value(pair.partner))

    def measured(self, step: Step, value: Array, partner: Step, layout: Layout | None) -> Pair:
        """The pair that `step` would make with this real value, whether or not it agrees."""
        if layout is None or not is_numeric(value) or value.shape != layout.shape or value.size != partner.size:
            return Pair(step, partner, None, INCOMPARABLE)
        expected = layout.apply(self.reference.value(partner))
        return Pair(step, partner, layout, self.judge.measure(step, value, expected))

    def agrees(self, pair: Pair, value: Array, roundings: Roundings = Roundings.STORED) -> bool:
        """Whether the pair's errors, which were measured on `value`, are no more than these roundings explain."""
        if pair.layout is None or self.judge.accepts(pair.errors, value):
            return pair.layout is not None
        step, run = pair.step, self.follower
        if step.saturates and step.encoding and _is_its_rounded_form(step, value, self.expected(pair)):
            return True
        if roundings is Roundings.STORED and (not run.is_noisy(step) or pair.errors.rms > _RELATED):
            return False
        if len(region := run.region(step, REACH)) > REACH and roundings is Roundings.STORED:
            return False
        perturbed = self.meter.counting(perturbations(run, step, roundings), region)
        draws = (_saturated(step, step.real(draw)) for draw in perturbed)
        held, expected, base = (_saturated(step, side) for side in (value, self.expected(pair), run.real(step)))
        return (held is value or is_informative(held)) and self.judge.explains(held, expected, base, draws)

    def impose(self, pair: Pair) -> Iterator[Step]:
        """Take a pair whose values disagree, and follow afresh each later step that this changes, yielding it."""
        pair.imposed = True
        self._settle(pair.step, pair, copy=True)
        steps = self.follower.trace.steps
        queue = sorted({user.index for user in pair.step.users if user.varies}) if pair.layout else []
        queued = set(queue)
        while queue:
            step = steps[heapq.heappop(queue)]
            before = self.pairs.get(step) if self.follower.is_anchored(step) else None
            if before is not None and before.imposed:
                continue
            self._follow(step)
            yield step
            after = self.pairs[step] if self.follower.is_anchored(step) else None
            if not (before and after and (before.partner, before.layout) == (after.partner, after.layout)):
                for user in (user for user in step.users if user.varies and user.index not in queued):
                    queued.add(user.index)
                    heapq.heappush(queue, user.index)

    def _follow(self, step: Step) -> None:
        if step.varies:
            self._undo_rounding(step)
        self.follower.advance(step)
        self._release(step)
        if step.is_comparable and is_numeric(value := self.follower.real(step)):
            pair, certain = self._match(step, value)
            if pair is None and (pair := self._past_bias_correction(step, value)):
                self._settle(step, pair, copy=True)
            else:
                self._settle(step, pair, anchor=certain)

    def _undo_rounding(self, step: Step) -> None:
        for weight in rounded_weights(self.follower, step):
            users = self.onward(step)
            if (attempt := (weight, frozenset(users))) not in self._tried:
                self._tried.add(attempt)
                if found := unrounded(self.follower, weight, self.reference, users, self.is_paired):
                    self.follower.weights[weight] = found

    def _match(self, step: Step, value: Array) -> tuple[Pair | None, bool]:
        """The step's pair, and whether the noise of rounded weights leaves no doubt about it."""
        if not self.follower.is_noisy(step) and (pair := self._as_before(step, value)):
            return pair, True
        # The operand of a quantiser may be the same as the reference's value before or after an activation that the
        # quantiser's range has replaced. What the file holds tells which.
        held = step.real(step.round(self.follower.value(step))) if step.round and step.encoding else value
        pair, certain = self._first_agreeing(step, value, held)
        if pair is None and held is not value and errors(held, value).rms > _RELATED:
            # So much was clipped that what the file holds resembles nothing.
            return self._first_agreeing(step, value, value)
        return pair, certain

    def _first_agreeing(self, step: Step, value: Array, held: Array) -> tuple[Pair | None, bool]:
        noisy = self.follower.is_noisy(step)
        source = self.pairs.get(step.operands[0]) if step.rearranges else None
        ranked = self._ranked(step, held, source)
        for candidate in ranked[:_FINALISTS]:
            if noisy and not step.encoding and candidate.error > 2 * ranked[0].error + self.judge.slack:
                break
            if source and self._is_moved(candidate, source, step):
                pair = Pair(step, candidate.partner, candidate.layout, source.errors if noisy else EQUAL)
            elif not self.agrees(pair := self.measured(step, value, candidate.partner, candidate.layout), value):
                continue
            pair.informative = self.reference.is_informative(pair.partner)
            root = self.reference.root(pair.partner)
            rivals = (one for one in ranked if self.reference.root(one.partner) is not root)
            is_alone = all(one.error > 2 * candidate.error for one in rivals)
            return pair, not noisy or (is_alone and not self._awaits_bias(step) and not self._awaits_term(pair, value))
        return None, False

    def _past_bias_correction(self, step: Step, value: Array) -> Pair | None:
        if (layer := biased_layer(self.follower, step)) is None:
            return None
        # A bias is the same in every sample, so a correction stays one, unless the product has been put in doubt.
        is_in_doubt = any(pair.imposed for pair in filter(None, map(self.pairs.get, layer.steps)))
        earlier = None if is_in_doubt else self._earlier.get(step.index)
        free = [one for one in self.onward(step) if self.could_pair(step, one) and not self.is_paired(one)]
        for _, partner, layout in self._probed(value, free, _RELATED)[:_FINALISTS]:
            shift = layer.shift(value - widened(layout.apply(self.reference.value(partner))))
            pair = self.measured(step, unshifted := value - shift, partner, layout)
            if self.agrees(pair, unshifted) and (earlier == (partner.index, layout) or layer.is_corrected_by(shift)):
                pair.informative, pair.corrects = self.reference.is_informative(partner), layer.steps[:-1]
                return pair
        return None

    def _awaits_bias(self, step: Step) -> bool:
        """A scale that was folded into a weight was folded into the bias too, so the two are judged together."""
        weights = (self.follower.weights.get(operand) for operand in step.operands)
        folded = any(weight is not None and weight.spread is not None for weight in weights)
        return folded and all(user.is_affine and user.expr is step.expr for user in step.users)

    def _awaits_term(self, pair: Pair, value: Array) -> bool:
        """Whether a term that the noise hides is yet to be added, such as a small bias, or a norm's mean."""
        forms, trace = [pair.step], self.follower.trace
        for step in forms:
            forms += [user for user in step.users if user.converts]
        sums = (user for step in forms for user in step.users if user.label in ("add", "subtract"))
        terms = (
            one for user in sums for one in user.operands if one not in forms and one.is_real and one.size < value.size
        )
        noise = pair.errors.noise / math.sqrt(value.size)
        return any(norm(term.real(trace.value(term))) / math.sqrt(term.size) < 2 * noise for term in terms)

    def _as_before(self, step: Step, value: Array) -> Pair | None:
        index, layout = self._earlier.get(step.index, (None, None))
        steps = self.reference.trace.steps
        if index is None or index >= len(steps) or not steps[index].is_comparable or step.encoding:
            return None
        pair = self.measured(step, value, steps[index], layout)
        pair.informative = self.reference.is_informative(pair.partner)
        return pair if pair.layout and pair.informative and self.judge.accepts(pair.errors, value) else None

    def _is_moved(self, candidate: _Candidate, source: Pair, step: Step) -> bool:
        """Whether the step is sure to hold what its paired operand does, so that only the layout was in question."""
        same = self.reference.root(candidate.partner) is self.reference.root(source.partner)
        keeps_all = step.label in PERMUTATIONS
        sure = source.informative and self.follower.is_anchored(source.step)
        return same and keeps_all and sure and candidate.error <= self.judge.slack

    def _ranked(self, step: Step, value: Array, source: Pair | None) -> list[_Candidate]:
        """The reference's steps that may hold this value, the likeliest first.

        Errors within the slack count as equal. Then the same op is preferred, and then the nearest in the graph.
        """
        reference = self.reference
        if source is not None and step.label in PERMUTATIONS:
            partners, wanted = reference.members(source.partner), reference.norms[source.partner]
        else:
            wanted = norm(value)
            # Far from where the two last met, only a close match is more than chance.
            near = (
                one
                for one in reference.near(value.size, wanted)
                if abs(reference.norms[one] - wanted) <= _CLOSE * wanted
            )
            roots = [member for root in near for member in reference.members(root)]
            partners = [*self.onward(step), *reference.namesakes(step), *roots]
        loose = step.encoding is not None or self.follower.is_noisy(step) or self.judge.is_padded
        margin = _RELATED if loose else max(_CLOSE, self.judge.slack * 4)
        fitting = [one for one in dict.fromkeys(partners) if one.is_comparable and one.size == value.size]
        if not step.encoding:
            fitting = [one for one in fitting if abs(reference.norms[one] - wanted) <= margin * wanted]
        fitting.sort(key=lambda one: (one.label != step.label, -shared_provenance(one, step), one.shape != step.shape))
        return self._probed(value, fitting, np.inf if step.encoding else _RELATED)

    def _probed(self, value: Array, partners: Sequence[Step], farthest: float) -> list[_Candidate]:
        """For each root among the partners, the first of its steps that is near in some layout."""
        probe = Probe(value) if partners else None
        nearest: dict[Step, _Candidate] = {}
        for partner in partners:
            root = self.reference.root(partner)
            if root in nearest and (nearest[root].error <= _RELATED or partner.shape == nearest[root].partner.shape):
                continue
            assert probe is not None
            error, layout = probe.best(self.reference.value(partner), self.judge.slack / 16)
            if root not in nearest or error < nearest[root].error:
                nearest[root] = _Candidate(error, partner, layout)
            if error == 0 and not self._claims.get(root) and self.reference.is_informative(root):
                break
        near = [one for one in nearest.values() if one.error <= farthest]
        return sorted(near, key=lambda one: max(one.error, self.judge.slack / 16))

    def _settle(self, step: Step, pair: Pair | None, *, anchor: bool = True, copy: bool = False) -> None:
        """A value that is within a quarter of the slack is as good as the reference's, and spares computing again."""
        self._release(step)
        self.pairs[step] = pair
        if pair is None:
            return
        self._claims[self.reference.root(pair.partner)] = self.claims(pair.partner) | {step}
        if not anchor or pair.layout is None:
            return
        if not copy and not step.encoding and pair.errors.relative <= self.judge.slack / 4:
            self.follower.anchor(step)
            return
        own, expected = self.follower.value(step), self.expected(pair)
        value = step.encoding.unrounded(widened(expected)) if step.encoding else convert(expected, own.dtype)
        self.follower.anchor(step, None if step.is_input and np.array_equal(own, value) else value)

    def _release(self, step: Step) -> None:
        if (earlier := self.pairs.get(step)) is not None:
            self._claims[self.reference.root(earlier.partner)] = self.claims(earlier.partner) - {step}
        self.pairs[step] = None


def _saturated(step: Step, real: Array) -> Array:
    if step.saturates and step.encoding and np.shape(real) == step.shape:
        return np.asarray(np.clip(widened(real), *step.encoding.limits(real.shape)))
    return real


def _is_its_rounded_form(step: Step, value: Array, expected: Array) -> bool:
    """Whether the reference rounds in the same way with ordinary ops, as quantisation-aware training does."""
    assert step.encoding is not None
    gaps = np.abs(step.encoding.real(step.encoding.stored(value)) - widened(expected)) / step.encoding.step(value.shape)
    # A tie may fall the other way.
    return bool(gaps.max() <= 1.01 and np.mean(gaps > 0.01) <= 0.01) and is_informative(expected)
