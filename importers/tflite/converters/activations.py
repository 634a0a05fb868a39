"""Activations and normalisations, on their own or fused into another operator."""

import math
from collections.abc import Callable

import numpy as np

from importers.common.local_response import local_response_norm
from importers.common.nodes import Unsupported
from importers.tflite.converters.table import plain, quantized
from importers.tflite.nodes import Node, encoding_of
from span import ops
from span.ir.dtypes import integer_range
from span.ir.expr import Expr
from span.ops import quantized as q
from span.ops.quantized.activations import Function
from span.ops.quantized.encoding import Bounds, Encoding
from span.ops.quantized.fixed_point import round_away

_RANGES = {"RELU": (0, math.inf), "RELU6": (0, 6), "RELU_N1_TO_1": (-1, 1), "RELU_0_TO_1": (0, 1)}
_UNARY: dict[str, tuple[Callable[[Expr], Expr], Function]] = {
    "ABS": (ops.abs, "abs"),
    "ELU": (ops.elu, "elu"),
    "EXP": (ops.exp, "exp"),
    "HARD_SWISH": (ops.hard_swish, "hard_swish"),
    "LOG": (ops.log, "log"),
    "LOGISTIC": (ops.sigmoid, "sigmoid"),
    "RSQRT": (ops.rsqrt, "rsqrt"),
    "SQRT": (ops.sqrt, "sqrt"),
    "TANH": (ops.tanh, "tanh"),
}


def _range(activation: str) -> tuple[float, float]:
    if activation not in _RANGES:
        raise Unsupported(f"the fused activation {activation} is not supported")
    return _RANGES[activation]


def fused(x: Expr, activation: str) -> Expr:
    if activation == "NONE":
        return x
    return ops.relu(x) if activation == "RELU" else ops.clip(x, *_range(activation))


def fused_bounds(node: Node, activation: str, encoding: Encoding | None = None) -> Bounds:
    """An activation as limits on the stored result; None if saturation already does as much."""
    if activation == "NONE":
        return None
    (scale, zero_point), limits = encoding or encoding_of(node.output), integer_range(node.dtype)
    with np.errstate(all="ignore"):
        low, high = np.clip(round_away(np.array(_range(activation), np.float32) / scale) + zero_point, *limits)
    return None if (low, high) == limits else (int(low), int(high))


def encodings(node: Node) -> dict[str, Encoding]:
    """The attributes of a quantised op with one operand."""
    return {"input": encoding_of(node.input(0)), "output": encoding_of(node.output)}


def _by_table(x: Expr, node: Node, function: Function, alpha: float = 0, bounds: Bounds = None) -> Expr:
    if function == "sqrt" and x.dtype.itemsize > 1:
        node.needs_floats()
    # Micro has none of these on uint8.
    kernels = "litert" if x.dtype.kind == "u" else node.graphs.kernels
    return q.quantized_activation(x, function=function, alpha=alpha, bounds=bounds, kernels=kernels, **encodings(node))


@plain(*_UNARY)
def unary(x: Expr, *, node: Node) -> Expr:
    return _UNARY[node.op_type][0](x)


@quantized(*_UNARY)
def quantized_unary(x: Expr, *, node: Node) -> Expr:
    return _by_table(x, node, _UNARY[node.op_type][1])


@plain(*_RANGES)
def relu(x: Expr, *, node: Node) -> Expr:
    return fused(x, node.op_type)


@quantized(*_RANGES)
def quantized_relu(x: Expr, *, node: Node) -> Expr:
    if node.for_micro and node.op_type == "RELU6" and x.dtype.kind == "i":
        # This kernel takes it that the result is encoded as its operand is.
        return ops.clip(x, *fused_bounds(node, "RELU6", encoding_of(node.input(0))) or integer_range(x.dtype))
    return _by_table(x, node, "identity", bounds=fused_bounds(node, node.op_type))


@plain("LEAKY_RELU")
def leaky_relu(x: Expr, *, alpha: float = 0) -> Expr:
    return ops.leaky_relu(x, alpha=alpha)


@quantized("LEAKY_RELU")
def quantized_leaky_relu(x: Expr, *, alpha: float = 0, node: Node) -> Expr:
    return _by_table(x, node, "leaky_relu", alpha)


@plain("GELU")
def gelu(x: Expr, *, approximate: bool = False) -> Expr:
    return ops.gelu(x, approximate=approximate)


@quantized("GELU")
def quantized_gelu(x: Expr, *, approximate: bool = False, node: Node) -> Expr:
    return _by_table(x, node, "gelu_tanh" if approximate else "gelu")


@plain("SOFTMAX")
def softmax(x: Expr, *, beta: float = 0) -> Expr:
    return ops.softmax(x if beta == 1 else x * beta, axis=-1)


@quantized("SOFTMAX")
def quantized_softmax(x: Expr, *, beta: float = 0, node: Node) -> Expr:
    dtype = None if node.dtype == x.dtype else node.dtype
    return q.quantized_softmax(x, beta=beta, dtype=dtype, kernels=node.graphs.kernels, **encodings(node))


@plain("LOG_SOFTMAX")
def log_softmax(x: Expr) -> Expr:
    return ops.log_softmax(x, axis=-1)


@quantized("LOG_SOFTMAX")
def quantized_log_softmax(x: Expr, *, node: Node) -> Expr:
    return q.quantized_log_softmax(x, **encodings(node))


def no_activation(activation: str) -> None:
    if activation != "NONE":
        raise Unsupported(f"no kernel applies the fused activation {activation} to this operator")


@plain("L2_NORMALIZATION")
def l2_normalization(x: Expr, *, fused_activation_function: str = "NONE") -> Expr:
    no_activation(fused_activation_function)
    return x / ops.maximum(ops.sqrt(ops.reduce_sum(x * x, axes=[-1], keepdims=True)), 1e-6)


@quantized("L2_NORMALIZATION")
def quantized_l2_normalization(x: Expr, *, fused_activation_function: str = "NONE", node: Node) -> Expr:
    no_activation(fused_activation_function)
    return q.quantized_l2_normalize(x, **encodings(node))


@plain("LOCAL_RESPONSE_NORMALIZATION")
def local_response_normalization(x: Expr, *, radius: int, bias: float, alpha: float, beta: float) -> Expr:
    return local_response_norm(x, axis=-1, before=radius, after=radius, bias=bias, alpha=alpha, beta=beta)
