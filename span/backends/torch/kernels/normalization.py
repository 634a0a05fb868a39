"""Softmax and the normalisation layers, as fused kernels where their axes and shapes allow.

`log_softmax` expands instead: torch's kernel rounds a log-probability near 0 to 0.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from span.backends.torch.table import kernel
from span.ir.dims import provably_equal
from span.ir.expr import Call


@kernel("softmax")
def _softmax(x: Tensor, *, axis: int) -> Tensor:
    return x.softmax(axis)


@kernel("batch_norm", when=lambda call: call.rank > 1)
def _batch_norm(
    x: Tensor, scale: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, *, axis: int, epsilon: float
) -> Tensor:
    if axis != 1:
        return _batch_norm(x.movedim(axis, 1), scale, bias, mean, variance, axis=1, epsilon=epsilon).movedim(1, axis)
    # cuDNN reads the per-channel operands as dense vectors.
    per_channel = (vector.contiguous() for vector in (scale, bias, mean, variance))
    return torch.batch_norm(x, *per_channel, False, 0.0, epsilon, torch.backends.cudnn.enabled)


def _over_trailing_axes(call: Call) -> bool:
    """Whether the axes are the last ones, and the scale and bias have just their shape."""
    axes = sorted(call.attrs["axes"])
    shape = call.shape[call.rank - len(axes) :]
    fit = all(arg.rank == len(axes) and all(map(provably_equal, arg.shape, shape)) for arg in call.args[1:])
    return bool(axes) and axes == list(range(call.rank - len(axes), call.rank)) and fit


@kernel("layer_norm", when=_over_trailing_axes)
def _layer_norm(
    x: Tensor, scale: Tensor | None = None, bias: Tensor | None = None, *, axes: Sequence[int], epsilon: float
) -> Tensor:
    return torch.layer_norm(x, x.shape[-len(axes) :], scale, bias, epsilon)


@kernel("rms_norm", when=_over_trailing_axes)
def _rms_norm(x: Tensor, scale: Tensor | None = None, *, axes: Sequence[int], epsilon: float) -> Tensor:
    return torch.rms_norm(x, x.shape[-len(axes) :], scale, epsilon)


@kernel("group_norm")
def _group_norm(x: Tensor, scale: Tensor, bias: Tensor, *, groups: int, epsilon: float) -> Tensor:
    # The CPU kernel for channels last takes the variance as a difference of two large sums.
    return torch.group_norm(x.contiguous(), groups, scale, bias, epsilon) if x.numel() else x
