"""Pooling over any number of spatial axes."""

from typing import Any

import numpy as np

from span.ir.dtypes import INT64, Array, DType
from span.ir.expr import Expr
from span.ir.op import op
from span.ir.types import TensorType
from span.ops.checks import FLOATS, REALS, common_dtype
from span.ops.reductions import value_range
from span.ops.windows import Padding, PerAxis, Window, channels_first_form, join_layout, place, split_layout


def _pooled_type(x: Expr, window: Window, channels_last: bool, dtype: DType) -> TensorType:
    batch, channels, spatial = split_layout(x.shape, channels_last)
    return TensorType(join_layout(batch, channels, window.output_sizes(spatial), channels_last), dtype)


def _spatial(x: Array, first_axis: int) -> tuple[int, ...]:
    return x.shape[first_axis : first_axis + x.ndim - 2]


def _combine_taps(padded: Array, window: Window, outputs: list[int], first_axis: int, combine: np.ufunc) -> Array:
    """Windows are separable, so this takes one step for each tap of each axis, not for their product."""
    for offset, count in enumerate(outputs):
        line = Window([window.size[offset]], [window.strides[offset]], None, [window.dilations[offset]])
        first, *rest = (padded[index] for _, index in line.taps([count], first_axis + offset))
        padded = first.copy()
        for tap in rest:
            combine(padded, tap, out=padded)
    return padded


@op()
def max_pool(
    x: Expr,
    *,
    window: PerAxis,
    strides: PerAxis = 1,
    padding: Padding = 0,
    dilations: PerAxis = 1,
    ceil_mode: bool = False,
    channels_last: bool = False,
) -> TensorType:
    """Padding never wins."""
    dtype = common_dtype(x, kinds=REALS)
    return _pooled_type(x, Window(window, strides, padding, dilations, ceil_mode), channels_last, dtype)


@max_pool.def_kernel
def _run_max_pool(x: Array, *, window: Any, channels_last: bool, **geometry: Any) -> Array:
    sliding, first_axis = Window(window, **geometry), 1 if channels_last else 2
    padded = sliding.padded(x, first_axis, value_range(x.dtype)[0])
    return _combine_taps(padded, sliding, sliding.output_sizes(_spatial(x, first_axis)), first_axis, np.maximum)


max_pool.def_decomposition(channels_first_form(max_pool))


@op()
def argmax_pool(
    x: Expr,
    *,
    window: PerAxis,
    strides: PerAxis = 1,
    padding: Padding = 0,
    dilations: PerAxis = 1,
    ceil_mode: bool = False,
    channels_last: bool = False,
) -> TensorType:
    """Where `max_pool` finds each maximum first, as a row-major index into the spatial axes."""
    common_dtype(x, kinds=REALS)
    return _pooled_type(x, Window(window, strides, padding, dilations, ceil_mode), channels_last, INT64)


@argmax_pool.def_kernel
def _run_argmax_pool(x: Array, *, window: Any, channels_last: bool, **geometry: Any) -> Array:
    source = np.moveaxis(x, -1, 1) if channels_last else x
    sliding, spatial = Window(window, **geometry), source.shape[2:]
    best = _run_max_pool(source, window=window, channels_last=False, **geometry)
    values = sliding.padded(source, 2, 0)
    positions = sliding.padded(np.arange(np.prod(spatial)).reshape(1, 1, *spatial), 2, -1)
    found = np.full(best.shape, -1, np.int64)
    for _, index in sliding.taps(best.shape[2:], 2):
        hit = (found < 0) & ((values[index] == best) | (values[index] != values[index]))
        found = np.where(hit, positions[index], found)
    return np.moveaxis(found, 1, -1) if channels_last else found


argmax_pool.def_decomposition(channels_first_form(argmax_pool))


@op()
def avg_pool(
    x: Expr,
    *,
    window: PerAxis,
    strides: PerAxis = 1,
    padding: Padding = 0,
    dilations: PerAxis = 1,
    ceil_mode: bool = False,
    count_padding: bool = False,
    divisor: float | None = None,
    channels_last: bool = False,
) -> TensorType:
    """Each window's sum over its number of elements, or over `divisor` (1 for a plain sum).

    `count_padding` counts the padding as elements, but never what `ceil_mode` hangs over the end.
    """
    dtype = common_dtype(x, kinds=FLOATS)
    return _pooled_type(x, Window(window, strides, padding, dilations, ceil_mode), channels_last, dtype)


@avg_pool.def_kernel
def _run_avg_pool(
    x: Array, *, window: Any, count_padding: bool, divisor: float | None, channels_last: bool, **geometry: Any
) -> Any:
    sliding, first_axis = Window(window, **geometry), 1 if channels_last else 2
    spatial = _spatial(x, first_axis)
    outputs = sliding.output_sizes(spatial)
    sums = _combine_taps(sliding.padded(x, first_axis, 0), sliding, outputs, first_axis, np.add)
    if divisor is not None:
        return sums / divisor
    if count_padding:
        counted = np.ones([n + low + high for n, (low, high) in zip(spatial, sliding.pads(spatial), strict=True)])
        present = place(counted, 0, [0] * len(spatial), sliding.reach(spatial), 0)
    else:
        present = sliding.padded(np.ones(spatial), 0, 0)
    counts = _combine_taps(present, sliding, outputs, 0, np.add).astype(x.dtype)
    return sums / (counts[..., None] if channels_last else counts)


avg_pool.def_decomposition(channels_first_form(avg_pool))
