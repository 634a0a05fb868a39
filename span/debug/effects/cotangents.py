"""Carrying a cotangent from a step's result back to its operands.

The derivatives are secants between the exact run and the rounded one, as in DeepLIFT (Shrikumar, Greenside and
Kundaje, 2017), rather than tangents at either. So the product of a cotangent with the gap between the two runs is the
same on both sides of a step, however large the gap is, and no error is lost or counted twice on the way back.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from span.debug.effects.gaps import Gap, gap, inner, is_real, real, scaled
from span.ir.dtypes import Array
from span.ir.expr import Call, Expr, Tuple, TupleGetItem
from span.ir.op import Kernel
from span.ir.values import Value
from span.ops.convolution import conv_transpose
from span.ops.matrices import multiply_matrices
from span.ops.windows import Window, place

# Below this a probability counts as masked, and its logarithm goes no lower.
_LEAST_PROBABILITY = 1e-30


class Secant(NamedTuple):
    """A step in both runs. An operand that the roundings did not reach is the same object in each."""

    expr: Any
    compute: Kernel
    exact: Sequence[Value]
    rounded: Sequence[Value]
    exact_result: Value
    rounded_result: Value

    @property
    def changed(self) -> list[int]:
        return [at for at, value in enumerate(self.exact) if value is not self.rounded[at]]

    def middle(self, at: int) -> Array:
        exact, rounded = self.exact[at], self.rounded[at]
        return real(exact) if exact is rounded else np.asarray(real(exact) / 2 + real(rounded) / 2)


# Gives the cotangent of the operand at a position, from that of the result.
_Rule: TypeAlias = Callable[[Secant, Array, int], Array]


def pulled_back(step: Secant, cotangent: Gap) -> dict[int, Gap] | None:
    """The cotangent of each changed operand, by its position. None if there is no rule for this step."""
    expr: Expr = step.expr
    if isinstance(expr, Tuple):
        return {at: cotangent.get(at) for at in step.changed}
    if isinstance(expr, TupleGetItem):
        return {0: {expr.index: cotangent}}
    if expr.label == "after":
        return {len(expr.operands) - 1: cotangent}
    if not isinstance(expr, Call) or not all(map(_are_alike, step.exact, step.rounded)):
        return None
    if expr.op.moves and expr.op.kernel:
        return _through_move(step, cotangent)
    return _by_rule(step, cotangent) if _are_alike(step.exact_result, step.rounded_result) else None


def spread_back(step: Secant, cotangent: Gap) -> dict[int, Gap]:
    """For any step: what its result's gap costs is shared among the operands' errors, by how much each adds to them."""
    cost = inner(cotangent, gap(step.rounded_result, step.exact_result))
    gaps = {at: gap(step.rounded[at], step.exact[at]) for at in step.changed}
    total = sum(inner(one, one) for one in gaps.values())
    return {at: scaled(one, cost / total) for at, one in gaps.items()} if cost and total else {}


def _are_alike(exact: Value, rounded: Value) -> bool:
    return is_real(exact) and exact.shape == rounded.shape


def _by_rule(step: Secant, cotangent: Array) -> dict[int, Gap] | None:
    """There is none for a convolution's weights, which seldom depend on the inputs."""
    op = step.expr.op
    rule = _RULES.get(op.name) or (_elementwise if op.elementwise else None)
    if rule is None or (op.name == "conv" and step.changed != [0]):
        return None
    return {at: _summed_to(rule(step, cotangent, at), step.exact[at].shape) for at in step.changed}


def _summed_to(cotangent: Array, shape: tuple[int, ...]) -> Array:
    """Undoes broadcasting."""
    cotangent = np.asarray(cotangent)
    extra = cotangent.ndim - len(shape)
    axes = [at for at, size in enumerate(cotangent.shape) if at < extra or size != shape[at - extra]]
    return np.asarray(cotangent.sum(tuple(axes))).reshape(shape) if axes else cotangent


def _through_move(step: Secant, cotangent: Gap) -> dict[int, Gap] | None:
    """The op is run on the elements' numbers, which shows where each went. Padding gets the number zero."""
    call: Call = step.expr
    data = range(len(call.args)) if call.op.moves == "all" else range(1)
    if not set(step.changed) <= set(data):
        return None
    if call.op.name in ("reshape", "squeeze", "expand_dims"):
        return {0: cotangent.reshape(step.exact[0].shape)}
    if call.op.name == "transpose":
        return {0: cotangent.transpose(np.argsort(call.attrs["perm"]))}
    ends = np.cumsum([1, *(step.exact[at].size for at in data)]).tolist()
    operands = [np.arange(ends[at], ends[at + 1]).reshape(step.exact[at].shape) for at in data]
    operands += step.exact[len(data) : 3 if call.op.name == "pad" else None]
    assert call.op.kernel is not None
    sources = call.op.kernel(*operands, **call.attrs)
    parts = cotangent.items() if isinstance(cotangent, dict) else [(None, cotangent)]
    total = np.zeros(ends[-1], np.float32)
    for field, part in parts:
        if part is not None:
            total += np.bincount(np.ravel(sources if field is None else sources[field]), part.ravel(), ends[-1])
    return {at: total[ends[at] : ends[at + 1]].reshape(step.exact[at].shape) for at in step.changed}


def _elementwise(step: Secant, cotangent: Array, at: int) -> Array:
    """The operands change one after another, and each is given the slope of its own change."""

    def result(count: int) -> Value:
        if count <= step.changed[0] or count > step.changed[-1]:
            return step.exact_result if count <= step.changed[0] else step.rounded_result
        return step.compute(*step.rounded[:count], *step.exact[count:])

    rise, run = gap(result(at + 1), result(at)), gap(step.rounded[at], step.exact[at])
    if rise is None:
        return np.zeros_like(cotangent)
    return np.asarray(cotangent * (rise / np.where(run == 0, np.inf, run)))


def _matmul(step: Secant, cotangent: Array, at: int) -> Array:
    a, b = step.exact
    rows, columns = (a.shape[-2:-1] or (1,), b.shape[-1:] if b.ndim > 1 else (1,))
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    matrices, other = cotangent.reshape(*batch, *rows, *columns), step.middle(1 - at)
    if at == 0:
        return np.asarray(multiply_matrices(matrices, other.mT if other.ndim > 1 else other[None]))
    product = np.asarray((other.mT if other.ndim > 1 else other[:, None]) @ matrices)
    return product if b.ndim > 1 else product[..., 0]


def _linear(step: Secant, cotangent: Array, at: int) -> Array:
    if at == 1:
        return np.asarray(
            cotangent.reshape(-1, cotangent.shape[-1]).T @ step.middle(0).reshape(-1, step.exact[1].shape[1])
        )
    return np.asarray(multiply_matrices(cotangent, step.middle(1))) if at == 0 else cotangent


def _softmax(step: Secant, cotangent: Array, at: int) -> Array:
    """The logarithmic mean of the two results is the slope between them."""
    exact, rounded = (np.maximum(real(one), _LEAST_PROBABILITY) for one in (step.exact_result, step.rounded_result))
    logarithms = np.log(rounded / exact)
    slopes = np.where(np.abs(logarithms) < 1e-2, (exact + rounded) / 2, (rounded - exact) / logarithms)
    slopes, axis = slopes * (slopes > 2 * _LEAST_PROBABILITY), step.expr.attrs["axis"]
    mean = (slopes * cotangent).sum(axis, keepdims=True) / slopes.sum(axis, keepdims=True)
    return np.asarray(slopes * (cotangent - mean))


def _reduction(step: Secant, cotangent: Array, at: int) -> Array:
    shape, axes = step.exact[0].shape, step.expr.attrs["axes"]
    kept = cotangent.reshape([1 if axis in axes else size for axis, size in enumerate(shape)])
    count = math.prod(shape) / cotangent.size if step.expr.op.name == "reduce_mean" else 1
    return np.broadcast_to(kept / count, shape)


def _geometry(step: Secant, size: Sequence[int]) -> tuple[Window, int, tuple[int, ...]]:
    """The window, the first spatial axis and the operand's spatial sizes."""
    attrs = step.expr.attrs
    window = Window(size, attrs["strides"], attrs["padding"], attrs["dilations"], attrs.get("ceil_mode", False))
    first = 1 if attrs["channels_last"] else 2
    return window, first, step.exact[0].shape[first : first + len(size)]


def _conv(step: Secant, cotangent: Array, at: int) -> Array:
    weight = real(step.exact[1])
    window, _, spatial = _geometry(step, weight.shape[2:])
    covered = zip(window.pads(spatial), window.reach(spatial), spatial, strict=True)
    padding = [(low, reach - low - size) for (low, _), reach, size in covered]
    assert conv_transpose.kernel is not None
    return np.asarray(conv_transpose.kernel(cotangent, weight, **{**step.expr.attrs, "padding": padding}))


def _pool(step: Secant, cotangent: Array, at: int) -> Array:
    """A maximum goes by halves to the elements that win in each run, and an average to all alike."""
    window, first, spatial = _geometry(step, step.expr.attrs["window"])
    taps = [index for _, index in window.taps(window.output_sizes(spatial), first)]
    total = np.zeros_like(window.padded(real(step.exact[0]), first, 0))
    if step.expr.op.name == "avg_pool":
        ones = np.ones_like(step.exact[0])
        present = window.padded(real(ones), first, 0)
        share = cotangent * real(step.compute(ones)) / np.maximum(sum(present[index] for index in taps), 1)
        for index in taps:
            total[index] += share
    else:
        for x, result in ((step.exact[0], step.exact_result), (step.rounded[0], step.rounded_result)):
            padded, left = window.padded(real(x), first, -np.inf), cotangent / 2
            for index in taps:
                won = left * (padded[index] == result)
                total[index] += won
                left = left - won
    return place(total, first, [-low for low, _ in window.pads(spatial)], spatial, 0)


_RULES: dict[str, _Rule] = {
    "add": lambda step, cotangent, at: cotangent,
    "subtract": lambda step, cotangent, at: -cotangent if at else cotangent,
    "multiply": lambda step, cotangent, at: cotangent * step.middle(1 - at),
    "matmul": _matmul,
    "linear": _linear,
    "softmax": _softmax,
    "conv": _conv,
    **dict.fromkeys(["reduce_sum", "reduce_mean"], _reduction),
    **dict.fromkeys(["avg_pool", "max_pool"], _pool),
}
