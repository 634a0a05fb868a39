"""Finding the values that are wrong, among all those that have no pair.

Fusion and folding leave values unpaired too. A wrong one is known by repairing it: given the
leader's value in its place, the follower goes on to agree where it did not, and nowhere stops agreeing.
"""

import heapq
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from span.analysis.nodes import kinship
from span.debug.diagnosis import Fault, diagnose
from span.debug.layouts import Layout, Probe, reshaped, transpositions
from span.debug.measures import INCOMPARABLE, is_numeric
from span.debug.pairing import Pair, Pairing
from span.debug.trace import Step, ancestors, replayed, rounding_noise
from span.ir.dtypes import Array, convert

MOST_FAULTS = 10

_MOST_REPAIRS = 40
_LARGEST_REGION = 40
_MOST_TRIALS = 100
_DEEPEST = 6
_CANDIDATES = 5
_LAYOUTS = 6
# A repair is followed for this many steps, or until that many computations in a row bring nothing.
_HORIZON = 64
_PATIENCE = 12
_DECISIVE_GAIN = 8
# The search computes at most this many steps for each of the follower's, and a small model gets more.
_EFFORT = 20
_LEAST_EFFORT = 20_000


class OutputPair(NamedTuple):
    step: Step
    partner: Step
    layout: Layout | None


class FaultFinder:
    """Adds to a pairing the pairs whose inputs agree and whose values do not."""

    def __init__(self, pairing: Pairing) -> None:
        self._pairing = pairing
        self._effort = max(_EFFORT * len(pairing.follower.steps), _LEAST_EFFORT)
        self._outputs = set(pairing.follower.outputs.values())
        self.faults: list[Fault] = []

    def search(self, outputs: Iterable[OutputPair]) -> None:
        pairing = self._pairing
        repairs = 0
        for step in pairing.follower.steps:
            if len(self.faults) >= MOST_FAULTS or repairs >= _MOST_REPAIRS or self._effort <= 0:
                break
            if pairing.can_pair(step) and not pairing.is_paired(step) and (pair := self._repair(step)):
                self._judge(pair)
                repairs += 1
        for step, partner, layout in outputs:
            if self._differs(step, partner, layout):
                self._judge(self._pair(step, partner, layout))

    def _differs(self, step: Step, partner: Step, layout: Layout | None) -> bool:
        """Whether an output is wrong, for a reason that has not been found already."""
        pairing = self._pairing
        if step.fingerprint is None or partner.fingerprint is None:
            return False
        if layout is not None and pairing.agreement(step, pairing.value(step), partner, layout):
            return False
        faulty = {fault.pair.step for fault in self.faults}
        return faulty.isdisjoint(ancestors(step, lambda _: False))

    def _repair(self, step: Step) -> Pair | None:
        """The pair that does most for the steps after `step`, if any does."""
        pairing = self._pairing
        region = pairing.region(step, _LARGEST_REGION)
        value = pairing.value(step)
        if len(region) > _LARGEST_REGION or not is_numeric(value):
            return None
        anchors = pairing.anchors(region)
        nearby = filter(pairing.is_free, dict.fromkeys([*pairing.onward(anchors), *pairing.namesakes(step)]))
        ranked = sorted(nearby, key=lambda partner: (-kinship(partner.expr, step.expr), partner.label != step.label))
        # An op that should not be there at all is repaired by its own operand's partner.
        skipping = [pairing.leader_root(operand) for operand in step.operands if pairing.is_paired(operand)]
        partners, operands = (
            [one for one in steps if one.fingerprint and one.fingerprint.size == value.size]
            for steps in (ranked, skipping)
        )
        best, most = None, 0
        for partner, layout, repaired in self._stand_ins(value, [*partners[:_CANDIDATES], *operands]):
            if (gain := self._gain(step, repaired, partner)) > most:
                best, most = (partner, layout), gain
            if most >= _DECISIVE_GAIN:
                break
        return None if best is None else self._pair(step, *best)

    def _stand_ins(self, value: Array, partners: Sequence[Step]) -> Iterator[tuple[Step, Layout, Array]]:
        probe = Probe(value) if partners else None
        for partner in partners:
            assert probe is not None
            other = self._pairing.leader.values[partner]
            for layout in probe.plausible(other, _LAYOUTS):
                yield partner, layout, convert(layout.apply(other), value.dtype)

    def _gain(self, start: Step, repaired: Array, partner: Step) -> int:
        """How many later values the repair brings into agreement.

        None, if it spoils any, or if the difference washes out by itself, as a shift before a softmax does.
        """
        pairing = self._pairing
        changed = {start: repaired}
        queue = [user.index for user in start.users]
        queued = set(queue)
        gained = {partner.root}
        idle, matters = 0, False
        for _ in range(_HORIZON):
            if not queue or idle > _PATIENCE or len(gained) > _DECISIVE_GAIN:
                break
            step = pairing.follower.steps[heapq.heappop(queue)]
            if not step.varies:
                continue
            self._effort -= 1
            try:
                value = step.evaluate([changed[arg] if arg in changed else pairing.value(arg) for arg in step.operands])
            except Exception:
                return 0
            before = pairing.pairs.get(step)
            if before is not None and before.layout is not None and pairing.vouches(before):
                after = pairing.agreement(step, value, before.partner, before.layout)
                if after is None:
                    return 0
                # A slight fault fades below the tolerance at once, so all there is to gain is a closer match.
                if before.mismatch > max(4 * after.mismatch, pairing.precision.layer / 8):
                    gained.add(before.partner.root)
                    matters = True
                continue
            idle += not step.moves
            if (pair := pairing.match(step, value)) is not None:
                value = pairing.carried(pair, value)
                if pair.telling and not pairing.is_paired(pair.partner) and pair.partner.root not in gained:
                    gained.add(pair.partner.root)
                    idle = 0
            changed[step] = value
            matters |= step in self._outputs
            for user in step.users:
                if user.index not in queued:
                    queued.add(user.index)
                    heapq.heappush(queue, user.index)
        return len(gained) - 1 if matters or queue else 0

    def _pair(self, step: Step, partner: Step, layout: Layout | None) -> Pair:
        value = self._pairing.value(step)
        if layout is None or value.shape != layout.shape:
            return Pair(step, partner, None, INCOMPARABLE.relative, INCOMPARABLE, "fault")
        return self._pairing.measured(step, value, partner, layout)

    def _judge(self, pair: Pair) -> None:
        if self._is_rounding(pair):
            pair.verdict = "rounding"
        else:
            cause = self._mended_at(pair) or self._first_twins(pair) or pair
            pair.verdict, cause.verdict = "affected", "fault"
            self.faults.append(diagnose(self._pairing, cause))
        self._pairing.impose(pair)

    def _is_rounding(self, pair: Pair) -> bool:
        """Whether rounding alone moves the value this far in either model, as it does where terms cancel."""
        pairing = self._pairing
        for step, value_of in ((pair.step, pairing.value), (pair.partner, pairing.leader.values.__getitem__)):
            region = pairing.region(step, _LARGEST_REGION)
            if len(region) > _LARGEST_REGION or pair.layout is None:
                return False
            if pair.added.noise <= rounding_noise(region, value_of, pairing.precision.rounding):
                return True
        return False

    def _mended_at(self, pair: Pair, depth: int = 0) -> Pair | None:
        """An earlier pair whose repair is all that this one needs: a missing or extra op, or a wrong transpose."""
        pairing = self._pairing
        region, theirs = self._with_sources(pair.step), self._with_sources(pair.partner)
        if max(len(region), len(theirs)) > _LARGEST_REGION:
            return None

        def rearranged(step: Step, partner: Step) -> bool:
            return pairing.is_paired(step) and pairing.leader_root(step) is partner.root

        def doubt(trial: tuple[Step, Step]) -> tuple[int, ...]:
            step, partner = trial
            if rearranged(step, partner):
                return 2, not step.moves, step.label != partner.label, step.index, partner.index
            # Of the steps that hold one right value, the last is the one that failed to change it.
            return (1, -step.index, partner.index) if pairing.is_paired(step) else (0, step.index, partner.index)

        trials = [
            (step, partner)
            for step in region[:-1]
            for partner in theirs[:-1]
            if step.fingerprint and partner.fingerprint and step.fingerprint.size == partner.fingerprint.size
            if rearranged(step, partner) or (partner.root is partner and (step.root is step or not step.moves))
        ]
        for step, partner in sorted(trials, key=doubt)[:_MOST_TRIALS]:
            value, other = pairing.value(step), pairing.leader.values[partner]
            if not is_numeric(value) or value.size != other.size:
                continue
            if rearranged(step, partner):
                choices = [
                    *transpositions(other.shape, value.shape)[:_LAYOUTS],
                    reshaped(other.shape),
                    reshaped(value.shape),
                ]
            else:
                choices = Probe(value).plausible(other, _LAYOUTS)
            for layout in dict.fromkeys(choices):
                wrong = not pairing.agreement(step, value, partner, layout)
                if wrong and self._mends(pair, region, {step: convert(layout.apply(other), value.dtype)}):
                    found = self._pair(step, partner, layout)
                    if not rearranged(step, partner) or step.moves or partner.moves or not step.operands:
                        return found
                    # An op that computes can hand a wrong order on, but is not where it began.
                    if depth < _DEEPEST and (earlier := self._mended_at(found, depth + 1)):
                        return earlier
        return None

    def _mends(self, pair: Pair, region: Sequence[Step], repair: Mapping[Step, Array]) -> bool:
        """Whether the repair makes the pair agree. If so, it has also shown the pair's layout."""
        pairing = self._pairing
        self._effort -= len(region)
        try:
            value = replayed(region, pairing.value, repair)
        except Exception:
            return False
        other = pairing.leader.values[pair.partner]
        if not is_numeric(value) or value.size != other.size:
            return False
        # Where only the order of the elements is wrong, the layout is the very thing in question.
        layout = pair.layout if pairing.is_paired(pair.step) else Probe(value).best(other, 0)[1]
        if layout is None or not pairing.agreement(pair.step, value, pair.partner, layout):
            return False
        if pair.layout is not None and pair.layout.shape == layout.shape:
            pair.layout = layout
        return True

    def _with_sources(self, last: Step) -> list[Step]:
        """The region that ends in `last`, with the paired values it starts from and how those were rearranged."""
        inner = ancestors(last, lambda step: self._pairing.is_paired(step) and step.root is step, _LARGEST_REGION)
        sources = {operand for step in inner for operand in step.operands if operand.varies}
        return sorted(sources.union(inner), key=lambda step: step.index)

    def _first_twins(self, pair: Pair) -> Pair | None:
        """Where no repair helps, the first op that both models apply to the same values with different results.

        Folding gives such twins too, so they count only where it cannot be the reason.
        """
        pairing = self._pairing
        ours, theirs = (
            [step for step in pairing.region(last) if step.fingerprint and (step.root is step or step is last)]
            for last in (pair.step, pair.partner)
        )
        lost = max(len(ours), len(theirs)) > _LARGEST_REGION
        alike = [step.label for step in ours] == [step.label for step in theirs]
        for step in ours[:_LARGEST_REGION]:
            for partner in theirs[:_LARGEST_REGION]:
                if step.label == partner.label and self._same_operands(step, partner):
                    value, other = pairing.value(step), pairing.leader.values[partner]
                    if step is pair.step:
                        return None
                    if value.size != other.size:
                        return self._pair(step, partner, None)
                    if alike or lost:
                        return self._pair(step, partner, Probe(value).plausible(other, 1)[0])
        return self._pair(ours[0], theirs[0], None) if lost else None

    def _same_operands(self, step: Step, partner: Step) -> bool:
        pairing = self._pairing
        # The results of one call are steps after the call's own.
        calls = [
            one.operands[0] if one.operands[0].operation is one.operation else one
            for one in (step, partner)
            if one.operands
        ]
        operands = [operand for call in calls for operand in call.operands if operand.varies]
        if len(calls) < 2 or not all(map(pairing.is_paired, operands)):
            return False
        return pairing.anchors(calls[:1]) == pairing.anchors(calls[1:])
