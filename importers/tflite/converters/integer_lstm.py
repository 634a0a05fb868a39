"""The arithmetic of the integer LSTM, whose kernel combines its scales in float32."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from importers.common.nodes import Unsupported
from importers.tflite.converters.lstm_operands import CELL, FORGET, GATES, INPUT, OUTPUT, LstmOperands
from importers.tflite.model import Tensor
from importers.tflite.nodes import Node, encoding_of
from span import ops
from span.ir.dtypes import INT32, INT64, DTypeLike
from span.ir.expr import Expr
from span.ops import quantized as q
from span.ops.quantized.activations import Function
from span.ops.quantized.encoding import steps
from span.ops.quantized.fixed_point import Rounding, multiply_split, rescale, shift_ties_away
from span.ops.quantized.fixed_point_functions import inverse_sqrt

_GATE_INPUT_SCALE = np.float32(2**-12)
_GATE_SCALE = 2.0**-15


def _scale(tensor: Tensor) -> np.float32:
    return np.float32(encoding_of(tensor)[0])


def _rescaled(
    x: Expr, factor: Any, dtype: DTypeLike = INT32, zero_point: int = 0, rounding: Rounding = "twice"
) -> Expr:
    return q.requantize(x, input=(factor, 0), output=(1, zero_point), dtype=dtype, rounding=rounding)


def _accumulated(x: Expr, zero_point: int, weight: Expr, bias: Expr | None) -> Expr:
    return ops.linear(steps(x, zero_point, INT32), ops.cast(weight, INT32), bias)


def _saturated(x: Expr) -> Expr:
    return ops.clip(x, -32768, 32767)


def _activated(x: Expr, function: Function, scale: Any) -> Expr:
    result = q.quantized_activation(ops.cast(x, np.int16), function=function, input=(scale, 0), output=(_GATE_SCALE, 0))
    return ops.cast(result, INT32)


def _layer_norm(x: Expr, weight: Expr, bias: Expr, scale: np.float32) -> Expr:
    """The mean and the normalised values have 10 fractional bits."""
    x, count = ops.cast(x, INT64), x.shape[-1]
    assert isinstance(count, int)
    mean = ops.reduce_sum(x, axes=[-1], keepdims=True) * 1024 / count
    variance = (ops.reduce_sum(x * x, axes=[-1], keepdims=True) * (2**20 // count) - mean * mean) / 2**20
    variance = ops.where(ops.less(variance, 1), max(1, int(10000 * scale)), variance)
    normal = multiply_split(x * 1024 - mean, *inverse_sqrt(variance))
    affine = shift_ties_away(normal * ops.cast(weight, INT64) + ops.cast(bias, INT64), 10)
    return _saturated(rescale(affine, float(scale) * 2**12))


def cell(
    node: Node, operands: Sequence[Any], at: LstmOperands, cell_clip: float, proj_clip: float
) -> Callable[..., Sequence[Expr]]:
    """The step, for int8 data and an int16 cell. It takes the input itself, as Micro's does, to save memory."""
    if operands[0].dtype != np.int8 or len(node.operator.intermediates) != 5:
        raise Unsupported("of the integer LSTMs, only that with int8 data and 16-bit gates is supported")
    given = dict(enumerate(operands))
    gates = [gate for gate in GATES if given[at.weights[gate]] is not None]
    normalized = given.get(at.norms[FORGET]) is not None
    if given[at.peepholes[OUTPUT]] is not None and operands[at.states[0]].shape != operands[at.states[1]].shape:
        raise Unsupported("the integer kernel misreads its peepholes when a projection changes the width")
    data, state, hidden = node.input(0), node.input(at.states[0]), node.operator.intermediates[4]
    cell_scale = np.float32(2.0 ** round(math.log2(_scale(node.input(at.states[1])))))

    def factor(gate: int, weight: int, scale: np.float32) -> np.float32:
        target = _scale(node.operator.intermediates[gate]) if normalized else _GATE_INPUT_SCALE
        return _scale(node.input(weight)) * scale / target

    def product(x: Expr, tensor: Tensor, gate: int, weight: int, bias: Expr | None = None) -> Expr:
        return _rescaled(
            _accumulated(x, encoding_of(tensor)[1], given[weight], bias), factor(gate, weight, _scale(tensor))
        )

    def step(x: Expr, h: Expr, c: Expr) -> list[Expr]:
        def gate(name: int, memory: Expr) -> Expr:
            from_input = product(x, data, name, at.weights[name], None if normalized else given[at.biases[name]])
            total: Expr = _saturated(_saturated(from_input) + product(h, state, name, at.recurrences[name]))
            if name in at.peepholes and (peephole := given[at.peepholes[name]]) is not None:
                seen = _rescaled(memory * ops.cast(peephole, INT32), factor(name, at.peepholes[name], cell_scale))
                total = _saturated(total + seen)
            if normalized:
                norm = at.norms[name]
                total = _layer_norm(total, given[norm], given[at.biases[name]], _scale(node.input(norm)))
            return _activated(total, "gate_tanh" if name == CELL else "gate_sigmoid", _GATE_INPUT_SCALE)

        c = ops.cast(c, INT32)
        forget = gate(FORGET, c)
        entering = (gate(INPUT, c) if INPUT in gates else 32767 - forget) * gate(CELL, c)
        kept = _rescaled(forget * c, _GATE_SCALE, rounding="away")
        c = _saturated(kept + _rescaled(entering, _GATE_SCALE**2 / cell_scale, rounding="away"))
        if limit := int(np.clip(np.float32(cell_clip) / cell_scale, 0, 32767)):
            c = ops.clip(c, -limit, limit)
        leaving = gate(OUTPUT, c) * _activated(c, "gate_tanh", cell_scale)
        # Ahead of a projection the kernel negates the zero point, which moves where values saturate.
        zero_point = encoding_of(hidden)[1] * (1 if given[at.projection] is None else -1)
        h = _rescaled(leaving, _GATE_SCALE**2 / float(_scale(hidden)), np.int8, zero_point)
        if given[at.projection] is not None:
            projected = _accumulated(h, zero_point, given[at.projection], given[at.projection_bias])
            scale = _scale(node.input(at.projection)) * _scale(hidden) / _scale(state)
            h = _rescaled(projected, scale, np.int8, encoding_of(state)[1])
            if limit := int(np.clip(np.float32(proj_clip) / _scale(node.output), 0, 127)):
                h = ops.clip(h, -limit, limit)
        return [h, ops.cast(c, np.int16)]

    return step
