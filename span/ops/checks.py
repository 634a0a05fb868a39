"""Checks that type rules share. They refuse by raising ValueError, which `Call` reports with the op."""

from collections.abc import Collection, Sequence

from span.ir.dims import Dim, Shape, broadcast_dim, format_shape, most_precise, provably_different
from span.ir.dtypes import DType, Kind, dtype_name, kind
from span.ir.expr import Constant, Expr
from span.ir.known import MOST_PARTS, known_dims

BOOLS: frozenset[Kind] = frozenset({"bool"})
INTEGERS: frozenset[Kind] = frozenset({"int", "uint"})
FLOATS: frozenset[Kind] = frozenset({"float"})
COMPLEX: frozenset[Kind] = frozenset({"complex"})
INEXACT = FLOATS | COMPLEX
REALS = INTEGERS | FLOATS
NUMBERS = REALS | COMPLEX
ANY_KIND: frozenset[Kind] = NUMBERS | BOOLS | {"string"}


def common_dtype(first: Expr, *rest: Expr | None, kinds: Collection[Kind] = ANY_KIND) -> DType:
    """The one dtype of all the operands that are present. Ops never promote."""
    dtype = first.dtype
    for operand in rest:
        if operand is not None and operand.dtype != dtype:
            raise ValueError("the operands must have one dtype")
    if kind(dtype) not in kinds:
        raise ValueError(f"it takes {' or '.join(sorted(kinds))} elements, not {dtype_name(dtype)}")
    return dtype


def broadcast_shapes(*shapes: Shape) -> Shape:
    result = shapes[0]
    for shape in shapes[1:]:
        if shape == result or not shape:
            continue
        padding = (1,) * abs(len(shape) - len(result))
        left, right = (padding + result, shape) if len(shape) > len(result) else (result, padding + shape)
        dims = [dim for dim in map(broadcast_dim, left, right) if dim is not None]
        if len(dims) != len(left):
            raise ValueError(f"shapes {format_shape(result)} and {format_shape(shape)} do not broadcast")
        result = tuple(dims)
    return result


def same_dim(a: Dim, b: Dim, what: str) -> Dim:
    """The better known of two sizes that must agree."""
    if provably_different(a, b):
        raise ValueError(f"{what} disagree: {a} and {b}")
    return most_precise(a, b)


def check_shape(operand: Expr, shape: Sequence[Dim], what: str) -> None:
    if operand.rank != len(shape) or any(map(provably_different, operand.shape, shape)):
        raise ValueError(f"{what} must have shape {format_shape(shape)}, not {format_shape(operand.shape)}")


def index_values(vector: Expr, what: str, length: int | None = None) -> list[Dim]:
    """The elements of an integer vector operand, each as well as it is known."""
    if vector.rank != 1 or kind(vector.dtype) not in INTEGERS:
        raise ValueError(f"{what} must be a vector of integers")
    if length is not None:
        check_shape(vector, (length,), what)
    if isinstance(vector, Constant) and vector.data.size <= MOST_PARTS:
        return list(vector.data.tolist())
    return known_dims(vector)


def index_value(scalar: Expr, what: str) -> Dim:
    if scalar.rank != 0 or kind(scalar.dtype) not in INTEGERS:
        raise ValueError(f"{what} must be an integer scalar")
    return known_dims(scalar)[0]


def with_dim(shape: Shape, axis: int, *dims: Dim) -> Shape:
    """`shape` with the dimension at `axis` replaced by any number of others."""
    return (*shape[:axis], *dims, *shape[axis + 1 :])
