"""The fused LSTM, RNN and SVDF on floats, whose weights may be quantised."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from importers.common.nodes import Unsupported
from importers.tflite.converters import integer_lstm, micro_lstm
from importers.tflite.converters.activations import fused
from importers.tflite.converters.lstm_operands import CELL, FORGET, INPUT, OUTPUT, LstmOperands
from importers.tflite.converters.quantization import hybrid_weight
from importers.tflite.converters.table import converter
from importers.tflite.nodes import Node, encoding_of
from span import ops
from span.ir.dtypes import INT32, is_float
from span.ir.expr import Expr, const
from span.ops.quantized import dynamic_fake_quantize, quantized_linear
from span.ops.quantized.encoding import steps, stored
from span.ops.quantized.fixed_point import rescale
from span.ops.recurrent import recur

_Step = Callable[..., Sequence[Expr]]


def _activated(x: Expr, activation: str) -> Expr:
    return ops.tanh(x) if activation == "TANH" else fused(x, activation)


@dataclass
class _Layer:
    """An operator's operands, read as floats."""

    node: Node
    operands: Sequence[Any]
    activation: str
    asymmetric: bool

    def has(self, position: int | None) -> bool:
        operand = self.operands[position] if position is not None and position < len(self.operands) else None
        return operand is not None and 0 not in operand.shape

    def real(self, position: int) -> Expr:
        return hybrid_weight(self.operands[position], self.node, position)

    def dense(self, weights: Sequence[int], biases: Sequence[int] = ()) -> Callable[[Expr], Expr]:
        """The product with several matrices, stacked. A hybrid kernel first rounds each row of data to int8."""
        weight, bias = _stacked([self.real(at) for at in weights]), _stacked([self.operands[at] for at in biases])
        assert weight is not None
        if weight.rank == 1:
            return lambda x: ops.tile(x, [1, len(weights)]) * weight
        if is_float(self.operands[weights[0]].dtype):
            return lambda x: ops.linear(x, weight, bias)
        return lambda x: ops.linear(dynamic_fake_quantize(x, axes=[-1], symmetric=not self.asymmetric), weight, bias)

    def run(self, step: _Step, projected: Expr, states: Sequence[int], time_major: bool | None, reverse: bool) -> Expr:
        """Steps through a sequence, or once if `time_major` is None, and keeps the last state."""
        batch = ops.size(projected, 1 if time_major else 0)
        kept = [self.operands[at] for at in states]
        initial = [state if state.rank == 2 else ops.reshape(state, [batch, -1]) for state in kept]
        if time_major is None:
            output, *_ = last = step(projected, *initial)
        else:
            output, *last = recur(step, ops.move_axis(projected, 0 if time_major else 1, 0), initial, reverse=reverse)
            output = ops.move_axis(output, 0, 0 if time_major else 1)
        for at, old, new in zip(states, kept, last, strict=True):
            self.node.graphs.update(self.node.input(at), new if old.rank == 2 else ops.reshape(new, ops.sizes(old)))
        return output


def _stacked(parts: Sequence[Expr]) -> Expr | None:
    return ops.concat(parts) if len(parts) > 1 else next(iter(parts), None)


def _clipped(x: Expr, limit: float) -> Expr:
    return ops.clip(x, -limit, limit) if limit > 0 else x


def _float_lstm(
    layer: _Layer, at: LstmOperands, x: Expr, aux: Expr | None, cell_clip: float, proj_clip: float
) -> tuple[Expr, _Step]:
    """The input's share of the gates, and the step. Without an input gate, it is 1 less the forget gate."""
    gates = [gate for gate in (INPUT, FORGET, CELL, OUTPUT) if layer.has(at.weights[gate])]
    normalized = layer.has(at.norms.get(FORGET))
    projected = layer.dense([at.weights[g] for g in gates], [] if normalized else [at.biases[g] for g in gates])(x)
    if aux is not None:
        projected = projected + layer.dense([at.aux_weights[gate] for gate in gates])(aux)
    recurrence = layer.dense([at.recurrences[gate] for gate in gates])
    peepholes = {gate: layer.real(position) for gate, position in at.peepholes.items() if layer.has(position)}
    projection_bias = [at.projection_bias] if layer.has(at.projection_bias) else []
    projection = layer.dense([at.projection], projection_bias) if layer.has(at.projection) else None

    def step(from_input: Expr, h: Expr, c: Expr) -> list[Expr]:
        sums = dict(zip(gates, ops.split(from_input + recurrence(h), len(gates), -1), strict=True))

        def gate(name: int, cell: Expr) -> Expr:
            total = sums[name] + cell * peepholes[name] if name in peepholes else sums[name]
            if normalized:
                scale, bias = layer.operands[at.norms[name]], layer.operands[at.biases[name]]
                total = ops.layer_norm(total, scale, bias, axes=[-1], epsilon=1e-8)
            return _activated(total, layer.activation) if name == CELL else ops.sigmoid(total)

        forget = gate(FORGET, c)
        c = _clipped(forget * c + (gate(INPUT, c) if INPUT in sums else 1 - forget) * gate(CELL, c), cell_clip)
        h = gate(OUTPUT, c) * _activated(c, layer.activation)
        return [h if projection is None else _clipped(projection(h), proj_clip), c]

    return projected, step


@converter("LSTM", "UNIDIRECTIONAL_SEQUENCE_LSTM", ignored=["diagonal_recurrent_tensors"])
def lstm(
    *operands: Any,
    fused_activation_function: str,
    cell_clip: float,
    proj_clip: float,
    asymmetric_quantize_inputs: bool,
    time_major: bool = True,
    kernel_type: str = "FULL",
    node: Node,
) -> Expr:
    if kernel_type != "FULL":
        raise Unsupported(f"its {kernel_type} kernel is not supported")
    layer = _Layer(node, operands, fused_activation_function, asymmetric_quantize_inputs)
    x, at = operands[0], LstmOperands.at(weights=1, states=18, norms=20)
    if is_float(x.dtype):
        projected, step = _float_lstm(layer, at, x, None, cell_clip, proj_clip)
    elif node.for_micro and micro_lstm.has_kernel(node, operands, at, fused_activation_function):
        projected, step = x, micro_lstm.cell(node, operands, at, cell_clip)
    else:
        projected, step = x, integer_lstm.cell(node, operands, at, cell_clip, proj_clip)
    return layer.run(step, projected, at.states, time_major if x.rank == 3 else None, reverse=False)


def _two_directions(
    layer: _Layer, aux_at: int, one_way: Callable[[bool, Expr, Expr | None], Expr], merge: bool
) -> list[Expr]:
    """An auxiliary input feeds both directions if it has weights, and else is the backward one's input."""
    x, aux = layer.operands[0], layer.operands[aux_at] if layer.has(aux_at) else None
    if any(map(layer.has, range(aux_at + 1, len(layer.operands)))):
        results = [one_way(False, x, aux), one_way(True, x, aux)]
    else:
        results = [one_way(False, x, None), one_way(True, aux or x, None)]
    return [ops.concat(results, -1)] if merge else results


@converter("BIDIRECTIONAL_SEQUENCE_LSTM")
def bidirectional_lstm(
    *operands: Any,
    fused_activation_function: str,
    cell_clip: float,
    proj_clip: float,
    merge_outputs: bool,
    time_major: bool,
    asymmetric_quantize_inputs: bool,
    node: Node,
) -> list[Expr]:
    layer = _Layer(node, operands, fused_activation_function, asymmetric_quantize_inputs)

    def one_way(reverse: bool, x: Expr, aux: Expr | None) -> Expr:
        at = (
            LstmOperands.at(weights=18, states=37, aux=44) if reverse else LstmOperands.at(weights=1, states=35, aux=40)
        )
        projected, step = _float_lstm(layer, at, x, aux, cell_clip, proj_clip)
        return layer.run(step, projected, at.states, time_major, reverse)

    return _two_directions(layer, 39, one_way, merge_outputs)


def _rnn(layer: _Layer, first: int, x: Expr, extra: Expr | None, time_major: bool | None, reverse: bool) -> Expr:
    """From `first` on, the operands are the weights, the recurrent weights, the bias and the state."""
    projected, recurrence = layer.dense([first], [first + 2])(x), layer.dense([first + 1])

    def step(from_input: Expr, h: Expr) -> list[Expr]:
        return [_activated(from_input + recurrence(h), layer.activation)]

    return layer.run(step, projected if extra is None else projected + extra, [first + 3], time_major, reverse)


@converter("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN")
def rnn(
    *operands: Any,
    fused_activation_function: str,
    asymmetric_quantize_inputs: bool,
    time_major: bool | None = None,
    node: Node,
) -> Expr:
    layer = _Layer(node, operands, fused_activation_function, asymmetric_quantize_inputs)
    return _rnn(layer, 1, operands[0], None, time_major, reverse=False)


@converter("BIDIRECTIONAL_SEQUENCE_RNN")
def bidirectional_rnn(
    *operands: Any,
    fused_activation_function: str,
    merge_outputs: bool,
    time_major: bool,
    asymmetric_quantize_inputs: bool,
    node: Node,
) -> list[Expr]:
    layer = _Layer(node, operands, fused_activation_function, asymmetric_quantize_inputs)

    def one_way(reverse: bool, x: Expr, aux: Expr | None) -> Expr:
        extra = aux and layer.dense([11 if reverse else 10])(aux)
        return _rnn(layer, 5 if reverse else 1, x, extra, time_major, reverse)

    return _two_directions(layer, 9, one_way, merge_outputs)


@converter("SVDF")
def svdf(
    *operands: Any, rank: int, fused_activation_function: str, asymmetric_quantize_inputs: bool, node: Node
) -> Expr:
    """Each filter remembers its latest responses, and weighs them over time. `rank` filters make an output."""
    x, features, over_time, bias, state = operands
    layer = _Layer(node, operands, fused_activation_function, asymmetric_quantize_inputs)
    batch, (filters, memory) = ops.size(x, 0), ops.sizes(over_time)

    def respond(latest: Expr, weigh: Callable[[Expr], Expr]) -> Expr:
        older = ops.slice_axis(ops.reshape(state, [batch, filters, memory]), 2, 1)
        history = ops.concat([older, ops.expand_dims(latest, axes=[2])], 2)
        node.graphs.update(node.input(4), ops.reshape(history, ops.sizes(state)))
        total = ops.reduce_sum(ops.reshape(weigh(history), [batch, filters // rank, rank * memory]), axes=[2])
        return total if bias is None else total + bias

    if is_float(x.dtype):
        return _activated(respond(layer.dense([1])(x), lambda history: history * layer.real(2)), layer.activation)
    data, (feature_scale, _), (time_scale, _), kept = (encoding_of(node.input(at)) for at in (0, 1, 2, 4))
    latest = quantized_linear(x, features, const(feature_scale), input=data, output=kept, dtype=state.dtype)
    total = respond(latest, lambda history: steps(history, kept[1], INT32) * ops.cast(over_time, INT32))
    # The kernel leaves the fused ReLU to saturation.
    scale, zero_point = encoding_of(node.output)
    return stored(rescale(total, kept[0] * time_scale / scale), zero_point, node.dtype)
