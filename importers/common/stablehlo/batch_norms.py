"""Batch normalisation. Statistics are taken over every axis but that of the features."""

from span import ops
from span.ir.expr import Expr
from span.ops.shapes import along_axis


def _others(x: Expr, feature_index: int) -> list[int]:
    return [axis for axis in range(x.rank) if axis != feature_index]


def batch_norm_inference(
    operand: Expr, scale: Expr, offset: Expr, mean: Expr, variance: Expr, *, epsilon: float, feature_index: int
) -> Expr:
    return ops.batch_norm(operand, scale, offset, mean, variance, axis=feature_index, epsilon=epsilon)


def batch_norm_training(operand: Expr, scale: Expr, offset: Expr, *, epsilon: float, feature_index: int) -> list[Expr]:
    """The output, then the batch's mean and variance."""
    axes = _others(operand, feature_index)
    statistics = [ops.reduce_mean(operand, axes=axes), ops.variance(operand, axes=axes)]
    output = batch_norm_inference(operand, scale, offset, *statistics, epsilon=epsilon, feature_index=feature_index)
    return [output, *statistics]


def batch_norm_grad(
    operand: Expr, scale: Expr, mean: Expr, variance: Expr, grad_output: Expr, *, epsilon: float, feature_index: int
) -> list[Expr]:
    """The gradients of the operand, the scale and the offset."""
    axes = _others(operand, feature_index)
    scale, mean, variance = (along_axis(x, feature_index, operand.rank) for x in (scale, mean, variance))
    per_deviation = ops.rsqrt(variance + epsilon)
    normalized = (operand - mean) * per_deviation
    weighted = grad_output * normalized
    drift, stretch = (ops.reduce_mean(x, axes=axes, keepdims=True) for x in (grad_output, weighted))
    grad_operand = scale * per_deviation * (grad_output - drift - normalized * stretch)
    return [grad_operand, ops.reduce_sum(weighted, axes=axes), ops.reduce_sum(grad_output, axes=axes)]
