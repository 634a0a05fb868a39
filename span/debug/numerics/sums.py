"""How large a sum can get inside a kernel, where no tensor shows it.

A mean, a norm or a product may have a small result and yet overflow on the way, if its kernel adds up in the narrow
float. The bounds hold for any order of the terms.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from span.debug.calls import whole_kernel
from span.debug.tracing.widening import PRODUCTS
from span.ir.dtypes import Array
from span.ir.expr import Call

# From a call, its operands and their peaks: a bound that is cheap, and a function that gives a tight one.
_Bounds: TypeAlias = tuple[float, Callable[[], float]]


class InnerSum(NamedTuple):
    what: str
    peak: float


def inner_sum(
    call: Call, operands: Sequence[Array], peaks: Sequence[float], result: Array, limit: float
) -> InnerSum | None:
    """The call's largest running sum, if that may pass `limit`. `peaks` are the operands' largest magnitudes."""
    if call.op.name not in _SUMS or not result.size or not operands[0].size:
        return None
    what, bounds = _SUMS[call.op.name]
    loose, tight = bounds(call, operands, peaks, result)
    return InnerSum(what, peak) if loose > limit and (peak := tight()) > limit else None


def _one_sided(x: Array, axes: Sequence[int]) -> float:
    return max(float(np.maximum(side, 0).sum(tuple(axes), np.float64).max()) for side in (x, -x))


def _reduction(call: Call, operands: Sequence[Array], peaks: Sequence[float], result: Array) -> _Bounds:
    return peaks[0] * operands[0].size / result.size, lambda: _one_sided(operands[0], call.attrs["axes"])


def _pool(call: Call, operands: Sequence[Array], peaks: Sequence[float], result: Array) -> _Bounds:
    def tight() -> float:
        summing = whole_kernel(Call(call.op, call.args, {**call.attrs, "divisor": 1}))
        return max(float(summing(np.maximum(side, 0)).max()) for side in (operands[0], -operands[0]))

    return peaks[0] * math.prod(call.attrs["window"]), tight


def _squares(call: Call, operands: Sequence[Array], peaks: Sequence[float], result: Array) -> _Bounds:
    """Kernels find a variance in one pass, from the squares of the values themselves."""
    x, axes = operands[0], call.attrs.get("axes", (2,))
    if "groups" in call.attrs:
        x = x.reshape(len(x), call.attrs["groups"], -1)
    count = math.prod(x.shape[axis] for axis in axes)
    return peaks[0] ** 2 * count, lambda: float(np.square(x, dtype=np.float64).sum(tuple(axes)).max())


def _product(call: Call, operands: Sequence[Array], peaks: Sequence[float], result: Array) -> _Bounds:
    """The terms of one sign add up to half of all the magnitudes and the result together."""
    x, weight = operands[0], operands[min(1, len(operands) - 1)]
    count = x.shape[-1] if call.op.name in ("matmul", "linear") else weight.size
    count = weight[0].size if call.op.name == "conv" else count
    return (
        peaks[0] * max(peaks[1:2], default=1) * count + max(peaks[2:], default=0),
        lambda: float((whole_kernel(call)(*map(np.abs, operands)) / 2 + np.abs(result) / 2).max()),
    )


def _scores(call: Call, operands: Sequence[Array], peaks: Sequence[float], result: Array) -> _Bounds:
    """A kernel may scale the scores only once it has them."""
    query, key = operands[:2]
    return (
        peaks[0] * peaks[1] * query.shape[-1],
        lambda: float((np.abs(query) @ np.abs(key).mT + np.abs(query @ key.mT)).max(initial=0)) / 2,
    )


def _exponentials(call: Call, operands: Sequence[Array], peaks: Sequence[float], result: Array) -> _Bounds:
    x, axis = operands[0], call.attrs["axis"]
    return x.shape[axis], lambda: float(np.exp(x - x.max(axis, keepdims=True)).sum(axis).max())


_SUMS: dict[str, tuple[str, Callable[[Call, Sequence[Array], Sequence[float], Array], _Bounds]]] = {
    **dict.fromkeys(["reduce_sum", "reduce_mean"], ("sum", _reduction)),
    **dict.fromkeys(["layer_norm", "rms_norm", "group_norm", "variance"], ("sum of squares", _squares)),
    **dict.fromkeys(PRODUCTS, ("sum of products", _product)),
    **dict.fromkeys(["softmax", "log_softmax"], ("sum of exponentials", _exponentials)),
    "avg_pool": ("sum", _pool),
    "attention": ("product of queries and keys", _scores),
}
