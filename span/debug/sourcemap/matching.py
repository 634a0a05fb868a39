"""All that one run shows: the matches of its segments, then those of its rearrangements and of its constants."""

import functools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from span.analysis.nodes import node_of
from span.debug.measures import errors, is_numeric
from span.debug.pairing.layouts import squeezed
from span.debug.pairing.reference import REACH
from span.debug.sourcemap.alignment import Match, Tie, aligned
from span.debug.sourcemap.runs import Run
from span.debug.sourcemap.segments import Segment, segments
from span.debug.sourcemap.values import Values
from span.debug.sourcemap.work import in_one_place, is_arithmetic, is_layer, is_work, kind_of, place_of
from span.debug.tracing.steps import Step, ancestors


class Matching(NamedTuple):
    """`agreeing` are the steps of both models in sound segments. `inserted` steps are a converter's own."""

    values: Values
    matches: Sequence[Match]
    agreeing: set[Step]
    inserted: set[Step]


def matched(run: Run) -> Matching:
    values = Values(run.pairing)
    found = list(segments(values, run.outputs))
    by_end = {segment.ours[-1]: segment for segment in found if segment.ours}
    matches: list[Match] = []
    inserted: set[Step] = set()
    for segment in found:
        work = aligned(values, segment)
        earlier = [by_end[start] for start in segment.starts if start in by_end]
        matches += [*work, *_rearrangements(values, segment, earlier)]
        inserted.update(_inserted(segment, work))
    matches += _faint_folds(values, found, matches)
    constants = _Constants(values, matches, inserted)
    agreeing = {step for segment in found if segment.sound for step in (*segment.ours, *segment.theirs)}
    return Matching(values, [*matches, *constants.matches], agreeing, inserted | constants.inserted)


def _inserted(segment: Segment, matches: Sequence[Match]) -> Iterator[Step]:
    """A slice or a pad without a partner is the converter's own only if each of the original's has been found."""
    taken = {match.partner for match in matches}
    complete = all(one in taken for one in segment.theirs if one.moves and is_work(one))
    return (step for step in segment.ours if not is_work(step) or (complete and not is_arithmetic(step)))


def _faint_folds(values: Values, found: Sequence[Segment], matches: Sequence[Match]) -> list[Match]:
    """A faint node that nothing else stands for was folded into the layer before it, though no value shows that."""
    taken = {node_of(match.partner.expr) for match in matches}
    layers = {node_of(step.expr) for step in filter(is_layer, values.pairing.follower.trace.steps)}

    def in_segment(segment: Segment) -> Iterator[Match]:
        starts = {values.cuts[start]: start for start in segment.starts if node_of(start.expr) in layers}
        hosts = {one: starts[values.of(one)] for one in segment.producers if values.of(one) in starts}
        for step in (step for step in segment.theirs if len(step.sources) == 1 and step.sources[0] in hosts):
            if not is_work(step):
                hosts[step] = hosts[step.sources[0]]
            elif node_of(step.expr) not in taken and values.is_faint(step):
                hosts[step] = hosts[step.sources[0]]
                yield Match(hosts[step], step, Tie.FOLDS)

    return [match for segment in found if segment.sound for match in in_segment(segment)]


def _rearrangements(values: Values, segment: Segment, earlier: Sequence[Segment]) -> Iterator[Match]:
    """The original may have its own in an `earlier` segment, if a scaling after them was folded into a layer before."""
    own = _moves(segment.theirs)
    skipped = [step for one in earlier for step in _moves(one.theirs) if not values.is_passed_on_by(step)]
    for step in _moves(segment.ours) if len(own) + len(skipped) <= REACH else ():
        holding = [one for one in own if step not in values.held or values.of(one) is values.held[step]]
        yield from _alike(step, holding or skipped)


def _moves(steps: Sequence[Step]) -> list[Step]:
    return [step for step in steps if step.moves and not is_work(step)]


def _alike(step: Step, moves: Sequence[Step]) -> list[Match]:
    """The moves that give the step's shape or, in another layout, its axes."""
    axes = sorted(squeezed(step.shape))
    like = [one for one in moves if kind_of(one) == kind_of(step) and sorted(squeezed(one.shape)) == axes]
    exact = [one for one in like if one.shape == step.shape]
    partners, tie = (exact, Tie.COMPUTES) if exact else (like, Tie.WEAK)
    return [Match(step, one, tie) for one in partners] if in_one_place(partners) else []


class _Constants:
    """Work on weights, tables and sizes. It is looked for among that which the partners of its users read."""

    def __init__(self, values: Values, matches: Sequence[Match], inserted: set[Step]) -> None:
        self.matches: list[Match] = []
        self.inserted: set[Step] = set()
        self._pairing = values.pairing
        self._fed_by = functools.cache(_fixed_work)
        served: dict[Step, set[Step]] = defaultdict(set)
        for match in matches:
            served[match.step].add(match.partner)
        for step in reversed(self._pairing.follower.trace.steps):
            if step.varies or not step.operands:
                continue
            served[step] = {partner for user in step.users for partner in served.get(user, ())}
            if served[step] or not inserted.isdisjoint(step.users) or not self.inserted.isdisjoint(step.users):
                self._match(step, served[step])

    def _match(self, step: Step, served: set[Step]) -> None:
        theirs = {one for partner in served for one in self._fed_by(partner)}
        if equal := [one for one in theirs if kind_of(one) == kind_of(step) and self._is_equal(step, one)]:
            self.matches += [Match(step, one, Tie.WEAK) for one in equal] if in_one_place(equal) else []
        places = set(map(place_of, served))
        if not is_arithmetic(step) or all(place_of(one) in places for one in theirs if is_arithmetic(one)):
            self.inserted.add(step)

    def _is_equal(self, step: Step, other: Step) -> bool:
        if step.shape != other.shape or step.converts:
            return False
        value, wanted = self._pairing.follower.trace.value(step), self._pairing.reference.trace.value(other)
        return is_numeric(value) and is_numeric(wanted) and self._pairing.judge.accepts(errors(value, wanted), value)


def _fixed_work(step: Step) -> list[Step]:
    return [one for one in ancestors(step, lambda one: not one.varies, 4 * REACH) if one.operands and not one.varies]
