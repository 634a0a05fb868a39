"""Matrix products, convolutions and attention. Those on integers reach these kernels as float64."""

import math
from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from span.backends.torch.kernels.reductions import widened
from span.backends.torch.kernels.shapes import pad_spatial
from span.backends.torch.table import kernel, on_integers
from span.ir.expr import Call
from span.ops.windows import Pairs, Window

kernel("matmul")(torch.matmul)
kernel("determinant")(lambda x: torch.linalg.det(widened(x)))
kernel("linear", when=lambda call: not on_integers(call))(F.linear)


def _channels_first(call: Call) -> bool:
    """With channels last, the decomposition's transposes are views, which torch takes as that layout."""
    return call.rank <= 5 and not call.attrs["channels_last"]


@kernel("conv", when=_channels_first)
def _conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Sequence[int],
    padding: Pairs | str,
    dilations: Sequence[int],
    groups: int,
    channels_last: bool,
) -> Tensor:
    if not x.numel() or not weight.numel():
        outputs = Window(weight.shape[2:], strides, padding, dilations).output_sizes(x.shape[2:])
        return _biased(x.new_zeros(len(x), len(weight), *outputs), bias)
    pads = Window(weight.shape[2:], strides, padding, dilations).pads(x.shape[2:])
    both = [max(min(pair), 0) for pair in pads]
    if any(low != high or low < 0 for low, high in pads):
        x = pad_spatial(x, [(low - shared, high - shared) for (low, high), shared in zip(pads, both, strict=True)])
    return torch.convolution(x, weight, bias, strides, both, dilations, False, [0] * len(both), groups)


@kernel("conv_transpose", when=_channels_first)
def _conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Sequence[int],
    padding: Pairs,
    dilations: Sequence[int],
    groups: int,
    channels_last: bool,
) -> Tensor:
    if not x.numel() or not weight.numel():
        per_axis = zip(x.shape[2:], strides, Window(weight.shape[2:], strides, 0, dilations).extents, strict=True)
        full = x.new_zeros(len(x), weight.shape[1] * groups, *(max((n - 1) * s + e, 0) for n, s, e in per_axis))
    else:
        none = [0] * len(padding)
        full = torch.convolution(x, weight, None, strides, none, dilations, True, none, groups)
    return _biased(pad_spatial(full, [(-low, -high) for low, high in padding]), bias)


def _biased(x: Tensor, bias: Tensor | None) -> Tensor:
    return x if bias is None else x + bias.reshape(len(bias), *[1] * (x.ndim - 2))


# The fused kernel scales after it has put minus infinity in the hidden positions.
@kernel("attention", when=lambda call: call.attrs["scale"] is None or call.attrs["scale"] > 0)
def _attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None, *, scale: float | None, causal: bool
) -> Tensor:
    if causal and mask is not None:
        hidden = torch.ones(query.shape[-2], key.shape[-2], dtype=torch.bool, device=query.device).triu(1)
        mask, causal = mask & ~hidden if mask.dtype == torch.bool else torch.where(hidden, -math.inf, mask), False
    batch = np.broadcast_shapes(*(x.shape[:-2] for x in (query, key, value, mask) if x is not None))
    if mask is not None:
        # CUDA's kernels cannot broadcast a mask over the keys, but all of them can over the batch and the heads.
        mask = mask[(None,) * (4 - mask.ndim)]
        mask = mask.expand(*mask.shape[:-1], key.shape[-2])
        mask = mask if len(batch) <= 2 else _with_heads(mask, batch)
    result = F.scaled_dot_product_attention(
        *(_with_heads(x, batch) for x in (query, key, value)), mask, is_causal=causal, scale=scale
    )
    return result.reshape(*batch, *result.shape[-2:])


def _with_heads(x: Tensor, batch: Sequence[int]) -> Tensor:
    """`x` as (batch, heads, length, features), the only form that torch's fused kernels take."""
    if len(batch) == 2 and x.shape[:-2] == batch:
        return x
    return x.expand(*batch, *x.shape[-2:]).reshape(math.prod(batch[:-1]), math.prod(batch[-1:]), *x.shape[-2:])
