"""Normalisation layers."""

from collections.abc import Sequence

import onnx

from importers.common.local_response import local_response_norm
from importers.common.nodes import Unsupported
from importers.onnx.graph import Node
from importers.onnx.table import converter
from importers.onnx.value_types import dtype_of
from span import ops
from span.ir.attributes import normal_axis
from span.ir.dtypes import FLOAT64
from span.ir.expr import Expr
from span.ops.elementwise import widen
from span.ops.shapes import along_axis

_FLOAT = onnx.TensorProto.FLOAT


def common_precision(x: Expr, *parameters: Expr) -> list[Expr]:
    """Parameters may be kept in a wider type than the data, and are not rounded to it."""
    if all(parameter.dtype == x.dtype for parameter in parameters):
        return [x, *parameters]
    widest = max((widen(value).dtype for value in (x, *parameters)), key=lambda dtype: dtype.itemsize)
    return [ops.cast(value, widest) for value in (x, *parameters)]


def _stashed(x: Expr, stash_type: int) -> Expr:
    """The IR's layers work in float32 or better, so only a request for float64 needs a cast."""
    return ops.cast(x, FLOAT64) if dtype_of(stash_type) == FLOAT64 else x


# Before opset 14 the number of outputs tells training from inference, whatever `is_test` says.
@converter("BatchNormalization", since=1, ignored=["is_test"])
def batch_norm_by_outputs(
    *operands: Expr, epsilon: float = 1e-5, momentum: float = 0.9, spatial: int = 1, node: Node
) -> list[Expr]:
    if node.wants(3) or node.wants(4):
        raise Unsupported("the standard does not define the values of its saved statistics")
    training = node.wants(1) or node.wants(2)
    x, *parameters = operands
    if spatial or all(parameter.rank == 1 for parameter in parameters):
        return batch_norm(*operands, epsilon=epsilon, momentum=momentum, training_mode=training)
    # Each position is a channel of its own.
    flat = [ops.reshape(x, [ops.size(x, 0), -1]), *(ops.reshape(parameter, [-1]) for parameter in parameters)]
    results = batch_norm(*flat, epsilon=epsilon, momentum=momentum, training_mode=training)
    return [ops.reshape(result, ops.sizes(like)) for result, like in zip(results, [x, *parameters[2:]], strict=False)]


@converter("BatchNormalization", since=14)
def batch_norm(
    x: Expr,
    scale: Expr,
    bias: Expr,
    mean: Expr,
    variance: Expr,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> list[Expr]:
    data, scale, bias, *running = common_precision(
        ops.expand_dims(x, axes=[1]) if x.rank == 1 else x, scale, bias, mean, variance
    )
    used, updated = running, []
    if training_mode:
        axes = [axis for axis in range(data.rank) if axis != 1]
        used = [ops.reduce_mean(data, axes=axes), ops.variance(data, axes=axes)]
        updated = [old * momentum + new * (1 - momentum) for old, new in zip(running, used, strict=True)]
    y = ops.cast(ops.batch_norm(data, scale, bias, used[0], used[1], axis=1, epsilon=epsilon), x.dtype)
    return [ops.squeeze(y, axes=[1]) if x.rank == 1 else y, *(ops.cast(value, mean.dtype) for value in updated)]


@converter("InstanceNormalization", since=1)
def instance_norm(x: Expr, scale: Expr, bias: Expr, *, epsilon: float = 1e-5) -> Expr:
    channels = scale.shape[0] if isinstance(scale.shape[0], int) else x.shape[1]
    if isinstance(channels, int):
        return ops.group_norm(x, scale, bias, groups=channels, epsilon=epsilon)
    return ops.layer_norm(
        x, along_axis(scale, 1, x.rank), along_axis(bias, 1, x.rank), axes=range(2, x.rank), epsilon=epsilon
    )


@converter("GroupNormalization", since=18)
def group_norm_per_group(x: Expr, scale: Expr, bias: Expr, *, num_groups: int, epsilon: float = 1e-5) -> Expr:
    """Before opset 21, there is one scale and one bias for each group."""
    groups = ops.iota(ops.size(x, 1)) // (ops.size(x, 1) // num_groups)
    scale, bias = (ops.gather(ops.reshape(value, [num_groups]), groups, axis=0) for value in (scale, bias))
    return ops.group_norm(x, scale, bias, groups=num_groups, epsilon=epsilon)


@converter("GroupNormalization", since=21)
def group_norm(
    x: Expr, scale: Expr, bias: Expr, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = _FLOAT
) -> Expr:
    data, scale, bias = common_precision(_stashed(x, stash_type), scale, bias)
    return ops.cast(ops.group_norm(data, scale, bias, groups=num_groups, epsilon=epsilon), x.dtype)


def inverse_deviation(x: Expr, axes: Sequence[int], epsilon: float, centred: bool) -> Expr:
    wide = widen(x)
    spread = (
        ops.variance(wide, axes=axes, keepdims=True)
        if centred
        else ops.reduce_mean(wide * wide, axes=axes, keepdims=True)
    )
    return ops.rsqrt(spread + epsilon)


# onnxruntime's optimiser wrote this operator into the default domain long before opset 17 had it.
@converter("LayerNormalization", since=1)
def layer_norm(
    x: Expr,
    scale: Expr,
    bias: Expr | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = _FLOAT,
    node: Node,
) -> list[Expr | None]:
    axes, stash = range(normal_axis(axis, x.rank), x.rank), dtype_of(stash_type)
    data, *parameters = common_precision(_stashed(x, stash_type), *filter(None, (scale, bias)))
    return [
        ops.cast(ops.layer_norm(data, *parameters, axes=axes, epsilon=epsilon), scale.dtype),
        ops.cast(ops.reduce_mean(widen(data), axes=axes, keepdims=True), stash) if node.wants(1) else None,
        ops.cast(inverse_deviation(data, axes, epsilon, centred=True), stash) if node.wants(2) else None,
    ]


@converter("RMSNormalization", since=23)
@converter("SimplifiedLayerNormalization", since=1)
def rms_norm(
    x: Expr, scale: Expr, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = _FLOAT, node: Node
) -> list[Expr | None]:
    axes = range(normal_axis(axis, x.rank), x.rank)
    data, factor = common_precision(_stashed(x, stash_type), scale)
    return [
        ops.cast(ops.rms_norm(data, factor, axes=axes, epsilon=epsilon), scale.dtype),
        ops.cast(inverse_deviation(data, axes, epsilon, centred=False), dtype_of(stash_type))
        if node.wants(1)
        else None,
    ]


@converter("LpNormalization", since=1)
def lp_norm(x: Expr, *, axis: int = -1, p: int = 2) -> Expr:
    if p not in (1, 2):
        raise ValueError(f"p must be 1 or 2, not {p}")
    wide = widen(x)
    total = ops.reduce_sum(ops.abs(wide) if p == 1 else wide * wide, axes=[axis], keepdims=True)
    norm = total if p == 1 else ops.sqrt(total)
    return ops.cast(ops.where(ops.equal(norm, 0), 0, wide / norm), x.dtype)


@converter("LRN", since=1)
def lrn(x: Expr, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0) -> Expr:
    before, after = (size - 1) // 2, size // 2
    return ops.cast(
        local_response_norm(widen(x), axis=1, before=before, after=after, bias=bias, alpha=alpha / size, beta=beta),
        x.dtype,
    )
