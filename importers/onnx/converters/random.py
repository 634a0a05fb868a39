"""Operators that draw random numbers. A seed names a stream of its runtime's generator, so none is reproduced."""

from collections.abc import Sequence

import onnx

from importers.common.static import try_static
from importers.onnx.converters.activations import scaled
from importers.onnx.converters.operands import scalar
from importers.onnx.graph import Node
from importers.onnx.table import converter
from importers.onnx.value_types import dtype_of
from span import ops
from span.ir.dtypes import BOOL, FLOAT32, INT64, DType
from span.ir.expr import Expr, const
from span.ops.shapes import index_vector

_FLOAT = onnx.TensorProto.FLOAT


def _like(x: Expr, dtype: int | None) -> tuple[Expr, DType]:
    return index_vector(ops.sizes(x)), x.dtype if dtype is None else dtype_of(dtype)


def _normal(shape: Expr, dtype: DType, mean: float, scale: float) -> Expr:
    noise = scaled(ops.random_normal(shape, dtype=dtype), scale)
    return noise + mean if mean else noise


def _uniform(shape: Expr, dtype: DType, low: float = 0.0, high: float = 1.0) -> Expr:
    noise = scaled(ops.random_uniform(shape, dtype=dtype), high - low)
    return noise + low if low else noise


@converter("RandomNormal", since=1, ignored=["seed"])
def random_normal(*, shape: Sequence[int], dtype: int = _FLOAT, mean: float = 0.0, scale: float = 1.0) -> Expr:
    return _normal(index_vector(shape), dtype_of(dtype), mean, scale)


@converter("RandomNormalLike", since=1, ignored=["seed"])
def random_normal_like(x: Expr, *, dtype: int | None = None, mean: float = 0.0, scale: float = 1.0) -> Expr:
    return _normal(*_like(x, dtype), mean, scale)


@converter("RandomUniform", since=1, ignored=["seed"])
def random_uniform(*, shape: Sequence[int], dtype: int = _FLOAT, low: float = 0.0, high: float = 1.0) -> Expr:
    return _uniform(index_vector(shape), dtype_of(dtype), low, high)


@converter("RandomUniformLike", since=1, ignored=["seed"])
def random_uniform_like(x: Expr, *, dtype: int | None = None, low: float = 0.0, high: float = 1.0) -> Expr:
    return _uniform(*_like(x, dtype), low, high)


@converter("Bernoulli", since=15, ignored=["seed"])
def bernoulli(p: Expr, *, dtype: int | None = None) -> Expr:
    shape, result = _like(p, dtype)
    return ops.cast(ops.less(_uniform(shape, FLOAT32), ops.cast(p, FLOAT32)), result)


@converter("Multinomial", since=7, ignored=["seed"])
def multinomial(logits: Expr, *, dtype: int = onnx.TensorProto.INT32, sample_size: int = 1) -> Expr:
    running = ops.cumsum(ops.softmax(ops.cast(logits, FLOAT32), axis=1), axis=1)
    edges = ops.expand_dims(running / ops.slice_axis(running, 1, -1), axes=[1])
    draws = _uniform(index_vector([ops.size(logits, 0), sample_size, 1]), FLOAT32)
    return ops.cast(ops.reduce_sum(ops.cast(ops.less_equal(edges, draws), INT64), axes=[2]), dtype_of(dtype))


# Before opset 12 the runtime chooses the mode, and one that infers never trains.
@converter("Dropout", since=1, ignored=["ratio", "is_test"])
def inference_dropout(x: Expr, *, node: Node) -> list[Expr | None]:
    return [x, ops.full_like(x, 1, BOOL if node.version >= 10 else x.dtype) if node.wants(1) else None]


@converter("Dropout", since=12, ignored=["seed"])
def dropout(x: Expr, ratio: Expr | None = None, training: Expr | None = None, *, node: Node) -> list[Expr | None]:
    known = False if training is None else try_static(training)
    if training is None or (known is not None and not known):
        return inference_dropout(x, node=node)
    rate = ops.where(scalar(training), const(0.5) if ratio is None else ops.cast(scalar(ratio), FLOAT32), 0)
    kept = ops.greater_equal(_uniform(index_vector(ops.sizes(x)), FLOAT32), rate)
    return [x * ops.cast(ops.cast(kept, FLOAT32) / (1 - rate), x.dtype), kept]
