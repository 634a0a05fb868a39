"""What is known of small tensors' values without running the model.

A known value is an array: of the tensor's own dtype if every element is known, else an object
array of dimensions. That is how Shape, Gather, Concat, Reshape keeps `batch`.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from span.errors import SpanError
from span.ir.dims import UNKNOWN, Dim, provably_different
from span.ir.dtypes import BOOL, INT32, INT64, STRING, Array
from span.ir.types import TensorType, TupleType, Type

if TYPE_CHECKING:
    from span.ir.expr import Call, Expr

LARGEST_KNOWN = 64
# The most results that one call may have.
MOST_PARTS = 1 << 16
SYMBOLIC_DTYPES = (INT64, INT32, BOOL)


def is_small(type_: Type) -> bool:
    if isinstance(type_, TupleType):
        return all(map(is_small, type_.fields))
    if not isinstance(type_, TensorType) or type_.dtype == STRING:
        return False
    shape = type_.static_shape
    return shape is not None and math.prod(shape) <= LARGEST_KNOWN


def concrete(expr: Expr) -> Array | None:
    """The value of a small `expr`, if every element of it is known."""
    return None if expr.known is None or expr.known.dtype == object else expr.known


def known_dims(expr: Expr) -> list[Dim]:
    """The elements of an integer scalar or vector of known length, each as well as it is known."""
    if expr.known is not None:
        return list(expr.known.reshape(-1).tolist())
    shape = expr.tensor_type.static_shape
    if shape is None:
        raise ValueError(f"the length of this {expr.type} must be known, because it decides a rank")
    if math.prod(shape) > MOST_PARTS:
        raise ValueError(f"this {expr.type} is too long to be a list of sizes")
    return [UNKNOWN] * math.prod(shape)


def known_array(dims: Sequence[Dim], type_: TensorType) -> Array | None:
    """The known value of a tensor of `type_`, from its flattened elements."""
    return _settle(np.array(dims, object).reshape(type_.static_shape or ()), type_)


def may_be_equal(a: Array, b: Array | None) -> bool:
    return b is None or not any(map(provably_different, a.reshape(-1).tolist(), b.reshape(-1).tolist()))


def propagate(call: Call) -> tuple[Array | None, ...]:
    """The known value of each of a call's results; empty if nothing is known."""
    op = call.op
    if op.shape_value is not None:
        return (_settle(op.shape_value(*call.args, **call.attrs), call.type),)
    if not op.pure or not is_small(call.type):
        return ()
    types = call.type.fields if isinstance(call.type, TupleType) else (call.type,)
    values = [concrete(arg) for arg in call.args]
    try:
        if all(value is not None for value in values):
            with np.errstate(all="ignore"):
                result = op.evaluator(call)(*values) if op.kernel else None
        else:
            result = _propagate_symbols(call, types)
    except (ArithmeticError, IndexError, ValueError, SpanError):
        # Only running the call makes it an error: it may stand in a branch that is never taken.
        return ()
    if result is None:
        return ()
    return tuple(map(_settle, result if isinstance(call.type, TupleType) else (result,), types))


def _propagate_symbols(call: Call, types: tuple[Type, ...]) -> object:
    op = call.op
    if not (op.on_dims or op.moves) or not all(isinstance(t, TensorType) and t.dtype in SYMBOLIC_DTYPES for t in types):
        return None
    if not all(is_small(arg.type) and arg.dtype in SYMBOLIC_DTYPES for arg in call.args):
        return None
    values = [np.array(known_dims(arg), object).reshape(arg.tensor_type.static_shape or ()) for arg in call.args]
    if op.on_dims is not None:
        rule = op.on_dims
        return np.frompyfunc(lambda *dims: rule(*dims, **call.attrs), len(values), 1)(*values)
    return _move_symbols(call, values)


def _move_symbols(call: Call, values: Sequence[Array]) -> object:
    """An op that only moves elements runs its own kernel on symbols, if it is known where they go."""
    op = call.op
    moved = 1 if op.moves == "first" else len(values)
    positions = [concrete(arg) for arg in call.args[moved:]]
    if op.kernel is None or any(position is None for position in positions):
        return None
    return op.kernel(*values[:moved], *positions, **call.attrs)


def _settle(value: object, type_: Type) -> Array | None:
    assert isinstance(type_, TensorType)
    array = np.asarray(value)
    if array.dtype == object:
        if array.size and all(element is UNKNOWN for element in array.flat):
            return None
        if not all(isinstance(element, int) for element in array.flat):
            return array
    try:
        return array.astype(type_.dtype, copy=False)
    except OverflowError:
        return None
