"""Recurrent layers and cells, and packed sequences."""

from collections.abc import Callable, Sequence

from importers.pytorch.converters.random import dropout as drop
from importers.pytorch.promotion import Scalar, as_tensor
from importers.pytorch.table import aten
from span import ops
from span.ir.dtypes import INT64
from span.ir.expr import Expr, unpack
from span.ops.recurrent import gru_cell, lstm_cell, recur
from span.ops.shapes import Size, along_axis

# One direction of one layer: (x, weights, biases, states, lengths, reverse) to the outputs and last states.
_Layer = Callable[[Expr, Sequence[Expr], Sequence[Expr], Sequence[Expr], Expr | None, bool], list[Expr]]


def _lstm(
    x: Expr,
    weights: Sequence[Expr],
    biases: Sequence[Expr],
    states: Sequence[Expr],
    lengths: Expr | None,
    reverse: bool,
) -> list[Expr]:
    w_ih, w_hh, *projection = weights
    bias = biases[0] + biases[1]
    if not projection:
        return unpack(ops.lstm(x, w_ih, w_hh, bias, states[0], states[1], lengths, reverse=reverse))

    def step(projected: Expr, h: Expr, c: Expr) -> list[Expr]:
        h, c = lstm_cell(projected + ops.linear(h, w_hh), c)
        return [ops.linear(h, projection[0]), c]

    return recur(step, ops.linear(x, w_ih, bias), states, lengths, reverse=reverse)


def _gru(
    x: Expr,
    weights: Sequence[Expr],
    biases: Sequence[Expr],
    states: Sequence[Expr],
    lengths: Expr | None,
    reverse: bool,
) -> list[Expr]:
    return unpack(ops.gru(x, weights[0], weights[1], biases[0], biases[1], states[0], lengths, reverse=reverse))


def _simple(activation: Callable[[Expr], Expr]) -> _Layer:
    def layer(
        x: Expr,
        weights: Sequence[Expr],
        biases: Sequence[Expr],
        states: Sequence[Expr],
        lengths: Expr | None,
        reverse: bool,
    ) -> list[Expr]:
        projected = ops.linear(x, weights[0], biases[0] + biases[1])
        return recur(
            lambda row, h: [activation(row + ops.linear(h, weights[1]))], projected, states, lengths, reverse=reverse
        )

    return layer


def _add_layer(name: str, layer: _Layer) -> None:
    @aten(name)
    def convert(
        x: Expr,
        hx: list[Expr] | Expr,
        params: list[Expr],
        has_biases: bool,
        num_layers: int,
        dropout: float,
        train: bool,
        bidirectional: bool,
        batch_first: bool = False,
        batch_sizes: Expr | None = None,
    ) -> list[Expr]:
        lengths = None
        if batch_sizes is not None:
            x, lengths = pad_packed(x, batch_sizes, False, 0, -1)
        x = ops.move_axis(x, 0, 1) if batch_first else x
        directions = 1 + bidirectional
        each = len(params) // (num_layers * directions)
        finals = []
        for depth in range(num_layers):
            x = drop(x, dropout, train) if depth else x
            outputs = []
            for index in range(depth * directions, (depth + 1) * directions):
                own = params[index * each : (index + 1) * each]
                biases = own[2:4] if has_biases else [ops.full([ops.size(own[0], 0)], 0, x.dtype)] * 2
                weights = [*own[:2], *own[4 if has_biases else 2 :]]
                states = [ops.select(state, 0, index) for state in (hx if isinstance(hx, list) else [hx])]
                output, *final = layer(x, weights, biases, states, lengths, index % directions == 1)
                outputs.append(output)
                finals.append(final)
            x = ops.concat(outputs, -1) if bidirectional else outputs[0]
        x = pack_padded(x, lengths, False)[0] if lengths else ops.move_axis(x, 0, 1) if batch_first else x
        return [x, *(ops.stack(states) for states in zip(*finals, strict=True))]


def _add_cell(name: str, step: Callable[..., list[Expr] | Expr]) -> None:
    @aten(f"{name}_cell")
    def convert(
        x: Expr, hx: list[Expr] | Expr, w_ih: Expr, w_hh: Expr, b_ih: Expr | None = None, b_hh: Expr | None = None
    ) -> list[Expr] | Expr:
        states = hx if isinstance(hx, list) else [hx]
        return step(ops.linear(x, w_ih, b_ih), ops.linear(states[0], w_hh, b_hh), states[-1])


_add_layer("lstm", _lstm)
_add_layer("gru", _gru)
_add_layer("rnn_tanh", _simple(ops.tanh))
_add_layer("rnn_relu", _simple(ops.relu))
_add_cell("lstm", lambda from_input, from_state, c: lstm_cell(from_input + from_state, c))
_add_cell("gru", gru_cell)
_add_cell("rnn_tanh", lambda from_input, from_state, _: ops.tanh(from_input + from_state))
_add_cell("rnn_relu", lambda from_input, from_state, _: ops.relu(from_input + from_state))


@aten("_pack_padded_sequence")
def pack_padded(x: Expr, lengths: Expr, batch_first: bool) -> list[Expr]:
    """The steps that lie within their sequence, time first, and how many sequences each time has."""
    lengths = ops.cast(lengths, INT64)
    present = ops.less(along_axis(ops.iota(ops.reduce_max(lengths)), 0, 2), lengths)
    steps = ops.gather_nd(ops.move_axis(x, 0, 1) if batch_first else x, ops.nonzero(present))
    return [steps, ops.reduce_sum(ops.cast(present, INT64), axes=[1])]


@aten("_pad_packed_sequence")
def pad_packed(
    data: Expr, batch_sizes: Expr, batch_first: bool, padding_value: Scalar, total_length: Size
) -> list[Expr]:
    batch = ops.select(batch_sizes, 0, 0)
    present = ops.less(ops.iota(batch), along_axis(batch_sizes, 0, 2))
    time = ops.maximum(ops.size(batch_sizes, 0), as_tensor(total_length, INT64))
    blank = ops.broadcast_to(as_tensor(padding_value, data.dtype), [time, batch, *ops.sizes(data)[1:]])
    padded = ops.scatter_nd(blank, ops.nonzero(present), data)
    return [ops.move_axis(padded, 0, 1) if batch_first else padded, ops.reduce_sum(ops.cast(present, INT64), axes=[0])]
