"""Random numbers and dropout. They have torch's distributions, but not its generator."""

import math
from collections.abc import Callable, Sequence

from importers.pytorch.axes import broadcast_sizes
from importers.pytorch.converters.creation import dtype_or
from importers.pytorch.promotion import Scalar, as_tensor, result_type
from importers.pytorch.table import aten
from span import ops
from span.ir.dtypes import BOOL, FLOAT32, FLOAT64, INT64, DType
from span.ir.expr import Expr
from span.ops.shapes import Size, index_scalar, index_vector

# What SELU gives for minus infinity, which alpha dropout puts in place of a dropped element.
_SELU_FLOOR = -1.7580993408473766


def _uniform(sizes: Sequence[Size], dtype: DType) -> Expr:
    return ops.random_uniform(index_vector(sizes), dtype=dtype)


def _normal(sizes: Sequence[Size], dtype: DType) -> Expr:
    return ops.random_normal(index_vector(sizes), dtype=dtype)


def _exponential(sizes: Sequence[Size]) -> Expr:
    return -ops.log1p(-_uniform(sizes, FLOAT64))


def _add_standard(name: str, draw: Callable[[Sequence[Size], DType], Expr]) -> None:
    @aten(name)
    def make(size: list[Size], dtype: DType | None = None) -> Expr:
        return draw(size, dtype_or(dtype, FLOAT32))

    @aten(f"{name}_like")
    def like(x: Expr, dtype: DType | None = None) -> Expr:
        return draw(ops.sizes(x), dtype_or(dtype, x.dtype))


_add_standard("rand", _uniform)
_add_standard("randn", _normal)


@aten("randint.low", "randint.low_generator")
def randint(low: Size, high: Size, size: list[Size], dtype: DType | None = None) -> Expr:
    offsets = ops.floor(_uniform(size, FLOAT64) * ops.cast(index_scalar(high - low), FLOAT64))
    return ops.cast(ops.cast(offsets, INT64) + low, dtype_or(dtype, INT64))


@aten("randint")
def randint_below(high: Size, size: list[Size], dtype: DType | None = None) -> Expr:
    return randint(0, high, size, dtype)


@aten("randint_like")
def randint_like(x: Expr, high: Size, low: Size = 0, dtype: DType | None = None) -> Expr:
    return randint(low, index_scalar(high), ops.sizes(x), dtype_or(dtype, x.dtype))


@aten("randperm")
def randperm(n: Size, dtype: DType | None = None) -> Expr:
    return ops.cast(ops.top_k(_uniform([n], FLOAT64), n)[1], dtype_or(dtype, INT64))


@aten("uniform")
def uniform(x: Expr, from_: float = 0.0, to: float = 1.0) -> Expr:
    return _uniform(ops.sizes(x), x.dtype) * (to - from_) + from_


@aten("normal.default", "normal_functional")
def normal_like(x: Expr, mean: float = 0.0, std: float = 1.0) -> Expr:
    return _normal(ops.sizes(x), x.dtype) * std + mean


@aten("normal")
def normal(mean: Scalar, std: Scalar = 1.0, size: list[Size] | None = None, dtype: DType | None = None) -> Expr:
    centre, spread = (as_tensor(value, dtype_or(dtype, result_type(mean, std, 0.0))) for value in (mean, std))
    return _normal(broadcast_sizes(centre, spread) if size is None else size, centre.dtype) * spread + centre


@aten("log_normal")
def log_normal(x: Expr, mean: float = 1.0, std: float = 2.0) -> Expr:
    return ops.exp(normal_like(x, mean, std))


@aten("exponential")
def exponential(x: Expr, lambd: float = 1.0) -> Expr:
    return ops.cast(_exponential(ops.sizes(x)) / lambd, x.dtype)


@aten("cauchy")
def cauchy(x: Expr, median: float = 0.0, sigma: float = 1.0) -> Expr:
    return ops.cast(ops.tan((_uniform(ops.sizes(x), FLOAT64) - 0.5) * math.pi) * sigma + median, x.dtype)


@aten("geometric")
def geometric(x: Expr, p: float) -> Expr:
    return ops.cast(ops.floor(_exponential(ops.sizes(x)) / -math.log1p(-p)) + 1, x.dtype)


def _chance(sizes: Sequence[Size], p: Scalar) -> Expr:
    return ops.less(_uniform(sizes, FLOAT32), as_tensor(p, FLOAT32))


@aten("bernoulli.default")
def bernoulli(x: Expr) -> Expr:
    return bernoulli_like(x, x)


@aten("bernoulli")
def bernoulli_like(x: Expr, p: Scalar = 0.5) -> Expr:
    return ops.cast(_chance(ops.sizes(x), p), x.dtype)


@aten("multinomial")
def multinomial(x: Expr, num_samples: Size, replacement: bool = False) -> Expr:
    """A race: each class arrives after an exponential wait, which its weight shortens."""
    weights = ops.cast(x, FLOAT64)
    if not replacement:
        return ops.top_k(weights / _exponential(ops.sizes(x)), num_samples)[1]
    *batch, classes = ops.sizes(x)
    return ops.argmax(ops.expand_dims(weights, axes=[-2]) / _exponential([*batch, num_samples, classes]), axis=-1)


@aten("rrelu")
def rrelu(x: Expr, lower: float = 1 / 8, upper: float = 1 / 3, training: bool = False) -> Expr:
    return ops.prelu(x, uniform(x, lower, upper)) if training else ops.leaky_relu(x, alpha=(lower + upper) / 2)


def _dropped(x: Expr, kept: Expr, p: float) -> Expr:
    return x * ops.cast(kept, x.dtype) * (0.0 if p == 1 else 1 / (1 - p))


def _add_dropout(name: str, *, by_channel: bool, alpha: bool) -> Callable[[Expr, float, bool], Expr]:
    @aten(name, aliasing="same")
    def convert(x: Expr, p: float, train: bool) -> Expr:
        if not train or p == 0:
            return x
        kept = _chance([*ops.sizes(x)[:2], *[1] * (x.rank - 2)] if by_channel else ops.sizes(x), 1 - p)
        if not alpha or p == 1:
            return _dropped(x, kept, p)
        return (ops.where(kept, x, _SELU_FLOOR) - _SELU_FLOOR * p) / math.sqrt((_SELU_FLOOR**2 * p + 1) * (1 - p))

    return convert


dropout = _add_dropout("dropout", by_channel=False, alpha=False)
_add_dropout("feature_dropout", by_channel=True, alpha=False)
_add_dropout("alpha_dropout", by_channel=False, alpha=True)
_add_dropout("feature_alpha_dropout", by_channel=True, alpha=True)


@aten("native_dropout")
def native_dropout(x: Expr, p: float, train: bool | None) -> list[Expr]:
    if train is False or p == 0:
        return [x, ops.full_like(x, True, BOOL)]
    kept = _chance(ops.sizes(x), 1 - p)
    return [_dropped(x, kept, p), kept]
