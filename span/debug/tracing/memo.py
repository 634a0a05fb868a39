"""Computing a large tensor once, where two traces would both compute it.

A faithful conversion applies the same ops to the very same numbers for most of the way. Its trace then takes over the
first model's results, which halves the time and the memory of the two.
"""

from collections.abc import Hashable, Sequence

import numpy as np

from span.debug.tracing.steps import Step
from span.debug.tracing.trace import Held, Trace
from span.ir.expr import Call
from span.ir.types import TensorType
from span.ir.values import Value

# For less, looking the result up saves nothing.
_LEAST_ELEMENTS = 1 << 16
_SAMPLED = 8


class Memo:
    """Steps that are exactly their op's kernel, by op, attributes and a few elements of each operand."""

    def __init__(self) -> None:
        self._steps: dict[Hashable, tuple[Trace, Step]] = {}

    def add(self, trace: Trace, step: Step, operands: Sequence[Held]) -> None:
        # To compare a weight that is much larger than the result costs about as much as to compute that again.
        if all(one.step.varies or one.step.size <= 2 * step.size for one in operands):
            assert isinstance(step.operation, Call)
            self._steps.setdefault(_key(step.operation, operands), (trace, step))

    def find(self, call: Call, operands: Sequence[Held]) -> Value | None:
        """The call's result, if it has been computed on operands with the same bits."""
        if not self._steps or (key := _key(call, operands)) not in self._steps:
            return None
        trace, step = self._steps[key]
        pairs = zip(operands, step.operands, strict=True)
        return trace.value(step) if all(_same(ours.value, trace.value(theirs)) for ours, theirs in pairs) else None


def suits_memo(call: Call, operands: Sequence[Held]) -> bool:
    """Whether it computes one tensor from real numbers or integers, of which some vary and some are many."""
    return (
        any(one.step.varies and one.step.size >= _LEAST_ELEMENTS for one in operands)
        and all(one.step.size and one.value.dtype.kind in "biuf" for one in operands)
        and isinstance(call.type, TensorType)
        and call.op.moves is None
        and call.op.pure
    )


def _key(call: Call, operands: Sequence[Held]) -> Hashable:
    arrays = (one.value for one in operands)
    samples = ((x.shape, x.dtype, x.flat[:: x.size // _SAMPLED + 1].tobytes()) for x in arrays)
    return call.op, repr(call.attrs), *samples


def _same(a: Value, b: Value) -> bool:
    if a.__array_interface__ == b.__array_interface__:
        return True
    bits = np.dtype(f"u{a.itemsize}")
    return np.array_equal(a.view(bits), b.view(bits))
