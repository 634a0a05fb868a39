"""Reductions, norms and running totals."""

import math
from collections.abc import Callable

from importers.pytorch.axes import flattened, on_numbers, reduced_axes, reshaped, scalar_as_vector, wrap
from importers.pytorch.converters.arithmetic import log_add_exp, maximum, minimum
from importers.pytorch.promotion import as_float
from importers.pytorch.table import aten
from span import ops
from span.ir.dtypes import BOOL, INT64, DType, is_float, kind
from span.ir.expr import Expr
from span.ops.elementwise import widen
from span.ops.reductions import Reduction
from span.ops.shapes import along_axis

Dims = list[int] | int | None


def reduce(op: Reduction, x: Expr, dim: Dims, keepdim: bool = False) -> Expr:
    return op(x, axes=reduced_axes(x, dim), keepdims=keepdim) if x.rank else x


def _accumulator(x: Expr, dtype: DType | None) -> Expr:
    """Bools and integers add up in int64, unless a dtype is named."""
    return ops.cast(x, dtype if dtype is not None else x.dtype if kind(x.dtype) in ("float", "complex") else INT64)


@aten("sum")
def sum_(x: Expr, dim: Dims = None, keepdim: bool = False, dtype: DType | None = None) -> Expr:
    x = _accumulator(x, dtype)
    return reduce(ops.reduce_any if x.dtype == BOOL else ops.reduce_sum, x, dim, keepdim)


@aten("nansum")
def nansum(x: Expr, dim: Dims = None, keepdim: bool = False, dtype: DType | None = None) -> Expr:
    return sum_(ops.where(ops.is_nan(x), 0, x) if is_float(x.dtype) else x, dim, keepdim, dtype)


@aten("prod")
def prod(x: Expr, dim: Dims = None, keepdim: bool = False, dtype: DType | None = None) -> Expr:
    x = _accumulator(x, dtype)
    return reduce(ops.reduce_all if x.dtype == BOOL else ops.reduce_prod, x, dim, keepdim)


@aten("mean")
def mean(x: Expr, dim: Dims = None, keepdim: bool = False, dtype: DType | None = None) -> Expr:
    return reduce(ops.reduce_mean, _accumulator(x, dtype), dim, keepdim)


@aten("count_nonzero")
def count_nonzero(x: Expr, dim: Dims = None) -> Expr:
    return sum_(ops.cast(x, BOOL), dim)


def _logical(op: Reduction, name: str) -> None:
    @aten(name)
    def convert(x: Expr, dim: Dims = None, keepdim: bool = False) -> Expr:
        """Here alone, an empty list means no axis."""
        truth = ops.cast(x, BOOL)
        return ops.cast(
            truth if dim == [] else reduce(op, truth, dim, keepdim), x.dtype if x.dtype == "uint8" else BOOL
        )


def _extreme(op: Reduction, position: Callable[..., Expr], name: str) -> Callable[..., Expr]:
    @aten(name, f"a{name}")
    def value(x: Expr, dim: Dims = None, keepdim: bool = False) -> Expr:
        return on_numbers(lambda numbers: reduce(op, numbers, dim, keepdim), x)

    @aten(f"arg{name}")
    @scalar_as_vector
    def where(x: Expr, dim: int | None = None, keepdim: bool = False) -> Expr:
        if dim is None:
            return reshaped(position(flattened(x), axis=0), [1] * x.rank * keepdim)
        return position(x, axis=dim, keepdims=keepdim)

    @aten(f"{name}.dim")
    def both(x: Expr, dim: int, keepdim: bool = False) -> list[Expr]:
        return [value(x, dim, keepdim), where(x, dim, keepdim)]

    return value


_logical(ops.reduce_any, "any")
_logical(ops.reduce_all, "all")
amax = _extreme(ops.reduce_max, ops.argmax, "max")
amin = _extreme(ops.reduce_min, ops.argmin, "min")


@aten("aminmax")
def aminmax(x: Expr, dim: int | None = None, keepdim: bool = False) -> list[Expr]:
    return [amin(x, dim, keepdim), amax(x, dim, keepdim)]


def _spread(name: str, root: bool) -> None:
    @aten(name)
    def alone(
        x: Expr, dim: Dims = None, unbiased: bool = True, correction: float | None = None, keepdim: bool = False
    ) -> Expr:
        lost = int(unbiased) if correction is None else correction
        variance = ops.variance(widen(x) if root else x, axes=reduced_axes(x, dim), keepdims=keepdim, correction=lost)
        return ops.cast(ops.sqrt(variance), x.dtype) if root else variance

    @aten(f"{name}_mean")
    def with_mean(
        x: Expr, dim: Dims = None, unbiased: bool = True, correction: float | None = None, keepdim: bool = False
    ) -> list[Expr]:
        return [alone(x, dim, unbiased, correction, keepdim), mean(x, dim, keepdim)]


_spread("var", root=False)
_spread("std", root=True)


@aten("logsumexp", "special_logsumexp")
def logsumexp(x: Expr, dim: Dims, keepdim: bool = False) -> Expr:
    x = as_float(x)
    wide, axes = widen(x), reduced_axes(x, dim)
    largest = ops.reduce_max(wide, axes=axes, keepdims=True)
    shift = ops.where(ops.is_inf(largest), 0, largest)
    total = ops.log(ops.reduce_sum(ops.exp(wide - shift), axes=axes, keepdims=True)) + shift
    return ops.cast(total if keepdim else ops.squeeze(total, axes=axes), x.dtype)


@aten("linalg_vector_norm")
def vector_norm(x: Expr, ord: float = 2, dim: Dims = None, keepdim: bool = False, dtype: DType | None = None) -> Expr:
    x = _accumulator(x, dtype)
    plain = ord == 2 and is_float(x.dtype)
    magnitude = x if plain else ops.abs(x)
    wide = widen(magnitude)
    if math.isinf(ord):
        return reduce(ops.reduce_max if ord > 0 else ops.reduce_min, magnitude, dim, keepdim)
    if ord in (0, 1):
        result = sum_(wide if ord else ops.cast(ops.not_equal(wide, 0), wide.dtype), dim, keepdim)
    elif ord == 2:
        result = ops.sqrt(sum_(wide * wide, dim, keepdim))
    else:
        result = ops.power(sum_(ops.power(wide, ord), dim, keepdim), 1 / ord)
    return ops.cast(result, magnitude.dtype)


@aten("norm", "frobenius_norm")
def norm(x: Expr, p: float | None = 2, dim: Dims = None, keepdim: bool = False, dtype: DType | None = None) -> Expr:
    return vector_norm(x, 2 if p is None else p, dim, keepdim, dtype)


@aten("cumsum")
@scalar_as_vector
def cumsum(x: Expr, dim: int, dtype: DType | None = None) -> Expr:
    return ops.cumsum(_accumulator(x, dtype), axis=dim)


@aten("cumprod")
@scalar_as_vector
def cumprod(x: Expr, dim: int, dtype: DType | None = None) -> Expr:
    return ops.cumprod(_accumulator(x, dtype), axis=dim)


def running(combine: Callable[[Expr, Expr], Expr], x: Expr, axis: int) -> Expr:
    """The running result of an associative function, in a loop that doubles its reach each round."""
    axis, length = wrap(axis, x.rank), ops.size(x, axis)
    positions = ops.iota(length)

    def double(reach: Expr, totals: Expr) -> list[Expr]:
        earlier = ops.gather(totals, ops.maximum(positions - reach, 0), axis=axis)
        within = ops.reshape(ops.greater_equal(positions, reach), [length, *[1] * (x.rank - 1 - axis)])
        return [reach * 2, ops.where(within, combine(earlier, totals), totals)]

    return ops.while_loop(lambda reach, _: ops.less(reach, length), double, [ops.full([], 1, INT64), x])[1]


@aten("logcumsumexp", "_logcumsumexp")
@scalar_as_vector
def logcumsumexp(x: Expr, dim: int) -> Expr:
    return ops.cast(running(log_add_exp, widen(x), dim), x.dtype)


def _running_extreme(pick: Callable[[Expr, Expr], Expr], name: str) -> None:
    @aten(name)
    @scalar_as_vector
    def convert(x: Expr, dim: int) -> list[Expr]:
        values = running(pick, x, dim)
        # Of equal elements, the latest counts.
        is_record = ops.logical_or(ops.equal(x, values), ops.not_equal(x, x))
        positions = along_axis(ops.iota(ops.size(x, dim)), dim, x.rank)
        return [values, running(ops.maximum, ops.where(is_record, positions, 0), dim)]


_running_extreme(maximum, "cummax")
_running_extreme(minimum, "cummin")
