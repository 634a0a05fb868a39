"""Normalisation layers. In training mode they use the batch's statistics, and update the running ones."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from importers.common.static import static_int
from importers.pytorch.converters.reductions import vector_norm
from importers.pytorch.table import Updating, aten
from span import ops
from span.ir.dtypes import compute_dtype
from span.ir.expr import Expr
from span.ops.elementwise import widen
from span.ops.shapes import Size, index_scalar, size_product


def _in_one_dtype(op: Callable[..., Expr], x: Expr, *parameters: Expr | None, **attrs: Any) -> Expr:
    """Narrow data may come with float32 parameters, and is then normalised in float32."""
    mixed = any(parameter is not None and parameter.dtype != x.dtype for parameter in parameters)
    dtype = compute_dtype(x.dtype) if mixed else x.dtype
    return ops.cast(op(*(operand and ops.cast(operand, dtype) for operand in (x, *parameters)), **attrs), x.dtype)


def _affine(x: Expr, weight: Expr | None, bias: Expr | None) -> list[Expr]:
    return [weight or ops.full([ops.size(x, 1)], 1, x.dtype), bias or ops.full([ops.size(x, 1)], 0, x.dtype)]


def _moments(x: Expr, axes: Sequence[int], keepdims: bool = False) -> tuple[Expr, Expr]:
    return ops.reduce_mean(x, axes=axes, keepdims=keepdims), ops.variance(x, axes=axes, keepdims=keepdims)


def _running_updates(x: Expr, axes: Sequence[int], momentum: float, **running: Expr | None) -> dict[str, Expr]:
    wide = widen(x)
    fresh = {
        "running_mean": ops.reduce_mean(wide, axes=axes),
        "running_var": ops.variance(wide, axes=axes, correction=1),
    }
    updates = {}
    for name, old in running.items():
        if old is not None:
            value = fresh[name] if 0 in axes else ops.reduce_mean(fresh[name], axes=[0])
            updates[name] = old * (1 - momentum) + ops.cast(value, old.dtype) * momentum
    return updates


@aten("native_batch_norm", "_native_batch_norm_legit", "_native_batch_norm_legit_no_training")
def native_batch_norm(
    x: Expr,
    weight: Expr | None,
    bias: Expr | None,
    running_mean: Expr | None = None,
    running_var: Expr | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Updating:
    axes = [0, *range(2, x.rank)]
    mean, variance = _moments(widen(x), axes) if training else (running_mean, running_var)
    result = _in_one_dtype(ops.batch_norm, x, *_affine(x, weight, bias), mean, variance, axis=1, epsilon=eps)
    saved_dtype = (weight or running_mean or x).dtype
    if not training or mean is None or variance is None:
        return Updating([result, *[ops.full([0], 0, saved_dtype)] * 2], {})
    saved = [ops.cast(value, saved_dtype) for value in (mean, ops.rsqrt(variance + eps))]
    return Updating(
        [result, *saved], _running_updates(x, axes, momentum, running_mean=running_mean, running_var=running_var)
    )


@aten("batch_norm", ignored=["cudnn_enabled"])
def batch_norm(
    x: Expr,
    weight: Expr | None,
    bias: Expr | None,
    running_mean: Expr | None,
    running_var: Expr | None,
    training: bool,
    momentum: float,
    eps: float,
) -> Updating:
    native = native_batch_norm(x, weight, bias, running_mean, running_var, training, momentum, eps)
    return Updating(native.results[0], native.updates)


@aten("instance_norm", ignored=["cudnn_enabled"])
def instance_norm(
    x: Expr,
    weight: Expr | None,
    bias: Expr | None,
    running_mean: Expr | None,
    running_var: Expr | None,
    use_input_stats: bool,
    momentum: float,
    eps: float,
) -> Updating:
    if not use_input_stats:
        return batch_norm(x, weight, bias, running_mean, running_var, False, momentum, eps)
    updates = _running_updates(x, range(2, x.rank), momentum, running_mean=running_mean, running_var=running_var)
    return Updating(
        group_norm(x, static_int(index_scalar(ops.size(x, 1)), "the number of channels"), weight, bias, eps), updates
    )


@aten("group_norm", ignored=["cudnn_enabled"])
def group_norm(
    x: Expr, num_groups: int, weight: Expr | None = None, bias: Expr | None = None, eps: float = 1e-5
) -> Expr:
    return _in_one_dtype(ops.group_norm, x, *_affine(x, weight, bias), groups=num_groups, epsilon=eps)


@aten("native_group_norm", ignored=["N", "C", "HxW"])
def native_group_norm(x: Expr, weight: Expr | None, bias: Expr | None, group: int, eps: float) -> list[Expr]:
    grouped = ops.reshape(x, [ops.size(x, 0), group, size_product(ops.sizes(x)[1:]) // group])
    return [group_norm(x, group, weight, bias, eps), *_saved(grouped, [2], False, weight, eps)]


def _saved(x: Expr, axes: Sequence[int], keepdims: bool, weight: Expr | None, eps: float) -> list[Expr]:
    mean, variance = _moments(widen(x), axes, keepdims)
    return [ops.cast(value, (weight or x).dtype) for value in (mean, ops.rsqrt(variance + eps))]


@aten("layer_norm", ignored=["cudnn_enable"])
def layer_norm(
    x: Expr, normalized_shape: list[Size], weight: Expr | None = None, bias: Expr | None = None, eps: float = 1e-5
) -> Expr:
    scale = ops.full([], 1, bias.dtype) if weight is None and bias is not None else weight
    return _in_one_dtype(ops.layer_norm, x, scale, bias, axes=range(-len(normalized_shape), 0), epsilon=eps)


@aten("native_layer_norm")
def native_layer_norm(
    x: Expr, normalized_shape: list[Size], weight: Expr | None, bias: Expr | None, eps: float
) -> list[Expr]:
    return [
        layer_norm(x, normalized_shape, weight, bias, eps),
        *_saved(x, range(-len(normalized_shape), 0), True, weight, eps),
    ]


@aten("rms_norm")
def rms_norm(x: Expr, normalized_shape: list[Size], weight: Expr | None = None, eps: float | None = None) -> Expr:
    epsilon = float(np.finfo(compute_dtype(x.dtype)).eps) if eps is None else eps
    return _in_one_dtype(ops.rms_norm, x, weight, axes=range(-len(normalized_shape), 0), epsilon=epsilon)


@aten("_weight_norm")
def weight_norm(v: Expr, g: Expr, dim: int = 0) -> Expr:
    # Here -1 means the whole tensor, and not its last axis.
    others = [axis for axis in range(v.rank) if dim == -1 or axis != dim % v.rank]
    return v * (g / (vector_norm(v, 2, others, True) if others else ops.abs(v)))
