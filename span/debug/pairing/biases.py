"""Bias correction: a quantiser moves a layer's bias against the mean error that its rounded weights make.

A wrong bias may be just as small. It is told apart by its direction, which owes nothing to the weights' rounding.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from span.debug.measures import norm
from span.debug.tracing.lockstep import Lockstep
from span.debug.tracing.steps import Step, replayed
from span.ir.dtypes import Array

# A correction is the mean of the rounding's error over other samples, so it is seldom larger than that error is here.
_LARGEST = 2
# By chance, two vectors correlate by one over the root of their length. Short ones are held to a fixed bar.
_DEVIATIONS = 3
_SURE_CORRELATION = 0.8
# With fewer elements for each channel, a shift could stand in for any fault of a product that has no pair.
_FEWEST_ROWS = 8


class BiasedLayer(NamedTuple):
    """`steps` lead from a product, whose weights' rounding the `run` has undone, to the sum with its `bias`."""

    run: Lockstep
    steps: Sequence[Step]
    bias: Step

    def shift(self, difference: Array) -> Array:
        """The part of a difference in the sum that another bias would make."""
        shape = (1,) * (difference.ndim - len(self.bias.shape)) + self.bias.shape
        return np.asarray(difference.mean(tuple(axis for axis, size in enumerate(shape) if size == 1), keepdims=True))

    def is_corrected_by(self, shift: Array) -> bool:
        run, last = self.run, self.steps[-1]
        stored = {one: run.trace.value(one) for one in self.steps[0].operands if one in run.weights}
        rounded, exact = (last.real(replayed(self.steps, run.value, weights)[last]) for weights in (stored, {}))
        error = rounded - exact
        if not norm(shift) * math.sqrt(last.size / shift.size) <= _LARGEST * norm(error):
            return False
        mean = self.shift(error)
        least = min(_DEVIATIONS / math.sqrt(shift.size), _SURE_CORRELATION)
        return -float(np.vdot(shift, mean)) > least * norm(shift) * norm(mean)


def biased_layer(run: Lockstep, step: Step) -> BiasedLayer | None:
    """The layer that ends in this step, if it adds a bias to a product of rounded weights."""
    if step.label != "add" or not step.is_affine or not step.is_real:
        return None
    steps = [step.sources[0], step]
    while steps[0].sources and (steps[0].rearranges or steps[0].converts):
        steps.insert(0, steps[0].sources[0])
    bias = next(one for one in step.operands if not one.varies)
    is_told_apart = run.is_anchored(steps[0]) or step.size >= _FEWEST_ROWS * bias.size
    was_rounded = any(one in run.weights for one in steps[0].operands)
    return BiasedLayer(run, steps, bias) if is_told_apart and was_rounded else None
