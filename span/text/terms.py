"""Reading the terms of the text: dimensions, types, attribute values and literals."""

import math
from typing import Any

import numpy as np

from span.ir.dims import FUNCTIONS, UNKNOWN, Dim, Shape, as_dim, symbol
from span.ir.dtypes import (
    BOOL,
    FLOAT32,
    INT64,
    Array,
    DType,
    compute_dtype,
    dtype_name,
    integer_range,
    is_integer,
    kind,
)
from span.ir.types import ElementShape, OptionalType, SequenceType, TensorType, TupleType, Type
from span.text.syntax import dtype_named
from span.text.tokens import Tokens

_WORDS = {"none": None, "true": True, "false": False, "inf": math.inf, "nan": math.nan}
_ELEMENT_TYPES = {"bool": (bool,), "int": (int,), "uint": (int,), "float": (int, float), "string": (str,)}
# A few characters could otherwise ask for any amount of memory.
_MOST_FILLED_BYTES = 1 << 32


def read_dim(tokens: Tokens) -> Dim:
    total = _read_product(tokens)
    while tokens.peek() in ("+", "-"):
        total = total + _read_product(tokens) if tokens.take() == "+" else total - _read_product(tokens)
    return total


def _read_product(tokens: Tokens) -> Dim:
    product = -_read_factor(tokens) if tokens.accept("-") else _read_factor(tokens)
    while tokens.accept("*"):
        product = product * _read_factor(tokens)
    return product


def _read_factor(tokens: Tokens) -> Dim:
    token = tokens.peek()
    if token.isdigit():
        return int(tokens.take())
    if tokens.accept("?"):
        return UNKNOWN
    if token in FUNCTIONS and tokens.peek(1) == "(":
        tokens.position += 2
        left = read_dim(tokens)
        tokens.expect(",")
        right = read_dim(tokens)
        tokens.expect(")")
        return FUNCTIONS[token](left, right)
    if not (token[:1].isalpha() or token.startswith(("_", '"'))):
        raise tokens.expected("a dimension")
    return symbol(tokens.name())


def read_type(tokens: Tokens) -> Type:
    if tokens.accept("("):
        return TupleType(tuple(tokens.separated(lambda: read_type(tokens), ")")))
    if tokens.peek() not in ("Tensor", "Sequence", "Optional"):
        raise tokens.expected("a type")
    name = tokens.take()
    tokens.expect("[")
    type_: Type
    if name == "Optional":
        type_ = OptionalType(read_type(tokens))
    elif name == "Tensor":
        type_ = TensorType(_read_shape(tokens), _read_element_type(tokens))
    else:
        shape: ElementShape = (
            "empty" if tokens.accept("empty") else "any" if tokens.accept("any") else _read_shape(tokens)
        )
        type_ = SequenceType(shape, _read_element_type(tokens))
    tokens.expect("]")
    return type_


def _read_shape(tokens: Tokens) -> Shape:
    with tokens.blamed():
        tokens.expect("(")
        return tuple(map(as_dim, tokens.separated(lambda: read_dim(tokens), ")")))


def _read_element_type(tokens: Tokens) -> DType:
    tokens.expect(",")
    return _read_dtype(tokens)


def _read_dtype(tokens: Tokens) -> DType:
    with tokens.blamed():
        return dtype_named(tokens.take())


def read_value(tokens: Tokens) -> Any:
    """An attribute's value; a list comes back as a tuple."""
    token = tokens.peek()
    if tokens.accept("["):
        return tuple(tokens.separated(lambda: read_value(tokens), "]"))
    if token == "-" and (tokens.peek(1)[:1].isdigit() or tokens.peek(1) in ("inf", "nan")):
        tokens.take()
        return -read_value(tokens)
    if token[:1].isdigit():
        return int(tokens.take()) if token.isdigit() else float(tokens.take())
    if token in _WORDS:
        return _WORDS[tokens.take()]
    if token.startswith('"'):
        return tokens.name()
    if token in ("Tensor", "Sequence", "Optional", "("):
        return read_type(tokens)
    if not token[:1].isalpha():
        raise tokens.expected("a value")
    return _read_dtype(tokens)


def read_literal(tokens: Tokens) -> Array:
    """A scalar or a vector, bare or as `dtype(...)`."""
    with tokens.blamed():
        if tokens.peek(1) == "(" and tokens.peek()[:1].isalpha():
            dtype = _read_dtype(tokens)
            return _array(_parenthesised(tokens), dtype)
        if not (tokens.peek() in ("[", "-", *_WORDS) or tokens.peek()[:1].isdigit()):
            raise tokens.expected("an operand")
        value = read_value(tokens)
        types = set(map(type, value)) if isinstance(value, tuple) else {type(value)}
        return _array(value, FLOAT32 if float in types else BOOL if bool in types else INT64)


def read_tensor(tokens: Tokens) -> Array:
    """A type, then one value for every element or a flat list of them."""
    with tokens.blamed():
        type_ = read_type(tokens)
        if not isinstance(type_, TensorType) or (shape := type_.static_shape) is None:
            raise ValueError(f"a value needs the type of a tensor whose shape is known, not {type_}")
        if math.prod(shape) * type_.dtype.itemsize > _MOST_FILLED_BYTES:
            raise ValueError(f"a {type_} is too large to be written as text")
        if kind(type_.dtype) == "complex":
            parts = _array(_parenthesised(tokens), np.empty(0, type_.dtype).real.dtype)
            data = parts.view(type_.dtype) if parts.ndim else np.full(2, parts).view(type_.dtype).reshape(())
        else:
            data = _array(_parenthesised(tokens), type_.dtype)
        return data.reshape(shape) if data.ndim else np.broadcast_to(data, shape)


def _parenthesised(tokens: Tokens) -> Any:
    tokens.expect("(")
    value = read_value(tokens)
    tokens.expect(")")
    return value


def _array(value: Any, dtype: DType) -> Array:
    low, high = integer_range(dtype) if is_integer(dtype) else (None, None)
    for element in value if isinstance(value, tuple) else (value,):
        if type(element) not in _ELEMENT_TYPES.get(kind(dtype), ()) or (low is not None and not low <= element <= high):
            raise ValueError(f"{element!r} is not an element of {dtype_name(dtype)}")
    with np.errstate(over="ignore"):
        return np.array(value, compute_dtype(dtype)).astype(dtype)
