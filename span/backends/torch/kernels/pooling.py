"""Pooling. torch's kernels take the usual geometries, and any other is reduced over unfolded windows."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from span.backends.torch.kernels.reductions import widened
from span.backends.torch.kernels.shapes import pad_spatial
from span.backends.torch.table import kernel
from span.ir.expr import Call
from span.ops.reductions import value_range
from span.ops.windows import Window

_MAX_POOLS = {1: F.max_pool1d, 2: F.max_pool2d, 3: F.max_pool3d}
_AVG_POOLS = {1: F.avg_pool1d, 2: F.avg_pool2d, 3: F.avg_pool3d}


def _channels_first(call: Call) -> bool:
    return not call.attrs["channels_last"]


@kernel("max_pool", when=_channels_first)
def _max_pool(x: Tensor, *, window: Sequence[int], channels_last: bool, call: Call, **geometry: Any) -> Tensor:
    sliding, lowest = Window(window, **geometry), value_range(call.dtype)[0]
    if not _torch_pools(x):
        return _windows(x, sliding, lowest).amax(_taps(x))
    if (pads := _torch_padding(x, sliding)) is not None:
        return _MAX_POOLS[len(window)](x, window, sliding.strides, pads, 1, sliding.ceil_mode)
    return _MAX_POOLS[len(window)](_covered(x, sliding, lowest), window, sliding.strides, 0, sliding.dilations)


@kernel("argmax_pool", when=_channels_first)
def _argmax_pool(x: Tensor, *, window: Sequence[int], channels_last: bool, call: Call, **geometry: Any) -> Tensor:
    sliding, count = Window(window, **geometry), math.prod(x.shape[2:])
    values = _windows(x, sliding, value_range(call.args[0].dtype)[0])
    positions = _windows(torch.arange(count, device=x.device).reshape(1, 1, *x.shape[2:]), sliding, count)
    hit = (values == values.amax(_taps(x), keepdim=True)) | values.isnan()
    first = torch.where(hit, positions, count).amin(_taps(x))
    return first.masked_fill(first == count, -1)


@kernel("avg_pool", when=_channels_first)
def _avg_pool(
    x: Tensor,
    *,
    window: Sequence[int],
    count_padding: bool,
    divisor: float | None,
    channels_last: bool,
    **geometry: Any,
) -> Tensor:
    sliding, x = Window(window, **geometry), widened(x)
    # torch wants the input itself, before its padding, to hold a window.
    fits = divisor is None and _torch_pools(x) and all(n >= size for n, size in zip(x.shape[2:], window, strict=True))
    if fits and (pads := _torch_padding(x, sliding)) is not None:
        return _AVG_POOLS[len(window)](x, window, sliding.strides, pads, sliding.ceil_mode, count_padding)
    sums = _windows(x, sliding, 0).sum(_taps(x))
    if divisor is not None or not sums.numel():
        return sums if divisor is None else sums / divisor
    counted = pad_spatial(x.new_ones(1, 1, *x.shape[2:]), sliding.pads(x.shape[2:]), float(count_padding))
    overhang = [(0, reach - n) for reach, n in zip(sliding.reach(x.shape[2:]), counted.shape[2:], strict=True)]
    return sums / _unfolded(pad_spatial(counted, overhang), sliding).sum(_taps(x))


def _torch_pools(x: Tensor) -> bool:
    return bool(x.is_floating_point() and x.ndim <= 5 and x.numel())


def _torch_padding(x: Tensor, window: Window) -> list[int] | None:
    """The padding, if torch's kernels take it: even on both sides, and at most half an undilated window."""
    pads = window.pads(x.shape[2:])
    even = all(low == high and 0 <= 2 * low <= size for (low, high), size in zip(pads, window.size, strict=True))
    ceiled_same = window.ceil_mode and isinstance(window.padding, str)
    return [low for low, _ in pads] if even and max(window.dilations) == 1 and not ceiled_same else None


def _covered(x: Tensor, window: Window, fill: float) -> Tensor:
    """`x` padded or cut to just what the windows cover."""
    spatial = x.shape[2:]
    per_axis = zip(window.pads(spatial), window.reach(spatial), spatial, strict=True)
    return pad_spatial(x, [(low, reach - low - n) for (low, _), reach, n in per_axis], fill)


def _windows(x: Tensor, window: Window, fill: float) -> Tensor:
    """(batch, channels, *outputs, *taps)."""
    outputs = window.output_sizes(x.shape[2:])
    if 0 in outputs:
        return x.new_empty(*x.shape[:2], *outputs, *window.size)
    return _unfolded(_covered(x, window, fill), window)


def _unfolded(padded: Tensor, window: Window) -> Tensor:
    for axis, (extent, stride, gap) in enumerate(zip(window.extents, window.strides, window.dilations, strict=True), 2):
        padded = padded.unfold(axis, extent, stride)[..., ::gap]
    return padded


def _taps(x: Tensor) -> tuple[int, ...]:
    return tuple(range(2 - x.ndim, 0))
