"""Cutting both runs at the values that they share, into segments that compute the same thing."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from span.debug.sourcemap.values import Values
from span.debug.tracing.steps import Step, in_order


class Segment(NamedTuple):
    """`ours` are steps of the converted model and `theirs` of the original. Both lead from shared values to one more.

    `starts` are our steps that made those values, and `producers` theirs. If the two do not end in equal values, the
    segment holds a fault, and is not `sound`.
    """

    ours: Sequence[Step]
    theirs: Sequence[Step]
    starts: Sequence[Step]
    producers: Sequence[Step]
    sound: bool


def segments(values: Values, outputs: Mapping[Step, Step]) -> Iterator[Segment]:
    """From the outputs backwards. Where the original makes a value twice, its users tell which of the two is meant."""
    cutter = _Cutter(values)
    steps = values.pairing.follower.trace
    for step in dict.fromkeys(step for named in steps.outputs for step in named.values() if step.varies):
        yield from cutter.to_output(step, outputs.get(step))
    for step in reversed(values.cuts):
        yield from cutter.to_cut(step)


class _Cutter:
    def __init__(self, values: Values) -> None:
        self._values = values
        self._cut_count = Counter(values.cuts.values())
        self._meant: dict[Step, dict[Step, None]] = defaultdict(dict)

    def to_output(self, step: Step, partner: Step | None) -> Iterator[Segment]:
        """What lies between the last shared values and an output."""
        values = self._values
        ours, starts = _walk([step], values.cuts.__contains__)
        pair = values.pairing.pairs.get(step)
        is_equal = bool(pair and partner and values.of(pair.partner) is values.of(partner))
        if step in values.held and not is_equal:
            yield Segment(ours, [], starts, [], sound=False)
        elif partner is not None:
            yield from self._with_theirs(ours, starts, [partner], [], sound=is_equal and not values.is_imposed(step))

    def to_cut(self, step: Step) -> Iterator[Segment]:
        if step.is_input:
            return
        values, value = self._values, self._values.cuts[step]
        ours, starts = _walk(step.sources, values.cuts.__contains__)
        makers = values.makers[value]
        sound, remakes = not values.is_imposed(step), value in map(values.cuts.get, starts)
        if remakes and not sound:
            return  # A fault added these steps.
        for end in self._meant.get(step) or (makers if 1 in (len(makers), self._cut_count[value]) else ()):
            found = list(self._with_theirs([*ours, step], starts, end.sources, [end], sound=sound))
            if not found and remakes:
                # The converted model alone takes the value apart and puts it together again.
                found = list(self._with_theirs([*ours, step], starts, [end], [], sound=sound))
            yield from found

    def _with_theirs(
        self, ours: Sequence[Step], starts: Sequence[Step], roots: Sequence[Step], ends: Sequence[Step], *, sound: bool
    ) -> Iterator[Segment]:
        """None, if the original gets there from other values: then two near values were confused."""
        values = self._values
        shared = {values.cuts[start] for start in starts}
        earliest = min((value.index for value in shared), default=0)

        def is_start(step: Step) -> bool:
            return values.of(step) in shared and values.is_made_by(step)

        def stops(step: Step) -> bool:
            return is_start(step) or step.index < earliest or step.is_input

        def is_shared(step: Step) -> bool:
            return values.of(step) in self._cut_count and values.is_made_by(step)

        theirs, producers = _walk(roots, stops)
        if not all(map(is_start, producers)):
            # The original alone may guard a value against a case that did not arise, such as a fully masked row.
            theirs, producers = _walk(roots, stops, self._unguarded)
        if not all(map(is_start, producers)) or any(end.is_input for end in ends):
            if sound:
                return
            # The fault may be a wrong operand.
            theirs, producers = _walk(roots, is_shared)
        self._note_meant(starts, producers)
        yield Segment(ours, [*theirs, *ends], starts, producers, sound)

    def _unguarded(self, step: Step) -> list[Step]:
        """The sources of a step; of one that passes a value on, only that value."""
        values = self._values
        return [one for one in step.sources if not values.is_passed_on_by(step) or values.of(one) is values.of(step)]

    def _note_meant(self, starts: Sequence[Step], producers: Sequence[Step]) -> None:
        by_value: dict[Step, list[Step]] = defaultdict(list)
        for start in starts:
            by_value[self._values.cuts[start]].append(start)
        for producer in producers:
            if len(alike := by_value[self._values.of(producer)]) == 1:
                self._meant[alike[0]][producer] = None


def _walk(
    roots: Iterable[Step],
    stops: Callable[[Step], bool],
    sources_of: Callable[[Step], list[Step]] = lambda step: step.sources,
) -> tuple[list[Step], list[Step]]:
    """The varying steps from `roots` back to those that stop the walk, and those themselves."""
    inner, edge = [], []
    pending = list(dict.fromkeys(roots))
    seen = set(pending)
    for step in pending:
        if stops(step):
            edge.append(step)
        else:
            inner.append(step)
            pending += (fresh := [source for source in dict.fromkeys(sources_of(step)) if source not in seen])
            seen.update(fresh)
    return in_order(inner), in_order(edge)
