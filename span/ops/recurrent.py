"""Recurrent layers, one direction and one layer each. They are loops, and are never unrolled.

`x` is (time, batch, features), and a state is (batch, hidden). Past its entry in `lengths`, a
sequence keeps its state and outputs zeros. `reverse` runs from each sequence's last element.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from span.ir.dtypes import INT64, Array
from span.ir.expr import Expr, Tuple, const
from span.ir.op import op
from span.ir.types import TensorType, TupleType
from span.ops import elementwise as el
from span.ops.activations import sigmoid
from span.ops.checks import FLOATS, INTEGERS, check_shape, common_dtype, same_dim
from span.ops.control import while_loop
from span.ops.indexing import scatter_nd, select
from span.ops.matrices import linear, multiply_matrices
from span.ops.shapes import expand_dims, full, index_scalar, reshape, size, sizes
from span.ops.slicing import split


def recur(
    step: Callable[..., Sequence[Expr]],
    x: Expr,
    states: Sequence[Expr],
    lengths: Expr | None = None,
    *,
    reverse: bool = False,
) -> list[Expr]:
    """Loops `states = step(x[t], *states)`, for cells that `lstm` and `gru` do not cover.

    Returns the first state at every time, then the last value of each state.
    """
    count = index_scalar(size(x, 0))
    limits = None if lengths is None else expand_dims(el.cast(lengths, INT64), axes=[1])

    def body(done: Expr, outputs: Expr, *current: Expr) -> list[Expr]:
        time = count - 1 - done if reverse else done
        updated = list(step(select(x, 0, time), *current))
        output = updated[0]
        if limits is not None:
            active = el.less(time, limits)
            output = el.where(active, output, 0)
            updated = [el.where(active, new, old) for new, old in zip(updated, current, strict=True)]
        return [done + 1, scatter_nd(outputs, reshape(time, [1]), output), *updated]

    blank = full([size(x, 0), *sizes(states[0])], 0, states[0].dtype)
    return while_loop(lambda done, *_: el.less(done, count), body, [const(0), blank, *states])[1:]


def _run_steps(
    step: Callable[..., Sequence[Array]], x: Array, states: Sequence[Array], lengths: Array | None, reverse: bool
) -> tuple[Array, ...]:
    if any(len(state) != x.shape[1] for state in states):
        raise ValueError("the data and the states differ in batch size")
    outputs = np.zeros((len(x), *states[0].shape), x.dtype)
    for time in reversed(range(len(x))) if reverse else range(len(x)):
        updated = step(x[time], *states)
        active = True if lengths is None else (time < lengths)[:, None]
        np.copyto(outputs[time], updated[0], where=active)
        states = updated if lengths is None else [np.where(active, *pair) for pair in zip(updated, states, strict=True)]
    return outputs, *states


def _run_sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def _layer_type(
    gates: int,
    x: Expr,
    weight: Expr,
    recurrence: Expr,
    biases: Sequence[Expr],
    states: Sequence[Expr],
    lengths: Expr | None,
) -> TupleType:
    if x.rank != 3 or recurrence.rank != 2:
        raise ValueError("it takes data of rank 3, and matrices of weights")
    dtype = common_dtype(x, weight, recurrence, *biases, *states, kinds=FLOATS)
    batch, hidden = x.shape[1], recurrence.shape[1]
    check_shape(weight, (gates * hidden, x.shape[2]), "the input weights")
    check_shape(recurrence, (gates * hidden, hidden), "the recurrent weights")
    for bias in biases:
        check_shape(bias, (gates * hidden,), "the bias")
    for state in states:
        check_shape(state, (batch, hidden), "a state")
        batch = same_dim(batch, state.shape[0], "the batch sizes")
    if lengths is not None:
        common_dtype(lengths, kinds=INTEGERS)
        check_shape(lengths, (batch,), "the lengths")
    return TupleType(
        (TensorType((x.shape[0], batch, hidden), dtype), *[TensorType((batch, hidden), dtype)] * len(states))
    )


@op()
def lstm(
    x: Expr,
    weight: Expr,
    recurrence: Expr,
    bias: Expr,
    h: Expr,
    c: Expr,
    lengths: Expr | None = None,
    *,
    reverse: bool = False,
) -> TupleType:
    """Gives (outputs, h, c). The gates are stacked in the order input, forget, cell, output."""
    return _layer_type(4, x, weight, recurrence, [bias], [h, c], lengths)


@lstm.def_kernel
def _run_lstm(
    x: Array,
    weight: Array,
    recurrence: Array,
    bias: Array,
    h: Array,
    c: Array,
    lengths: Array | None = None,
    *,
    reverse: bool,
) -> tuple[Array, ...]:
    def step(projected: Array, h: Array, c: Array) -> Sequence[Array]:
        enter, forget, candidate, leave = np.split(projected + h @ recurrence.T, 4, axis=1)
        c = _run_sigmoid(forget) * c + _run_sigmoid(enter) * np.tanh(candidate)
        return _run_sigmoid(leave) * np.tanh(c), c

    return _run_steps(step, multiply_matrices(x, weight.T) + bias, [h, c], lengths, reverse)


def lstm_cell(gates: Expr, c: Expr) -> list[Expr]:
    """The next (h, c) from the four gates' inputs, which are stacked on the last axis as in `lstm`."""
    enter, forget, candidate, leave = split(gates, 4, axis=-1)
    c = sigmoid(forget) * c + sigmoid(enter) * el.tanh(candidate)
    return [sigmoid(leave) * el.tanh(c), c]


@lstm.def_decomposition
def _expand_lstm(
    x: Expr, weight: Expr, recurrence: Expr, bias: Expr, h: Expr, c: Expr, lengths: Expr | None = None, *, reverse: bool
) -> Expr:
    def step(projected: Expr, h: Expr, c: Expr) -> list[Expr]:
        return lstm_cell(projected + linear(h, recurrence), c)

    return Tuple(recur(step, linear(x, weight, bias), [h, c], lengths, reverse=reverse))


@op()
def gru(
    x: Expr,
    weight: Expr,
    recurrence: Expr,
    bias: Expr,
    recurrent_bias: Expr,
    h: Expr,
    lengths: Expr | None = None,
    *,
    reverse: bool = False,
) -> TupleType:
    """Gives (outputs, h). The gates are stacked in the order reset, update, new.

    The reset gate applies after the recurrent product, as in PyTorch and cuDNN.
    """
    return _layer_type(3, x, weight, recurrence, [bias, recurrent_bias], [h], lengths)


@gru.def_kernel
def _run_gru(
    x: Array,
    weight: Array,
    recurrence: Array,
    bias: Array,
    recurrent_bias: Array,
    h: Array,
    lengths: Array | None = None,
    *,
    reverse: bool,
) -> tuple[Array, ...]:
    def step(projected: Array, h: Array) -> Sequence[Array]:
        (x_reset, x_update, x_new) = np.split(projected, 3, axis=1)
        (h_reset, h_update, h_new) = np.split(h @ recurrence.T + recurrent_bias, 3, axis=1)
        new = np.tanh(x_new + _run_sigmoid(x_reset + h_reset) * h_new)
        return [new + _run_sigmoid(x_update + h_update) * (h - new)]

    return _run_steps(step, multiply_matrices(x, weight.T) + bias, [h], lengths, reverse)


def gru_cell(from_input: Expr, from_state: Expr, h: Expr) -> Expr:
    """The next h from the two halves of the three gates' inputs, stacked on the last axis as in `gru`."""
    x_reset, x_update, x_new = split(from_input, 3, axis=-1)
    h_reset, h_update, h_new = split(from_state, 3, axis=-1)
    new = el.tanh(x_new + sigmoid(x_reset + h_reset) * h_new)
    return new + sigmoid(x_update + h_update) * (h - new)


@gru.def_decomposition
def _expand_gru(
    x: Expr,
    weight: Expr,
    recurrence: Expr,
    bias: Expr,
    recurrent_bias: Expr,
    h: Expr,
    lengths: Expr | None = None,
    *,
    reverse: bool,
) -> Expr:
    def step(projected: Expr, h: Expr) -> list[Expr]:
        return [gru_cell(projected, linear(h, recurrence, recurrent_bias), h)]

    return Tuple(recur(step, linear(x, weight, bias), [h], lengths, reverse=reverse))
