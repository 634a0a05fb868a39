"""Weights of 8 bits or fewer, laid out so that one word holds consecutive terms of one total."""

import math
from dataclasses import replace

import numpy as np

from span.backends.c.tiling.accumulations import Accumulation
from span.backends.c.views import WORD_BITS, View

_FEWEST_WEIGHTS = 65


def in_words(sums: Accumulation) -> list[Accumulation]:
    """The terms whose weights fill words, then any that are left over. Empty if it has no such weights."""
    if not sums.is_product or not sums.has_free_run or not _are_narrow(sums.weights):
        return []
    bits, length = sums.weights.buffer.bits or 8, sums.depth[-1]
    count = WORD_BITS // bits
    whole = length - length % count
    # With more axes, taking what is left over last would change the order of the terms.
    if not whole or (whole < length and len(sums.depth) > 1):
        return []
    split = sums.terms(range(whole)).unrolled(count)
    parts = [_with_own_weights(split, bits, [len(split.weights.shape) - 1])]
    return parts if whole == length else [*parts, _with_own_weights(sums.terms(range(whole, length)), None, [])]


def _are_narrow(weights: View) -> bool:
    is_constant = weights.buffer.home == "weights" and math.prod(weights.distinct_shape) >= _FEWEST_WEIGHTS
    return is_constant and weights.dtype.itemsize == 1 and weights.strides[-1] != 0


def _with_own_weights(sums: Accumulation, bits: int | None, innermost: list[int]) -> Accumulation:
    """With a copy of just the weights that it reads, whose other axes keep their order."""
    weights = sums.weights
    order = [*(axis for axis in weights.order if axis not in innermost), *innermost]
    copy = View.of(weights.transposed(order).contents(), weights.buffer.name, bits)
    copy = copy.transposed(np.argsort(order).tolist()).broadcast(weights.shape)
    return replace(sums, operands=[sums.operands[0], sums.operands[1].with_first(copy)])
