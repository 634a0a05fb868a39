"""Normalisation layers."""

from importers.common.local_response import local_response_norm
from importers.tensorflow.converters.table import converter
from importers.tensorflow.converters.windows import is_channels_last
from span import ops
from span.ir.expr import Expr
from span.ops.shapes import index_scalar, size_product


@converter("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3")
def fused_batch_norm(
    x: Expr,
    scale: Expr,
    offset: Expr,
    mean: Expr,
    variance: Expr,
    *,
    epsilon: float,
    exponential_avg_factor: float,
    data_format: str,
    is_training: bool,
) -> list[Expr]:
    """Gives the running mean and variance too. In training, the batch's own statistics normalise it."""
    axis = x.rank - 1 if is_channels_last(data_format) else 1
    wide, running = ops.cast(x, scale.dtype), [mean, variance]
    if is_training:
        axes = [other for other in range(x.rank) if other != axis]
        mean, variance = ops.reduce_mean(wide, axes=axes), ops.variance(wide, axes=axes)
        count = ops.cast(index_scalar(size_product(ops.size(x, other) for other in axes)), wide.dtype)
        batch = [mean, variance * (count / ops.maximum(count - 1, 1))]
        running = [
            new if exponential_avg_factor == 1 else old + (new - old) * exponential_avg_factor
            for old, new in zip(running, batch, strict=True)
        ]
    return [
        ops.cast(ops.batch_norm(wide, scale, offset, mean, variance, axis=axis, epsilon=epsilon), x.dtype),
        *running,
    ]


@converter("BatchNormWithGlobalNormalization")
def global_batch_norm(
    x: Expr,
    mean: Expr,
    variance: Expr,
    offset: Expr,
    scale: Expr,
    *,
    variance_epsilon: float,
    scale_after_normalization: bool,
) -> Expr:
    scale = scale if scale_after_normalization else ops.full_like(mean, 1)
    return ops.batch_norm(x, scale, offset, mean, variance, axis=-1, epsilon=variance_epsilon)


@converter("LRN")
def lrn(x: Expr, *, depth_radius: int, bias: float, alpha: float, beta: float) -> Expr:
    return local_response_norm(x, axis=-1, before=depth_radius, after=depth_radius, bias=bias, alpha=alpha, beta=beta)
