"""Recognising one model's tensors in another by their values.

The follower is run again, and wherever it arrives at a value of the leader's it carries on from the
leader's own. So errors never build up: what separates a pair was added since the pairs before it.
"""

import bisect
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from span.analysis.nodes import kinship
from span.boundary.store import Store
from span.debug.layouts import Layout, Probe
from span.debug.measures import Errors, Fingerprint, errors, fingerprint, is_numeric, masked_alike, mismatch
from span.debug.precision import QUANTIZED, Precision
from span.debug.report import Verdict
from span.debug.trace import Step, Trace, ancestors, descendants
from span.ir.dtypes import Array, convert, integer_range, is_integer, kind
from span.ir.values import Value

# These bound the work for each step, which keeps the whole linear.
_NEIGHBOURS = 24
_CANDIDATES = 5
_MEMBERS = 8
_REACH = 64
# At reduced precision, a few numbers may be near each other by chance.
_FEWEST_TELLING = 8
_LEAST_VARIETY = 1e-3


@dataclass(slots=True)
class Pair:
    """A follower's step and the leader's `partner`. There is no `layout` between tensors of different sizes.

    `added` compares the two on equal inputs. A `telling` pair could not have agreed by chance.
    """

    step: Step
    partner: Step
    layout: Layout | None
    mismatch: float
    added: Errors
    verdict: Verdict
    telling: bool = True
    imposed: bool = False
    note: str = ""


class Pairing:
    """The pairs between two traces, and the follower's values as they are when it is kept in step.

    The first model leads, unless the two are `swapped`.
    """

    def __init__(self, a: Trace, b: Trace, precision: Precision, *, swapped: bool) -> None:
        self.leader, self.follower = leader, follower = (b, a) if swapped else (a, b)
        self.swapped = swapped
        self.precision = precision
        self.pairs: dict[Step, Pair] = {}
        self._claimed: dict[Step, set[Step]] = defaultdict(set)
        self._values = Store()
        self._members: dict[Step, list[Step]] = defaultdict(list)
        self._by_size: dict[int, list[tuple[float, int]]] = defaultdict(list)
        self._by_name: dict[str, list[Step]] = defaultdict(list)
        for step in leader.steps:
            if step.fingerprint is not None:
                self._index(step, step.fingerprint)
        for entries in self._by_size.values():
            entries.sort()
        self._follow(step for step in follower.steps if step.varies)

    def value(self, step: Step) -> Value:
        return self._values[step] if step in self._values else self.follower.values[step]

    def is_paired(self, step: Step) -> bool:
        """Whether the elements of a step, of either model, were found in the other."""
        return step in self.pairs or step.root in self.pairs or bool(self._claimed.get(step.root))

    def is_free(self, partner: Step) -> bool:
        """Whether a leader's step computes something and is in no pair, though it may repeat a value that is."""
        claims = self._claimed.get(partner.root, ())
        if partner.root is partner:
            return not claims
        return bool(claims) and not partner.moves and all(self.pairs[step].partner is not partner for step in claims)

    def vouches(self, pair: Pair) -> bool:
        """Whether the pair speaks for the steps before it. One that repeats an earlier value, as x + 0 does, cannot."""
        first = all(step.index >= pair.step.index for step in self._claimed[pair.partner.root])
        return pair.telling and first and not pair.imposed

    def can_pair(self, step: Step) -> bool:
        """Quantised integers are paired once they are real numbers again."""
        if step.fingerprint is None:
            return False
        if self.precision.name != QUANTIZED.name:
            return True
        dtype = (self.value(step) if self._follows(step) else self.leader.values[step]).dtype
        return not is_integer(dtype) or dtype.itemsize > 2

    def match(self, step: Step, value: Value) -> Pair | None:
        """The pair that `step` would be in, if it had this value."""
        if not is_numeric(value) or not self.can_pair(step):
            return None
        candidates = self._candidates(step, fingerprint(value))
        if not candidates:
            return None
        probe = Probe(value)
        exact = self.precision.rounding / 4
        ranked = []
        for root in candidates:
            ranked.append(self._nearest_member(root, step, probe, exact))
            if ranked[-1][0] == 0 and (pair := self.agreement(step, value, *ranked[-1][1:])) and not pair.mismatch:
                return pair
        ranked.sort(key=lambda entry: max(entry[0], exact))
        pairs = (self.agreement(step, value, partner, layout) for _, partner, layout in ranked[:2])
        return min(filter(None, pairs), key=lambda pair: pair.added.rms, default=None)

    def agreement(self, step: Step, value: Value, partner: Step, layout: Layout) -> Pair | None:
        """The pair, if `value` is the partner's but for rounding."""
        if not is_numeric(value) or value.shape != layout.shape:
            return None
        pair = self.measured(step, value, partner, layout)
        whole_numbers = kind(value.dtype) in ("bool", "int", "uint")
        if pair.mismatch > (0 if whole_numbers else self.precision.layer):
            return None
        assert partner.fingerprint is not None
        pair.telling = not whole_numbers and self._is_telling(partner.fingerprint)
        return pair

    def measured(self, step: Step, value: Array, partner: Step, layout: Layout) -> Pair:
        assert partner.fingerprint is not None
        expected = layout.apply(self.leader.values[partner])
        value = masked_alike(value, expected)
        added, note = errors(value, expected), ""
        if step.label == "dequantize":
            expected, note = self._as_stored(step, value, expected)
        gap = mismatch(value, expected, partner.fingerprint.peak) if added.max_abs else 0.0
        return Pair(step, partner, layout, gap, added, "rounding" if added.max_abs else "equal", note=note)

    def carried(self, pair: Pair, value: Array) -> Array:
        """What the follower carries on from."""
        if pair.layout is None or not pair.added.max_abs or not self.is_checkpoint(pair):
            return value
        return convert(pair.layout.apply(self.leader.values[pair.partner]), value.dtype)

    def is_checkpoint(self, pair: Pair) -> bool:
        """At reduced precision a node's inner values run on, so that its result shows all the error that it adds."""
        whole = pair.step.is_result or pair.step.label == "dequantize"
        return whole or pair.imposed or not self.precision.is_reduced

    def impose(self, pair: Pair) -> None:
        """Take a pair whose values disagree, and follow everything after it afresh."""
        pair.imposed = True
        self._set(pair.step, pair, self.value(pair.step))
        self._follow(sorted(descendants([pair.step]) - {pair.step}, key=lambda step: step.index))

    def region(self, step: Step, most: int | None = None) -> list[Step]:
        """A step of either model, after the unpaired ones that lead to it."""
        return ancestors(step, self.is_paired, most)

    def anchors(self, region: Iterable[Step]) -> set[Step]:
        """The leader's roots that a region of either model starts from."""
        inside = set(region)
        sources = {operand for step in inside for operand in step.operands if operand.varies} - inside
        return {self.leader_root(source) for source in sources if self.is_paired(source)}

    def leader_root(self, paired: Step) -> Step:
        pair = self.pairs.get(paired) or self.pairs.get(paired.root)
        return pair.partner.root if pair else paired.root

    def onward(self, anchors: set[Step]) -> list[Step]:
        """The leader's unpaired values that follow from `anchors`, the nearest first."""
        reached = sorted(anchors, key=lambda anchor: -anchor.index)
        seen = set(reached)
        for step in reached:
            for user in step.users[:_REACH]:
                onward = user.varies and (user.root in anchors or not self.is_paired(user))
                if onward and user not in seen and len(reached) < _REACH:
                    seen.add(user)
                    reached.append(user)
        return [step for step in reached[len(anchors) :] if self.is_free(step) and self.can_pair(step)]

    def namesakes(self, step: Step) -> list[Step]:
        """The leader's results for the source nodes that `step` stands for."""
        span = step.producer.expr.span
        origins = span.origins if span and step.producer.is_result else ()
        return [found for origin in origins[:_MEMBERS] for found in self._by_name.get(origin.node, ())[:2]]

    def _is_telling(self, summary: Fingerprint) -> bool:
        if summary.size < _FEWEST_TELLING and self.precision.is_reduced:
            return False
        if summary.size <= 2:
            return abs(summary.mean - round(summary.mean)) > self.precision.layer
        return summary.variety > min(self.precision.layer, _LEAST_VARIETY)

    def _follows(self, step: Step) -> bool:
        return step.index < len(self.follower.steps) and self.follower.steps[step.index] is step

    def _index(self, step: Step, summary: Fingerprint) -> None:
        if len(self._members[step.root]) < _MEMBERS:
            self._members[step.root].append(step)
        if step.root is step:
            self._by_size[summary.size].append((summary.rms, step.index))
        for origin in step.expr.span.origins[:_MEMBERS] if step.expr.span and step.is_result else ():
            self._by_name[origin.node].append(step)

    def _follow(self, steps: Iterable[Step]) -> None:
        for step in steps:
            value = self.follower.values[step]
            if any(operand in self._values for operand in step.operands):
                try:
                    value = step.evaluate(list(map(self.value, step.operands)))
                except Exception:
                    # Sizes or indices that were worked out from the follower's own values may not fit these.
                    value = self.follower.values[step]
            self._set(step, None, None)
            self._set(step, self.match(step, value), value)

    def _set(self, step: Step, pair: Pair | None, value: Value) -> None:
        if earlier := self.pairs.pop(step, None):
            self._claimed[earlier.partner.root].discard(step)
        if pair is not None:
            self.pairs[step] = pair
            self._claimed[pair.partner.root].add(step)
            value = self.carried(pair, value)
        changed = (pair is not None and pair.added.max_abs) or any(operand in self._values for operand in step.operands)
        if value is not None and (changed or step in self._values):
            self._values[step] = value

    def _candidates(self, step: Step, summary: Fingerprint) -> list[Step]:
        """Roots that may hold these elements. Of equally likely ones, kin and the unclaimed come first."""
        entries = self._by_size.get(summary.size, [])
        middle = bisect.bisect_left(entries, (summary.rms, 0))
        near = [self.leader.steps[index] for _, index in entries[max(middle - _NEIGHBOURS, 0) : middle + _NEIGHBOURS]]
        roots = [*(namesake.root for namesake in self.namesakes(step)), *near]
        distances = {
            root: max(root.fingerprint.distance(summary), self.precision.rounding / 100)
            for root in roots
            if root.fingerprint is not None and root.fingerprint.size == summary.size
        }
        close = [root for root, distance in distances.items() if distance <= self.precision.layer]
        close.sort(key=lambda root: (distances[root], -kinship(root.expr, step.producer.expr), self.is_paired(root)))
        del close[_CANDIDATES:]
        if step.label == "dequantize":
            # Saturation changes a fingerprint, so position has to stand in for it.
            anchors = self.anchors(self.region(step, _REACH))
            twins = [self.pairs[user].partner.root for user in step.operands[0].users[:_MEMBERS] if user in self.pairs]
            placed = [*twins, *anchors, *self.onward(anchors)]
            close += [root for root in placed if root.fingerprint and root.fingerprint.size == summary.size][:_MEMBERS]
        return [root for root in dict.fromkeys(close) if self.can_pair(root)]

    def _nearest_member(self, root: Step, step: Step, probe: Probe, exact: float) -> tuple[float, Step, Layout]:
        """Of the steps that hold the root's elements, the one most like `step`, with its layout and error."""

        def unlikeness(member: Step) -> tuple[int, ...]:
            return (
                -kinship(member.expr, step.producer.expr),
                member.label != step.label,
                member.shape != step.producer.shape,
            )

        tried = []
        for member in sorted(self._members[root], key=unlikeness):
            error, layout = probe.best(self.leader.values[member], exact)
            tried.append((error, member, layout))
            if error <= self.precision.layer:
                break
        return min(tried, key=lambda entry: entry[0])

    def _as_stored(self, step: Step, value: Array, expected: Array) -> tuple[Array, str]:
        """`expected` within the range of the follower's integers, and moved up to a step towards `value`."""
        stored, scale, zero_point = map(self.value, step.operands)
        if scale.size > 1 or not is_integer(stored.dtype):
            return expected, ""
        unit = abs(float(scale.item()))
        low, high = ((bound - int(zero_point.item())) * unit for bound in integer_range(stored.dtype))
        clipped = np.clip(expected.astype(np.float32), low, high)
        share = float(np.mean(np.abs(clipped - expected.astype(np.float32)) > unit))
        note = f"clips {share * 100:.2g}% of its values to [{low:.4g}, {high:.4g}]" if share else ""
        return np.clip(value.astype(np.float32), clipped - unit, clipped + unit), note
