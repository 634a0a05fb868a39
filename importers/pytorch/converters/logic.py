"""Comparisons, logic and bits."""

import math
from collections.abc import Callable

from importers.pytorch.axes import flattened, on_numbers
from importers.pytorch.converters.arithmetic import binary_function
from importers.pytorch.promotion import Scalar, as_tensor, promoted
from importers.pytorch.table import aten
from importers.pytorch.values import Number, Symbolic, as_number
from span import ops
from span.ir.dims import provably_different
from span.ir.dtypes import BOOL, kind
from span.ir.expr import Expr

_Binary = Callable[[Expr, Expr], Expr]


def _comparison(op: _Binary, *names: str) -> None:
    @aten(*names)
    def convert(x: Scalar, other: Scalar) -> Expr:
        a, b = promoted(x, other)
        return op(a, b) if op in (ops.equal, ops.not_equal) else on_numbers(op, a, b)


def _logical(op: _Binary, name: str) -> None:
    @aten(name)
    def convert(x: Scalar, other: Scalar) -> Expr:
        return op(as_tensor(x, BOOL), as_tensor(other, BOOL))


def _bitwise(on_bools: _Binary, on_ints: _Binary, name: str) -> None:
    binary_function(lambda a, b: (on_bools if a.dtype == BOOL else on_ints)(a, b), f"bitwise_{name}", f"__{name}__")
    _logical(on_bools, f"logical_{name}")


_comparison(ops.equal, "eq")
_comparison(ops.not_equal, "ne", "not_equal")
_comparison(ops.less, "lt", "less")
_comparison(ops.less_equal, "le", "less_equal")
_comparison(ops.greater, "gt", "greater")
_comparison(ops.greater_equal, "ge", "greater_equal")
_bitwise(ops.logical_and, ops.bitwise_and, "and")
_bitwise(ops.logical_or, ops.bitwise_or, "or")
_bitwise(ops.not_equal, ops.bitwise_xor, "xor")
binary_function(ops.shift_left, "bitwise_left_shift", "__lshift__")
binary_function(ops.shift_right, "bitwise_right_shift", "__rshift__")


@aten("logical_not")
def logical_not(x: Expr) -> Expr:
    return ops.logical_not(x) if x.dtype == BOOL else ops.equal(x, 0)


@aten("bitwise_not")
def bitwise_not(x: Expr) -> Expr:
    return ops.logical_not(x) if x.dtype == BOOL else ops.bitwise_not(x)


def _float_test(test: Callable[[Expr], Expr], on_integers: bool, name: str) -> None:
    @aten(name)
    def convert(x: Expr) -> Expr:
        return test(x) if kind(x.dtype) in ("float", "complex") else ops.full_like(x, on_integers, BOOL)


def _is_finite(x: Expr) -> Expr:
    return ops.logical_not(ops.logical_or(ops.is_nan(x), ops.is_inf(x)))


_float_test(ops.is_nan, False, "isnan")
_float_test(ops.is_inf, False, "isinf")
_float_test(_is_finite, True, "isfinite")
_float_test(lambda x: ops.equal(x, math.inf), False, "isposinf")
_float_test(lambda x: ops.equal(x, -math.inf), False, "isneginf")


@aten("where.self", "where.ScalarSelf", "where.ScalarOther", "where.Scalar")
def where(condition: Expr, self: Scalar, other: Scalar) -> Expr:
    return ops.where(ops.cast(condition, BOOL), *promoted(self, other))


@aten("masked_fill")
def masked_fill(x: Expr, mask: Expr, value: Scalar) -> Expr:
    return ops.where(ops.cast(mask, BOOL), as_tensor(value, x.dtype), x)


@aten("isclose")
def is_close(x: Expr, other: Expr, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False) -> Expr:
    a, b = (value if kind(value.dtype) in ("float", "complex") else ops.cast(value, "float32") for value in (x, other))
    error = ops.abs(a - b)
    near = ops.logical_and(_is_finite(error), ops.less_equal(error, atol + ops.abs(rtol * b)))
    close = ops.logical_or(ops.equal(x, other), near)
    return ops.logical_or(close, ops.logical_and(ops.is_nan(a), ops.is_nan(b))) if equal_nan else close


@aten("allclose")
def all_close(
    x: Expr, other: Expr, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Symbolic | Number:
    return as_number(ops.reduce_all(is_close(x, other, rtol, atol, equal_nan)))


@aten("equal")
def all_equal(x: Expr, other: Expr) -> Symbolic | Number:
    if x.rank != other.rank or any(map(provably_different, x.shape, other.shape)):
        return False
    same_shape = ops.reduce_all(ops.equal(ops.shape_of(x), ops.shape_of(other)))
    (same,) = ops.cond(same_shape, lambda: [ops.reduce_all(ops.equal(*promoted(x, other)))], lambda: [same_shape])
    return as_number(same)


@aten("isin", ignored=["assume_unique"])
def is_in(x: Scalar, test_elements: Scalar = 0, test_element: Scalar | None = None, invert: bool = False) -> Expr:
    elements, tests = promoted(x, test_elements if test_element is None else test_element)
    found = ops.reduce_any(ops.equal(ops.expand_dims(elements, axes=[-1]), flattened(tests)), axes=[-1])
    return ops.logical_not(found) if invert else found
