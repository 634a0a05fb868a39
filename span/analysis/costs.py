"""How much arithmetic an expression does, and how much memory it touches.

A multiply-add is two FLOPs, any elementwise op is one for each element, and moving elements is
none. Integer arithmetic counts like any other. A branch, a loop or a region costs nothing itself:
the expressions in its functions do.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from span.errors import SpanError
from span.ir.dims import Dim, substitute
from span.ir.expr import Call, Expr, Var, next_serial
from span.ir.known import concrete
from span.ir.types import TensorType, TupleType, Type
from span.ir.values import Value
from span.ir.visit import walk

_Shapes: TypeAlias = Sequence[tuple[int, ...]]
# Takes a call, the shapes of its operands, and the number of elements in its first result.
_Formula: TypeAlias = Callable[[Call, _Shapes, int], int]


class Cost(NamedTuple):
    """`bytes` counts each operand as read once and each result as written once."""

    flops: int = 0
    bytes: int = 0


def estimated_cost(expr: Expr, sizes: Mapping[str, Dim] | None = None) -> Cost:
    """The cost that the types imply. A size that `sizes` does not settle counts as 1."""
    if not isinstance(expr, Call):
        return Cost()
    return _cost(expr, [_sized(arg.type, sizes or {}) for arg in expr.args], _sized(expr.type, sizes or {}))


def observed_cost(expr: Expr, operands: Sequence[Value], value: Value) -> Cost:
    """The cost of one evaluation, from the values that a target's observer is told of."""
    if not isinstance(expr, Call):
        return Cost()
    return _cost(expr, list(map(_type_of, operands)), _type_of(value))


def _sized(type_: Type, sizes: Mapping[str, Dim]) -> Type:
    if isinstance(type_, TupleType):
        return TupleType(tuple(_sized(field, sizes) for field in type_.fields))
    if not isinstance(type_, TensorType) or type_.static_shape is not None:
        return type_
    dims = (substitute(dim, sizes) for dim in type_.shape)
    return TensorType([max(dim, 0) if isinstance(dim, int) else 1 for dim in dims], type_.dtype)


def _type_of(value: Value) -> Type:
    if isinstance(value, tuple):
        return TupleType(tuple(map(_type_of, value)))
    return TensorType(value.shape, value.dtype) if hasattr(value, "shape") else TupleType(())


def _shape(type_: Type) -> tuple[int, ...]:
    if isinstance(type_, TupleType) and type_.fields:
        return _shape(type_.fields[0])
    return type_.static_shape or () if isinstance(type_, TensorType) else (0,)


def _bytes(type_: Type) -> int:
    if isinstance(type_, TupleType):
        return sum(map(_bytes, type_.fields))
    return math.prod(_shape(type_)) * type_.dtype.itemsize if isinstance(type_, TensorType) else 0


def _cost(call: Call, operands: Sequence[Type], result: Type) -> Cost:
    read, written = list(map(_bytes, operands)), _bytes(result)
    if call.op.shape_value:
        return Cost(0, written)
    if call.op.moves == "first":
        # A lookup in a large table reads only the rows that it returns.
        read[0] = min(read[0], written)
    return Cost(_flops(call, operands, math.prod(_shape(result))), sum(read) + written)


def _flops(call: Call, operands: Sequence[Type], elements: int) -> int:
    op = call.op
    if formula := _FORMULAS.get(op.name):
        return formula(call, list(map(_shape, operands)), elements)
    if op.elementwise:
        return elements
    if op.moves or not op.widens or not op.pure:
        return 0
    parts = _decomposed(call, operands)
    return sum(estimated_cost(part).flops for part in parts) if parts else elements


def _decomposed(call: Call, operands: Sequence[Type]) -> list[Expr]:
    """The expressions that a composite stands for at these shapes; none for a primitive."""
    args = [
        arg if concrete(arg) is not None else Var("", type_) for arg, type_ in zip(call.args, operands, strict=True)
    ]
    since = next_serial()
    try:
        expanded = call.op.decomposition(*args, **call.attrs) if call.op.decomposition else None
    except SpanError:
        # The sizes that stand in for unknown ones need not fit each other.
        return []
    return [] if expanded is None else walk([expanded], lambda expr: expr.serial > since)


def _per_element(flops: int) -> _Formula:
    return lambda call, shapes, elements: flops * math.prod(shapes[0])


def _bias(shapes: _Shapes, elements: int) -> int:
    return elements if len(shapes) > 2 else 0


def _weighted_sum(call: Call, shapes: _Shapes, elements: int) -> int:
    return 2 * elements * math.prod(shapes[1][1:]) + _bias(shapes, elements)


def _conv_transpose(call: Call, shapes: _Shapes, elements: int) -> int:
    return 2 * math.prod(shapes[0]) * math.prod(shapes[1][1:]) + _bias(shapes, elements)


def _attention(call: Call, shapes: _Shapes, elements: int) -> int:
    (*_, keys, features), value_features = shapes[1], shapes[2][-1]
    scores = elements // max(value_features, 1) * keys
    return scores * (2 * features + _SOFTMAX + 2 * value_features)


def _recurrent(call: Call, shapes: _Shapes, elements: int) -> int:
    (time, batch, features), (gates, hidden) = shapes[0], shapes[2]
    # Each gate is two products, a bias, an activation and its part in the new state.
    return time * batch * gates * (2 * (features + hidden) + 3)


def _pool(call: Call, shapes: _Shapes, elements: int) -> int:
    window: tuple[int, ...] = call.attrs["window"]
    return elements * math.prod(window)


def _n_log_n(factor: int) -> _Formula:
    def formula(call: Call, shapes: _Shapes, elements: int) -> int:
        length = shapes[0][call.attrs.get("axis", 0)]
        return round(factor * math.prod(shapes[0]) * math.log2(max(length, 1)))

    return formula


_SOFTMAX = 5
_REDUCTIONS = ("sum", "prod", "max", "min", "mean", "any", "all")
_FORMULAS: dict[str, _Formula] = {
    "matmul": lambda call, shapes, elements: 2 * elements * shapes[0][-1],
    "linear": _weighted_sum,
    "conv": _weighted_sum,
    "conv_transpose": _conv_transpose,
    "attention": _attention,
    "fft": _n_log_n(5),
    **dict.fromkeys(["lstm", "gru"], _recurrent),
    **dict.fromkeys(["max_pool", "argmax_pool", "avg_pool"], _pool),
    **dict.fromkeys(["top_k", "unique"], _n_log_n(1)),
    **dict.fromkeys(["cast", "bitcast", "iota", "scatter_elements", "scatter_nd"], _per_element(0)),
    **dict.fromkeys(["argmax", "argmin", *(f"reduce_{name}" for name in _REDUCTIONS)], _per_element(1)),
    **dict.fromkeys(["softmax", "log_softmax"], _per_element(_SOFTMAX)),
    "batch_norm": _per_element(2),
    **dict.fromkeys(["rms_norm", "variance"], _per_element(4)),
    **dict.fromkeys(["layer_norm", "group_norm"], _per_element(7)),
}
