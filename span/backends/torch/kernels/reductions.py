"""Ops that run along axes: reductions, running totals, sorting and the Fourier transform."""

from collections.abc import Sequence

import torch
from torch import Tensor

from span.backends.torch.table import kernel, on_floats
from span.ir.expr import Call
from span.ops.reductions import value_range

_REDUCTIONS = ("reduce_sum", "reduce_prod", "reduce_max", "reduce_min", "reduce_mean", "reduce_any", "reduce_all")


# To torch, no axes means all of them.
@kernel(*_REDUCTIONS, when=lambda call: not call.attrs["axes"])
def _over_no_axes(x: Tensor, *, axes: Sequence[int], keepdims: bool) -> Tensor:
    return x


@kernel("reduce_sum")
def _sum(x: Tensor, *, axes: Sequence[int], keepdims: bool) -> Tensor:
    return x.sum(axes, keepdims)


@kernel("reduce_mean", when=on_floats)
def _mean(x: Tensor, *, axes: Sequence[int], keepdims: bool) -> Tensor:
    return x.mean(axes, keepdims)


@kernel("reduce_any")
def _any(x: Tensor, *, axes: Sequence[int], keepdims: bool) -> Tensor:
    return x.any(axes, keepdims)


@kernel("reduce_all")
def _all(x: Tensor, *, axes: Sequence[int], keepdims: bool) -> Tensor:
    return x.all(axes, keepdims)


@kernel("reduce_prod")
def _prod(x: Tensor, *, axes: Sequence[int], keepdims: bool) -> Tensor:
    x = widened(x)
    for axis in reversed(axes):
        x = x.prod(axis, keepdims)
    return x


@kernel("reduce_max", "reduce_min")
def _extreme(x: Tensor, *, axes: Sequence[int], keepdims: bool, call: Call) -> Tensor:
    largest = call.op.name == "reduce_max"
    if not x.numel():
        return x.new_full(x.sum(axes, keepdims).shape, value_range(call.dtype)[not largest])
    return x.amax(axes, keepdims) if largest else x.amin(axes, keepdims)


@kernel("argmax")
def _argmax(x: Tensor, *, axis: int, keepdims: bool) -> Tensor:
    return _ordered(x).argmax(axis, keepdims)


@kernel("argmin")
def _argmin(x: Tensor, *, axis: int, keepdims: bool) -> Tensor:
    return _ordered(x).argmin(axis, keepdims)


@kernel("cumsum")
def _cumsum(x: Tensor, *, axis: int) -> Tensor:
    return widened(x).cumsum(axis)


@kernel("cumprod")
def _cumprod(x: Tensor, *, axis: int) -> Tensor:
    return widened(x).cumprod(axis)


@kernel("top_k")
def _top_k(x: Tensor, k: int, *, axis: int, largest: bool) -> tuple[Tensor, Tensor]:
    if not 0 <= k <= x.shape[axis]:
        raise ValueError(f"k is {k}, but the axis has {x.shape[axis]} elements")
    # torch.topk leaves the order of equal values open.
    order = _ordered(x).argsort(dim=axis, descending=largest, stable=True).narrow(axis, 0, k)
    return x.gather(axis, order), order


@kernel("fft")
def _fft(x: Tensor, *, axis: int, inverse: bool) -> Tensor:
    if x.shape[axis] and not x.numel():
        return x
    return (torch.fft.ifft if inverse else torch.fft.fft)(x, dim=axis)


def widened(x: Tensor) -> Tensor:
    """A 16-bit float as float32, for a kernel that would otherwise round at every step."""
    return x.float() if x.dtype in (torch.float16, torch.bfloat16) else x


def _ordered(x: Tensor) -> Tensor:
    return x.to(torch.uint8) if x.dtype == torch.bool else x
