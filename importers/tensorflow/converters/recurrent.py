"""The fused recurrent cells. Other cells reach a graph as plain arithmetic inside a loop."""

from typing import Any

from importers.tensorflow.converters.table import converter
from importers.tensorflow.nodes import Node
from span import ops
from span.ir.expr import Expr
from span.ops.recurrent import recur

_LSTM_RESULTS = 7


@converter("LSTMBlockCell")
def lstm_cell(
    x: Expr,
    c: Expr,
    h: Expr,
    weight: Expr,
    enter_peephole: Expr,
    forget_peephole: Expr,
    leave_peephole: Expr,
    bias: Expr,
    *,
    cell_clip: float,
    use_peephole: bool,
    node: Node,
    forget_bias: float = 0.0,
) -> list[Expr]:
    """Gives the input gate, c, the forget and the output gate, the candidate, tanh(c) and h."""
    enter, candidate, forget, leave = ops.split(ops.concat([x, h], 1) @ weight + bias, 4, axis=1)
    if node.op_type == "BlockLSTMV2":
        candidate, forget = forget, candidate
    if use_peephole:
        enter, forget = enter + c * enter_peephole, forget + c * forget_peephole
    enter, candidate = ops.sigmoid(enter), ops.tanh(candidate)
    forget = ops.sigmoid(forget + forget_bias if forget_bias else forget)
    c = candidate * enter + c * forget
    c = ops.clip(c, -cell_clip, cell_clip) if cell_clip > 0 else c
    leave, squashed = ops.sigmoid(leave + c * leave_peephole if use_peephole else leave), ops.tanh(c)
    return [enter, c, forget, leave, candidate, squashed, squashed * leave]


@converter("BlockLSTM", "BlockLSTMV2")
def block_lstm(steps: Expr, x: Expr, c: Expr, h: Expr, *weights: Expr, node: Node, **options: Any) -> list[Expr]:
    """The cell's results at every time. They are zeros from `steps` on."""

    def step(features: Expr, _: Expr, c: Expr, h: Expr) -> list[Expr]:
        results = lstm_cell(features, c, h, *weights, node=node, **options)
        return [ops.concat(results, 1), results[1], results[-1]]

    states = [ops.tile(h, [1, _LSTM_RESULTS]), c, h]
    return ops.split(recur(step, x, states, ops.broadcast_to(steps, [ops.size(x, 1)]))[0], _LSTM_RESULTS, axis=2)


@converter("GRUBlockCell")
def gru_cell(x: Expr, h: Expr, gate_weight: Expr, new_weight: Expr, gate_bias: Expr, new_bias: Expr) -> list[Expr]:
    reset, update = ops.split(ops.sigmoid(ops.concat([x, h], 1) @ gate_weight + gate_bias), 2, axis=1)
    new = ops.tanh(ops.concat([x, h * reset], 1) @ new_weight + new_bias)
    return [reset, update, new, new + update * (h - new)]
