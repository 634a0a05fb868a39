"""Following a wrong order of elements back to the transpose that made it.

After a wrong transpose, later ops may still compute the right elements, in another layout. They are paired, and the
models part only where that layout is taken for the right one. The step at that place is then not to blame.
"""

import itertools
from collections.abc import Iterator, Sequence

from span.debug.pairing.by_values import Pairing
from span.debug.pairing.pairs import MOSTLY_MENDED, Pair
from span.debug.pairing.reference import REACH
from span.debug.tracing.steps import Step, ancestors, in_order, reached_in, replayed
from span.errors import ExecutionError
from span.ir.dtypes import Array
from span.ir.expr import Call

# Five axes have 120 orders, each of which is tried.
_MOST_AXES = 5


def wrong_transpose(pairing: Pairing, found: Pair, meeting: Pair) -> Pair | None:
    """The pair of a transpose before `found` with which, in another order of its axes, the `meeting` would agree."""
    unpaired = pairing.region(found.step, REACH)[:-1]
    reorders = _is_cleared(found) if found.step.rearranges else any(step.rearranges for step in unpaired[:1])
    if meeting.layout is None or not reorders:
        return None

    def is_rearranged(step: Step) -> bool:
        pair = pairing.pairs.get(step)
        return step.varies and (pair is None or step.index >= found.step.index or not _is_in_order(pair))

    region = ancestors(meeting.step, is_rearranged, REACH)
    for step in reversed(region):
        pair = pairing.pairs.get(step)
        is_candidate = pair is not None and step.label == "transpose" and step.index < found.step.index
        if is_candidate and any(_mends(pairing, meeting, region, step, one) for one in _other_orders(pairing, step)):
            return pair
    return None


def _is_cleared(pair: Pair) -> bool:
    """A reshape keeps the order that it is given, and a transpose that both models make is right."""
    ours, theirs = pair.step.operation, pair.partner.operation
    alike = isinstance(ours, Call) and isinstance(theirs, Call) and (ours.op, ours.attrs) == (theirs.op, theirs.attrs)
    return alike or pair.step.label != "transpose"


def _is_in_order(pair: Pair) -> bool:
    same_shape = pair.step.shape == pair.partner.shape
    return pair.layout is not None and pair.layout.keeps_order and same_shape and not pair.step.moves


def _other_orders(pairing: Pairing, transpose: Step) -> Iterator[Array]:
    operand = pairing.follower.value(transpose.operands[0])
    assert isinstance(transpose.operation, Call)
    for perm in itertools.permutations(range(operand.ndim)) if operand.ndim <= _MOST_AXES else ():
        if perm != tuple(transpose.operation.attrs["perm"]):
            yield operand.transpose(perm)


def _mends(pairing: Pairing, meeting: Pair, region: Sequence[Step], changed: Step, value: Array) -> bool:
    steps = in_order(reached_in(region, [changed]))
    try:
        result = meeting.step.real(replayed(steps, pairing.follower.value, {changed: value})[meeting.step])
    except ExecutionError:
        return False  # In that order, the value does not even fit its users.
    left = pairing.measured(meeting.step, result, meeting.partner, meeting.layout).errors
    return left.rms < MOSTLY_MENDED * meeting.errors.rms
