"""The classification losses. torch's own definitions branch on sizes, so they cannot be traced with symbols."""

from importers.pytorch.table import aten
from span import ops
from span.ir.dtypes import INT64, is_float
from span.ir.expr import Expr
from span.ops.shapes import along_axis, index_scalar

_NONE, _MEAN = 0, 1


def _class_axis(x: Expr) -> int:
    return min(x.rank - 1, 1)


def _weighted(x: Expr, weight: Expr | None) -> Expr:
    return x if weight is None else x * along_axis(weight, _class_axis(x), x.rank)


def _reduced(losses: Expr, total_weight: Expr, reduction: int) -> Expr:
    if reduction == _NONE:
        return losses
    return ops.reduce_sum(losses) / total_weight if reduction == _MEAN else ops.reduce_sum(losses)


def _per_target(x: Expr, target: Expr, weight: Expr | None, ignore_index: int) -> tuple[Expr, Expr, Expr]:
    """Each target's loss, whether it counts, and the weight of all that do."""
    axis = _class_axis(x)
    target = ops.cast(target if x.rank > 1 else ops.reshape(target, []), INT64)
    counts = ops.not_equal(target, ignore_index)
    classes = ops.where(counts, target, 0)
    picked = ops.squeeze(ops.gather_elements(x, ops.expand_dims(classes, axes=[axis]), axis=axis), axes=[axis])
    weights = ops.cast(counts, x.dtype) if weight is None else ops.where(counts, ops.gather(weight, classes, axis=0), 0)
    return ops.where(counts, -picked * weights, 0), counts, ops.reduce_sum(weights)


@aten("nll_loss", "nll_loss_nd", "nll_loss2d")
def nll_loss(
    x: Expr, target: Expr, weight: Expr | None = None, reduction: int = _MEAN, ignore_index: int = -100
) -> Expr:
    losses, _, total_weight = _per_target(x, target, weight, ignore_index)
    return _reduced(losses, total_weight, reduction)


@aten("cross_entropy_loss")
def cross_entropy(
    x: Expr,
    target: Expr,
    weight: Expr | None = None,
    reduction: int = _MEAN,
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
) -> Expr:
    axis = _class_axis(x)
    logs = ops.log_softmax(x, axis=axis)
    if is_float(target.dtype):
        classes = ops.cast(index_scalar(ops.size(x, axis)), x.dtype)
        mixed = target * (1 - label_smoothing) + label_smoothing / classes if label_smoothing else target
        losses = -ops.reduce_sum(_weighted(logs * mixed, weight), axes=[axis])
        return ops.reduce_mean(losses) if reduction == _MEAN else _reduced(losses, losses, reduction)
    losses, counts, total_weight = _per_target(logs, target, weight, ignore_index)
    if label_smoothing:
        uniform = ops.where(counts, -ops.reduce_mean(_weighted(logs, weight), axes=[axis]), 0)
        losses = losses * (1 - label_smoothing) + uniform * label_smoothing
    return _reduced(losses, total_weight, reduction)
