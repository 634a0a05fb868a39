"""LSTM and GRU, whose gates torch stacks in the same order. With `lengths` they expand into loops."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from span.backends.torch.table import kernel


@kernel("lstm", when=lambda call: len(call.args) == 6)
def _lstm(x: Tensor, weight: Tensor, recurrence: Tensor, bias: Tensor, h: Tensor, c: Tensor, *, reverse: bool) -> Any:
    return _layer(torch.lstm, x, [weight, recurrence, bias, torch.zeros_like(bias)], [h, c], reverse)


@kernel("gru", when=lambda call: len(call.args) == 6)
def _gru(
    x: Tensor, weight: Tensor, recurrence: Tensor, bias: Tensor, recurrent_bias: Tensor, h: Tensor, *, reverse: bool
) -> Any:
    return _layer(torch.gru, x, [weight, recurrence, bias, recurrent_bias], [h], reverse)


def _layer(run: Any, x: Tensor, weights: Sequence[Tensor], states: Sequence[Tensor], reverse: bool) -> Any:
    # torch checks shapes only in its Python modules, and the fused kernels trust them.
    if x.shape[2] != weights[0].shape[1] or any(state.shape != (x.shape[1], weights[1].shape[1]) for state in states):
        raise ValueError("the data, the weights and the states disagree in size")
    if not len(x) or not states[0].numel():
        return x.new_empty(len(x), *states[0].shape), *states
    initial = [state[None].contiguous() for state in states]
    outputs, *final = run(
        x.flip(0) if reverse else x,
        initial if len(initial) > 1 else initial[0],
        _in_one_buffer(weights) if x.is_cuda else [weight.contiguous() for weight in weights],
        has_biases=True,
        num_layers=1,
        dropout=0.0,
        train=False,
        bidirectional=False,
        batch_first=False,
    )
    return outputs.flip(0) if reverse else outputs, *(state[0] for state in final)


def _in_one_buffer(weights: Sequence[Tensor]) -> list[Tensor]:
    """cuDNN takes a layer's weights one after the other. torch would copy them so too, with a warning."""
    parts = torch.cat([weight.reshape(-1) for weight in weights]).split([weight.numel() for weight in weights])
    return [part.view(weight.shape) for part, weight in zip(parts, weights, strict=True)]
