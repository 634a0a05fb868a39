"""LSTM and GRU."""

from collections.abc import Sequence
from typing import Any

from span import ops
from span.backends.onnx_export.emitters.table import emitter
from span.backends.onnx_export.operators import Site
from span.ir.dtypes import INT32
from span.ir.expr import Expr, Tuple, unpack
from span.ir.types import TensorType, TupleType

# Where each of ONNX's gates stands in ours.
_GATE_ORDERS = {"LSTM": (0, 3, 1, 2), "GRU": (1, 0, 2)}


def _layer(
    op_type: str,
    site: Site,
    x: Expr,
    weights: Sequence[Expr],
    states: Sequence[Expr],
    lengths: Expr | None,
    reverse: bool,
    **attrs: Any,
) -> Expr | None:
    """`weights` are those of the input and of the state, then the two biases."""
    assert isinstance(site.type, TupleType)
    hidden, order = weights[1].shape[1], _GATE_ORDERS[op_type]
    if not isinstance(hidden, int):
        return None

    def reordered(stacked: Expr) -> Expr:
        gates = ops.split(stacked, len(order))
        return ops.expand_dims(ops.concat([gates[index] for index in order]), axes=[0])

    weight, recurrence, *biases = map(reordered, weights)
    initial = [ops.expand_dims(state, axes=[0]) for state in states]
    steps = TensorType((x.shape[0], 1, *states[0].shape), x.dtype)
    layer = site.node(
        op_type,
        *(x, weight, recurrence, ops.concat(biases, 1), lengths and ops.cast(lengths, INT32), *initial),
        type=TupleType((steps, *(state.type for state in initial))),
        hidden_size=hidden,
        direction="reverse" if reverse else None,
        **attrs,
    )
    outputs, *last = unpack(layer)
    last = [ops.squeeze(state, axes=[0]) for state in last]
    if lengths is not None:
        # For a sequence of no elements, onnxruntime gives zeros rather than the initial state.
        ran = ops.expand_dims(ops.greater(lengths, 0), axes=[1])
        last = [ops.where(ran, new, old) for new, old in zip(last, states, strict=True)]
    return Tuple([ops.squeeze(outputs, axes=[1]), *last])


@emitter("lstm")
def lstm(
    site: Site,
    x: Expr,
    weight: Expr,
    recurrence: Expr,
    bias: Expr,
    h: Expr,
    c: Expr,
    lengths: Expr | None = None,
    *,
    reverse: bool,
) -> Expr | None:
    return _layer("LSTM", site, x, [weight, recurrence, bias, ops.full_like(bias, 0)], [h, c], lengths, reverse)


@emitter("gru")
def gru(site: Site, x: Expr, *operands: Expr, reverse: bool) -> Expr | None:
    weights, (h, *lengths) = operands[:4], operands[4:]
    return _layer("GRU", site, x, weights, [h], next(iter(lengths), None), reverse, linear_before_reset=1)
