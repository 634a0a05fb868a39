"""cuDNN's recurrent layers, which TensorFlow runs only on a GPU.

All parameters lie in one vector: the matrices of every layer and direction, and then their biases. Each direction has
one matrix a gate for the input, one a gate for the state, and then the projection, if any; its biases are in the same
order. The gates are in the order of `ops.lstm` and `ops.gru`.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from importers.common.nodes import Unsupported
from importers.common.static import static_int
from importers.tensorflow.converters.table import converter
from span import ops
from span.errors import ConversionError
from span.ir.dtypes import DType
from span.ir.expr import Expr, const, unpack
from span.ops.recurrent import lstm_cell, recur

_GATES = {"rnn_relu": 1, "rnn_tanh": 1, "gru": 3, "lstm": 4}
_MOST_LAYERS = 1 << 10
_SEEDS = ("seed", "seed2")
# The lists' lengths, and what only the forward op uses.
_IDLE = (*_SEEDS, "dropout", "num_params", "num_params_weights", "num_params_biases")


@dataclass(frozen=True)
class _Layout:
    layers: int
    units: int
    features: int
    rnn_mode: str
    input_mode: str
    direction: str
    num_proj: int = 0

    def __post_init__(self) -> None:
        if self.input_mode == "skip_input" or (self.input_mode == "auto_select" and self.features == self.units):
            raise Unsupported("a first layer without input weights (skip_input) is not supported")
        if self.rnn_mode not in _GATES or not 0 < self.layers <= _MOST_LAYERS:
            raise ConversionError(f"cuDNN has no network of {self.layers} {self.rnn_mode} layers")

    @property
    def directions(self) -> int:
        return 2 if self.direction == "bidirectional" else 1

    def shapes(self, *, stacked: bool) -> tuple[list[list[int]], list[list[int]]]:
        """Those of the matrices and those of the biases, with the gates `stacked` or one by one."""
        gates, state = _GATES[self.rnn_mode], self.num_proj or self.units
        rows, copies = (gates * self.units, 1) if stacked else (self.units, gates)
        matrices = []
        for index in range(self.layers * self.directions):
            width = self.features if index < self.directions else state * self.directions
            matrices += [[rows, width]] * copies + [[rows, state]] * copies
            matrices += [[state, self.units]] if self.num_proj else []
        return matrices, [[rows]] * (2 * copies * self.layers * self.directions)

    @property
    def size(self) -> int:
        return sum(math.prod(shape) for shapes in self.shapes(stacked=True) for shape in shapes)

    def unpack(self, params: Expr, *, stacked: bool) -> tuple[list[Expr], list[Expr]]:
        if isinstance(params.shape[0], int) and params.shape[0] != self.size:
            raise ConversionError(f"its layers have {self.size} parameters, but it is given {params.shape[0]}")
        matrices, biases = self.shapes(stacked=stacked)
        parts = ops.split(params, [math.prod(shape) for shape in (*matrices, *biases)], axis=0)
        return list(map(ops.reshape, parts, matrices)), parts[len(matrices) :]


def _layout_of(layers: Expr, units: Expr, features: Expr, options: dict[str, Any]) -> _Layout:
    what = "the sizes of its layers"
    return _Layout(static_int(layers, what), static_int(units, what), static_int(features, what), **options)


@converter("CudnnRNNParamsSize", ignored=_IDLE)
def params_size(layers: Expr, units: Expr, features: Expr, *, S: DType, T: DType, **attributes: Any) -> Expr:
    return const([_layout_of(layers, units, features, attributes).size], S)


@converter("CudnnRNNParamsToCanonical", "CudnnRNNParamsToCanonicalV2", ignored=_IDLE)
def to_canonical(layers: Expr, units: Expr, features: Expr, params: Expr, **attributes: Any) -> list[Expr]:
    matrices, biases = _layout_of(layers, units, features, attributes).unpack(params, stacked=False)
    return [*matrices, *biases]


@converter("CudnnRNNCanonicalToParams", "CudnnRNNCanonicalToParamsV2", ignored=_IDLE)
def from_canonical(
    layers: Expr, units: Expr, features: Expr, matrices: list[Expr], biases: list[Expr], **attributes: Any
) -> Expr:
    """The kernel copies each tensor's bytes, whatever its shape."""
    shapes = _layout_of(layers, units, features, attributes).shapes(stacked=False)
    if (len(matrices), len(biases)) != tuple(map(len, shapes)):
        raise ConversionError(f"its layers have {len(shapes[0])} matrices and {len(shapes[1])} biases")
    parts = zip((*matrices, *biases), (*shapes[0], *shapes[1]), strict=True)
    return ops.concat([ops.reshape(part, [math.prod(shape)]) for part, shape in parts], 0)


@converter("CudnnRNN", "CudnnRNNV2", "CudnnRNNV3", ignored=_SEEDS)
def cudnn_rnn(
    x: Expr,
    h: Expr,
    c: Expr,
    params: Expr,
    lengths: Expr | None = None,
    *,
    rnn_mode: str,
    input_mode: str,
    direction: str,
    dropout: float,
    is_training: bool,
    num_proj: int = 0,
    time_major: bool = True,
) -> list[Expr]:
    """Gives the outputs, h and c. Only an LSTM has a c."""
    given = [h, c] if rnn_mode == "lstm" else [h]
    x = x if time_major else ops.transpose(x, perm=[1, 0, 2])
    states = given if time_major else list(map(_regrouped, given))
    count, units, features = states[0].shape[0], states[-1].shape[2], x.shape[2]
    if not (isinstance(count, int) and isinstance(units, int) and isinstance(features, int)):
        raise Unsupported("its numbers of layers, units and features must be known at import")
    layers = count // (2 if direction == "bidirectional" else 1)
    if is_training and dropout and layers > 1:
        raise Unsupported("it drops out values between its layers; export the model for inference")
    layout = _Layout(layers, units, features, rnn_mode, input_mode, direction, num_proj)
    outputs, *last = _run_layers(layout, x, states, params, lengths)
    if not time_major:
        outputs, last = ops.transpose(outputs, perm=[1, 0, 2]), list(map(_regrouped, last))
    return [outputs, *last] if rnn_mode == "lstm" else [outputs, *last, const(0, x.dtype)]


def _regrouped(state: Expr) -> Expr:
    """A batch-major node declares its states as (batch, layers, units), but hands cuDNN their memory untransposed."""
    first, second, units = ops.sizes(state)
    return ops.reshape(state, [second, first, units])


def _run_layers(layout: _Layout, x: Expr, states: Sequence[Expr], params: Expr, lengths: Expr | None) -> list[Expr]:
    matrices, biases = layout.unpack(params, stacked=True)
    each = 3 if layout.num_proj else 2
    runs: list[list[Expr]] = []
    for index in range(layout.layers * layout.directions):
        own = [*biases[2 * index : 2 * index + 2], *matrices[each * index : each * index + each]]
        first = [ops.select(state, 0, index) for state in states]
        runs.append(_run_direction(layout.rnn_mode, x, first, lengths, bool(index % layout.directions), *own))
        if len(runs) % layout.directions == 0:
            x = ops.concat([run[0] for run in runs[-layout.directions :]], 2)
    return [x, *(ops.stack([run[1 + which] for run in runs], 0) for which in range(len(states)))]


def _run_direction(
    mode: str,
    x: Expr,
    states: list[Expr],
    lengths: Expr | None,
    reverse: bool,
    bias: Expr,
    recurrent_bias: Expr,
    weight: Expr,
    recurrence: Expr,
    projection: Expr | None = None,
) -> list[Expr]:
    """The outputs, then the last states."""
    h, c = states[0], states[-1]
    if mode == "gru":
        return unpack(ops.gru(x, weight, recurrence, bias, recurrent_bias, h, lengths, reverse=reverse))
    if mode == "lstm" and projection is None:
        return unpack(ops.lstm(x, weight, recurrence, bias + recurrent_bias, h, c, lengths, reverse=reverse))

    def step(from_input: Expr, h: Expr, *c: Expr) -> list[Expr]:
        gates = from_input + ops.linear(h, recurrence)
        if projection is None:
            return [ops.relu(gates) if mode == "rnn_relu" else ops.tanh(gates)]
        h, cell = lstm_cell(gates, *c)
        return [ops.linear(h, projection), cell]

    return recur(step, ops.linear(x, weight, bias + recurrent_bias), states, lengths, reverse=reverse)
