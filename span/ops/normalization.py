"""Normalisation layers. Narrow floats are computed in float32, and the result has the dtype of `x`."""

from collections.abc import Sequence

from span.ir.attributes import Axes, Axis
from span.ir.expr import Expr
from span.ir.op import op
from span.ir.types import TensorType
from span.ops import elementwise as el
from span.ops.activations import float_like, rounded_once
from span.ops.checks import broadcast_shapes, check_shape, common_dtype
from span.ops.reductions import reduce_mean
from span.ops.shapes import along_axis, reshape, size, size_product, sizes


def _standardised(x: Expr, axes: Sequence[int], epsilon: float) -> Expr:
    return _unit_scale(x - reduce_mean(x, axes=axes, keepdims=True), axes, epsilon)


def _unit_scale(x: Expr, axes: Sequence[int], epsilon: float) -> Expr:
    return x / el.sqrt(reduce_mean(x * x, axes=axes, keepdims=True) + epsilon)


def _affine(x: Expr, scale: Expr | None, bias: Expr | None) -> Expr:
    scaled = x if scale is None else x * scale
    return scaled if bias is None else scaled + bias


def _affine_type(x: Expr, *parameters: Expr | None) -> TensorType:
    common_dtype(x, *parameters)
    for parameter in filter(None, parameters):
        shape = broadcast_shapes(x.shape, parameter.shape)
        check_shape(x, shape, "the data, which the scale and bias may not enlarge,")
    return float_like(x)


def _per_channel_type(x: Expr, axis: int, *parameters: Expr) -> TensorType:
    common_dtype(x, *parameters)
    for parameter in parameters:
        check_shape(parameter, (x.shape[axis],), "each per-channel operand")
    return float_like(x)


@op()
def batch_norm(
    x: Expr, scale: Expr, bias: Expr, mean: Expr, variance: Expr, *, axis: Axis, epsilon: float
) -> TensorType:
    """Normalises each channel along `axis` with the given statistics."""
    return _per_channel_type(x, axis, scale, bias, mean, variance)


@batch_norm.def_decomposition
@rounded_once
def _expand_batch_norm(
    x: Expr, scale: Expr, bias: Expr, mean: Expr, variance: Expr, *, axis: int, epsilon: float
) -> Expr:
    factor = scale / el.sqrt(variance + epsilon)
    return x * along_axis(factor, axis, x.rank) + along_axis(bias - mean * factor, axis, x.rank)


@op()
def layer_norm(
    x: Expr, scale: Expr | None = None, bias: Expr | None = None, *, axes: Axes, epsilon: float
) -> TensorType:
    """Zero mean and unit variance over `axes`; `scale` and `bias` broadcast against the result."""
    return _affine_type(x, scale, bias)


@layer_norm.def_decomposition
@rounded_once
def _expand_layer_norm(
    x: Expr, scale: Expr | None = None, bias: Expr | None = None, *, axes: Sequence[int], epsilon: float
) -> Expr:
    return _affine(_standardised(x, axes, epsilon), scale, bias)


@op()
def rms_norm(x: Expr, scale: Expr | None = None, *, axes: Axes, epsilon: float) -> TensorType:
    return _affine_type(x, scale)


@rms_norm.def_decomposition
@rounded_once
def _expand_rms_norm(x: Expr, scale: Expr | None = None, *, axes: Sequence[int], epsilon: float) -> Expr:
    return _affine(_unit_scale(x, axes, epsilon), scale, None)


@op()
def group_norm(x: Expr, scale: Expr, bias: Expr, *, groups: int, epsilon: float) -> TensorType:
    """Normalises each group of the channels on axis 1. With a group for each channel, instance norm."""
    if x.rank < 2 or groups < 1 or (isinstance(x.shape[1], int) and x.shape[1] % groups):
        raise ValueError(f"the channels do not divide into {groups} groups")
    return _per_channel_type(x, 1, scale, bias)


@group_norm.def_decomposition
@rounded_once
def _expand_group_norm(x: Expr, scale: Expr, bias: Expr, *, groups: int, epsilon: float) -> Expr:
    grouped = reshape(x, [size(x, 0), groups, size_product(sizes(x)[1:]) // groups])
    normal = reshape(_standardised(grouped, [2], epsilon), sizes(x))
    return _affine(normal, along_axis(scale, 1, x.rank), along_axis(bias, 1, x.rank))
