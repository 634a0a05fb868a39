"""Placing wrong positions or a wrong mask at the first layer that uses them, as a wrong weight is.

They are an input, which has no module and no line, or they are built once for all layers, of which one may be wrong.
"""

import heapq
from collections.abc import Iterator

from span.debug.pairing.by_values import Pairing
from span.debug.pairing.pairs import Divergence
from span.debug.pairing.reference import REACH
from span.debug.tracing.steps import Step

_MASKING = ("add", "where")


def at_first_use(pairing: Pairing, found: Divergence, cause: str, *, follower_first: bool) -> tuple[Divergence, str]:
    """The first model's suspects then start with that layer. The search must have mended the fault already."""
    ours, theirs = (found.pair.step, found.pair.partner)[:: 1 if follower_first else -1]
    is_mask = len(ours.shape) > 1 and not pairing.reference.is_informative(found.pair.partner) and ours.size > 2
    if not is_mask and ours.is_real and not ours.is_input:
        return found, cause
    use = next((one for step in _onward(theirs) for one in _counterparts(pairing, step)), None)
    if use is None:
        return found, cause
    cause = (
        cause
        if cause.startswith("in the ")
        else f"it is given {'another mask' if is_mask else 'other positions or tokens'}"
    )
    if follower_first:
        return found._replace(suspects=[use, *found.suspects]), cause
    return found._replace(reference_suspects=[use, *found.reference_suspects]), cause


def _onward(start: Step) -> Iterator[Step]:
    """The steps that hold real numbers which were computed from this one, in the order in which they ran."""
    queue, seen, computed = [(start.index, start)], {start}, set[Step]()
    while queue and len(seen) < 4 * REACH:
        _, step = heapq.heappop(queue)
        passes_on = step is start or step.converts or (step.moves and step.operands[0].varies)
        if step.is_real and (not passes_on or not computed.isdisjoint(step.operands)):
            computed.add(step)
            yield step
        for user in (user for user in step.users if user.varies and user not in seen):
            seen.add(user)
            heapq.heappush(queue, (user.index, user))


def _counterparts(pairing: Pairing, step: Step) -> list[Step]:
    """The other model's steps with the same value, if that could not be so by chance."""
    if step in pairing.pairs:
        pair = pairing.pairs[step]
        if pair is None or not pair.informative:
            return []
        # A mask that hides nothing leaves the scores as they were, and its own line is still the one to name.
        alike = [one for one in pairing.reference.members(pair.partner) if one.label in _MASKING]
        return [*alike[-1:] * (step.label in _MASKING), pair.partner]
    claims = sorted(pairing.claims(step), key=lambda one: (one.label != step.label, one.index))
    return claims if claims and pairing.reference.is_informative(step) else []
