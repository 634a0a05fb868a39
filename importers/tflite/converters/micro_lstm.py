"""TFLite Micro's integer LSTM, which is put together from its fully connected, product and activation kernels."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from importers.tflite.converters.lstm_operands import CELL, FORGET, GATES, INPUT, OUTPUT, LstmOperands
from importers.tflite.nodes import Node, encoding_of
from span import ops
from span.ir.dtypes import INT32
from span.ir.expr import Expr, const
from span.ops import quantized as q
from span.ops.quantized.activations import Function
from span.ops.quantized.encoding import Encoding, stored
from span.ops.quantized.fixed_point import Rounding

_GATE_INPUT = 2.0**-12, 0
_GATE = 2.0**-15, 0


def has_kernel(node: Node, operands: Sequence[Any], at: LstmOperands, activation: str) -> bool:
    """It has none of the variants: coupled gates, peepholes, a projection or layer normalisation."""
    given = {position for position, operand in enumerate(operands) if operand is not None}
    plain = {0, *at.weights.values(), *at.recurrences.values(), *at.biases.values(), *at.states}
    return node.op_type == "UNIDIRECTIONAL_SEQUENCE_LSTM" and given == plain and activation == "TANH"


def _sum(a: Expr, b: Expr, limit: int | None = None) -> Expr:
    return stored(ops.cast(a, INT32) + ops.cast(b, INT32), 0, np.int16, None if limit is None else (-limit, limit))


def _activated(x: Expr, function: Function, encoding: Encoding) -> Expr:
    return q.quantized_activation(x, function=function, input=encoding, output=_GATE, kernels="micro")


def cell(node: Node, operands: Sequence[Any], at: LstmOperands, cell_clip: float) -> Callable[..., Sequence[Expr]]:
    """The step. It takes the input itself, so that no gate is ever held for the whole sequence."""
    data, hidden, memory = (encoding_of(node.input(position)) for position in (0, *at.states))
    limit = int(min(cell_clip / memory[0], 32767)) if cell_clip > 0 else None
    rounding: Rounding = "twice" if operands[0].dtype == np.int8 else "short"

    def product(x: Expr, encoding: Encoding, weight: int, bias: Expr | None = None) -> Expr:
        scale = const(encoding_of(node.input(weight))[0])
        return q.quantized_linear(
            x, operands[weight], scale, bias, input=encoding, output=_GATE_INPUT, rounding=rounding, dtype=np.int16
        )

    def step(x: Expr, h: Expr, c: Expr) -> list[Expr]:
        def gate(name: int) -> Expr:
            from_input = product(x, data, at.weights[name], operands[at.biases[name]])
            total = _sum(from_input, product(h, hidden, at.recurrences[name]))
            return _activated(total, "tanh" if name == CELL else "sigmoid", _GATE_INPUT)

        gates = {name: gate(name) for name in GATES}
        kept = q.quantized_multiply(gates[FORGET], c, left=_GATE, right=memory, output=memory)
        entering = q.quantized_multiply(gates[INPUT], gates[CELL], left=_GATE, right=_GATE, output=memory)
        c = _sum(kept, entering, limit)
        squashed = _activated(c, "tanh", (2.0 ** round(math.log2(memory[0])), 0))
        leaving = ops.cast(gates[OUTPUT], INT32) * ops.cast(squashed, INT32)
        return [q.requantize(leaving, input=(_GATE[0] ** 2, 0), output=hidden, dtype=h.dtype), c]

    return step
