"""The fused operators that onnxruntime's optimiser writes, taken apart again."""

from collections.abc import Sequence
from typing import Any

from importers.common.nodes import Unsupported
from importers.onnx.converters import activations as act
from importers.onnx.converters.kernel_windows import kernel_conv
from importers.onnx.converters.matrices import gemm
from importers.onnx.graph import Node
from importers.onnx.table import converter
from span import ops
from span.ir.expr import Expr


def plus(x: Expr, *terms: Expr | None) -> Expr:
    """The sum with those of the terms that are given."""
    return sum(filter(None, terms), x)


@converter("com.microsoft::FusedConv", since=1)
def fused_conv(
    x: Expr,
    weight: Expr,
    bias: Expr | None = None,
    residual: Expr | None = None,
    *,
    activation: str = "",
    activation_params: Sequence[float] = (),
    **window: Any,
) -> Expr:
    return activated(plus(kernel_conv(x, weight, bias, **window), residual), activation, activation_params)


def activated(x: Expr, activation: str, parameters: Sequence[float]) -> Expr:
    if activation == "Clip":
        return ops.clip(x, *parameters)
    return act.named_activation(activation, iter(parameters[:1]), iter(parameters[1:]))(x) if activation else x


@converter("com.microsoft::FusedGemm", since=1)
def fused_gemm(
    a: Expr,
    b: Expr,
    c: Expr | None = None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    **attrs: Any,
) -> Expr:
    y = gemm(a, b, c, **attrs)
    second = activation_gamma if activation == "Selu" else activation_beta
    parameters = (iter([] if value is None else [value]) for value in (activation_alpha, second))
    return act.named_activation(activation, *parameters)(y) if activation else y


@converter("com.microsoft::FusedMatMul", "com.microsoft::TransposeMatMul", since=1)
def fused_matmul(
    a: Expr,
    b: Expr,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Expr:
    if transA and b.rank == 1:
        raise Unsupported("onnxruntime passes over transA where B is a vector, against the operator's definition")

    def arranged(x: Expr, batch_first: int, transposed: int) -> Expr:
        x = ops.move_axis(x, 0, -2) if batch_first else x
        return x.mT if transposed and x.rank > 1 else x

    return act.scaled(arranged(a, transBatchA, transA) @ arranged(b, transBatchB, transB), alpha)


@converter("com.microsoft::Gelu", "com.microsoft::BiasGelu", "com.microsoft::FastGelu", since=1)
def gelu(x: Expr, bias: Expr | None = None, *, node: Node) -> Expr:
    return ops.gelu(plus(x, bias), approximate=node.op_type.endswith("FastGelu"))


@converter("com.microsoft::GemmFastGelu", since=1)
def matmul_fast_gelu(x: Expr, weight: Expr, bias: Expr | None = None) -> Expr:
    return ops.gelu(plus(x @ weight, bias), approximate=True)


@converter("com.microsoft::QuickGelu", since=1)
def quick_gelu(x: Expr, *, alpha: float = 1.702) -> Expr:
    return act.swish(x, alpha=alpha)


@converter("com.microsoft::BiasSplitGelu", since=1)
def bias_split_gelu(x: Expr, bias: Expr) -> Expr:
    values, gate = ops.split(x + bias, 2, axis=-1)
    return values * ops.gelu(gate)


@converter("com.microsoft::BiasAdd", since=1)
def bias_add(x: Expr, bias: Expr, skip: Expr) -> Expr:
    return x + bias + skip
