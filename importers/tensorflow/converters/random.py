"""Random numbers. No seed is honoured, so the stateless ops, whose results a seed decides, have no converter."""

from importers.tensorflow.converters.table import converter
from span import ops
from span.ir.dtypes import FLOAT32, FLOAT64, DType
from span.ir.expr import Expr
from span.ops.shapes import index_vector

_SEEDS = ("seed", "seed2")


@converter("RandomUniform", ignored=_SEEDS)
def random_uniform(shape: Expr, *, dtype: DType) -> Expr:
    return ops.random_uniform(shape, dtype=dtype)


@converter("RandomStandardNormal", ignored=_SEEDS)
def random_normal(shape: Expr, *, dtype: DType) -> Expr:
    return ops.random_normal(shape, dtype=dtype)


@converter("RandomUniformInt", ignored=_SEEDS)
def random_integers(shape: Expr, low: Expr, high: Expr) -> Expr:
    return low + ops.cast(ops.random_uniform(shape, dtype=FLOAT64) * ops.cast(high - low, FLOAT64), low.dtype)


@converter("Multinomial", ignored=_SEEDS)
def multinomial(logits: Expr, count: Expr, *, output_dtype: DType) -> Expr:
    """The largest logit after adding Gumbel noise is a draw from their softmax."""
    batch, classes = ops.sizes(logits)
    noise = -ops.log(-ops.log(ops.random_uniform(index_vector([batch, count, classes]), dtype=FLOAT32)))
    return ops.cast(ops.argmax(ops.expand_dims(ops.cast(logits, FLOAT32), axes=[1]) + noise, axis=2), output_dtype)
