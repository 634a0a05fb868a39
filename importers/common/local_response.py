"""Local response normalisation."""

from span import ops
from span.ir.attributes import normal_axis
from span.ir.expr import Expr


def local_response_norm(x: Expr, *, axis: int, before: int, after: int, bias: float, alpha: float, beta: float) -> Expr:
    """`x / (bias + alpha * s) ** beta`, where `s` sums the squares of the neighbours along `axis`.

    ONNX and PyTorch divide their `alpha` by the window's size first; TensorFlow does not.
    """
    along = [at == normal_axis(axis, x.rank) for at in range(1, x.rank)]
    sums = ops.avg_pool(
        ops.expand_dims(x * x, axes=[1]),
        window=[before + 1 + after if pooled else 1 for pooled in along],
        padding=[(before, after) if pooled else (0, 0) for pooled in along],
        divisor=1,
    )
    return x / ops.power(ops.squeeze(sums, axes=[1]) * alpha + bias, beta)
