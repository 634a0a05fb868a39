"""Saying in which part of a fused attention a fault lies, since all its parts have one name and one line."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from span.analysis.nodes import node_of, op_type_of
from span.debug.measures import is_numeric, ordinary, widened
from span.debug.pairing.by_values import Pairing
from span.debug.pairing.pairs import Divergence
from span.debug.pairing.reference import REACH
from span.debug.tracing.steps import Step
from span.ir.dtypes import Array
from span.support.quoting import printable

_SOFTMAX = ("softmax", "exp")
_WRITES = ("scatter_elements", "concat", "pad")


def attention_part(pairing: Pairing, found: Divergence) -> str:
    """Such as "in the mask of GroupQueryAttention". Empty unless one model has the whole attention in one node."""
    for step in (found.pair.step, found.pair.partner):
        if part := _part(pairing, found, step):
            return f"in the {part} of {printable(op_type_of(step.expr).rpartition('::')[2])}"
    return ""


def _part(pairing: Pairing, found: Divergence, step: Step) -> str:
    """By where the step lies between the node's two products: the scores, and the weighted sum of the values."""
    later, earlier = _reached(step, lambda one: one.users), _reached(step, lambda one: one.sources)
    softmax = _first((*later, *earlier), *_SOFTMAX)
    before = _reached(softmax, lambda one: one.sources) if softmax else []
    if (scores := _first(before, "matmul")) is None:
        # The values meet the softmax only in the second product.
        product = _first(later, "matmul")
        is_attention = product and _first(_reached(product, lambda one: one.sources), *_SOFTMAX)
        return _before_products(pairing.region(step, REACH)) if is_attention else ""
    if not step.is_real:
        # Positions and lengths count for the part that reads them first.
        return _before_products(sorted(later, key=lambda one: one.index)) if scores in later else "mask"
    if scores in later[1:]:
        return _before_products(pairing.region(step, REACH)) or "scores before the softmax"
    if _first(earlier, "matmul") is not scores:
        return ""
    if _hides_other_keys(pairing, found):
        return "mask"
    return "scores before the softmax" if step in before[1:] else "softmax"


def _first(steps: Iterable[Step], *labels: str) -> Step | None:
    return next((step for step in steps if step.label in labels), None)


def _before_products(region: Sequence[Step]) -> str:
    """By the first of these steps that tells."""
    for step in (step for step in region if step.is_real and node_of(step.expr) == node_of(region[-1].expr)):
        if step.label == "gather" and not step.operands[0].varies:
            return "rotary embedding"
        if step.label == "gather" and not step.operands[1].varies:
            return "grouping of the heads"
        if step.label in _WRITES:
            return "cache"
    return ""


def _hides_other_keys(pairing: Pairing, found: Divergence) -> bool:
    """A hidden key's score is far below any other, and its weight is zero."""
    value = pairing.follower.real(found.pair.step)
    if found.pair.layout is None or not is_numeric(value):
        return False

    def hidden(values: Array) -> Array:
        return np.asarray(~ordinary(values) | (values == 0))

    return not np.array_equal(hidden(widened(value)), hidden(widened(pairing.expected(found.pair))))


def _reached(start: Step, neighbours: Callable[[Step], Iterable[Step]]) -> list[Step]:
    """The steps of the same node, the nearest first."""
    node, reached = node_of(start.expr), {start: None}
    queue = [start]
    for step in queue:
        fresh = [one for one in neighbours(step) if one.varies and one not in reached and node_of(one.expr) == node]
        reached.update(dict.fromkeys(fresh))
        queue += fresh if len(queue) < REACH else []
    return list(reached)
