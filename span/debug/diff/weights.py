"""The values that a model's inputs do not decide, and how far two of them are apart."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from span.debug.calls import whole_kernel
from span.debug.diff.orders import Shape
from span.ir.dims import UNKNOWN, Dim, substitute
from span.ir.dtypes import FLOAT32, FLOAT64, INT32, INT64, Array, convert, dtype_name, is_float, is_integer
from span.ir.expr import Call, Constant, Expr, TupleGetItem
from span.ir.types import TensorType
from span.ir.values import Value
from span.ir.visit import walk
from span.passes.patterns import is_call

# Stands for a size that only the data decides. It divides no other size that is likely.
_ANY_SIZE = 37
_CHUNK = 1 << 20
# What folding in float32, in another order, does to a weight.
FLOAT32_NOISE = 1e-5
# Beyond this, a number is a mask's stand-in for infinity.
MASKED = 1e30


class Sizes:
    """A size for each symbol of a model, which makes its shapes, and the arithmetic on them, constants."""

    def __init__(self, sizes: Mapping[str, Dim]) -> None:
        self._sizes = sizes
        self._found: dict[Dim, int] = {}

    def of(self, dim: Dim) -> int:
        if isinstance(dim, int):
            return dim
        if dim not in self._found:
            self._found[dim] = size if isinstance(size := substitute(dim, self._sizes), int) else _ANY_SIZE
        return self._found[dim]

    def shape(self, expr: Expr) -> Shape:
        return tuple(map(self.of, expr.type.shape)) if isinstance(expr.type, TensorType) else ()

    def value(self, expr: Expr) -> Array:
        assert expr.known is not None
        if expr.known.dtype != object:
            return expr.known
        return np.array([self.of(dim) for dim in expr.known.flat], expr.dtype).reshape(expr.known.shape)


def is_known(expr: Expr) -> bool:
    known = expr.known
    return known is not None and (known.dtype != object or not any(dim is UNKNOWN for dim in known.flat))


@dataclass(eq=False)
class Weight:
    """An operand that constants and sizes alone decide. It is computed whenever it is read, so that none is kept."""

    expr: Expr
    sizes: Sizes
    # What has been folded into it, which broadcasts against it.
    factor: Array | None = None

    @cached_property
    def shape(self) -> Shape:
        return self.sizes.shape(self.expr)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def is_real(self) -> bool:
        return isinstance(self.expr.type, TensorType) and is_float(self.expr.dtype)

    @cached_property
    def stored(self) -> Constant | None:
        """The largest constant that it is made from, not counting sizes and indices."""
        constants = [one for one in self._parts if isinstance(one, Constant) and one.dtype != INT64]
        return max(constants, key=lambda constant: (constant.data.size, bool(constant.name)), default=None)

    @property
    def name(self) -> str:
        return (self.stored and self.stored.name) or ""

    @cached_property
    def precision(self) -> str:
        """How the file holds it."""
        stored = self.stored
        if stored is None or not self.is_real or stored.dtype.itemsize >= 4 or stored.dtype == bool:
            return dtype_name(self.expr.dtype)
        bits = round(8 * stored.data.nbytes / max(self.size, 1))
        is_packed = is_integer(stored.dtype) and stored.dtype.isbuiltin == 1 and bits in (2, 4)
        return f"int{bits}" if is_packed else dtype_name(stored.dtype)

    @property
    def is_rounded(self) -> bool:
        is_wide = self.precision in ("float32", "float64")
        return self.is_real and (not is_wide or any(is_call(part, "dequantize") for part in self._parts))

    @cached_property
    def number(self) -> float | None:
        """Its value, if it is one real number."""
        return float(self.value().reshape(())) if self.is_real and self.size == 1 else None

    def value(self) -> Array:
        values: dict[Expr, Value] = {}
        with np.errstate(all="ignore"):
            for expr in self._under(lambda expr: not is_known(expr)):
                values[expr] = self._computed(expr, values)
        value: Array = values[self.expr]
        return value if self.factor is None else as_real(value) * self.factor

    @cached_property
    def _parts(self) -> list[Expr]:
        """An index that is known may be the size of a tensor that is no constant, so it is not looked into."""
        return self._under(lambda expr: not is_known(expr) or expr.dtype not in (INT32, INT64))

    def _under(self, descends: Callable[[Expr], bool]) -> list[Expr]:
        inner = walk([self.expr], descends)
        leaves = dict.fromkeys(x for x in (self.expr, *(x for user in inner for x in user.operands)) if not descends(x))
        return [*leaves, *inner]

    def _computed(self, expr: Expr, values: Mapping[Expr, Value]) -> Value:
        if isinstance(expr, Constant):
            return expr.data
        if is_known(expr):
            return self.sizes.value(expr)
        operands = [values[operand] for operand in expr.operands]
        if isinstance(expr, Call):
            return whole_kernel(expr)(*operands)
        return operands[0][expr.index] if isinstance(expr, TupleGetItem) else tuple(operands)


def as_real(array: Array) -> Array:
    return array if array.dtype in (FLOAT32, FLOAT64) else convert(array, FLOAT32)


@dataclass(frozen=True)
class Distance:
    """`relative` is the norm of the difference over that of the first, and `largest` the greatest difference.

    `is_noise` says that float32 rounding explains every element of it.
    """

    relative: float
    largest: float
    differing: int
    is_noise: bool


def distance(a: Array, b: Array) -> Distance:
    """The arrays broadcast. Equal infinities do not differ, nor do two NaNs, and any other is infinitely far."""
    a, b = np.broadcast_arrays(np.atleast_1d(as_real(a)), np.atleast_1d(as_real(b)))
    squares = own = other = largest = peak = 0.0
    differing = 0
    rows = max(1, _CHUNK * len(a) // max(a.size, 1))
    for start in range(0, len(a), rows):
        x, y = (side[start : start + rows].astype(FLOAT64) for side in (a, b))
        with np.errstate(all="ignore"):
            same = (x == y) | ((x != x) & (y != y))
            gaps = np.where(same, 0, np.abs(x - y))
        gaps[gaps != gaps] = np.inf
        # A mask's huge values say nothing of the scale of the others.
        x, y = (np.where(np.abs(side) < MASKED, side, 0) for side in (x, y))
        squares, own, other = squares + np.vdot(gaps, gaps), own + np.vdot(x, x), other + np.vdot(y, y)
        largest, peak = max(largest, gaps.max(initial=0)), max(peak, np.abs(x).max(initial=0))
        differing += same.size - int(np.count_nonzero(same))
    relative = math.sqrt(squares / (own or other or 1))
    return Distance(relative, float(largest), differing, bool(largest <= FLOAT32_NOISE * peak))
