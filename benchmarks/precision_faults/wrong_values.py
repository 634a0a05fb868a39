"""Wrong weights, scales and zero points, for any format. Each function also says what it did."""

import numpy as np

from benchmarks.faults import pick, spoiled


def wrong_weight(random, weight):
    if weight.dtype.name.startswith(("float", "bfloat")):
        new = spoiled(random, weight.astype(np.float32)).astype(weight.dtype)
    else:
        new = _wrong_integers(random, weight.copy())
    return new, f"{np.count_nonzero(new != weight)} of {weight.size} elements changed"


def _wrong_integers(random, weight):
    match random.integers(4) if weight.ndim else 0:
        case 0:
            return (weight.astype(np.int64) // 2).astype(weight.dtype)
        case 1:
            return weight.T.reshape(weight.shape) if weight.ndim > 1 else weight[::-1]
        case 2:
            return np.roll(weight, 1, random.integers(weight.ndim))
    weight[random.integers(len(weight))] = 0
    return weight


def wrong_scale(random, scale):
    if scale.size > 1 and random.integers(5) == 0:
        return np.full_like(scale, scale.flat[0]), "the first channel's is used for all"
    factor = pick(random, [0.9, 1.1, 0.9, 1.1, 0.75, 0.5, 2.0])
    return np.asarray(scale * factor, scale.dtype), f"times {factor}"


def wrong_zero_point(random, zero_point, low, high):
    shift = pick(random, [-1, 1]) * max(1, (high - low + 1) // pick(random, [32, 16, 8]))
    return np.asarray(np.clip(zero_point.astype(np.int64) + shift, low, high), zero_point.dtype), f"moved by {shift}"
