"""Activation functions, and the softmax family."""

import functools
from collections.abc import Callable, Iterator

from importers.common.nodes import Unsupported
from importers.onnx.converters.operands import choice, scalar
from importers.onnx.converters.shapes import flatten
from importers.onnx.graph import Node
from importers.onnx.table import converter
from span import ops
from span.ir.attributes import normal_axis
from span.ir.dtypes import FLOAT64, is_float
from span.ir.expr import Expr, const
from span.ops.shapes import along_axis

Activation = Callable[[Expr], Expr]


def scaled(x: Expr, factor: float) -> Expr:
    if factor == 1:
        return x
    if is_float(x.dtype) or float(factor).is_integer():
        return x * factor
    return ops.cast(ops.cast(x, FLOAT64) * factor, x.dtype)


@converter("Relu", since=1)
def relu(x: Expr) -> Expr:
    return ops.relu(x)


@converter("Sigmoid", since=1)
def sigmoid(x: Expr) -> Expr:
    return ops.sigmoid(x)


@converter("Softplus", since=1)
def softplus(x: Expr) -> Expr:
    return ops.softplus(x)


@converter("Softsign", since=1)
def softsign(x: Expr) -> Expr:
    return x / (1 + ops.abs(x))


@converter("HardSwish", since=14)
def hard_swish(x: Expr) -> Expr:
    return ops.hard_swish(x)


@converter("Mish", since=18)
def mish(x: Expr) -> Expr:
    return x * ops.tanh(ops.softplus(x))


@converter("LeakyRelu", since=1)
def leaky_relu(x: Expr, *, alpha: float = 0.01) -> Expr:
    return ops.leaky_relu(x, alpha=alpha)


@converter("ThresholdedRelu", since=1)
def thresholded_relu(x: Expr, *, alpha: float = 1.0) -> Expr:
    return ops.where(ops.greater(x, alpha), x, 0)


@converter("Elu", since=1)
def elu(x: Expr, *, alpha: float = 1.0) -> Expr:
    return ops.elu(x, alpha=alpha)


@converter("Selu", since=1)
def selu(x: Expr, *, alpha: float = 1.67326319217681884765625, gamma: float = 1.05070102214813232421875) -> Expr:
    return ops.elu(x, alpha=alpha) * gamma


@converter("Celu", since=12)
def celu(x: Expr, *, alpha: float = 1.0) -> Expr:
    return ops.elu(x) if alpha == 1 else ops.where(ops.less(x, 0), ops.expm1(x / alpha) * alpha, x)


@converter("HardSigmoid", since=1)
def hard_sigmoid(x: Expr, *, alpha: float = 0.2, beta: float = 0.5) -> Expr:
    return ops.hard_sigmoid(x, alpha=alpha, beta=beta)


@converter("Gelu", since=20)
def gelu(x: Expr, *, approximate: str = "none") -> Expr:
    return ops.gelu(x, approximate=choice("approximate", approximate, {"none": False, "tanh": True}))


@converter("Swish", since=24)
def swish(x: Expr, *, alpha: float = 1.0) -> Expr:
    return ops.silu(x) if alpha == 1 else x * ops.sigmoid(x * alpha)


@converter("Shrink", since=9)
def shrink(x: Expr, *, bias: float = 0.0, lambd: float = 0.5) -> Expr:
    real = x if is_float(x.dtype) else ops.cast(x, FLOAT64)
    above = ops.where(ops.greater(real, lambd), real - bias, 0)
    return ops.cast(ops.where(ops.less(real, -lambd), real + bias, above), x.dtype)


@converter("PRelu", since=1)
def prelu_per_channel(x: Expr, slope: Expr) -> Expr:
    return ops.prelu(x, along_axis(slope, 1, x.rank) if slope.rank == 1 and x.rank > 2 else slope)


@converter("PRelu", since=7)
def prelu(x: Expr, slope: Expr) -> Expr:
    return ops.prelu(x, slope)


@converter("Clip", since=1)
def clip_by_attributes(x: Expr, *, min: float | None = None, max: float | None = None) -> Expr:
    return clip(x, *(None if bound is None else const(bound, x.dtype) for bound in (min, max)))


@converter("Clip", since=11)
def clip(x: Expr, low: Expr | None = None, high: Expr | None = None) -> Expr:
    if low is not None and high is not None:
        return ops.clip(x, scalar(low), scalar(high))
    x = x if low is None else ops.maximum(x, scalar(low))
    return x if high is None else ops.minimum(x, scalar(high))


# The functions that recurrent and fused operators choose by name, each with the parameters that it takes.
_NAMED: dict[str, tuple[Callable[..., Expr], tuple[str, ...]]] = {
    "affine": (lambda x, alpha=1.0, beta=0.0: x * alpha + beta, ("alpha", "beta")),
    "celu": (celu, ("alpha",)),
    "elu": (elu, ("alpha",)),
    "hardsigmoid": (hard_sigmoid, ("alpha", "beta")),
    "hardswish": (hard_swish, ()),
    "leakyrelu": (leaky_relu, ("alpha",)),
    "parametricsoftplus": (lambda x, alpha=1.0, beta=1.0: ops.softplus(x * beta) * alpha, ("alpha", "beta")),
    "relu": (relu, ()),
    "scaledtanh": (lambda x, alpha=1.0, beta=1.0: ops.tanh(x * beta) * alpha, ("alpha", "beta")),
    "selu": (selu, ("alpha", "gamma")),
    "sigmoid": (sigmoid, ()),
    "softplus": (softplus, ()),
    "softsign": (softsign, ()),
    "tanh": (ops.tanh, ()),
    "thresholdedrelu": (thresholded_relu, ("alpha",)),
}


def named_activation(name: str, firsts: Iterator[float], seconds: Iterator[float]) -> Activation:
    """Draws from each list of parameters only if the function takes one."""
    if name.lower() not in _NAMED:
        raise Unsupported(f"its activation {name!r} is not supported")
    function, keys = _NAMED[name.lower()]
    drawn = {key: next(values, None) for key, values in zip(keys, (firsts, seconds), strict=False)}
    return functools.partial(function, **{key: value for key, value in drawn.items() if value is not None})


def _hardmax(x: Expr, *, axis: int) -> Expr:
    return ops.cast(ops.one_hot(ops.argmax(x, axis=axis), ops.size(x, axis), axis), x.dtype)


_SOFTMAXES: dict[str, Callable[..., Expr]] = {
    "Softmax": ops.softmax,
    "LogSoftmax": ops.log_softmax,
    "Hardmax": _hardmax,
}


@converter(*_SOFTMAXES, since=13)
def softmax(x: Expr, *, axis: int = -1, node: Node) -> Expr:
    return _SOFTMAXES[node.op_type](x, axis=axis)


@converter(*_SOFTMAXES, since=1)
def softmax_of_matrix(x: Expr, *, axis: int = 1, node: Node) -> Expr:
    return over_trailing_axes(_SOFTMAXES[node.op_type], x, axis)


def over_trailing_axes(function: Callable[..., Expr], x: Expr, axis: int) -> Expr:
    """Before opset 13, `axis` and all that follow it count as one."""
    axis = normal_axis(axis, x.rank)
    if all(dim == 1 for dim in x.shape[axis + 1 :]):
        return function(x, axis=axis)
    return ops.reshape(function(flatten(x, axis=axis), axis=1), ops.sizes(x))
