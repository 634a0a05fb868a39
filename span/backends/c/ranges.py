"""Interval analysis: the least and the greatest value that each integer expression can have.

Quantised ops are written on int64, so that they never overflow. Their ranges show that nearly all of that
arithmetic fits in 32 bits, that most results can be stored in fewer, and that a table's index needs no check.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from span.backends.c.views import static_shape
from span.ir.dtypes import BOOL, INT32, INT64, Array, DType, integer_range, is_integer
from span.ir.expr import Call, Constant, Expr
from span.ir.known import concrete
from span.ir.types import TensorType

# C promotes each of these to a signed type, so they mix safely in a formula on signed integers.
_NARROW_DTYPES = [np.dtype(name) for name in ("int8", "uint8", "int16", "uint16", "int32")]
_COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")


class Range(NamedTuple):
    """Both ends are included."""

    low: int
    high: int

    @staticmethod
    def of(values: Array | Iterable[int]) -> Range:
        if isinstance(values, np.ndarray):
            return Range(int(values.min()), int(values.max())) if values.size else Range(0, 0)
        listed = list(values)
        return Range(min(listed), max(listed))

    @property
    def magnitude(self) -> int:
        return max(-self.low, self.high)

    def within(self, low: int, high: int) -> bool:
        return low <= self.low and self.high <= high

    def fits(self, dtype: DType) -> bool:
        return self.within(*integer_range(dtype))

    def narrowest(self, dtype: DType) -> DType:
        """The smallest dtype for these values of `dtype`."""
        return next((each for each in _NARROW_DTYPES if each.itemsize < dtype.itemsize and self.fits(each)), dtype)


class Ranges:
    """`exprs` have static shapes, and come after their operands."""

    def __init__(self, exprs: Iterable[Expr]) -> None:
        # Only for what cannot wrap.
        self._exact: dict[Expr, Range] = {}
        for expr in filter(_is_whole, exprs):
            found = self._derived(expr)
            if found is not None and found.fits(expr.dtype):
                self._exact[expr] = found

    def __getitem__(self, expr: Expr) -> Range:
        return self._exact.get(expr) or Range(*((0, 1) if expr.dtype == BOOL else integer_range(expr.dtype)))

    def is_exact(self, expr: Expr) -> bool:
        """Whether it is known never to wrap."""
        return expr in self._exact

    def in_memory(self, expr: Expr) -> DType:
        """The dtype in which to store `expr`."""
        return self[expr].narrowest(expr.dtype) if expr.dtype.kind == "i" else expr.dtype

    def in_variable(self, expr: Expr) -> DType:
        """The dtype in which to hold one element of `expr`."""
        return INT32 if expr.dtype == INT64 and self[expr].fits(INT32) else expr.dtype

    def working(self, step: Call) -> DType:
        """The dtype in which to compute an elementwise op."""
        dtype, values = step.args[-1].dtype, [*step.args, step]
        if dtype == INT64 and (self.is_exact(step) or step.op.name in _COMPARISONS):
            return INT32 if all(self[value].fits(INT32) for value in values) else INT64
        return dtype

    def _derived(self, expr: Expr) -> Range | None:
        known = expr.data if isinstance(expr, Constant) else concrete(expr)
        if known is not None:
            return Range.of(known)
        if not isinstance(expr, Call) or not all(_is_whole(arg) or _is_flag(arg) for arg in expr.args):
            return None
        operands = [self[arg] for arg in expr.args]
        if expr.op.name in _ELEMENTWISE:
            return _ELEMENTWISE[expr.op.name](*operands)
        return _OTHERS[expr.op.name](expr, *operands) if expr.op.name in _OTHERS else None


def _is_whole(expr: Expr) -> bool:
    return isinstance(expr.type, TensorType) and is_integer(expr.dtype)


def _is_flag(expr: Expr) -> bool:
    return isinstance(expr.type, TensorType) and expr.dtype == BOOL


def _at_corners(function: Callable[..., int]) -> Callable[..., Range]:
    """For a function that, whatever its other operands, only rises or only falls with each."""
    return lambda *operands: Range.of(itertools.starmap(function, itertools.product(*operands)))


def _union(*ranges: Range) -> Range:
    return Range.of(itertools.chain(*ranges))


def _shift(function: Callable[[int, int], int]) -> Callable[[Range, Range], Range | None]:
    return lambda x, count: _at_corners(function)(x, count) if count.within(0, 63) else None


def _bitwise_and(a: Range, b: Range) -> Range | None:
    masks = [operand.high for operand in (a, b) if operand.low >= 0]
    return Range(0, min(masks)) if masks else None


def _quotient(a: Range, b: Range) -> Range | None:
    """Rounded either way, it lies between the dividend and zero."""
    return _union(a, Range(0, 0)) if b.low > 0 else None


def _sum(count: int, term: Range, start: Range = Range(0, 0)) -> Range:  # noqa: B008
    """Of up to `count` terms, so that it holds for each partial sum, and where padding stands for some."""
    return Range(min(start.low, 0) + count * min(term.low, 0), max(start.high, 0) + count * max(term.high, 0))


def _product(count: Callable[[Call], int]) -> Callable[..., Range]:
    return lambda call, a, b, *bias: _sum(count(call), _at_corners(operator.mul)(a, b), *bias)


_ELEMENTWISE: dict[str, Callable[..., Range | None]] = {
    "abs": lambda x: Range(max(x.low, -x.high, 0), x.magnitude),
    "add": _at_corners(operator.add),
    "bitwise_and": _bitwise_and,
    "cast": _union,
    "clip": _at_corners(lambda x, low, high: min(max(x, low), high)),
    "divide": _quotient,
    "floor_divide": _quotient,
    "maximum": _at_corners(max),
    "minimum": _at_corners(min),
    "multiply": _at_corners(operator.mul),
    "negative": _at_corners(operator.neg),
    "shift_left": _shift(operator.lshift),
    "shift_right": _shift(operator.rshift),
    "sign": _at_corners(lambda x: (x > 0) - (x < 0)),
    "subtract": _at_corners(operator.sub),
    "where": lambda _, a, b: _union(a, b),
}
_OTHERS: dict[str, Callable[..., Range]] = {
    **dict.fromkeys(
        ("broadcast_to", "expand_dims", "gather", "reshape", "slice", "squeeze", "transpose"), lambda _, x, *rest: x
    ),
    **dict.fromkeys(
        ("reduce_max", "reduce_min"),
        lambda call, x: x if 0 not in call.args[0].shape else Range(*integer_range(call.dtype)),
    ),
    **dict.fromkeys(("linear", "matmul"), _product(lambda call: static_shape(call.args[0])[-1])),
    "concat": lambda _, *parts: _union(*parts),
    "conv": _product(lambda call: math.prod(static_shape(call.args[1])[1:])),
    "conv_transpose": _product(lambda call: static_shape(call.args[1])[0] * math.prod(static_shape(call.args[1])[2:])),
    "iota": lambda call, _: Range(0, static_shape(call)[0]),
    "reduce_sum": lambda call, x: _sum(math.prod(static_shape(call.args[0])[a] for a in call.attrs["axes"]), x),
}
