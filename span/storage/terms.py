"""Dimensions, types and attribute values as JSON, both ways. Decoding refuses by raising ValueError."""

import math
from typing import Any

import numpy as np

from span.ir.dims import FUNCTIONS, UNKNOWN, Atom, Dim, Shape, SymbolicDim, as_dim, product, symbol
from span.ir.dtypes import dtype_name
from span.ir.types import OptionalType, SequenceType, TensorType, TupleType, Type
from span.text.syntax import dtype_named


def encode_dim(dim: Dim) -> Any:
    if not isinstance(dim, SymbolicDim):
        return int(dim) if isinstance(dim, int) else None
    if dim.name is not None:
        return dim.name
    return {"sum": [[coefficient, *map(_encode_atom, atoms)] for atoms, coefficient in dim.terms.items()]}


def _encode_atom(atom: Atom) -> Any:
    return atom.name if atom.kind == "symbol" else {atom.kind: [encode_dim(operand) for operand in atom.operands]}


def decode_dim(data: Any) -> Dim:
    match data:
        case None:
            return UNKNOWN
        case int():
            return data
        case str():
            return symbol(data)
        case {"sum": list(terms)}:
            return sum((product(map(decode_dim, term)) for term in terms), start=0)
    ((function, (left, right)),) = data.items()
    return FUNCTIONS[function](decode_dim(left), decode_dim(right))


def encode_type(type_: Type) -> Any:
    match type_:
        case TensorType(shape=shape, dtype=dtype):
            return {"tensor": [encode_dim(dim) for dim in shape], "dtype": dtype_name(dtype)}
        case SequenceType(shape=elements, dtype=dtype):
            dims = elements if isinstance(elements, str) else [encode_dim(dim) for dim in elements]
            return {"sequence": dims, "dtype": dtype_name(dtype)}
        case TupleType(fields=fields):
            return {"tuple": [encode_type(field) for field in fields]}
        case OptionalType(element=element):
            return {"optional": encode_type(element)}
    raise ValueError(f"no value has the type {type_}")


def decode_type(data: Any) -> Type:
    match data:
        case {"tensor": list(dims), "dtype": str(dtype)}:
            return TensorType(_decode_shape(dims), dtype_named(dtype))
        case {"sequence": list(dims), "dtype": str(dtype)}:
            return SequenceType(_decode_shape(dims), dtype_named(dtype))
        case {"sequence": "empty" | "any" as word, "dtype": str(dtype)}:
            return SequenceType(word, dtype_named(dtype))
        case {"tuple": list(fields)}:
            return TupleType(tuple(map(decode_type, fields)))
        case {"optional": element}:
            return OptionalType(decode_type(element))
    raise ValueError("a type is malformed")


def _decode_shape(dims: list[Any]) -> Shape:
    return tuple(as_dim(decode_dim(dim)) for dim in dims)


def encode_value(value: object) -> Any:
    if isinstance(value, float) and not math.isfinite(value):
        return {"float": str(value)}
    if isinstance(value, bool | int | float | str | None):
        return value
    if isinstance(value, tuple):
        return [encode_value(item) for item in value]
    if isinstance(value, np.dtype):
        return {"dtype": dtype_name(value)}
    if isinstance(value, Type):
        return {"type": encode_type(value)}
    raise ValueError(f"an attribute is a number, a string, a dtype, a type or a list of them, not {value!r}")


def decode_value(data: Any) -> Any:
    match data:
        case list():
            return tuple(map(decode_value, data))
        case {"float": str(word)}:
            return float(word)
        case {"dtype": str(name)}:
            return dtype_named(name)
        case {"type": type_}:
            return decode_type(type_)
        case dict():
            raise ValueError("an attribute is malformed")
    return data
