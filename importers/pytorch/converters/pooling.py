"""Pooling: fixed, adaptive and fractional. Indices count through the flattened spatial axes."""

import functools
from collections.abc import Sequence
from typing import Any

from importers.pytorch.axes import batched, per_axis
from importers.pytorch.table import aten
from span import ops
from span.ir.dtypes import INT64
from span.ir.expr import Expr
from span.ops.elementwise import widen
from span.ops.shapes import Size, along_axis, index_scalar, size_product


def _window(count: int, kernel: Sequence[int], stride: Sequence[int], padding: Sequence[int]) -> dict[str, Any]:
    pairs = [(width, width) for width in per_axis(padding, count)]
    return {"window": per_axis(kernel, count), "strides": per_axis(stride or kernel, count), "padding": pairs}


def _even_window(x: Expr, output_size: Sequence[Size]) -> list[int] | None:
    """The window of the ordinary pooling that an adaptive one comes to, if it does."""
    window = []
    for length, wanted in zip(x.shape[-len(output_size) :], output_size, strict=True):
        if not isinstance(length, int) or not isinstance(wanted, int) or not wanted or length % wanted:
            return None
        window.append(length // wanted)
    return window


def _adaptive_bounds(length: Size, count: Size) -> tuple[Expr, Expr]:
    """A column each of the windows' starts and stops."""
    at = along_axis(ops.iota(count), 0, 2)
    return at * length // count, ((at + 1) * length + count - 1) // count


def _adaptive_average(x: Expr, output_size: Sequence[Size]) -> Expr:
    count = len(output_size)
    if all(wanted == 1 for wanted in output_size):
        return ops.reduce_mean(x, axes=range(-count, 0), keepdims=True)
    if (window := _even_window(x, output_size)) is not None:
        return (
            x if max(window) == 1 else batched(x, count + 2, lambda x: ops.avg_pool(x, window=window, strides=window))
        )
    wide = widen(x)
    for axis, wanted in enumerate(output_size, x.rank - count):
        taps, inside = _adaptive_taps(ops.size(x, axis), wanted)
        picked = ops.gather(ops.move_axis(wide, axis, -1), taps, axis=-1)
        totals = ops.reduce_sum(ops.where(inside, picked, 0), axes=[-1])
        wide = ops.move_axis(totals / ops.reduce_sum(ops.cast(inside, wide.dtype), axes=[-1]), -1, axis)
    return ops.cast(wide, x.dtype)


def _adaptive_taps(length: Size, count: Size) -> tuple[Expr, Expr]:
    """A row of positions for each window, with its last repeated to fill the row, and which are no repeats."""
    starts, stops = _adaptive_bounds(length, count)
    taps = starts + ops.iota((length + count - 1) // count + 1)
    return ops.minimum(taps, stops - 1), ops.less(taps, stops)


def _max_over_taps(x: Expr, taps: Sequence[Expr]) -> list[Expr]:
    """The maxima and their indices. `taps` has, for each spatial axis, the positions (..., windows, taps)."""
    count = len(taps)
    lead, spatial = ops.sizes(x)[:-count], ops.sizes(x)[-count:]
    places: Any = 0
    for axis, along in enumerate(taps):
        outer = along.rank - 2
        others = [outer + at for at in range(2 * count) if at % count != axis]
        places = places * spatial[axis] + ops.expand_dims(along, axes=others)
    windows = [ops.size(along, -2) for along in taps]
    each = size_product(ops.size(along, -1) for along in taps)
    places = ops.broadcast_to(places, [*lead, *ops.sizes(places)[-2 * count :]])
    flat = ops.reshape(places, [*lead, size_product([*windows, each])])
    values: Expr = ops.gather_elements(ops.reshape(x, [*lead, size_product(spatial)]), flat, axis=-1)
    values, places = (ops.reshape(rows, [*lead, *windows, each]) for rows in (values, flat))
    best = ops.gather_elements(places, ops.argmax(values, axis=-1, keepdims=True), axis=-1)
    return [ops.reduce_max(values, axes=[-1]), ops.squeeze(best, axes=[-1])]


def _fractional_taps(length: Size, window: int, count: int, sample: Expr) -> Expr:
    at = ops.cast(ops.iota(count), sample.dtype)
    step = ops.cast(index_scalar(length - window), sample.dtype) / max(count - 1, 1)
    starts = ops.cast((at + sample) * step, INT64) - ops.cast(sample * step, INT64)
    starts = ops.where(ops.equal(ops.iota(count), count - 1), index_scalar(length - window), starts)
    return ops.expand_dims(starts, axes=[-1]) + ops.iota(window)


def _add_converters(count: int) -> None:
    def max_pool(
        op: Any,
        x: Expr,
        kernel_size: Sequence[int],
        stride: Sequence[int] = (),
        padding: Sequence[int] = (0,),
        dilation: Sequence[int] = (1,),
        ceil_mode: bool = False,
    ) -> Any:
        if isinstance(op, list):
            return [max_pool(each, x, kernel_size, stride, padding, dilation, ceil_mode) for each in op]
        window = _window(count, kernel_size, stride, padding)
        return batched(
            x, count + 2, lambda x: op(x, **window, dilations=per_axis(dilation, count), ceil_mode=ceil_mode)
        )

    aten(f"max_pool{count}d")(functools.partial(max_pool, ops.max_pool))
    aten(f"max_pool{count}d_with_indices")(functools.partial(max_pool, [ops.max_pool, ops.argmax_pool]))

    @aten(f"avg_pool{count}d")
    def avg_pool(
        x: Expr,
        kernel_size: Sequence[int],
        stride: Sequence[int] = (),
        padding: Sequence[int] = (0,),
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Expr:
        options: dict[str, Any] = {
            "ceil_mode": ceil_mode,
            "count_padding": count_include_pad,
            "divisor": divisor_override,
        }
        return batched(
            x, count + 2, lambda x: ops.avg_pool(x, **_window(count, kernel_size, stride, padding) | options)
        )

    @aten(f"adaptive_avg_pool{count}d", *[f"_adaptive_avg_pool{count}d"] * (count > 1))
    def adaptive_avg_pool(x: Expr, output_size: list[Size]) -> Expr:
        return _adaptive_average(x, per_axis(output_size, count))

    @aten(f"adaptive_max_pool{count}d")
    def adaptive_max_pool(x: Expr, output_size: list[Size]) -> Any:
        wanted = per_axis(output_size, count)
        if (window := _even_window(x, wanted)) is not None:
            return max_pool([ops.max_pool, ops.argmax_pool], x, window)
        return _max_over_taps(x, [_adaptive_taps(ops.size(x, axis), n)[0] for axis, n in enumerate(wanted, -count)])

    if count == 1:
        return

    @aten(f"fractional_max_pool{count}d")
    def fractional_max_pool(
        x: Expr, kernel_size: list[int], output_size: list[int], random_samples: Expr
    ) -> list[Expr]:
        samples = ops.split(random_samples if x.rank == count + 2 else ops.select(random_samples, 0, 0), count, -1)
        # In two dimensions, the first sample is for the width.
        per = zip(
            ops.sizes(x)[-count:],
            per_axis(kernel_size, count),
            output_size,
            samples[:: 1 if count == 3 else -1],
            strict=True,
        )
        return _max_over_taps(x, [_fractional_taps(*geometry) for geometry in per])

    @aten(f"max_unpool{count}d", ignored=["stride", "padding"])
    def max_unpool(x: Expr, indices: Expr, output_size: list[Size]) -> Expr:
        lead = ops.sizes(x)[:-count]
        values, places = (ops.reshape(rows, [*lead, size_product(ops.sizes(x)[-count:])]) for rows in (x, indices))
        blank = ops.full([*lead, size_product(output_size)], 0, x.dtype)
        return ops.reshape(ops.scatter_elements(blank, places, values, axis=-1), [*lead, *output_size])


for _count in (1, 2, 3):
    _add_converters(_count)
