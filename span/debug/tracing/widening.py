"""Turning a call on narrow floats or on quantised integers into the same call on float32."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from span.analysis.quantization import keeps_encoding
from span.errors import TypeCheckError
from span.ir.dtypes import FLOAT32, Array, DType, convert, float_limits, is_float, is_integer
from span.ir.expr import Call, Constant, Expr, Var
from span.ir.types import OptionalType, SequenceType, TensorType, TupleType, Type
from span.ir.values import Value

PRODUCTS = frozenset({"matmul", "linear", "conv", "conv_transpose", "einsum"})
# With the ops that keep an encoding, all that integer operators are built from.
_ON_CODES = PRODUCTS | {"cast", "add", "subtract", "multiply", "negative", "reduce_sum", "where", "argmax", "argmin"}


class Widened(NamedTuple):
    """`call` takes float32 for each narrow float, and for the integers at the positions in `as_codes`."""

    call: Call
    as_codes: Sequence[int]
    gives_code: bool


def is_narrow(dtype: DType) -> bool:
    return is_float(dtype) and dtype.itemsize < FLOAT32.itemsize


def widened_call(call: Call, codes: Sequence[bool]) -> Widened | None:
    """None if the op needs the very bits of its operands. `codes` says which of them are quantised integers."""
    as_codes = _data_positions(call, codes)
    if call.op.name == "bitcast" or any(code and at not in as_codes for at, code in enumerate(codes)):
        return None
    gives_code = bool(as_codes) and call.op.name not in ("argmax", "argmin") and _holds(call.type, is_integer)
    if not as_codes and not any(_holds(expr.type, is_narrow) for expr in (call, *call.args)):
        return Widened(call, (), False)
    operands = [_widened_operand(arg, at in as_codes) for at, arg in enumerate(call.args)]
    attrs = {
        name: FLOAT32 if isinstance(value, np.dtype) and (gives_code or is_narrow(value)) else value
        for name, value in call.attrs.items()
    }
    try:
        return Widened(Call(call.op, operands, attrs, call.span), as_codes, gives_code)
    except TypeCheckError:
        return None


def with_floats(value: Value, type_: Type, dtype_for: Callable[[DType], DType]) -> Value:
    """`value`, with each tensor that `type_` declares as a narrow float converted."""
    if isinstance(type_, TupleType):
        return tuple(with_floats(item, field, dtype_for) for item, field in zip(value, type_.fields, strict=True))
    if isinstance(type_, OptionalType):
        return None if value is None else with_floats(value, type_.element, dtype_for)
    if not isinstance(type_, TensorType | SequenceType) or not is_narrow(type_.dtype):
        return value
    dtype = dtype_for(type_.dtype)
    return [convert(item, dtype) for item in value] if isinstance(type_, SequenceType) else convert(value, dtype)


def widened_value(value: Value, type_: Type) -> Value:
    return with_floats(value, type_, lambda _: FLOAT32)


def narrowed_value(value: Value, type_: Type) -> Value:
    return with_floats(value, type_, lambda dtype: dtype)


def float_spacing(values: Array, dtype: DType) -> Array:
    """The distance from each value to the next that `dtype` has."""
    limits = float_limits(dtype)
    exponents = np.frexp(np.maximum(np.abs(np.nan_to_num(values, posinf=0, neginf=0)), float(limits.smallest_normal)))[
        1
    ]
    return np.asarray(np.ldexp(np.float32(1), exponents - 1 - int(limits.nmant)))


def _data_positions(call: Call, codes: Sequence[bool]) -> list[int]:
    """The codes that the op treats as numbers, and the other integers that it combines them with."""
    if not any(codes) or not (keeps_encoding(call) or call.op.name in _ON_CODES):
        return []
    if call.op.moves == "first" and call.op.name != "pad":
        return [0] if codes[0] else []
    dtype = call.args[codes.index(True)].dtype
    return [at for at, arg in enumerate(call.args) if isinstance(arg.type, TensorType) and arg.dtype == dtype]


def _widened_operand(arg: Expr, as_code: bool) -> Expr:
    type_ = TensorType(arg.shape, FLOAT32) if as_code else _widened_type(arg.type)
    if type_ == arg.type:
        return arg if isinstance(arg, Constant) else Var("", type_, known=arg.known)
    return Var("", type_)


def _widened_type(type_: Type) -> Type:
    if isinstance(type_, TupleType):
        return TupleType(tuple(map(_widened_type, type_.fields)))
    if isinstance(type_, OptionalType):
        return OptionalType(_widened_type(type_.element))
    if isinstance(type_, TensorType) and is_narrow(type_.dtype):
        return TensorType(type_.shape, FLOAT32)
    return SequenceType(type_.shape, FLOAT32) if isinstance(type_, SequenceType) and is_narrow(type_.dtype) else type_


def _holds(type_: Type, test: Callable[[DType], bool]) -> bool:
    if isinstance(type_, TupleType):
        return any(_holds(field, test) for field in type_.fields)
    if isinstance(type_, OptionalType):
        return _holds(type_.element, test)
    return isinstance(type_, TensorType | SequenceType) and test(type_.dtype)
