"""Narrowing a divergence down, from the place where the two models meet again to the step that is wrong."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from span.debug.measures import is_numeric
from span.debug.pairing.by_values import Pairing
from span.debug.pairing.layouts import Layout, Probe, layouts, reshaped, transpositions
from span.debug.pairing.pairs import MOSTLY_MENDED, Divergence, Pair
from span.debug.pairing.reference import REACH
from span.debug.pairing.reordering import wrong_transpose
from span.debug.tracing.steps import Step, ancestors, in_order, reached_in, replayed
from span.errors import ExecutionError
from span.ir.dtypes import Array, convert
from span.ir.expr import Call

# These bound the work for one divergence: substitutions tried, layouts of each, and ops through which a wrong order of
# elements is followed back.
_MOST_TRIALS = 100
_LAYOUTS = 6
_DEEPEST = 12
# More suspects than this help nobody.
_MOST_SUSPECTS = 12
_RESHAPES = frozenset({"reshape", "squeeze", "expand_dims"})


def localized(pairing: Pairing, meeting: Pair) -> Divergence:
    """The divergence that `meeting` ends: the earliest pair that is wrong, and the suspects in each model."""
    pair = _earlier_pair(pairing, meeting) or _first_like_ops(pairing, meeting) or meeting
    later = meeting
    while pair is not later and not pairing.is_paired(pair.step):
        later, pair = pair, _earlier_pair(pairing, pair) or pair
    pair = wrong_transpose(pairing, pair, meeting) or pair
    if is_reordering(pairing, pair) and pair.layout is not None:
        return Divergence(pair, _reorderers(pairing, pair.step), _reorderers(pairing, pair.partner))
    follower, reference = pairing.follower.real, pairing.reference.value
    ours = _suspects(pairing, pair.step, follower, pair.partner, reference)
    return Divergence(pair, ours, _suspects(pairing, pair.partner, reference, pair.step, follower))


def is_reordering(pairing: Pairing, pair: Pair) -> bool:
    """Whether the two hold the same elements, so that only their order can be wrong."""
    return _same_elements(pairing, pair.step, pair.partner)


def _same_elements(pairing: Pairing, step: Step, partner: Step) -> bool:
    return pairing.is_paired(step) and pairing.in_reference(step) is pairing.reference.root(partner)


def _earlier_pair(pairing: Pairing, pair: Pair, depth: int = 0) -> Pair | None:
    """An earlier pair whose substitution is all that this one needs: a missing or extra op, or a wrong transpose."""
    region, theirs = _with_sources(pairing, pair.step), _with_sources(pairing, pair.partner)
    if max(len(region), len(theirs)) > REACH:
        return None
    for step, partner in _trials(pairing, region[:-1], theirs[:-1])[:_MOST_TRIALS]:
        found = next(_mending(pairing, pair, region, step, partner), None)
        if found is None:
            continue
        if not is_reordering(pairing, found) or step.moves or partner.moves or not step.operands:
            return found
        # An op that computes can hand a wrong order on, but is not where it began.
        if depth < _DEEPEST and (earlier := _earlier_pair(pairing, found, depth + 1)):
            return earlier
    return None


def _trials(pairing: Pairing, ours: Sequence[Step], theirs: Sequence[Step]) -> list[tuple[Step, Step]]:
    """Unpaired values first, then right ones that an op failed to change, then other orders of the same elements."""

    def rank(trial: tuple[Step, Step]) -> tuple[int, ...]:
        step, partner = trial
        if _same_elements(pairing, step, partner):
            return 2, not step.moves, step.label in _RESHAPES, step.label != partner.label, step.index, partner.index
        # Of the steps that hold one right value, the last is the one that failed to change it.
        if pairing.is_paired(step):
            return 1, -step.index, partner.index
        return (1, step.index, -partner.index) if pairing.is_paired(partner) else (0, step.index, partner.index)

    def is_worth_trying(step: Step, partner: Step) -> bool:
        if not pairing.could_pair(step, partner):
            return False
        is_idle = partner.computes and pairing.is_paired(partner) and not pairing.is_paired(step)
        first_to_hold = (pairing.reference.root(partner) is partner or is_idle) and not step.rearranges
        if _same_elements(pairing, step, partner):
            return step not in alike and partner not in alike and not _is_identical(pairing, step, partner)
        # What an op of the reference made of a right value is what the follower may have failed to make of it.
        return first_to_hold and (not pairing.is_paired(step) or _follows_from(pairing, partner, step))

    # A move that both models make with the very same result is not where an order went wrong.
    moves = ((step, partner) for step in ours for partner in theirs if step.moves and step.label == partner.label)
    alike = {one for both in moves if _is_identical(pairing, *both) for one in both}

    return sorted(((step, partner) for step in ours for partner in theirs if is_worth_trying(step, partner)), key=rank)


def _follows_from(pairing: Pairing, partner: Step, paired: Step) -> bool:
    """Whether an unpaired step starts from the paired one's value, or from its operands as a second copy of it does."""
    if pairing.is_paired(partner):
        return False
    anchors = pairing.anchors(pairing.region(partner, REACH))
    return pairing.in_reference(paired) in anchors or (paired.computes and anchors == pairing.anchors([paired]))


def _is_identical(pairing: Pairing, step: Step, partner: Step) -> bool:
    if step.shape != partner.shape or not step.is_comparable or not _same_elements(pairing, step, partner):
        return False
    value = pairing.follower.real(step)
    return pairing.agrees(pairing.measured(step, value, partner, reshaped(step.shape)), value)


def _mending(pairing: Pairing, pair: Pair, region: Sequence[Step], step: Step, partner: Step) -> Iterator[Pair]:
    """The pairs of these two steps, in each layout, that are wrong and whose substitution mends `pair`."""
    value, other = pairing.follower.real(step), pairing.reference.value(partner)
    if not is_numeric(value) or value.size != other.size:
        return
    if _same_elements(pairing, step, partner):
        choices = [*transpositions(other.shape, value.shape)[:_LAYOUTS], reshaped(other.shape), reshaped(value.shape)]
    else:
        choices = Probe(value).plausible(other, _LAYOUTS)
    for layout in dict.fromkeys(choices):
        found, right = pairing.measured(step, value, partner, layout), layout.apply(other)
        stored = step.encoding.unrounded(right) if step.encoding else convert(right, value.dtype)
        if not pairing.agrees(found, value) and _mends(pairing, pair, region, {step: stored}):
            yield found


def _mends(pairing: Pairing, pair: Pair, region: Sequence[Step], changes: Mapping[Step, Array]) -> bool:
    """Whether the pair agrees after the changes. If so, they have also shown the pair's layout."""
    # What the changes do not reach keeps its anchored value.
    reached = reached_in(region, changes) | {pair.step}
    try:
        value = pair.step.real(replayed(in_order(reached), pairing.follower.value, changes)[pair.step])
    except ExecutionError:
        return False  # The changed value does not even fit its users.
    other = pairing.reference.value(pair.partner)
    if not is_numeric(value) or value.size != other.size:
        return False
    # Where only the order of the elements is wrong, the layout is the very thing in question.
    layout = pair.layout if pairing.is_paired(pair.step) else Probe(value).best(other, 0)[1]
    left = pairing.measured(pair.step, value, pair.partner, layout)
    is_mostly_mended = pairing.follower.is_noisy(pair.step) and left.errors.rms < MOSTLY_MENDED * min(
        pair.errors.rms, 1
    )
    if layout is None or not (is_mostly_mended or pairing.agrees(left, value)):
        return False
    if pair.layout is not None and pair.layout.shape == layout.shape:
        pair.layout = layout
    return True


def _with_sources(pairing: Pairing, last: Step) -> list[Step]:
    """The region that ends in `last`, with the paired values that it starts from and how those were rearranged."""

    inner = ancestors(
        last, lambda step: step.varies and (not pairing.is_paired(step) or pairing.passes_on(step)), REACH
    )
    return in_order({source for step in inner for source in step.sources}.union(inner))


def _first_like_ops(pairing: Pairing, pair: Pair) -> Pair | None:
    """Where no substitution helps, the first op that both models apply to the same values with different results.

    Folding gives such ops too, so they count only where it cannot be the reason.
    """
    ours, theirs = (
        [step for step in pairing.region(last) if step.size and (step.computes or step is last)]
        for last in (pair.step, pair.partner)
    )
    lost = max(len(ours), len(theirs)) > REACH
    alike = [step.label for step in ours] == [step.label for step in theirs]
    for step in ours[:REACH]:
        for partner in theirs[:REACH]:
            if step.label != partner.label or not _same_operands(pairing, step, partner):
                continue
            if step is pair.step:
                return None
            if step.size != partner.size or alike or lost or _reduces_otherwise(pairing, step, partner):
                return _nearest_pair(pairing, step, partner)
    return _nearest_pair(pairing, ours[0], theirs[0]) if lost else _other_reduction(pairing, ours, theirs)


def _other_reduction(pairing: Pairing, ours: Sequence[Step], theirs: Sequence[Step]) -> Pair | None:
    """A reduction along other axes than the other model's, which may have changed too little to be in its region."""
    for step in (step for step in ours if step.label.startswith("reduce_")):
        free = (one for one in pairing.onward(step) if one.label == step.label and not pairing.is_paired(one))
        like = [one for one in free if _same_operands(pairing, step, one)]
        if like and all(one.size != step.size for one in like):
            return _nearest_pair(pairing, step, like[0])
    for partner in (step for step in theirs if step.label.startswith("reduce_")):
        users = in_order({user for claim in pairing.claims(partner.sources[0]) for user in claim.users})
        like = [one for one in users if one.label == partner.label and not pairing.is_paired(one)]
        if like and all(one.size != partner.size for one in like):
            return _nearest_pair(pairing, like[0], partner)
    return None


def _reduces_otherwise(pairing: Pairing, step: Step, partner: Step) -> bool:
    """Whether two reductions of one tensor, in one layout, run along different axes."""
    ours, theirs = step.operation, partner.operation
    if (
        not isinstance(ours, Call)
        or not isinstance(theirs, Call)
        or "axes" not in ours.attrs
        or step.size == step.sources[0].size
    ):
        return False
    return ours.attrs["axes"] != theirs.attrs["axes"] and _is_identical(pairing, step.sources[0], partner.sources[0])


def _nearest_pair(pairing: Pairing, step: Step, partner: Step) -> Pair:
    value, other = pairing.follower.real(step), pairing.reference.value(partner)
    comparable = is_numeric(value) and value.size == other.size
    return pairing.measured(step, value, partner, Probe(value).plausible(other, 1)[0] if comparable else None)


def _same_operands(pairing: Pairing, step: Step, partner: Step) -> bool:
    # The results of one call are steps after the call's own.
    calls = [
        one.operands[0] if one.operands[0].operation is one.operation else one
        for one in (step, partner)
        if one.operands
    ]
    if len(calls) < 2 or not all(pairing.is_paired(source) for call in calls for source in call.sources):
        return False
    return pairing.anchors(calls[:1]) == pairing.anchors(calls[1:])


def _reorderers(pairing: Pairing, last: Step) -> list[Step]:
    """The moves of one model that lead to a wrong order, the likeliest first.

    A reshape keeps the order of the elements, and a move whose very result the other model has is right.
    """
    chain = [last]
    while (
        (chain[-1].rearranges or chain[-1].converts or chain[-1].is_affine) and chain[-1].sources and len(chain) < REACH
    ):
        chain.append(chain[-1].sources[0])
    moves = [step for step in reversed(chain) if step.rearranges and step.label not in _RESHAPES]
    doubtful = [step for step in moves if not _is_shared(pairing, step)]
    return list(dict.fromkeys([*(doubtful or moves[-1:] * (last.label in _RESHAPES or last.converts)), last]))


def _is_shared(pairing: Pairing, step: Step) -> bool:
    """Whether the other model holds this step's value in the same shape and order, after the same kind of move."""
    if (pair := pairing.pairs.get(step)) is not None:
        others = [(step, one) for one in pairing.reference.members(pair.partner) if one.label == step.label]
    else:
        others = [(one, step) for one in pairing.claims(step) if one.label == step.label]
    return any(_is_identical(pairing, *both) for both in others)


def _suspects(
    pairing: Pairing,
    last: Step,
    value_of: Callable[[Step], Array],
    other: Step,
    other_value_of: Callable[[Step], Array],
) -> list[Step]:
    """The steps of one model since the two last agreed. `other` ends the same stretch of the other model."""
    if pairing.is_paired(last):
        return [_producer(last)]
    region = pairing.region(last, REACH)
    computing = [step for step in reversed(region) if step.computes and step.size > 1]
    if len(region) > REACH:
        return [last]
    if not computing:
        return _reorderers(pairing, last) if any(step.rearranges for step in region) else [last]
    theirs = pairing.region(other, REACH)
    values = [
        other_value_of(one) for one in in_order({*theirs, *(x for one in theirs for x in one.sources)}) if one.size
    ]
    likeliest = _likeliest(pairing, computing, value_of, theirs, values)
    return list(dict.fromkeys([likeliest, *computing, last]))[:_MOST_SUSPECTS]


def _likeliest(
    pairing: Pairing,
    steps: Sequence[Step],
    value_of: Callable[[Step], Array],
    theirs: Sequence[Step],
    values: Sequence[Array],
) -> Step:
    """Of the steps, which run backwards from the wrong value, the one that most likely made it wrong.

    It is the last, unless that is cleared. A shift or a scaling is cleared if none could mend its operand, and any
    op is if the other model ends in the very same one. Then a value that is a multiple of one of the other model's is
    cleared too, as converters move scales about, and the first that is not takes the blame.
    """
    last, their_last = steps[0], next((one for one in reversed(theirs) if one.computes), theirs[-1])
    unexplained = [step for step in reversed(steps) if not any(_is_multiple(value_of(step), one) for one in values)]
    earlier = [step for step in unexplained if step is not last]
    if last.is_affine:
        final = values[-1]
        operand = value_of(last.sources[0])
        if len(steps) > 1 and np.array_equal(operand, value_of(last)):
            return _likeliest(pairing, steps[1:], value_of, theirs, values)
        beyond_repair = not _is_multiple(operand, final, shifted=True)
        return next((step for step in reversed(earlier) if beyond_repair and not step.is_affine), last)
    if _same_op(last, their_last) and len(steps) > 1:
        scalings = [step for step in steps if step.is_affine]
        return next(iter(earlier or scalings), last)
    return last


def _producer(step: Step) -> Step:
    """A value that is only converted belongs to the step that computed it."""
    while step.converts and step.sources and step.sources[0].operands:
        step = step.sources[0]
    return step


def _same_op(a: Step, b: Step) -> bool:
    """An op with weights may have others than the other model's, so it is never cleared in this way."""
    ours, theirs = a.operation, b.operation
    if not isinstance(ours, Call) or not isinstance(theirs, Call) or ours.op is not theirs.op:
        return False
    return len(a.sources) == len(a.operands) and repr(ours.attrs) == repr(theirs.attrs)


def _is_multiple(a: Array, b: Array, *, shifted: bool = False) -> bool:
    """Whether, in some layout and along some axis, each slice of `a` is a multiple of that of `b`, `shifted` or not."""
    if not is_numeric(a) or not is_numeric(b) or a.size != b.size or a.dtype.kind == "c" or b.dtype.kind == "c":
        return False
    choices: Sequence[Layout] = layouts(b.shape, a.shape)[:_LAYOUTS]
    return any(
        _slices_correlate(a, layout.apply(b), axis, shifted) for layout in choices for axis in (None, *range(a.ndim))
    )


def _slices_correlate(a: Array, b: Array, axis: int | None, shifted: bool) -> bool:
    rows = 1 if axis is None else a.shape[axis]
    if a.size // rows <= 2:
        return False
    x, y = (
        np.moveaxis(side, axis or 0, 0).reshape(rows, -1)[:, :4096].astype(np.float64)
        for side in (np.atleast_1d(a), np.atleast_1d(b))
    )
    if shifted:
        x, y = x - x.mean(1, keepdims=True), y - y.mean(1, keepdims=True)
    # What is left beside the multiple is allowed to be a thousandth, which a folded int8 weight's scales can leave.
    return bool(np.all((x * y).sum(1) ** 2 >= (1 - 1e-6) * (x * x).sum(1) * (y * y).sum(1)))
