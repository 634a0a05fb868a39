"""Finding where a size was baked in: the step from which one model's shapes no longer are the other's."""

from collections.abc import Container, Iterable

from span.debug.measures import INCOMPARABLE
from span.debug.pairing.by_values import Pairing
from span.debug.pairing.layouts import squeezed
from span.debug.pairing.pairs import Divergence, Pair
from span.debug.pairing.reference import REACH
from span.debug.tracing.steps import Step, ancestors


def regrouped_steps(pairing: Pairing) -> set[object]:
    """The operations, of either model, that hold the other's elements in other axes. In a sound run they mean to."""
    steps = (*pairing.follower.trace.steps, *pairing.reference.trace.steps)
    return {
        step.operation for step in steps if step.moves and _counterparts(pairing, step) and _is_regrouped(pairing, step)
    }


def baked_size(pairing: Pairing, ends: Iterable[Step], excused: Container[object]) -> Divergence | None:
    """The first reshape in an unbroken run of regrouped steps up to one of `ends`, but for those that are `excused`."""

    def astray(step: Step) -> bool:
        return step.varies and _is_regrouped(pairing, step)

    run = [step for end in ends if astray(end) for step in ancestors(end, astray, REACH)]
    baked = (step for step in run if step.label == "reshape" and step.operation not in excused)
    step = min((one for one in baked if _counterparts(pairing, one)), key=lambda one: one.index, default=None)
    if step is None:
        return None
    other = max(_counterparts(pairing, step), key=lambda one: (one.label == step.label, one.index))
    ours, theirs = (step, other) if step in pairing.pairs else (other, step)
    return Divergence(Pair(ours, theirs, None, INCOMPARABLE), [ours], [theirs])


def _counterparts(pairing: Pairing, step: Step) -> list[Step]:
    """The other model's steps that hold the same elements."""
    if (pair := pairing.pairs.get(step)) is not None:
        return pairing.reference.members(pair.partner)
    return [] if step in pairing.pairs else list(pairing.claims(step))


def _is_regrouped(pairing: Pairing, step: Step) -> bool:
    axes = sorted(squeezed(step.shape))
    return all(sorted(squeezed(other.shape)) != axes for other in _counterparts(pairing, step))
