"""Ops that read a shape, or give elements another one. Most results are views."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from span.backends.torch.table import kernel
from span.ir.dtypes import Array
from span.ir.expr import Call
from span.ops.slicing import PadMode


@kernel("shape_of")
def _shape_of(x: Any) -> Array:
    return np.array(x.shape, np.int64)


@kernel("dim")
def _dim(x: Any, *, axis: int) -> Array:
    return np.array(x.shape[axis], np.int64)


@kernel("iota")
def _iota(length: int, *, device: torch.device) -> Tensor:
    return torch.arange(max(length, 0), device=device)


@kernel("reshape")
def _reshape(x: Tensor, shape: list[int], *, call: Call) -> Tensor:
    if 0 in shape and -1 in shape:
        # torch finds this ambiguous; the op's own kernel settles it.
        assert call.op.kernel is not None
        shape = call.op.kernel(np.broadcast_to(0, x.shape), np.array(shape)).shape
    return x.reshape(shape)


@kernel("squeeze")
def _squeeze(x: Tensor, *, axes: Sequence[int]) -> Tensor:
    if any(x.shape[axis] != 1 for axis in axes):
        raise ValueError(f"the axes {axes} do not all have size 1")
    return x.squeeze(axes) if axes else x


@kernel("expand_dims")
def _expand_dims(x: Tensor, *, axes: Sequence[int]) -> Tensor:
    for axis in axes:
        x = x.unsqueeze(axis)
    return x


@kernel("transpose")
def _transpose(x: Tensor, *, perm: Sequence[int]) -> Tensor:
    return x.permute(perm)


@kernel("broadcast_to")
def _broadcast_to(x: Tensor, shape: list[int]) -> Tensor:
    # To torch, -1 means the size that is there.
    if min(shape, default=0) < 0:
        raise ValueError(f"{tuple(shape)} is not a shape")
    return x.expand(shape)


@kernel("tile")
def _tile(x: Tensor, repeats: list[int]) -> Tensor:
    return x.repeat(repeats)


@kernel("concat")
def _concat(*parts: Tensor, axis: int) -> Tensor:
    return torch.cat(parts, axis)


@kernel("stack")
def _stack(*parts: Tensor, axis: int) -> Tensor:
    return torch.stack(parts, axis)


@kernel("split")
def _split(x: Tensor, lengths: list[int], *, axis: int) -> Any:
    return tuple(x.split_with_sizes(lengths, axis))


@kernel("slice")
def _slice(
    x: Tensor, starts: list[int], stops: list[int], steps: list[int] | None = None, *, axes: Sequence[int]
) -> Tensor:
    index = [slice(None)] * x.ndim
    flipped = []
    for axis, start, stop, step in zip(axes, starts, stops, steps or [1] * len(axes), strict=True):
        taken = range(x.shape[axis])[start:stop:step]
        if step < 0:
            # A tensor's strides are never negative.
            taken = taken[::-1]
            flipped.append(axis)
        index[axis] = slice(taken[0], taken[-1] + 1, min(taken.step, x.shape[axis])) if taken else slice(0, 0)
    return x[tuple(index)].flip(flipped) if flipped else x[tuple(index)]


@kernel("pad")
def pad(
    x: Tensor, before: list[int], after: list[int], value: Tensor | float = 0, *, mode: PadMode = "constant"
) -> Tensor:
    grown = [(max(low, 0), max(high, 0)) for low, high in zip(before, after, strict=True)]
    if mode != "constant":
        for axis, (low, high) in enumerate(grown):
            x = x.index_select(axis, _sources(x.shape[axis], low, high, mode, x.device)) if low or high else x
    elif any(map(any, grown)):
        padded = x.new_empty([n + low + high for n, (low, high) in zip(x.shape, grown, strict=True)]).fill_(value)
        padded[tuple(slice(low, low + n) for n, (low, _) in zip(x.shape, grown, strict=True))] = x
        x = padded
    for axis, (low, high) in enumerate(zip(before, after, strict=True)):
        if low < 0 or high < 0:
            x = x.narrow(axis, max(-low, 0), x.shape[axis] + min(low, 0) + min(high, 0))
    return x


def pad_spatial(x: Tensor, pads: Sequence[tuple[int, int]], value: float = 0) -> Tensor:
    """Pads, or crops, the axes after batch and channels."""
    return pad(x, [0, 0, *(low for low, _ in pads)], [0, 0, *(high for _, high in pads)], value)


def _sources(length: int, low: int, high: int, mode: PadMode, device: torch.device) -> Tensor:
    """Which element each position of a padded axis repeats. torch's own modes stop at one reflection."""
    if not length:
        raise ValueError(f"an empty axis has nothing to repeat in the mode {mode!r}")
    positions = torch.arange(-low, length + high, device=device)
    if mode == "edge" or length == 1:
        return positions.clamp(0, length - 1)
    if mode == "wrap":
        return positions % length
    period = 2 * length - 2 if mode == "reflect" else 2 * length
    phase = positions % period
    return torch.minimum(phase, period - (mode == "symmetric") - phase)
