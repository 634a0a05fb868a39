"""A trace computed again with no rounding, and carried on from another run's values wherever the two meet.

So errors never build up: what separates a step from the other run was added since the last step that was *anchored*.
"""

import copy
from collections import ChainMap
from collections.abc import MutableMapping
from typing import Any, NamedTuple, Self

from span.boundary.store import Store
from span.debug.tracing.steps import Step, ancestors, replayed
from span.debug.tracing.trace import Trace
from span.errors import ExecutionError
from span.ir.dtypes import Array
from span.ir.values import Value


class Unrounded(NamedTuple):
    """What a rounded weight stood for. If that is known only to within a factor, `spread` is how well."""

    value: Array
    spread: Array | None = None


class Lockstep:
    """Steps are to be advanced in order. A `fork` is a trial, whose changes leave the original as it was."""

    def __init__(self, trace: Trace) -> None:
        self.trace = trace
        self.weights: dict[Step, Unrounded] = {}
        self._values: Any = Store()
        self._anchored: MutableMapping[Step, bool] = {}
        self._noisy: MutableMapping[Step, bool] = {}

    def fork(self) -> Self:
        fork = copy.copy(self)
        fork._values, fork._anchored, fork._noisy = (
            ChainMap({}, shared) for shared in (self._values, self._anchored, self._noisy)
        )
        return fork

    def value(self, step: Step) -> Value:
        if step in self.weights:
            return self.weights[step].value
        return self._values[step] if step in self._values else self.trace.value(step)

    def real(self, step: Step) -> Value:
        return step.real(self.value(step))

    def is_changed(self, step: Step) -> bool:
        """Whether its value may be another than in the trace."""
        return step in self._values or step in self.weights

    def is_anchored(self, step: Step) -> bool:
        return self._anchored.get(step, False)

    def is_noisy(self, step: Step) -> bool:
        """Whether a rounding that cannot be undone, such as a weight's, has reached the step since its anchors."""
        if step in self.weights:
            return self.weights[step].spread is not None
        return self._noisy.get(step, False)

    def advance(self, step: Step) -> None:
        """Compute the step from what its operands are now."""
        reads_sizes = not step.varies and bool(step.sources)
        self._anchored[step] = False
        self._noisy[step] = step.spacing is not None or (not reads_sizes and any(map(self.is_noisy, step.operands)))
        if step.compute and not reads_sizes and (step.round or any(map(self.is_changed, step.operands))):
            self._values[step] = self._exact(step)
        elif step in self._values:
            self._values[step] = self.trace.value(step)

    def anchor(self, step: Step, value: Array | None = None) -> None:
        """Carry on from `value`, or from the step's own if that is as good."""
        self._anchored[step] = True
        self._noisy[step] = False
        if value is not None:
            self._values[step] = value

    def region(self, step: Step, most: int | None = None) -> list[Step]:
        """The step, after the varying ones that lead to it from the last anchors."""
        return ancestors(step, lambda other: other.varies and not self.is_anchored(other), most)

    def as_in_file(self, step: Step, most: int) -> Value:
        """The step's value in the file's own arithmetic, on exact values of what its source node reads.

        A dequantise counts as a part of the node that made its integers.
        """
        code = step.operands[0] if step.label == "dequantize" and step.operands[0].code else None

        def within_node(other: Step) -> bool:
            is_exact = other.is_input or (other.is_result and self.is_anchored(other) and other is not code)
            return other.varies and not is_exact

        region = ancestors(step, within_node, most)
        return replayed(region, lambda one: (self if one.varies else self.trace).value(one), {}, Step.as_in_file)[step]

    def _exact(self, step: Step) -> Value:
        try:
            return step.evaluate([self.value(operand) for operand in step.operands])
        except ExecutionError:
            # Sizes or indices that were worked out from the trace's own values do not fit these. The step then keeps
            # its own value, which meets no other, and so is found and judged like any difference.
            return self.trace.value(step)


def exact_run(trace: Trace) -> Lockstep:
    """A trace with no rounding and no anchors."""
    run = Lockstep(trace)
    for step in trace.steps:
        run.advance(step)
    return run
