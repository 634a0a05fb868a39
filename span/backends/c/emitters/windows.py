"""Convolution and pooling: accumulations over a view that holds every window of the input.

Channels are innermost in the result, whatever layout the ops name.
"""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from span.backends.c import scalars
from span.backends.c.blocks import offset_of, plus
from span.backends.c.element_types import value_type
from span.backends.c.emitters.products import packed, product
from span.backends.c.emitters.reductions import beats, identity
from span.backends.c.emitters.table import emits
from span.backends.c.formulas import Formula
from span.backends.c.lowering import Lowering, scratch
from span.backends.c.tiling.accumulations import Accumulation, Border, inside, moved
from span.backends.c.views import Buffer, Sizes, View, static_shape
from span.ir.dtypes import INT64, compute_dtype
from span.ir.expr import Call, Expr
from span.ops.windows import Window

# What a view of positions is a view of.
_PLACES = Buffer(INT64, 0, "local")


class _Windows(NamedTuple):
    """`data` has the axes (batch, *outputs, channels, *taps). `order` takes the op's layout to channels last."""

    data: Formula
    borders: Sequence[Border]
    order: Sequence[int]

    @property
    def shape(self) -> Sizes:
        return self.data.views[0].shape

    def map(self, change: Callable[[View], View]) -> "_Windows":
        return _Windows(self.data.map(change), [border.map(change) for border in self.borders], self.order)


def _windows(lowering: Lowering, call: Call, window: Window, spacing: Sequence[int] | None = None) -> _Windows:
    """Those of the call's first operand, whose elements are first put `spacing` apart."""
    x = call.args[0]
    order = list(range(x.rank)) if call.attrs["channels_last"] else [0, *range(2, x.rank), 1]
    data = lowering.factor(x, order).map(lambda view: view.transposed(order))
    sizes, outputs = ([static_shape(each)[axis] for axis in order[1:-1]] for each in (x, call))
    if data.views[0].buffer.bits or (any(map(any, window.pads(sizes))) and _has_planes(data.views[0])):
        lowering.copy(data.views[0], copy := scratch(data.views[0].shape, data.views[0].dtype), call)
        data = data.with_first(copy)
    windows, borders = _slid(data.views[0], window, outputs, spacing or [1] * len(sizes))
    # The only other leaf is a zero point.
    data = data.map(lambda view: replace(view, shape=windows.shape, strides=(0,) * len(windows.shape)))
    return _Windows(data.with_first(windows), borders, order)


def _has_planes(image: View) -> bool:
    """Whether its channels lie apart, so that a tile could not read a short row of zeros in their place."""
    return image.shape[-1] > 1 and image.strides[-1] != 1


def _slid(image: View, window: Window, outputs: Sequence[int], spacing: Sequence[int]) -> tuple[View, list[Border]]:
    """From (batch, *spatial, channels) to (batch, *outputs, channels, *taps)."""
    count, (batch, *sizes, channels) = len(outputs), image.shape
    shape = (batch, *outputs, channels, *window.size)
    strides, offset, borders = np.zeros(len(shape), np.int64), image.offset, []
    strides[0], strides[1 + count] = image.strides[0], image.strides[-1]
    for at, (low, _) in enumerate(window.pads(sizes)):
        steps = np.zeros_like(strides)
        steps[1 + at], steps[2 + count + at] = window.strides[at], window.dilations[at]
        position = View(_PLACES, shape, tuple(steps.tolist()), -low).broadcast(shape)
        if low > 0 or position.extent - low > sizes[at] or spacing[at] > 1:
            borders.append(Border(position, sizes[at], image.strides[1 + at], spacing[at]))
        else:
            strides, offset = strides + steps * image.strides[1 + at], offset - low * image.strides[1 + at]
    return View(image.buffer, shape, tuple(strides.tolist()), offset), borders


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
    windows = _windows(lowering, call, window, spacing)
    count = len(taps)
    lead = windows.shape[: 1 + count]
    shape, depth = (*lead, groups, features), (*taps, inputs)
    lead_axes, tap_axes, input_axis = range(1 + count), range(3 + count, 3 + 2 * count), 3 + 2 * count
    windows = windows.map(lambda view: view.reshaped((*lead, groups, inputs, *taps)))
    windows = windows.map(lambda view: view.spread([*lead_axes, 1 + count, input_axis, *tap_axes], shape + depth))

    def arrange_filters(view: View) -> View:
        """To (*taps, inputs, groups, features)."""
        for axis in range(2, 2 + count) if spacing else ():
            view = view.sliced(axis, range(view.shape[axis])[::-1])
        view = view.reshaped((groups, first // groups, second, *taps))
        return view.transposed([*range(3, 3 + count), *((1, 0, 2) if spacing else (2, 0, 1))])

    def arrange(view: View) -> View:
        return view.transposed(windows.order).reshaped(shape)

    filters = packed(lowering, call, weight, arrange_filters, reused=True)
    filters = filters.map(lambda view: view.spread([*tap_axes, input_axis, 1 + count, 2 + count], shape + depth))
    initial = lowering.view(bias).reshaped((groups, features)) if bias else None
    sums = product(lowering, call, shape, depth, [windows.data, filters], initial, arrange)
    return replace(sums, order=windows.order, borders=windows.borders)


def _pooling_window(attrs: Any) -> Window:
    return Window(attrs["window"], attrs["strides"], attrs["padding"], attrs["dilations"], attrs["ceil_mode"])


@emits("max_pool", "avg_pool")
def _pool(lowering: Lowering, call: Call, x: Expr, **attrs: Any) -> Accumulation:
    combiner, dtype = "add" if call.op.name == "avg_pool" else "maximum", compute_dtype(x.dtype)
    data, borders, order = windows = _windows(lowering, call, _pooling_window(attrs))
    shape, depth = windows.shape[: x.rank], windows.shape[x.rank :]
    initial, step = identity(combiner, dtype).broadcast(shape), functools.partial(scalars.apply, combiner, dtype)
    sums = Accumulation(
        call, shape, depth, [data], initial, step, dtype, lambda view: view.transposed(order), order, borders=borders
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
    data, borders, order = windows = _windows(lowering, call, window)
    shape = windows.shape[: x.rank]
    plane = View.whole(_PLACES, [1, *(static_shape(x)[axis] for axis in order[1:-1]), 1])
    plane = plane.broadcast([static_shape(x)[axis] for axis in order])
    numbers, numbered = _slid(plane, window, shape[1:-1], [1] * len(window.size))
    result = lowering.result(call, order)
    with lowering.program.block(call) as block, block.loops(shape) as index:
        found, best = block.declare("int64_t", "-1"), block.declare(value_type(x.dtype), "0")
        with block.loops(window.size) as tap, inside(block, borders, index + tap) as beyond:
            value = block.let(x.dtype, data.with_first(moved(block, data.views[0], beyond)).value(block, index + tap))
            number = plus(offset_of(numbers, index + tap), *(b.locate(block, index + tap)[1] for b in numbered))
            with block.braces(f"if ({found} < 0 || {beats(call, value, best)})"):
                block.line(f"{found} = {number}, {best} = {value};")
        block.store(result.transposed(order), index, found)
    return result
