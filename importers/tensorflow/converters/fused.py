"""What TensorFlow's own optimiser fuses: a product, then a bias or a batch normalisation, then an activation."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from importers.common.nodes import Unsupported
from importers.tensorflow.converters.activations import ACTIVATIONS
from importers.tensorflow.converters.convolution import convolution
from importers.tensorflow.converters.elementwise import bias_add
from importers.tensorflow.converters.matrices import matmul
from importers.tensorflow.converters.table import converter
from importers.tensorflow.converters.windows import is_channels_last
from importers.tensorflow.nodes import Node
from span import ops
from span.ir.expr import Expr

_ACTIVATIONS: dict[str, Callable[[Expr], Expr]] = {
    **ACTIVATIONS,
    "GeluApproximate": partial(ops.gelu, approximate=True),
    "GeluExact": ops.gelu,
}


@converter("_FusedMatMul")
def fused_matmul(
    a: Expr, b: Expr, operands: list[Expr], *, transpose_a: bool, transpose_b: bool, node: Node, **steps: Any
) -> Expr:
    return _finish(matmul(a, b, transpose_a=transpose_a, transpose_b=transpose_b, node=node), operands, "NHWC", **steps)


@converter("_FusedConv2D", "_FusedDepthwiseConv2dNative", ignored=["num_args"])
def fused_convolution(
    x: Expr,
    filters: Expr,
    operands: list[Expr],
    scales: Sequence[Expr] = (),
    *,
    fused_ops: Sequence[str],
    epsilon: float,
    leakyrelu_alpha: float,
    filter_format: str = "HWIO",
    node: Node,
    **geometry: Any,
) -> Expr:
    if scales or filter_format != "HWIO":
        raise Unsupported("it is the quantised form")
    product = convolution(x, filters, node=node, **geometry)
    return _finish(product, operands, geometry["data_format"], fused_ops, epsilon, leakyrelu_alpha)


def _finish(
    x: Expr, operands: list[Expr], data_format: str, fused_ops: Sequence[str], epsilon: float, leakyrelu_alpha: float
) -> Expr:
    left = iter(operands)
    for step in fused_ops:
        if step == "BiasAdd":
            x = bias_add(x, next(left), data_format=data_format)
        elif step == "FusedBatchNorm":
            statistics = [next(left) for _ in range(4)]
            x = ops.batch_norm(x, *statistics, axis=-1 if is_channels_last(data_format) else 1, epsilon=epsilon)
        elif step == "Add":
            x = x + next(left)
        elif step == "LeakyRelu":
            x = ops.leaky_relu(x, alpha=leakyrelu_alpha)
        elif step in _ACTIVATIONS:
            x = _ACTIVATIONS[step](x)
        else:
            raise Unsupported(f"it has {step!r} fused into it")
    return x
