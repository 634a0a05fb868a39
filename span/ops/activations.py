"""Activation functions: composites over the elementwise ops."""

import math
from collections.abc import Callable, Sequence
from typing import Any
from typing import cast as typed

import numpy as np

from span.ir.attributes import Axis
from span.ir.dtypes import Array
from span.ir.expr import Expr, Operand
from span.ir.op import Op, op
from span.ir.types import TensorType
from span.ops import elementwise as el
from span.ops.checks import FLOATS, REALS, broadcast_shapes, common_dtype
from span.ops.reductions import reduce_max, reduce_sum


def float_like(x: Expr) -> TensorType:
    common_dtype(x, kinds=FLOATS)
    return x.tensor_type


def rounded_once(formula: Callable[..., Expr]) -> Callable[..., Expr]:
    """A decomposition that computes narrow floats in float32."""
    return lambda x, *rest, **attrs: el.cast(formula(el.widen(x), *map(el.widen, rest), **attrs), x.dtype)


def _activation(name: str, formula: Callable[[Expr], Expr]) -> Op[[Expr]]:
    return Op(name, float_like, decomposition=rounded_once(formula), elementwise=True)


def _clip_type(x: Expr, low: Expr, high: Expr) -> TensorType:
    return TensorType(broadcast_shapes(x.shape, low.shape, high.shape), common_dtype(x, low, high, kinds=REALS))


# Where `low` exceeds `high`, the result is `high`.
clip = typed(
    Op[[Expr, Operand, Operand]],
    Op(
        "clip",
        _clip_type,
        kernel=np.clip,
        decomposition=lambda x, low, high: el.minimum(el.maximum(x, low), high),
        elementwise=True,
    ),
)
rsqrt = _activation("rsqrt", lambda x: 1.0 / el.sqrt(x))
sigmoid = _activation("sigmoid", lambda x: 1.0 / (1.0 + el.exp(-x)))
silu = _activation("silu", lambda x: x * sigmoid(x))
softplus = _activation("softplus", lambda x: el.maximum(x, 0.0) + el.log1p(el.exp(-el.abs(x))))
hard_swish = _activation("hard_swish", lambda x: x * clip(x + 3.0, 0.0, 6.0) / 6.0)


@op(lambda x: np.maximum(x, 0), elementwise=True)
def relu(x: Expr) -> TensorType:
    common_dtype(x, kinds=REALS)
    return x.tensor_type


relu.def_decomposition(lambda x: el.maximum(x, 0))


@op(elementwise=True)
def prelu(x: Expr, slope: Expr) -> TensorType:
    return TensorType(broadcast_shapes(x.shape, slope.shape), common_dtype(x, slope, kinds=REALS))


prelu.def_decomposition(lambda x, slope: el.where(el.less(x, 0), x * slope, x))


@op(elementwise=True)
def leaky_relu(x: Expr, *, alpha: float) -> TensorType:
    return float_like(x)


leaky_relu.def_decomposition(rounded_once(lambda x, *, alpha: el.where(el.less(x, 0), x * alpha, x)))


@op(elementwise=True)
def elu(x: Expr, *, alpha: float = 1.0) -> TensorType:
    return float_like(x)


elu.def_decomposition(rounded_once(lambda x, *, alpha: el.where(el.less(x, 0), el.expm1(x) * alpha, x)))


@op(elementwise=True)
def hard_sigmoid(x: Expr, *, alpha: float, beta: float) -> TensorType:
    return float_like(x)


hard_sigmoid.def_decomposition(rounded_once(lambda x, *, alpha, beta: clip(x * alpha + beta, 0.0, 1.0)))


@op(elementwise=True)
def gelu(x: Expr, *, approximate: bool = False) -> TensorType:
    """With `approximate`, the tanh form."""
    return float_like(x)


@gelu.def_decomposition
@rounded_once
def _expand_gelu(x: Expr, *, approximate: bool) -> Expr:
    if approximate:
        return x * 0.5 * (1.0 + el.tanh((x + x * x * x * 0.044715) * math.sqrt(2 / math.pi)))
    return x * 0.5 * (1.0 + el.erf(x * math.sqrt(0.5)))


@op()
def softmax(x: Expr, *, axis: Axis) -> TensorType:
    return float_like(x)


@softmax.def_kernel
def _run_softmax(x: Array, *, axis: int) -> Any:
    weights = x - x.max(axis, keepdims=True, initial=-np.inf)
    np.exp(weights, out=weights)
    return np.divide(weights, weights.sum(axis, keepdims=True), out=weights)


@softmax.def_decomposition
@rounded_once
def _expand_softmax(x: Expr, *, axis: int) -> Expr:
    weights = el.exp(x - reduce_max(x, axes=[axis], keepdims=True))
    return weights / reduce_sum(weights, axes=[axis], keepdims=True)


@op()
def log_softmax(x: Expr, *, axis: Axis) -> TensorType:
    return float_like(x)


@log_softmax.def_decomposition
@rounded_once
def _expand_log_softmax(x: Expr, *, axis: int) -> Expr:
    shifted = x - reduce_max(x, axes=[axis], keepdims=True)
    return shifted - log_of_shifted_sum(el.exp(shifted), [axis], keepdims=True)


def log_of_shifted_sum(weights: Expr, axes: Sequence[int], keepdims: bool) -> Expr:
    """The log of a sum whose largest term is 1. Adding the others to that 1 would round small ones away."""
    ones = el.floor(weights)
    others = reduce_sum(weights - ones, axes=axes, keepdims=keepdims)
    return el.log1p(others + (reduce_sum(ones, axes=axes, keepdims=keepdims) - 1.0))
