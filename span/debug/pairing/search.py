"""Finding the values that are wrong, among all those that have no pair.

Fusion and folding leave values unpaired too, but the two models then meet again. A value is *suspect* if they do not:
if it reaches an output with no informative pair on the way. A suspect is tested by substitution. It is given a nearby
value of the reference's, and is the place of a divergence if later steps then find pairs and none loses one.
"""

import itertools
from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from span.debug.judge.noise import Roundings, perturbations
from span.debug.measures import is_numeric
from span.debug.pairing.attribution import blamed_on_writer, misread
from span.debug.pairing.by_values import Pairing
from span.debug.pairing.layouts import Layout, Probe
from span.debug.pairing.localization import localized
from span.debug.pairing.meter import elements_read
from span.debug.pairing.pairs import Divergence, Pair
from span.debug.pairing.reference import REACH, shared_provenance
from span.debug.pairing.regrouping import baked_size
from span.debug.tracing.steps import Step, descendants, replayed
from span.errors import ExecutionError
from span.ir.dtypes import convert

# Two models that differ in more places than this have other weights altogether.
MOST_FAULTS = 10

# For one suspect: the nearest values of its size, and the layouts of each. Four axes can be ordered in six ways that
# keep the batch first.
_SUBSTITUTES = 5
_LAYOUTS = 6
# A substitution is given up after this many ops in a row with no new pair, which is more than the longest fused layer
# has. It is accepted at once when it has made this many pairs, which does not happen by chance.
_PATIENCE = 12
_DECISIVE = 8
_OPS_FOR_A_PAIR = 2
# A relative error below this is no chance likeness.
_CLOSE = 0.1
# The search computes at most this many steps for each of the follower's, and so stays linear. A small model has more.
_EFFORT = 20
_LEAST_EFFORT = 20_000
# Telling noise from a fault takes runs with other roundings. They may cost as much as so many whole runs.
_MOST_RUNS = 100
_LEAST_ELEMENTS = 2_000_000_000


class OutputPair(NamedTuple):
    step: Step
    partner: Step
    layout: Layout | None


class Search:
    """Adds to a pairing the pairs whose inputs agree and whose values do not. It is `complete` unless it gave up."""

    def __init__(
        self,
        pairing: Pairing,
        outputs: Sequence[OutputPair],
        regrouped: Container[object] = (),
        most: int = MOST_FAULTS,
    ) -> None:
        self._most = most
        self._regrouped = regrouped
        self._pairing = pairing
        self._outputs = outputs
        self._steps = pairing.follower.trace.steps
        self._effort = max(_EFFORT * len(self._steps), _LEAST_EFFORT)
        self._most_elements = pairing.meter.elements + max(_MOST_RUNS * elements_read(self._steps), _LEAST_ELEMENTS)
        self._faulty: list[Step] = []
        self._blamed: set[Step] = set()
        # The steps that reach an output with no informative pair on the way.
        self._open: set[Step] = set()
        self.complete = True

    def __iter__(self) -> Iterator[Divergence]:
        """Each divergence comes while the follower still holds the wrong value, and is mended before the next."""
        suspects = self._suspects()
        for step in self._steps:
            is_spent = self._effort <= 0 or self._pairing.meter.elements > self._most_elements
            if is_spent or len(self._faulty) >= self._most:
                self.complete = False
                break
            if pair := self._misread(step) or (step in suspects and step.is_comparable and self._substitution(step)):
                yield from self._judged(pair)
                suspects = self._suspects()
        explained = descendants(self._faulty)
        for step, partner, layout in self._outputs:
            value = self._pairing.follower.real(step)
            pair = self._pairing.measured(step, value, partner, layout)
            if step not in explained and len(self._faulty) < self._most and not self._pairing.agrees(pair, value):
                yield from self._judged(pair)
                explained = descendants(self._faulty)

    def _suspects(self) -> set[Step]:
        """A slight fault soon fades below the slack or the noise. So a pair with much error clears nothing."""
        pairs = self._pairing.pairs
        self._open = {output.step for output in self._outputs}
        doubtful: set[Step] = set()
        for step in reversed(self._steps):
            pair = pairs.get(step)
            clears = pair is not None and self._clears(pair)
            if step in self._open and not clears:
                self._open.update(step.sources)
            if (step in doubtful and not clears) or (pair is not None and self._is_near_miss(pair)):
                doubtful.update(step.sources)
        self._effort -= len(self._steps) // REACH
        return {step for step in self._open | doubtful if step.varies and self._is_unproven(step)}

    def _clears(self, pair: Pair) -> bool:
        """A conversion that finds again what its operand had lost speaks for it, though it repeats a value."""
        is_close = pair.informative and pair.errors.rms < _CLOSE
        recovers = is_close and pair.step.converts and not self._pairing.passes_on(pair.step)
        return pair.imposed or recovers or self._confirms(pair)

    def _is_unproven(self, step: Step) -> bool:
        """An op that wrongly gives all zeros may have a pair by chance."""
        if (pair := self._pairing.pairs.get(step)) is None:
            return True
        operands = filter(None, map(self._pairing.pairs.get, step.sources))
        return step.is_real and not pair.informative and not pair.imposed and any(one.informative for one in operands)

    def _is_near_miss(self, pair: Pair) -> bool:
        return not pair.imposed and pair.errors.relative > self._pairing.judge.slack / 8

    def _misread(self, step: Step) -> Pair | None:
        """No converter changes a zero point between writing and reading, even where a softmax would undo the shift."""
        pairing = self._pairing
        encodings = None if pairing.is_paired(step) else misread(pairing, step)
        source = pairing.pairs.get(step.operands[0]) if encodings else None
        if not encodings or not source or np.array_equal(encodings[0].zero_point, encodings[1].zero_point):
            return None
        return pairing.measured(step, pairing.follower.real(step), source.partner, source.layout)

    def _substitution(self, step: Step) -> Pair | None:
        """The pair that does most for the steps after `step`, if any does."""
        pairing = self._pairing
        value = pairing.follower.real(step)
        if len(pairing.region(step, REACH)) > REACH or not is_numeric(value):
            return None
        best, most = None, 0
        for partner, layout in self._substitutes(step, Probe(value)):
            gain = self._gain(pairing.measured(step, value, partner, layout))
            # Far ahead, a value that gains only a pair or two is likelier that of the next such layer.
            if gain > most and (gain >= _DECISIVE or _OPS_FOR_A_PAIR * gain >= self._skipped(step, partner)):
                best, most = (partner, layout), gain
            if most >= _DECISIVE:
                break
        return None if best is None else pairing.measured(step, value, *best)

    def _skipped(self, step: Step, partner: Step) -> int:
        """How many more ops the reference has made since the models last met."""
        ours, theirs = (sum(one.computes for one in self._pairing.region(last, REACH)) for last in (step, partner))
        return theirs - ours

    def _substitutes(self, step: Step, probe: Probe) -> Iterator[tuple[Step, Layout]]:
        pairing, reference = self._pairing, self._pairing.reference
        nearby = dict.fromkeys([*pairing.onward(step), *reference.namesakes(step)])
        free = [one for one in nearby if pairing.could_pair(step, one) and self._is_free(one)]
        free.sort(key=lambda partner: (-shared_provenance(partner, step), partner.label != step.label))
        # An op that should not be there at all is mended by its own operand's partner.
        skipping = [pairing.in_reference(one) for one in step.sources if pairing.is_paired(one)]
        skipping = [one for one in skipping if pairing.could_pair(step, one)]
        for partner in [*skipping, *free[:_SUBSTITUTES]] if step.converts else [*free[:_SUBSTITUTES], *skipping]:
            for layout in probe.plausible(reference.value(partner), _LAYOUTS):
                yield partner, layout

    def _is_free(self, partner: Step) -> bool:
        """Whether a step of the reference computes something and is in no pair, though its value may be."""
        pairing = self._pairing
        claims = pairing.claims(partner)
        if pairing.reference.root(partner) is partner:
            return not claims
        partners = (pair.partner for step in claims if (pair := pairing.pairs[step]))
        return bool(claims) and not partner.moves and not partner.converts and partner not in partners

    def _gain(self, substitution: Pair) -> int:
        """How many later values the substitution brings into agreement.

        None, if it spoils a pair, or if the difference washes out by itself, as a shift before a softmax does.
        """
        pairing, trial = self._pairing, self._pairing.fork()
        gained = {pairing.reference.root(substitution.partner)}
        idle, matters = 0, substitution.step in self._open
        for step in itertools.islice(trial.impose(substitution), 4 * REACH):
            self._effort -= 1
            before, after = pairing.pairs.get(step), trial.pairs.get(step)
            if before is not None and self._confirms(before):
                if after is None:
                    return 0
                if self._is_closer(before, after):
                    gained.add(after.partner)
                    matters = True
                elif self._is_near_miss(before) and after.errors.rms < before.errors.rms:
                    # Noise hides whether the difference washed out here, so the pairs gained on the way decide.
                    matters = matters or len(gained) > 1
            elif after is not None and after.informative and not pairing.is_paired(after.partner):
                root = pairing.reference.root(after.partner)
                idle = idle if root in gained else 0
                gained.add(root)
            idle += not (step.moves or step.converts or after)
            if idle > _PATIENCE or (matters and len(gained) > _DECISIVE):
                break
        return len(gained) - 1 if matters else 0

    def _confirms(self, pair: Pair) -> bool:
        """Whether the pair speaks for the steps before it. One that repeats an earlier value, as x + 0 does, cannot."""
        first = all(step.index >= pair.step.index for step in self._pairing.claims(pair.partner))
        return pair.informative and first and not pair.imposed

    def _is_closer(self, before: Pair, after: Pair) -> bool:
        """Where rounded weights leave some error, a tenth less of it is more than chance would give."""
        share = 1 / 4 if before.errors.relative <= self._pairing.judge.slack else 0.9
        return self._is_near_miss(before) and after.errors.rms < share * before.errors.rms

    def _judged(self, pair: Pair) -> Iterator[Divergence]:
        ends = [pair.step, pair.partner] if pair.layout is None and pair.step.size == pair.partner.size else []
        found = baked_size(self._pairing, ends, self._regrouped)
        if found or not self._is_rounding(pair):
            found = found or blamed_on_writer(self._pairing, localized(self._pairing, pair), self._blamed)
            self._faulty.append(found.pair.step)
            # Each reader of wrongly written integers diverges, for the one fault.
            if found.suspects[0] not in self._blamed:
                self._blamed.add(found.suspects[0])
                yield found
        self._effort -= sum(1 for _ in self._pairing.impose(pair))

    def _is_rounding(self, pair: Pair) -> bool:
        """Whether rounding alone moves the value this far in either model, as it does where terms cancel."""
        pairing = self._pairing
        value, own = pairing.follower.real(pair.step), pairing.reference.value(pair.partner)
        if pair.layout is None:
            # Rounding may decide how many elements there are, as it does in a suppression of boxes.
            others = itertools.islice(perturbations(pairing.follower, pair.step, Roundings.FLOAT32), 4)
            return any(np.shape(other) != np.shape(value) for other in others)
        if self._agrees_on_equal_operands(pair) or pairing.agrees(pair, value, Roundings.FLOAT32):
            return True
        run = pairing.reference.run.fork()
        for source in {source for step in pairing.region(pair.partner) for source in step.sources}:
            if pairing.is_paired(source):
                run.anchor(source)
        draws = (pair.partner.real(draw) for draw in perturbations(run, pair.partner, Roundings.FLOAT32))
        fitting = (pair.layout.apply(draw) if np.shape(draw) == own.shape else draw for draw in draws)
        return pairing.judge.explains(value, pairing.expected(pair), pairing.expected(pair), fitting)

    def _agrees_on_equal_operands(self, pair: Pair) -> bool:
        """An anchor keeps its own value if that is close. A logarithm magnifies what is left in small elements."""
        pairing, run = self._pairing, self._pairing.follower
        region = pairing.region(pair.step, REACH)
        anchors = (pairing.pairs.get(one) for step in region for one in step.sources if run.is_anchored(one))
        equal = {
            one.step: convert(pairing.expected(one), run.value(one.step).dtype)
            for one in anchors
            if one and one.layout and one.step.is_real and not one.step.code and not one.imposed
        }
        try:
            value = pair.step.real(replayed(region, run.value, equal)[pair.step])
        except ExecutionError:
            return False  # Sizes that were worked out from the run's own values do not fit these.
        return pairing.judge.accepts(pairing.measured(pair.step, value, pair.partner, pair.layout).errors, value)
