"""The operators on channels-last data that onnxruntime's optimisers write for some processors."""

from dataclasses import replace
from typing import Any

from importers.common.builder import Builder, as_list
from importers.common.nodes import Unsupported
from importers.onnx.converters.fused import activated, fused_conv
from importers.onnx.converters.kernel_windows import kernel_max_pool
from importers.onnx.graph import Node
from importers.onnx.table import converter
from span import ops
from span.ir.expr import Expr

_DOMAIN = "com.ms.internal.nhwc::"
# Only the first operand and the result of these differ from the standard's operator of the same version.
_STANDARD = (
    "AveragePool BatchNormalization Conv ConvTranspose DepthToSpace GlobalAveragePool GlobalLpPool GlobalMaxPool "
    "GridSample InstanceNormalization LpPool LRN MaxPool QLinearConv SpaceToDepth"
)


def _first(x: Expr) -> Expr:
    return ops.move_axis(x, -1, 1)


def _last(x: Expr) -> Expr:
    return ops.move_axis(x, 1, -1)


@converter("com.microsoft::NhwcConv", since=1)
def conv(x: Expr, weight: Expr, bias: Expr | None = None, **window: Any) -> Expr:
    """The only one whose weights have their channels last too."""
    return _last(fused_conv(_first(x), _first(weight), bias, **window))


@converter("com.microsoft::NhwcFusedConv", since=1)
def conv_with_sum(x: Expr, weight: Expr, bias: Expr | None = None, residual: Expr | None = None, **attrs: Any) -> Expr:
    return _last(fused_conv(_first(x), weight, bias, residual and _first(residual), **attrs))


@converter("com.microsoft::NhwcMaxPool", since=1)
def max_pool(x: Expr, **window: Any) -> Expr:
    return _last(kernel_max_pool(_first(x), **window))


@converter(*(_DOMAIN + name for name in _STANDARD.split()), since=1)
def standard_operator(x: Expr, *rest: Expr | None, node: Node, builder: Builder, **attrs: Any) -> Expr:
    if any(node.outputs[1:]):
        raise Unsupported("only its first output is supported")
    activation = attrs.pop("activation", ""), attrs.pop("activation_params", ())
    standard = replace(node, op_type=node.op_type.removeprefix(_DOMAIN), attrs=attrs)
    return _last(activated(as_list(builder.apply(standard, [_first(x), *rest]))[0], *activation))
