"""Activation functions."""

from importers.pytorch.axes import reshaped, scalar_as_vector
from importers.pytorch.converters.arithmetic import floating_function
from importers.pytorch.promotion import Scalar, as_tensor
from importers.pytorch.table import aten
from span import ops
from span.ir.dtypes import FLOAT32, DType
from span.ir.expr import Expr
from span.ops.activations import rounded_once
from span.ops.dot_attention import masked_softmax
from span.ops.shapes import along_axis

_SELU_ALPHA = 1.6732632423543772848170429916717
_SELU_SCALE = 1.0507009873554804934193349852946
# Above this, softplus is its operand to within float32's precision.
_SOFTPLUS_LINEAR = 17

floating_function(ops.sigmoid, "sigmoid", "special_expit")
floating_function(ops.silu, "silu")
floating_function(ops.hard_swish, "hardswish")
floating_function(lambda x: ops.hard_sigmoid(x, alpha=1 / 6, beta=0.5), "hardsigmoid")
floating_function(rounded_once(lambda x: x * ops.tanh(ops.softplus(x))), "mish")
floating_function(lambda x: -ops.softplus(-x), "log_sigmoid")
floating_function(lambda x: ops.elu(x, alpha=_SELU_ALPHA) * _SELU_SCALE, "selu")


@aten("relu")
def relu(x: Expr) -> Expr:
    return ops.relu(x)


@aten("relu6")
def relu6(x: Expr) -> Expr:
    return ops.clip(x, 0, 6)


@aten("hardtanh")
def hardtanh(x: Expr, min_val: Scalar = -1, max_val: Scalar = 1) -> Expr:
    return ops.clip(x, as_tensor(min_val, x.dtype), as_tensor(max_val, x.dtype))


@aten("leaky_relu")
def leaky_relu(x: Expr, negative_slope: float = 0.01) -> Expr:
    return ops.leaky_relu(x, alpha=negative_slope)


@aten("prelu")
def prelu(x: Expr, weight: Expr) -> Expr:
    return ops.prelu(x, along_axis(weight, 1, x.rank) if x.rank > 1 else weight if x.rank else reshaped(weight, []))


@aten("_prelu_kernel")
def prelu_broadcast(x: Expr, weight: Expr) -> Expr:
    return ops.prelu(x, weight)


@aten("elu")
def elu(x: Expr, alpha: float = 1, scale: float = 1, input_scale: float = 1) -> Expr:
    if input_scale == 1:
        result: Expr = ops.elu(x, alpha=alpha)
    else:
        result = ops.where(ops.greater(x, 0), x, ops.expm1(x * input_scale) * alpha)
    return result if scale == 1 else result * scale


@aten("celu")
def celu(x: Expr, alpha: float = 1) -> Expr:
    return elu(x, alpha, 1, 1 / alpha)


@aten("gelu")
def gelu(x: Expr, approximate: str = "none") -> Expr:
    return ops.gelu(x, approximate=approximate == "tanh")


@aten("softplus")
def softplus(x: Expr, beta: float = 1, threshold: float = 20) -> Expr:
    scaled = x if beta == 1 else x * beta
    smooth = ops.softplus(scaled) if beta == 1 else ops.softplus(scaled) / beta
    exact = threshold >= _SOFTPLUS_LINEAR and x.dtype.itemsize <= FLOAT32.itemsize
    return smooth if exact else ops.where(ops.greater(scaled, threshold), x, smooth)


@aten("threshold")
def threshold(x: Expr, threshold: Scalar, value: Scalar) -> Expr:
    return ops.where(ops.less_equal(x, as_tensor(threshold, x.dtype)), as_tensor(value, x.dtype), x)


@aten("hardshrink")
def hardshrink(x: Expr, lambd: float = 0.5) -> Expr:
    return ops.where(ops.less_equal(ops.abs(x), lambd), 0, x)


@aten("softshrink")
def softshrink(x: Expr, lambd: float = 0.5) -> Expr:
    return x - ops.clip(x, -lambd, lambd)


@aten("glu")
def glu(x: Expr, dim: int = -1) -> Expr:
    value, gate = ops.split(x, 2, dim)
    return value * ops.sigmoid(gate)


def _softmax_input(x: Expr, dtype: DType | None, half_to_float: bool) -> Expr:
    return ops.cast(x, FLOAT32 if half_to_float else x.dtype if dtype is None else dtype)


@aten("softmax", "_softmax", "special_softmax")
@scalar_as_vector
def softmax(x: Expr, dim: int, dtype: DType | None = None, half_to_float: bool = False) -> Expr:
    return ops.softmax(_softmax_input(x, dtype, half_to_float), axis=dim)


@aten("log_softmax", "_log_softmax", "special_log_softmax")
@scalar_as_vector
def log_softmax(x: Expr, dim: int, dtype: DType | None = None, half_to_float: bool = False) -> Expr:
    return ops.log_softmax(_softmax_input(x, dtype, half_to_float), axis=dim)


@aten("_safe_softmax")
@scalar_as_vector
def safe_softmax(x: Expr, dim: int, dtype: DType | None = None) -> Expr:
    return masked_softmax(_softmax_input(x, dtype, False), dim)
