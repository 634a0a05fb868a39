"""Within one segment: which step of the original each converted step stands for.

Most segments have one step on each side. The others hold what a converter fused, folded or spelled out. There steps are
matched by their kind of work, by the values that they depend on, and by their order. Each match narrows the choice for
the steps before and after it. A step that is left with candidates in more than one place gets none.
"""

import functools
import operator
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from span.debug.measures import errors, is_numeric, norm, widened
from span.debug.sourcemap.segments import Segment
from span.debug.sourcemap.sides import Side
from span.debug.sourcemap.values import Values
from span.debug.sourcemap.work import (
    AFFINE,
    CLAMP,
    OPAQUE,
    PRODUCT,
    Kind,
    in_one_node,
    in_one_place,
    is_arithmetic,
    is_work,
    kind_of,
)
from span.debug.tracing.steps import Step, in_order

# Beyond this many pairs of steps, a segment is no fusion but a stretch in which pairing was lost.
_MOST_PAIRS = 250_000
# Two tensors are multiples of each other if, scaled to one norm, they are as near as rounded constants leave them.
_PROPORTIONAL = 0.02


class Tie(IntEnum):
    """How a converted step stands for one of the original's. A node's `WEAK` ties count only if it has no others."""

    COMPUTES = 0
    FOLDS = 1
    WEAK = 2


class Match(NamedTuple):
    step: Step
    partner: Step
    tie: Tie


def aligned(values: Values, segment: Segment) -> list[Match]:
    if len(segment.ours) * len(segment.theirs) > _MOST_PAIRS:
        theirs = list(filter(is_work, segment.theirs))
        certain = segment.sound and in_one_place(theirs)
        return [Match(step, theirs[-1], Tie.COMPUTES) for step in segment.ours if certain and is_work(step)]
    return _Alignment(values, segment).matches


class _Alignment:
    def __init__(self, values: Values, segment: Segment) -> None:
        self._values, self._segment = values, segment
        bits = {value: 1 << at for at, value in enumerate(dict.fromkeys(map(values.cuts.get, segment.starts)))}
        self._ours = Side(values, segment.ours, {step: bits[values.cuts[step]] for step in segment.starts})
        self._theirs = Side(values, segment.theirs, {x: bits.get(values.of(x), 0) for x in segment.producers})
        self._theirs.idle |= self._faint()
        self._busy = [step for step in self._theirs.work if step not in self._theirs.idle]
        self._kinds = {step: kind_of(step) for step in (*self._ours.work, *self._theirs.work, *segment.producers)}
        self._workers = [step for step in self._ours.work if step not in self._ours.idle]
        self._count_rounding_as_clamp()
        self._found: dict[Step, Sequence[Step]] = {}
        self.matches: list[Match] = []
        kinds = dict.fromkeys(self._kinds[step] for step in self._workers)
        # An op that the converted model lacks has been spelled out, and any of our steps may be a part of it.
        self._spelled_out = {x for x in self._busy if is_arithmetic(x) and self._kinds[x] not in (*kinds, *AFFINE)}
        for kind in sorted(kinds, key=lambda kind: (kind != PRODUCT, kind in AFFINE)):
            self._match_kind(kind)
        self._match_ends()
        self._match_the_rest()
        self._match_idle()
        self.matches += self._folded() if segment.sound else ()

    def _faint(self) -> set[Step]:
        """Their first shifts and scalings, if those may as well belong to the segment before."""
        theirs = self._theirs
        faint: set[Step] = set()
        for step in theirs.work[:-1]:
            earlier = (one for one in theirs.work if one is not step and theirs.leads(one, step))
            if all(one in faint or one in theirs.idle for one in earlier) and self._values.is_faint(step):
                faint.add(step)
        return faint

    def _count_rounding_as_clamp(self) -> None:
        """A quantiser's range does the work of an activation."""
        ours, theirs = self._segment.ours[-1:], self._busy[-1:]
        if ours and theirs and ours[0].converts and ours[0].saturates and self._kinds[theirs[0]] == CLAMP:
            self._kinds[ours[0]] = CLAMP
            self._workers += ours

    def _tie(self, step: Step, partners: Sequence[Step], tie: Tie = Tie.COMPUTES) -> None:
        self.matches += [Match(step, partner, tie) for partner in partners]
        if tie is Tie.COMPUTES:
            self._found[step] = partners

    def _candidates(self, step: Step) -> list[Step]:
        """Their steps that depend on all that ours does, and lie between the partners of the steps around it."""
        ours, theirs = self._ours, self._theirs
        found = [one for one in self._busy if not ours.reads[step] & ~theirs.reads[one]] or self._busy
        for other, partners in self._found.items():
            if kind_of(other) in AFFINE:
                continue
            if ours.leads(other, step):
                found = [one for one in found if any(theirs.leads(partner, one) for partner in partners)]
            elif ours.leads(step, other):
                found = [one for one in found if any(theirs.leads(one, partner) for partner in partners)]
        return found

    def _of_kind(self, steps: Iterable[Step], kind: Kind) -> list[Step]:
        return [step for step in steps if self._kinds[step] == kind]

    def _movable(self, kind: Kind) -> list[Step]:
        """A converter may put a shift or a scaling on the other side of a layer."""
        return self._of_kind(self._busy, kind) if kind in AFFINE else []

    def _moved(self, kind: Kind) -> list[Step]:
        """Their only step of the kind, if all else is linear, so that it may have gone anywhere."""
        is_linear = all(step.moves or self._kinds[step] in (PRODUCT, *AFFINE) for step in self._busy)
        return movable if is_linear and len(movable := self._movable(kind)) == 1 else []

    def _in_turn(self, steps: Sequence[Step], like: Sequence[Step]) -> bool:
        """Whether each model has as many of them, one after the other."""
        return len(steps) == len(like) and self._ours.is_chain(steps) and self._theirs.is_chain(like)

    def _match_kind(self, kind: Kind) -> None:
        groups: dict[tuple[Step, ...], list[Step]] = defaultdict(list)
        doubts: dict[Step, set[Step]] = {}
        steps = self._of_kind(self._workers, kind)
        moved = self._moved(kind) if len(steps) == 1 else []
        for step in steps:
            candidates = self._candidates(step)
            like = self._of_kind(candidates, kind) or moved
            groups[tuple(self._theirs.reading(like, self._ours.reads[step]) or like)].append(step)
            doubts[step] = self._spelled_out.intersection(candidates)
        for partners, group in groups.items():
            if partners:
                self._match_group(group, partners, [one for step in group for one in doubts[step]])

    def _match_group(self, steps: Sequence[Step], like: Sequence[Step], doubts: Sequence[Step]) -> None:
        """`like` are of the kind of our `steps`, and `doubts` are the other ops that those may be parts of."""
        if self._in_turn(steps, like) and not (doubts and self._kinds[like[0]] in AFFINE):
            for step, partner in zip(steps, like, strict=True):
                self._tie(step, [partner])
        elif in_one_place([*like, *doubts]) or (self._segment.sound and in_one_node(steps) and not doubts):
            for step in steps:
                self._tie(step, like)
        else:
            for step in steps:
                self._tie_if_certain(step, [one for one in like if self._is_multiple(step, one)], Tie.COMPUTES)

    def _is_multiple(self, step: Step, partner: Step) -> bool:
        pairing = self._values.pairing
        both = pairing.follower.real(step), pairing.reference.value(partner)
        if step.size != partner.size or not all(is_numeric(value) and norm(value) for value in both):
            return False
        ours, theirs = (np.sort(widened(value), None) / norm(value) for value in both)
        return errors(ours, theirs).rms < _PROPORTIONAL

    def _match_ends(self) -> None:
        """Whatever else our last step does, it finishes an op that was spelled out, if that gave their last value."""
        ours, theirs = self._segment.ours[-1:], self._segment.theirs[-1:]
        is_cut = self._segment.sound and any(step in self._values.cuts for step in ours)
        if not is_cut or self._spelled_out.isdisjoint(theirs):
            return
        last = (self._workers or ours)[-1]
        if last not in self._found and last not in self._ours.early and not self._movable(kind_of(last)):
            self._tie(last, theirs)

    def _match_the_rest(self) -> None:
        """By elimination. What only hands a shared value on may also be the end of the node that made that value."""
        rest = {step: self._candidates(step) for step in self._workers if step not in self._found}
        for step, candidates in rest.items():
            foreign = self._foreign(step)
            if step in self._ours.early:
                producers = self._segment.producers if foreign else self._producers(step)
                self._tie_if_certain(step, [*candidates, *producers], Tie.WEAK)
            elif self._kinds[step] == OPAQUE and in_one_node(rest) and not foreign:
                self._tie(step, [one for one in candidates if one not in self._taken()])
            elif self._segment.sound or not self._found:
                partners = [*candidates, *self._movable(self._kinds[step])]
                if partners and in_one_place([*partners, *foreign]):
                    self._tie(step, partners)

    def _taken(self) -> dict[Step, Step]:
        return {partner: step for step, partners in self._found.items() for partner in partners}

    def _foreign(self, step: Step) -> list[Step]:
        """The shared values that it reads and none of their steps does, as an LSTM's output reads its last cell."""
        reads = self._ours.reads[step] & ~functools.reduce(operator.or_, self._theirs.reads.values(), 0)
        return [self._values.cuts[start] for start in self._segment.starts if self._ours.reads[start] & reads]

    def _match_idle(self) -> None:
        groups: dict[tuple[Kind, int], list[Step]] = defaultdict(list)
        for step in in_order(self._ours.idle):
            groups[self._kinds[step], self._ours.reads[step]].append(step)
        for (kind, reads), steps in groups.items():
            idle = self._theirs.reading(in_order(self._theirs.idle), reads)
            like = self._of_kind(idle, kind)
            if self._in_turn(steps, like):
                self.matches += [Match(*both, Tie.COMPUTES) for both in zip(steps, like, strict=True)]
                continue
            for step in steps:
                around = [*self._producers(step), *idle, *self._candidates(step)]
                self._tie_if_certain(step, like or self._of_kind(around, kind) or around, Tie.WEAK)

    def _producers(self, step: Step) -> list[Step]:
        reads = self._ours.reads[step]
        return [one for one in self._segment.producers if self._theirs.reads[one] & reads and not one.is_input]

    def _tie_if_certain(self, step: Step, candidates: Sequence[Step], tie: Tie) -> None:
        if in_one_place(candidates):
            self._tie(step, candidates, tie)

    def _folded(self) -> Iterator[Match]:
        """What is left of theirs lies in our only node. Among several, a shift or a scaling lies in the weights."""
        taken = self._taken()
        host, products = self._only_host(), self._of_kind(taken, PRODUCT)
        for left in (one for one in self._busy if one not in taken and one not in self._theirs.early):
            around = [one for one in products if self._theirs.leads(one, left) or self._theirs.leads(left, one)]
            if host is not None:
                yield Match(host, left, Tie.FOLDS)
            elif self._kinds[left] in AFFINE and len(around) == 1:
                yield Match(taken[around[0]], left, Tie.FOLDS)

    def _only_host(self) -> Step | None:
        """A step of our only node that could hold more than it was matched with."""
        workers = [step for step in self._workers if step not in self._ours.early]
        hosts = [step for step in workers if is_arithmetic(step) or step not in self._found] or workers
        return hosts[-1] if in_one_node(hosts) else None
