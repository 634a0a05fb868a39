"""An expression's value as wires, and computing it ahead where its operands are initializers."""

import math
from collections.abc import Container, Sequence
from typing import Any, TypeAlias

import numpy as np

from span.backends.onnx_export.emitters.complex_numbers import is_complex, part_type
from span.backends.onnx_export.graph import Wire
from span.errors import SpanError
from span.ir.dtypes import Array
from span.ir.expr import Call
from span.ir.known import concrete
from span.ir.types import TensorType, TupleType, Type, is_static

# A tuple is a tuple of values, and a complex tensor the pair of its parts.
Value: TypeAlias = Wire | tuple["Value", ...]

# A constant of this many bytes costs no more than the nodes that would compute it.
_FREE_BYTES = 1024


def wires_of(value: Value) -> list[Wire]:
    return [value] if isinstance(value, Wire) else [wire for field in value for wire in wires_of(field)]


def new_value(type_: Type) -> Value:
    if isinstance(type_, TupleType):
        return tuple(map(new_value, type_.fields))
    if isinstance(type_, TensorType) and is_complex(type_):
        return Wire(part_type(type_)), Wire(part_type(type_))
    return Wire(type_)


def initializer(data: Array | tuple[Any, ...], name: str = "") -> Value:
    if isinstance(data, tuple):
        return tuple(initializer(field, name) for field in data)
    if data.dtype.kind == "c":
        return initializer((data.real, data.imag), name)
    return Wire(TensorType(data.shape, data.dtype), name, data=data)


def folded(call: Call, operands: Sequence[Value], shared: Container[Wire]) -> Value | None:
    """A call's value as initializers, unless that makes the file larger. A `shared` operand stays in it anyway.

    This is how the weights that an emitter rearranges are stored as their operator takes them.
    """
    if not call.op.pure:
        return None
    weights = {wire: wire.data for wire in operands if isinstance(wire, Wire) and wire.data is not None}
    name = next((wire.name for wire in weights if wire.name), "")
    if (known := _known_value(call)) is not None:
        return initializer(known, name)
    if call.op.kernel is None or not all(isinstance(wire, Wire) and wire in weights for wire in operands):
        return None
    freed = sum(data.nbytes for wire, data in weights.items() if wire not in shared)
    return _evaluated(call, operands, name, _FREE_BYTES + freed)


def _known_value(call: Call) -> Array | None:
    if isinstance(call.type, TensorType) and 0 in (shape := call.type.static_shape or ()):
        return np.empty(shape, call.dtype)
    return concrete(call)


def _evaluated(call: Call, operands: Sequence[Value], name: str, most_bytes: int) -> Value | None:
    if not is_static(call.type) or _bytes(call.type) > most_bytes:
        return None
    arrays = [wire.data for wire in wires_of(tuple(operands))]
    try:
        with np.errstate(all="ignore"):
            return initializer(call.op.evaluator(call)(*arrays), name)
    except (ArithmeticError, IndexError, ValueError, SpanError):
        # It is an error only if it is reached.
        return None


def _bytes(type_: Type) -> int:
    if isinstance(type_, TupleType):
        return sum(map(_bytes, type_.fields))
    assert isinstance(type_, TensorType)
    return math.prod(type_.static_shape or ()) * type_.dtype.itemsize
