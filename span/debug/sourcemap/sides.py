"""One model's steps in a segment: their order, what they depend on, and which of them do its work."""

from collections.abc import Collection, Iterable, Mapping, Sequence

from span.debug.sourcemap.values import Values
from span.debug.sourcemap.work import AFFINE, CLAMP, is_work, kind_of
from span.debug.tracing.steps import Step


class Side:
    """`starts` gives each shared value a bit, and `reads` holds for each step the bits of those that it depends on.

    Of the `work`, the `idle` steps changed nothing on this input. The `early` ones come before the segment's own work,
    to which they only hand a shared value on.
    """

    def __init__(self, values: Values, steps: Sequence[Step], starts: Mapping[Step, int]) -> None:
        self.reads = dict(starts)
        self._bits = {step: 1 << at for at, step in enumerate(steps)}
        self._before: dict[Step, int] = {}
        for step in steps:
            self._note_sources(step)
        passing = set(filter(values.is_passed_on_by, steps))
        # What a fault added has no source, and is undone by giving it its operand's value.
        added = set(filter(values.is_imposed, passing))
        spurious = self._leading_to(added) - (passing - added)
        self.work = [step for step in steps if is_work(step) and step not in spurious]
        self.idle = {step for step in passing.intersection(self.work) if kind_of(step) in (*AFFINE, CLAMP)}
        shared = set(map(values.held_by, starts))
        self.early = self._leading_to(step for step in passing if values.held_by(step) in shared)

    def leads(self, step: Step, later: Step) -> bool:
        """Whether `later` is the step or depends on it."""
        return bool(self._before[later] & self._bits[step])

    def is_chain(self, steps: Sequence[Step]) -> bool:
        return all(map(self.leads, steps, steps[1:]))

    def reading(self, steps: Collection[Step], reads: int) -> list[Step]:
        """Those that depend on just these shared values."""
        return [step for step in steps if self.reads[step] == reads]

    def _note_sources(self, step: Step) -> None:
        self._before[step], self.reads[step] = self._bits[step], 0
        for source in step.sources:
            self._before[step] |= self._before.get(source, 0)
            self.reads[step] |= self.reads.get(source, 0)

    def _leading_to(self, steps: Iterable[Step]) -> set[Step]:
        wanted = 0
        for step in steps:
            wanted |= self._before[step]
        return {step for step, bit in self._bits.items() if bit & wanted}
