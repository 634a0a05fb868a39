"""RNN, GRU and LSTM. The usual cells become the IR's own layers; any other becomes a loop."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from importers.common.nodes import Unsupported
from importers.onnx.converters.activations import Activation, named_activation
from importers.onnx.converters.operands import choice
from importers.onnx.converters.quantization import dequantize, dynamic_quantize
from importers.onnx.graph import Node
from importers.onnx.table import converter
from span import ops
from span.ir.dtypes import INT64
from span.ir.expr import Expr, const, unpack
from span.ir.op import Op
from span.ops.recurrent import recur
from span.ops.shapes import Size, along_axis

_USUAL_ACTIVATIONS = {"RNN": ["tanh"], "GRU": ["sigmoid", "tanh"], "LSTM": ["sigmoid", "tanh", "tanh"]}
_REVERSED = {"forward": [False], "reverse": [True], "bidirectional": [False, True]}


@dataclass(frozen=True)
class Direction:
    """One direction of a layer, time first. `usual` says that the activations are the defaults, unclipped."""

    x: Expr
    weight: Expr
    recurrence: Expr
    bias: Expr
    recurrent_bias: Expr
    hidden: Size
    states: list[Expr]
    lengths: Expr | None
    peepholes: Expr | None
    activations: list[Activation]
    clip: float | None
    usual: bool
    reverse: bool

    def clipped(self, x: Expr) -> Expr:
        return x if self.clip is None else ops.clip(x, -self.clip, self.clip)

    def loop(self, step: Callable[..., Sequence[Expr]], projected: Expr) -> list[Expr]:
        return recur(step, projected, self.states, self.lengths, reverse=self.reverse)

    def fused(self, op: Op[...], weights: Sequence[Expr]) -> list[Expr]:
        return unpack(op(self.x, *weights, *self.states, self.lengths, reverse=self.reverse))

    def reordered(self, gates: Sequence[int], *stacked: Expr) -> list[Expr]:
        hidden = self.hidden
        if not isinstance(hidden, int):
            raise Unsupported("its hidden size must be known; fix it with shape=")
        rows = const(np.arange(len(gates) * hidden).reshape(len(gates), hidden)[list(gates)].reshape(-1))
        return [ops.gather(x, rows, axis=0) for x in stacked]


def rnn_direction(layer: Direction) -> list[Expr]:
    def step(projected: Expr, h: Expr) -> list[Expr]:
        return [layer.activations[0](layer.clipped(projected + ops.linear(h, layer.recurrence)))]

    return layer.loop(step, ops.linear(layer.x, layer.weight, layer.bias + layer.recurrent_bias))


def gru_direction(layer: Direction, linear_before_reset: int) -> list[Expr]:
    """ONNX stacks the gates as update, reset, new."""
    if layer.usual and linear_before_reset:
        weights = layer.reordered([1, 0, 2], layer.weight, layer.recurrence, layer.bias, layer.recurrent_bias)
        return layer.fused(ops.gru, weights)
    gate, squash = layer.activations
    for_update, for_reset, for_new = zip(
        ops.split(layer.recurrence, 3), ops.split(layer.recurrent_bias, 3), strict=True
    )

    def step(projected: Expr, h: Expr) -> list[Expr]:
        x_update, x_reset, x_new = ops.split(projected, 3, axis=1)
        update = gate(layer.clipped(x_update + ops.linear(h, *for_update)))
        reset = gate(layer.clipped(x_reset + ops.linear(h, *for_reset)))
        h_new = reset * ops.linear(h, *for_new) if linear_before_reset else ops.linear(reset * h, *for_new)
        return [(1 - update) * squash(layer.clipped(x_new + h_new)) + update * h]

    return layer.loop(step, ops.linear(layer.x, layer.weight, layer.bias))


def lstm_direction(layer: Direction, input_forget: int) -> list[Expr]:
    """ONNX stacks the gates as input, output, forget, cell."""
    bias = layer.bias + layer.recurrent_bias
    if layer.usual and layer.peepholes is None and not input_forget:
        weights = layer.reordered([0, 2, 3, 1], layer.weight, layer.recurrence, bias)
        return layer.fused(ops.lstm, weights)
    projected = ops.linear(layer.x, layer.weight, bias)
    return layer.loop(
        lambda gates, h, c: lstm_step(layer, gates + ops.linear(h, layer.recurrence), c, input_forget), projected
    )


def quantized_lstm_direction(layer: Direction, input_forget: int) -> list[Expr]:
    """The input is rounded to 8 bits once, and the state at every step."""

    def step(projected: Expr, h: Expr, c: Expr) -> list[Expr]:
        return lstm_step(layer, projected + ops.linear(_rounded(h), layer.recurrence), c, input_forget)

    def project(x: Expr) -> Expr:
        return ops.linear(_rounded(x), layer.weight, layer.bias + layer.recurrent_bias)

    return layer.loop(step, project(layer.x)) if layer.lengths is None else _ragged(layer, layer.lengths, project, step)


def _rounded(x: Expr) -> Expr:
    return dequantize(*dynamic_quantize(x))


def _ragged(
    layer: Direction, lengths: Expr, project: Callable[[Expr], Expr], step: Callable[..., list[Expr]]
) -> list[Expr]:
    """A batch shares one range when it is rounded, so it matters what else is in it at each step.

    In onnxruntime, reversed sequences all start at the first step, one that has ended gives zeros to the next step,
    and the input ends with the longest.
    """
    limits, times = along_axis(ops.cast(lengths, INT64), 1, 3), along_axis(ops.iota(ops.size(layer.x, 0)), 0, 3)
    running = ops.less(times, limits)

    def in_order(x: Expr) -> Expr:
        if not layer.reverse:
            return x
        return ops.gather_elements(
            x, ops.broadcast_to(ops.where(running, limits - 1 - times, times), ops.sizes(x)), axis=0
        )

    def masked_step(row: Expr, output: Expr, h: Expr, c: Expr) -> list[Expr]:
        active = ops.greater(ops.slice_axis(row, 1, 0, 1), 0)
        new_h, new_c = step(ops.slice_axis(row, 1, 1), output, c)
        return [ops.where(active, new_h, 0), ops.where(active, new_h, h), ops.where(active, new_c, c)]

    projected = project(ops.where(ops.less(times, ops.reduce_max(limits)), in_order(layer.x), 0))
    rows = ops.concat([ops.cast(running, projected.dtype), projected], axis=2)
    outputs, _, *states = recur(masked_step, rows, [layer.states[0], *layer.states])
    return [in_order(outputs), *states]


def lstm_step(layer: Direction, gates: Expr, c: Expr, input_forget: int) -> list[Expr]:
    gate, squash, squash_cell = layer.activations
    *inputs, candidate = ops.split(gates, 4, axis=1)
    peepholes = None if layer.peepholes is None else ops.split(layer.peepholes, 3)

    def opened(index: int, cell: Expr) -> Expr:
        return gate(layer.clipped(inputs[index] if peepholes is None else inputs[index] + peepholes[index] * cell))

    enter = opened(0, c)
    c = (1 - enter if input_forget else opened(2, c)) * c + enter * squash(layer.clipped(candidate))
    return [opened(1, c) * squash_cell(c), c]


# `output_sequence`, before opset 7, only said whether the first output may be left out.
@converter("RNN", "GRU", "LSTM", since=1, ignored=["output_sequence"])
def recurrent(
    x: Expr,
    weight: Expr,
    recurrence: Expr,
    bias: Expr | None = None,
    lengths: Expr | None = None,
    initial_h: Expr | None = None,
    initial_c: Expr | None = None,
    peepholes: Expr | None = None,
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
    linear_before_reset: int = 0,
    node: Node,
) -> list[Expr | None]:
    cells: dict[str, Callable[[Direction], list[Expr]]] = {
        "RNN": rnn_direction,
        "GRU": functools.partial(gru_direction, linear_before_reset=linear_before_reset),
        "LSTM": functools.partial(lstm_direction, input_forget=input_forget),
        "com.microsoft::DynamicQuantizeLSTM": functools.partial(quantized_lstm_direction, input_forget=input_forget),
    }
    if x.rank != 3 or weight.rank != 3 or recurrence.rank != 3:
        raise ValueError("its data and weights must have rank 3")
    kind = "LSTM" if node.op_type.endswith("LSTM") else node.op_type
    usual, reversals = _USUAL_ACTIVATIONS[kind], choice("direction", direction, _REVERSED)
    names = [name.lower() for name in activations] or usual * len(reversals)
    if len(names) < len(usual) * len(reversals):
        raise ValueError(f"it needs {len(usual)} activations for each direction, not {list(activations)}")
    alphas, betas = iter(activation_alpha), iter(activation_beta)
    functions = [named_activation(name, alphas, betas) for name in names]
    x = ops.move_axis(x, layout, 0)
    hidden = hidden_size or ops.size(recurrence, 2)
    initial = [initial_h, initial_c] if kind == "LSTM" else [initial_h]

    def one_direction(index: int) -> list[Expr]:
        own = slice(index * len(usual), (index + 1) * len(usual))
        if bias is None:
            biases = [ops.full([ops.size(weight, 1)], 0, x.dtype)] * 2
        else:
            biases = ops.split(ops.select(bias, 0, index), 2)
        layer = Direction(
            x, ops.select(weight, 0, index), ops.select(recurrence, 0, index), biases[0], biases[1],
            hidden=hidden,
            states=[
                ops.full([ops.size(x, 1), hidden], 0, x.dtype) if state is None else ops.select(state, layout, index)
                for state in initial
            ],
            lengths=lengths,
            peepholes=None if peepholes is None else ops.select(peepholes, 0, index),
            activations=functions[own],
            clip=clip,
            usual=names[own] == usual and clip is None,
            reverse=reversals[index],
        )  # fmt: skip
        outputs, *states = cells[node.op_type](layer)
        if lengths is not None and any(initial):
            # In onnxruntime, an empty sequence ends in zeros rather than in its initial state.
            states = [ops.where(ops.expand_dims(ops.equal(lengths, 0), axes=[1]), 0, state) for state in states]
        return [outputs, *states]

    outputs, *states = zip(*map(one_direction, range(len(reversals))), strict=True)
    results = [ops.move_axis(ops.stack(outputs, 1), 2 * layout, 0), *(ops.stack(state, layout) for state in states)]
    return [result if node.wants(index) else None for index, result in enumerate(results)]


@converter("com.microsoft::DynamicQuantizeLSTM", since=1)
def quantized_lstm(x: Expr, weight: Expr, recurrence: Expr, *rest: Any, node: Node, **attrs: Any) -> list[Expr | None]:
    """Its weights are stored transposed, with a scale for each direction or for each of its columns."""
    *others, weight_scale, weight_zero, recurrence_scale, recurrence_zero = rest

    def real(steps: Expr, scale: Expr, zero_point: Expr) -> Expr:
        directions, features, gates = ops.sizes(steps)
        scale, zero_point = (
            ops.reshape(ops.broadcast_to(ops.reshape(value, [directions, -1]), [directions, gates]), [-1])
            for value in (scale, zero_point)
        )
        rows = ops.dequantize(ops.reshape(steps.mT, [directions * gates, features]), scale, zero_point, axis=0)
        return ops.reshape(rows, [directions, gates, features])

    weights = real(weight, weight_scale, weight_zero), real(recurrence, recurrence_scale, recurrence_zero)
    return recurrent(x, *weights, *others, node=node, **attrs)
