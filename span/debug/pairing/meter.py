"""Counting the work of runs that are made again and again, so that a search can give up in time."""

from collections.abc import Iterable, Iterator

from span.debug.tracing.steps import Step
from span.ir.values import Value


def elements_read(steps: Iterable[Step]) -> int:
    return sum(operand.size for step in steps if step.varies for operand in step.operands)


class Meter:
    def __init__(self) -> None:
        self.elements = 0

    def counting(self, results: Iterable[Value], steps: Iterable[Step]) -> Iterator[Value]:
        """The `results`, each of which took a run of these steps."""
        cost = elements_read(steps)
        for result in results:
            self.elements += cost
            yield result
