"""Convolution and pooling: accumulations over a view that holds every window of a padded copy.

Channels are innermost, both in that copy and in the result, whatever layout the ops name.
"""

import functools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from span.backends.c import scalars
from span.backends.c.element_types import value_type
from span.backends.c.emitters.movement import bordered
from span.backends.c.emitters.products import holding_dtype, packed, product
from span.backends.c.emitters.reductions import beats, identity
from span.backends.c.emitters.table import emits
from span.backends.c.loops import Accumulation, Formula
from span.backends.c.lowering import Lowering
from span.backends.c.views import Sizes, View, static_shape
from span.ir.dtypes import INT64, compute_dtype
from span.ir.expr import Call, Expr
from span.ops.windows import Window


def _channels_last(rank: int, already: bool) -> list[int]:
    return list(range(rank)) if already else [0, *range(2, rank), 1]


def _windows(view: View, window: Window, outputs: Sequence[int]) -> View:
    """From padded (batch, *spatial, channels) to (batch, *outputs, channels, *taps)."""
    batch, *spatial, channel = view.strides
    moves = [stride * step for stride, step in zip(spatial, window.strides, strict=True)]
    taps = [stride * step for stride, step in zip(spatial, window.dilations, strict=True)]
    shape = (view.shape[0], *outputs, view.shape[-1], *window.size)
    return replace(view, shape=shape, strides=(batch, *moves, channel, *taps))


def _patches(
    lowering: Lowering, call: Call, window: Window, fill: View, spacing: Sequence[int] | None = None
) -> tuple[View, list[int]]:
    """The windows of the call's first operand, whose elements are first put `spacing` apart, and the order of axes."""
    x = call.args[0]
    order = _channels_last(x.rank, call.attrs["channels_last"])
    sizes, outputs = ([static_shape(each)[axis] for axis in order[1:-1]] for each in (x, call))
    widths, steps = [(0, 0)] * x.rank, [1] * x.rank
    for at, (axis, (low, _)) in enumerate(zip(order[1:-1], window.pads(sizes), strict=True)):
        steps[axis] = spacing[at] if spacing else 1
        reach = (outputs[at] - 1) * window.strides[at] + window.extents[at]
        widths[axis] = low, max(reach - low - max((sizes[at] - 1) * steps[axis] + 1, 0), 0)
    as_it_is = lowering.is_stored(x) and not any(map(any, widths)) and max(steps) == 1
    dtype = holding_dtype(x) if call.op.name.startswith("conv") else x.dtype
    source = (
        lowering.view(x) if as_it_is else bordered(lowering, call, x, widths, fill, order, dtype=dtype, steps=steps)
    )
    return _windows(source.transposed(order), window, outputs), order


@emits("conv", "conv_transpose")
def _conv(
    lowering: Lowering, call: Call, x: Expr, weight: Expr, bias: Expr | None = None, *, groups: int, **attrs: Any
) -> Accumulation:
    first, second, *taps = static_shape(weight)
    window, spacing = Window(taps, attrs["strides"], attrs["padding"], attrs["dilations"]), None
    if call.op.name == "conv_transpose":
        # It is a convolution with flipped weights, over the input spread out by the strides.
        padding = [(extent - 1 - low, 0) for extent, (low, _) in zip(window.extents, window.padding, strict=True)]
        window, spacing = Window(taps, [1] * len(taps), padding, window.dilations), window.strides
    inputs, features = (first // groups, second) if spacing else (second, first // groups)
    patches, order = _patches(lowering, call, window, identity("add", x.dtype), spacing)
    count = len(taps)
    lead = patches.shape[: 1 + count]
    shape, depth = (*lead, groups, features), (*taps, inputs)
    lead_axes, tap_axes, input_axis = range(1 + count), range(3 + count, 3 + 2 * count), 3 + 2 * count
    patches = patches.reshaped((*lead, groups, inputs, *taps))
    patches = patches.spread([*lead_axes, 1 + count, input_axis, *tap_axes], shape + depth)

    def arrange(view: View) -> View:
        """To (*taps, inputs, groups, features)."""
        for axis in range(2, 2 + count) if spacing else ():
            view = view.sliced(axis, range(view.shape[axis])[::-1])
        view = view.reshaped((groups, first // groups, second, *taps))
        return view.transposed([*range(3, 3 + count), *((1, 0, 2) if spacing else (2, 0, 1))])

    filters = packed(lowering, call, weight, arrange, reused=True)
    filters = filters.map(lambda view: view.spread([*tap_axes, input_axis, 1 + count, 2 + count], shape + depth))
    initial = lowering.view(bias).reshaped((groups, features)) if bias else None
    operands = [Formula.of(patches), filters]
    return product(call, shape, depth, operands, initial, lambda view: view.transposed(order).reshaped(shape), order)


def _pooling_window(attrs: Any) -> Window:
    return Window(attrs["window"], attrs["strides"], attrs["padding"], attrs["dilations"], attrs["ceil_mode"])


@emits("max_pool", "avg_pool")
def _pool(lowering: Lowering, call: Call, x: Expr, **attrs: Any) -> Accumulation:
    combiner, dtype = "add" if call.op.name == "avg_pool" else "maximum", compute_dtype(x.dtype)
    patches, order = _patches(lowering, call, _pooling_window(attrs), identity(combiner, x.dtype))
    shape, depth = patches.shape[: x.rank], patches.shape[x.rank :]
    initial, step = identity(combiner, dtype).broadcast(shape), functools.partial(scalars.apply, combiner, dtype)
    sums = Accumulation(
        call, shape, depth, [Formula.of(patches)], initial, step, dtype, lambda view: view.transposed(order), order
    )
    if combiner == "maximum":
        return sums
    counts = _counts(tuple(static_shape(x)[axis] for axis in order[1:-1]), attrs).astype(dtype)
    same = (counts == counts.flat[0]).all()
    return replace(sums, divisor=View.of(counts.flat[:1].reshape(()) if same else counts[..., None]).broadcast(shape))


def _counts(spatial: Sizes, attrs: Any) -> Any:
    """What each window's sum is divided by."""
    if attrs["divisor"] is not None:
        return np.array([attrs["divisor"]])
    window = _pooling_window(attrs)
    counts = np.ones(())
    geometry = zip(window.size, window.strides, window.dilations, window.output_sizes(spatial), strict=True)
    for size, (low, high), (taps, stride, dilation, outputs) in zip(
        spatial, window.pads(spatial), geometry, strict=True
    ):
        positions = np.arange(outputs)[:, None] * stride + np.arange(taps) * dilation - low
        start, stop = (-low, size + high) if attrs["count_padding"] else (0, size)
        counts = counts[..., None] * ((start <= positions) & (positions < stop)).sum(axis=1)
    return counts


@emits("argmax_pool")
def _argmax_pool(lowering: Lowering, call: Call, x: Expr, **attrs: Any) -> View:
    window = _pooling_window(attrs)
    patches, order = _patches(lowering, call, window, identity("maximum", x.dtype))
    spatial, shape = [static_shape(x)[axis] for axis in order[1:-1]], patches.shape[: x.rank]
    numbers = window.padded(np.arange(np.prod(spatial), dtype=INT64).reshape(1, *spatial, 1), 1, -1)
    positions = _windows(View.of(numbers), window, shape[1:-1]).broadcast(patches.shape)
    result = lowering.result(call, order)
    with lowering.program.block(call) as block, block.loops(shape) as index:
        found, best = block.declare("int64_t", "-1"), block.declare(value_type(x.dtype), "0")
        with block.loops(window.size) as tap:
            position, value = (block.let(view.dtype, block.load(view, index + tap)) for view in (positions, patches))
            with block.braces(f"if ({position} >= 0 && ({found} < 0 || {beats(call, value, best)}))"):
                block.line(f"{found} = {position}, {best} = {value};")
        block.store(result.transposed(order), index, found)
    return result
