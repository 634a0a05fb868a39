"""Ops that move elements to positions known ahead. Most are only another view."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from span.backends.c.emitters.table import emits
from span.backends.c.lowering import Lowering, scratch
from span.backends.c.views import RESHAPES, View, static_shape
from span.errors import TargetError
from span.ir.dtypes import INT32
from span.ir.expr import Call, Expr
from span.ir.known import concrete


def known_integers(vector: Expr, what: str) -> list[int]:
    values = concrete(vector)
    if values is None:
        raise TargetError(f"C needs static shapes, but {what} are known only at run time")
    return [int(value) for value in values]


def _as_view(lowering: Lowering, call: Call, view: View) -> View:
    if view.buffer.home != "weights":
        lowering.program.remark(call)
    return view


@emits("transpose")
def _transpose(lowering: Lowering, call: Call, x: Expr, *, perm: Sequence[int]) -> View:
    return _as_view(lowering, call, lowering.view(x).transposed(perm))


@emits("broadcast_to")
def _broadcast_to(lowering: Lowering, call: Call, x: Expr, shape: Expr) -> View:
    return _as_view(lowering, call, lowering.view(x).broadcast(static_shape(call)))


@emits(*RESHAPES)
def _reshape(lowering: Lowering, call: Call, x: Expr, *shape: Expr, **axes: Any) -> View:
    if view := lowering.view(x).try_reshape(static_shape(call)):
        return _as_view(lowering, call, view)
    result = lowering.result(call)
    lowering.assign(x, result.reshaped(static_shape(x)), call)
    return result


@emits("slice")
def _slice(lowering: Lowering, call: Call, x: Expr, *bounds: Expr, axes: Sequence[int]) -> View:
    view = lowering.view(x)
    for axis, *ends in zip(axes, *(known_integers(each, "the bounds of this slice") for each in bounds), strict=True):
        view = view.sliced(axis, range(view.shape[axis])[slice(*ends)])
    return _as_view(lowering, call, view)


@emits("concat")
def _concat(lowering: Lowering, call: Call, *parts: Expr, axis: int) -> View:
    result, start = lowering.result(call, lowering.order(parts[0])), 0
    for part in parts:
        stop = start + static_shape(part)[axis]
        lowering.assign(part, result.sliced(axis, range(start, stop)), call)
        start = stop
    return result


@emits("iota")
def _iota(lowering: Lowering, call: Call, length: Expr) -> View:
    result = lowering.result(call)
    with lowering.program.block(call) as block, block.loops(result.shape) as index:
        block.store(result, index, index[0])
    return result


@emits("pad")
def _pad(lowering: Lowering, call: Call, x: Expr, before: Expr, after: Expr, *value: Expr, mode: Any) -> View:
    widths = list(zip(*(known_integers(side, "the widths of this padding") for side in (before, after)), strict=True))
    if mode == "constant":
        fill = lowering.view(value[0]) if value else View.of(np.zeros((), x.dtype))
        return _filled_around(lowering, call, x, widths, fill)
    source = lowering.view(x)
    if not source.size:
        raise TargetError(f"an empty tensor has no {mode} padding")
    result = lowering.result(call, source.order)
    with lowering.program.block(call) as block, block.loops(result.transposed(result.order).shape) as counters:
        index = [counters[result.order.index(axis)] for axis in range(x.rank)]
        positions = list(index)
        for axis, (low, high) in enumerate(widths):
            if low or high:
                table = np.pad(np.arange(source.shape[axis], dtype=INT32), (max(low, 0), max(high, 0)), mode)
                positions[axis] = block.load(View.of(table[max(-low, 0) :]), [index[axis]])
        block.store(result, index, block.load(source, positions))
    return result


def _filled_around(lowering: Lowering, user: Call, x: Expr, widths: Sequence[tuple[int, int]], fill: View) -> View:
    """A copy of `x` with `fill` around it. Negative widths crop."""
    axes = list(zip(static_shape(x), widths, strict=True))
    shape = [max(low, 0) + size + max(high, 0) for size, (low, high) in axes]
    whole = interior = kept = scratch(shape, x.dtype, lowering.order(x))
    for axis, (size, (low, high)) in enumerate(axes):
        interior = interior.sliced(axis, range(max(low, 0), max(low, 0) + size))
        kept = kept.sliced(axis, range(max(-low, 0), shape[axis] + min(high, 0)))
    if interior.size < whole.size:
        lowering.copy(fill, whole, user)
    lowering.assign(x, interior, user)
    return kept
