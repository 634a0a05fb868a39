"""Undoing the rounding of a weight, by finding the reference's weight that it was rounded from.

An int4 weight moves its layer's result by a tenth, which would hide most faults in that layer and just before it. So a
weight that lies within a step of the reference's is replaced by it, and the layer is then as exact as any other. A
converter may have folded a scale for each channel into the weight. That is fitted and stays, so a wrong one shows.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from span.debug.pairing.layouts import Layout, layouts
from span.debug.pairing.reference import REACH, Reference
from span.debug.tracing.lockstep import Lockstep, Unrounded
from span.debug.tracing.steps import Step, ancestors, replayed
from span.debug.tracing.widening import float_spacing
from span.ir.dtypes import FLOAT32, Array, DType, convert, is_float
from span.ir.expr import Call, Constant

# A smaller weight could be mistaken for another, and its rounding is allowed for as noise instead.
_FEWEST_ELEMENTS = 16
_PROBES = 512
# Unrelated weights correlate in magnitude by about 1/sqrt(_PROBES), and an int2 weight with its source by 0.8.
_LEAST_CORRELATION = 0.4
# Rounding to nearest moves a weight by half a step, and learned rounding or a cut-off extreme by a whole one.
_LARGEST_ROUNDING = 1.05
# GPTQ and its like round later weights to make up for earlier ones, which about doubles the error of all of them.
_COMPENSATED_RMS = 0.6
# Calibrating by percentile or by least error cuts off up to this share of the weights.
_MOST_CUT_OFF = 0.02
# Half a step, and float32's error in working it out. The range of an int4 ends after seven steps.
_NEAREST = 0.5001
_LEAST_END = 6.5
_CHUNK = 1 << 16
# Beyond this median distance in steps, the two are different weights rather than one that was damaged.
_DAMAGE = 3
# A weight that was computed in a narrow float errs by up to this many times what storing it would leave.
_ROUNDINGS = 3
# The axes along which a converter may fold a scale: none, the outputs', the inputs', or both.
_FOLDS: Sequence[tuple[int, ...]] = ((), (0,), (1,), (0, 1))


class _Fit(NamedTuple):
    """`target` is the reference's weight times the fitted factors, and `residuals` are in steps."""

    axes: tuple[int, ...]
    target: Array
    residuals: Array


def rounded_weights(run: Lockstep, user: Step) -> list[Step]:
    """The rounded matrices of a layer that have not been undone yet. What is only added, as a mask is, stays."""
    if not isinstance(user.operation, Call) or user.operation.op.elementwise:
        return []
    weights = (one for one in user.operands if not one.varies and one not in run.weights and run.is_noisy(one))
    return [one for one in weights if one.size >= _FEWEST_ELEMENTS and sum(size > 1 for size in one.shape) > 1]


def unrounded(
    run: Lockstep, weight: Step, reference: Reference, users: Iterable[Step], is_paired: Callable[[Step], bool]
) -> Unrounded | None:
    """What the weight stood for, if one of these `users` in the reference reads it."""
    stored = run.value(weight)
    candidates = {one: user for user in users for one in user.operands if not one.varies and one.size == weight.size}
    ranked = [(*_nearest_layout(stored, reference.run.value(one)), one) for one in candidates]
    if not is_float(stored.dtype) or not ranked:
        return None
    correlation, layout, original = max(ranked, key=lambda entry: entry[0])
    if _is_computed(weight) and (exact := _from_exact_parts(run, weight, reference, original)) is not None:
        return Unrounded(exact)
    if correlation < _LEAST_CORRELATION:
        return None
    source = convert(layout.apply(reference.run.value(original)), FLOAT32)
    spacing, may_be_folded = spacing_of(run, weight), _is_scaled(candidates[original], is_paired)
    if _narrow_float(weight) is not None and _is_computed(original):
        spacing = _ROUNDINGS * spacing
    # A factor near one could pass for no factor, but nothing is folded so slightly into weights that are in blocks.
    if (not may_be_folded or _is_in_blocks(weight)) and _is_nearest(stored, spacing, source):
        return Unrounded(source)
    found = _undone(stored, spacing, source, may_be_folded=may_be_folded)
    if found is not None and found.spread is not None and (dtype := _narrow_float(weight)) is not None:
        # The factor that was folded in had been rounded to that float too.
        return found._replace(spread=found.spread + 0.75 * float_spacing(np.ones((), FLOAT32), dtype))
    return found


def _from_exact_parts(run: Lockstep, weight: Step, reference: Reference, original: Step) -> Array | None:
    """A weight that both models work out, as a weight norm does, from the constants that its own were rounded from."""
    steps = ancestors(weight, lambda one: not one.varies and not one.spacing)
    theirs = [one for one in ancestors(original, lambda one: not one.varies) if one.is_real]
    exact = {}
    for part in {one for step in steps for one in step.operands if one.spacing}:
        stored, spacing = run.trace.value(part), spacing_of(run, part)
        alike = (
            convert(reference.run.value(one), FLOAT32).reshape(part.shape) for one in theirs if one.size == part.size
        )
        source = next((one for one in alike if (np.abs(stored - one) <= _LARGEST_ROUNDING * spacing).all()), None)
        if source is None:
            return None
        exact[part] = source
    return np.asarray(replayed(steps, run.trace.value, exact)[weight]) if exact and not weight.spacing else None


def spacing_of(run: Lockstep, weight: Step) -> Array:
    """The step to which each element was rounded, through whatever has rearranged or scaled the weight since."""
    steps = ancestors(weight, lambda one: not one.varies and not weight.spacing and not _is_scale(one))
    total = np.zeros(weight.shape, FLOAT32)
    for source in (one for one in steps if one.spacing):
        assert source.spacing is not None
        value = run.trace.value(source)
        spacing = source.spacing(value, [run.trace.value(operand) for operand in source.operands])
        later = [one for one in steps if not one.spacing]
        if all(_only_moves(one, source) for one in later):
            return np.asarray(replayed(later, run.trace.value, {source: np.broadcast_to(spacing, value.shape)})[weight])
        total += np.abs(replayed(later, run.trace.value, {source: value + spacing})[weight] - run.trace.value(weight))
    return total


def _only_moves(step: Step, source: Step) -> bool:
    """Whether the step hands on the source's elements, or is no more than a size or an index on the way."""
    return (
        step.index < source.index or not step.is_real or (step.moves and step.label not in ("pad", "concat", "stack"))
    )


def _is_in_blocks(weight: Step) -> bool:
    while not weight.spacing and weight.operands:
        weight = weight.operands[0]
    return isinstance(weight.operation, Call) and bool(weight.operation.attrs.get("block_size"))


def _is_nearest(stored: Array, spacing: Array, source: Array) -> bool:
    """Whether each element is the source's, rounded to the nearest step or cut off by one step at the range's end.

    Most quantisers do just that. It is checked a few rows at a time, as a language model's weights are large.
    """
    if stored.strides[0] < stored.strides[-1]:
        stored, spacing, source = stored.T, spacing.T, source.T
    rows = max(_CHUNK * len(stored) // stored.size, 1)
    for at in range(0, len(stored), rows):
        ours, step, theirs = (whole[at : at + rows] for whole in (stored, spacing, source))
        gaps = np.abs(ours - theirs)
        beyond = np.unravel_index(np.flatnonzero(~(gaps <= _NEAREST * step)), gaps.shape)
        ours, step, theirs = ours[beyond], step[beyond], theirs[beyond]
        is_cut_off = (np.abs(ours) > _LEAST_END * step) & (np.abs(theirs) > np.abs(ours))
        if len(ours) > _MOST_CUT_OFF * gaps.size or not (is_cut_off & (gaps[beyond] <= 2 * _NEAREST * step)).all():
            return False
    return True


def _narrow_float(weight: Step) -> DType | None:
    while not weight.spacing and weight.operands:
        weight = weight.operands[0]
    return weight.operation.dtype if isinstance(weight.operation, Constant) else None


def _is_computed(weight: Step) -> bool:
    """Whether it is worked out from several others, as a normalised weight is. Each op may then have rounded it."""
    steps = ancestors(weight, lambda one: not one.varies, REACH)
    return any(step.label in ("multiply", "divide") and step.size == weight.size for step in steps)


def _is_scale(step: Step) -> bool:
    """A weight's scales are rounded too, but far more finely than the weight."""
    return all(user.spacing for user in step.users)


def _undone(stored: Array, spacing: Array, source: Array, *, may_be_folded: bool) -> Unrounded | None:
    shape = stored.shape
    kept = [axis for axis, size in enumerate(shape) if size > 1]
    steps = np.maximum(spacing, np.finfo(FLOAT32).tiny)
    for axis in (None, *kept[:2]):
        if found := _bracketed(stored, steps, source, axis):
            return found
    fits: list[tuple[float, _Fit]] = []
    for fold in _FOLDS[may_be_folded:]:
        fit = _fitted(stored, steps, source, tuple(kept[at] for at in fold))
        if _is_rounding(fit, stored, steps):
            return Unrounded(fit.target, _spread(fit, steps))
        fits.append((float(np.median(np.abs(fit.residuals))), fit))
    # A fit with more freedom always comes a little nearer, so it has to come much nearer.
    distance, fit = min(fits, key=lambda entry: entry[0] * 1.5 ** len(entry[1].axes))
    if not distance <= _DAMAGE:
        return None
    return Unrounded(stored - np.clip(fit.residuals, -0.5, 0.5) * steps, _spread(fit, steps))


def _bracketed(stored: Array, steps: Array, source: Array, axis: int | None) -> Unrounded | None:
    """The source times a factor, or one for each channel, if there is one that rounds every element to what is stored.

    Least squares would shrink a channel whose weights are mostly below half a step, and lose one in which all are.
    """
    others = tuple(at for at in range(stored.ndim) if at != axis)
    is_zero = source == 0
    if np.any(stored, where=is_zero):
        return None
    # The range's ends may have been cut off by one more step.
    below, above = (
        np.where(stored == end, 1 + _NEAREST, _NEAREST).astype(FLOAT32) for end in (stored.min(), stored.max())
    )
    ends = (stored - below * steps) / source, (stored + above * steps) / source
    low = np.minimum(*ends).max(others, keepdims=True, where=~is_zero, initial=-np.inf)
    high = np.maximum(*ends).min(others, keepdims=True, where=~is_zero, initial=np.inf)
    if not (low <= high).all():
        return None
    low, high = (np.where(np.isfinite(end), end, 1) for end in (low, high))
    # Where even the sign is in doubt, the factor is the largest that it may be, and is all doubt.
    factors = np.where(low * high > 0, (low + high) / 2, np.maximum(-low, high))
    return Unrounded(source * factors, np.minimum((high - low) / np.abs(2 * factors), 1))


def _fitted(stored: Array, steps: Array, source: Array, axes: tuple[int, ...]) -> _Fit:
    """Weighted least squares for a factor along each axis, taken in turns where there are two."""
    target = source
    weights = np.square(steps.min() / steps) if axes else steps
    for axis in axes * (8 if len(axes) > 1 else 1):
        others = tuple(at for at in range(stored.ndim) if at != axis)
        weighted = target * weights
        squares = (weighted * target).sum(others, np.float64, keepdims=True)
        factors = (weighted * stored).sum(others, np.float64, keepdims=True) / np.where(squares > 0, squares, 1)
        target = target * factors.astype(FLOAT32)
    return _Fit(axes, target, np.nan_to_num((stored - target) / steps))


def _is_rounding(fit: _Fit, stored: Array, steps: Array) -> bool:
    residuals = fit.residuals
    sizes = np.abs(residuals)
    rms = math.sqrt(float(np.mean(np.square(np.minimum(sizes, 1e3)))))
    # An error that follows the weight is a wrong scale, however small it is in steps. One that is the same
    # everywhere is a wrong zero point. Cutting off the extremes makes a little of the first.
    levels = np.clip(fit.target / steps, -1e6, 1e6)
    correlation = float(np.vdot(residuals, levels)) / max(float(np.linalg.norm(levels)) * math.sqrt(sizes.size), 1e-30)
    chance = 4 * rms / math.sqrt(sizes.size)
    if abs(correlation) > 0.15 + chance or abs(float(residuals.mean())) > 0.25 + chance:
        return False
    beyond = sizes > _LARGEST_ROUNDING
    if not beyond.any():
        return True
    if _follows_channels(residuals, levels):
        return False
    if rms <= _COMPENSATED_RMS and np.mean(sizes > 0.55) > _MOST_CUT_OFF * 5 and sizes.max() <= 2 * _DAMAGE:
        return True
    magnitudes = np.abs(stored / steps)
    cut_off = (np.sign(residuals) == -np.sign(stored)) & (magnitudes >= 0.45 * magnitudes.max())
    return bool(beyond.mean() <= _MOST_CUT_OFF and cut_off[beyond].all())


def _follows_channels(residuals: Array, levels: Array) -> bool:
    """Whether a factor for each channel explains a quarter more of the error than chance, as wrong scales would."""
    total = float(np.vdot(residuals, residuals))
    for axis in (axis for axis, size in enumerate(residuals.shape) if size > 1):
        others = tuple(at for at in range(residuals.ndim) if at != axis)
        explained = np.square((residuals * levels).sum(others)) / np.maximum(np.square(levels).sum(others), 1e-30)
        if explained.sum() > (0.25 + 3 * len(explained) / residuals.size) * total:
            return True
    return False


def _spread(fit: _Fit, steps: Array) -> Array | None:
    """Twice the standard error of each fitted factor, as a share of it."""
    if not fit.axes:
        return None
    spread = np.zeros((), FLOAT32)
    for axis in fit.axes:
        others = tuple(at for at in range(fit.target.ndim) if at != axis)
        levels = np.sqrt(np.square(fit.target / steps, dtype=np.float64).sum(others, keepdims=True))
        spread = spread + np.minimum(2 / math.sqrt(12) / np.maximum(levels, 1e-30), 1).astype(FLOAT32)
    return spread


def _nearest_layout(stored: Array, other: Array) -> tuple[float, Layout]:
    """By the correlation of magnitudes, which no scale for each channel undoes."""
    positions = np.random.default_rng(0).integers(0, stored.size, _PROBES)
    ours = _centred(stored.flat[positions])
    tried = [(float(ours @ _centred(one.sample(other, positions))), one) for one in layouts(other.shape, stored.shape)]
    return max(tried, key=lambda entry: entry[0])


def _centred(values: Array) -> Array:
    """Roots keep a few large values from deciding the correlation."""
    sizes = np.sqrt(np.nan_to_num(np.abs(values.astype(np.float64)), posinf=0))
    sizes -= sizes.mean()
    return np.asarray(sizes / (np.linalg.norm(sizes) or 1))


def _is_scaled(layer: Step, is_paired: Callable[[Step], bool]) -> bool:
    """Whether the reference multiplies by a constant just after the layer, or before it where the follower does not."""
    chain = [layer]
    for step in chain:
        chain += [user for user in step.users if _may_fold(user) and user not in chain][: REACH - len(chain)]
    source = layer
    while source.sources and _may_fold(source := source.sources[0]) and not is_paired(source):
        chain.append(source)
    return any(step.label in ("multiply", "divide", "batch_norm") for step in chain[1:])


def _may_fold(step: Step) -> bool:
    return step.is_affine or step.converts or step.label == "batch_norm"
