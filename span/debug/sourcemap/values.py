"""Which steps of the two runs hold the same value, whatever the order of its elements."""

from collections import defaultdict

import numpy as np

from span.debug.judge.noise import ROUNDOFF
from span.debug.measures import errors, is_informative, is_numeric, norm
from span.debug.pairing.by_values import Pairing
from span.debug.tracing.steps import Step
from span.ir.dtypes import Array

# What summing a tensor's squares in another order does to its norm.
_SAME_NORM = 1e-4
# A shift or a scaling that changes a value by less may hide in the rounding of the layer before it.
_FAINT = 0.02


class Values:
    """A value goes by the first step of the original that holds it.

    A step *makes* its value if none of its operands holds that already. Otherwise it passes it on, as a transpose does,
    or a ReLU6 that has nothing to clip. A converted step has a value `held` only if the two could not agree by chance.
    """

    def __init__(self, pairing: Pairing) -> None:
        self.pairing = pairing
        self._reference = pairing.reference
        self._firsts: dict[Step, Step] = {}
        self.makers: dict[Step, list[Step]] = defaultdict(list)
        for step in self._reference.trace.steps:
            if step.is_comparable:
                self._index(step)
        self.held: dict[Step, Step] = {}
        for step in pairing.follower.trace.steps:
            if step.is_comparable and (partner := self._partner(step)):
                self.held[step] = self.of(partner)
        self.cuts = {step: value for step, value in self.held.items() if value not in map(self.held.get, step.sources)}

    def of(self, theirs: Step) -> Step:
        root = self._reference.root(theirs)
        return self._firsts.get(root, root)

    def held_by(self, step: Step) -> Step:
        """The value of a step of either model."""
        return self.held.get(step) or self.of(step)

    def is_faint(self, theirs: Step) -> bool:
        """Whether it shifts or scales by next to nothing, as a batch norm does before any training."""
        if not (theirs.is_affine or theirs.label == "batch_norm") or theirs.shape != theirs.sources[0].shape:
            return False
        return errors(self._reference.value(theirs), self._reference.value(theirs.sources[0])).rms < _FAINT

    def is_made_by(self, theirs: Step) -> bool:
        return self.of(theirs) not in map(self.of, theirs.sources)

    def is_passed_on_by(self, step: Step) -> bool:
        """For a step of either model."""
        if step in self.held:
            return step not in self.cuts
        return step in self._reference.norms and not self.is_made_by(step) and self._reference.is_informative(step)

    def is_imposed(self, ours: Step) -> bool:
        """Whether the step is at fault, and was given the value that it should have had."""
        pair = self.pairing.pairs.get(ours)
        return pair is not None and pair.imposed

    def _index(self, step: Step) -> None:
        """Pairing cannot tell apart two steps that reach one value in different ways, so they count as one too."""
        reference = self._reference
        if reference.root(step) is step and reference.is_informative(step):
            earlier = [one for one in self._near(step.size, reference.norms[step]) if one.index < step.index]
            if earlier and (first := self._holder(reference.value(step), earlier, 8 * ROUNDOFF)):
                self._firsts[step] = self.of(first)
        if self.is_made_by(step):
            self.makers[self.of(step)].append(step)

    def _partner(self, step: Step) -> Step | None:
        """Pairing needs a layout to carry on from a value. A source map does not, and so finds some more."""
        pair = self.pairing.pairs.get(step)
        if pair is not None:
            return pair.partner if pair.informative or pair.imposed or step.is_input else None
        if step.rearranges:
            source = step.sources[0]
            return self.held.get(source) if not source.is_input else None
        value = self.pairing.follower.real(step)
        if not is_numeric(value) or not (near := self._near(value.size, norm(value))) or not is_informative(value):
            return None
        return self._holder(value, near, self.pairing.judge.slack)

    def _near(self, size: int, wanted: float) -> list[Step]:
        norms = self._reference.norms
        return [one for one in self._reference.near(size, wanted) if abs(norms[one] - wanted) <= _SAME_NORM * wanted]

    def _holder(self, value: Array, steps: list[Step], slack: float) -> Step | None:
        """The step whose elements are nearest to these, within the slack. The extremes rule most out cheaply."""
        others = {step: self._reference.value(step) for step in steps}
        close = [step for step in steps if errors(_extremes(others[step]), _extremes(value)).relative <= slack]
        wanted = np.sort(value, None) if close else value
        gaps = {step: errors(np.sort(others[step], None), wanted).relative for step in close}
        return min((step for step in close if gaps[step] <= slack), key=gaps.__getitem__, default=None)


def _extremes(value: Array) -> Array:
    return np.array([value.min(), value.max()])
