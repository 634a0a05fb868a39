"""Convolutions and matrix products: in floats, in integers, or hybrid.

A hybrid operator has float data and integer weights. Its kernel rounds each batch entry to int8 first.
"""

import struct
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import tflite

from importers.common.nodes import Unsupported
from importers.common.transposed_convolution import conv_transpose_to, transposed_cuts
from importers.tflite.converters.activations import fused, fused_bounds
from importers.tflite.converters.quantization import hybrid_weight, parameters
from importers.tflite.converters.table import converter, plain
from importers.tflite.model import BlockScales, Scales
from importers.tflite.nodes import Node, encoding_of
from span import ops
from span.ir.dtypes import INT32, is_float
from span.ir.expr import Constant, Expr
from span.ops import quantized as q
from span.ops.quantized.fixed_point import Rounding
from span.ops.shapes import size_product


def window_padding(padding: str) -> Literal["same", 0]:
    if padding not in ("SAME", "VALID"):
        raise ValueError(f"{padding} is not a kind of padding")
    return "same" if padding == "SAME" else 0


def _float_operands(x: Expr, weight: Expr, node: Node, axes: Sequence[int], symmetric: bool) -> tuple[Expr, Expr]:
    if is_float(weight.dtype):
        return x, ops.cast(weight, x.dtype)
    return q.dynamic_fake_quantize(x, axes=axes, symmetric=symmetric), ops.cast(hybrid_weight(weight, node, 1), x.dtype)


def _integer_operands(node: Node, data: int, output_axis: int, activation: str) -> tuple[Expr, dict[str, Any]]:
    """The weights' scales, and the attributes of a quantised layer."""
    given = parameters(node, node.input(1))
    if not isinstance(given.zero_point, Constant) or given.zero_point.rank or given.block_size:
        raise Unsupported("on integer data, the weights must have one zero point and no blocks")
    if given.scale.rank and given.axis != output_axis:
        raise Unsupported("the weights' scales must run along the output channels")
    return given.scale, {
        "input": encoding_of(node.input(data)),
        "output": encoding_of(node.output),
        "weight_zero_point": int(given.zero_point.data),
        "bounds": fused_bounds(node, activation),
    }


def _convolution_rounding(x: Expr, bias: Expr | None) -> Rounding:
    """16-bit data is accumulated in 64 bits, unless the bias has only 32."""
    return "twice" if x.dtype.itemsize == 1 or (bias is not None and bias.dtype == INT32) else "short"


def _vector(bias: Expr | None) -> Expr | None:
    return bias if bias is None or bias.rank == 1 else ops.reshape(bias, [-1])


@converter("CONV_2D", "DEPTHWISE_CONV_2D", ignored=["quantized_bias_type", "depth_multiplier"])
def conv_2d(
    x: Expr,
    weight: Expr,
    bias: Expr | None = None,
    *,
    padding: str,
    stride_h: int,
    stride_w: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: str,
    node: Node,
) -> Expr:
    """The weights are (outputs, height, width, inputs), or depthwise (1, height, width, outputs)."""
    depthwise = node.op_type == "DEPTHWISE_CONV_2D"
    perm = (3, 0, 1, 2) if depthwise else (0, 3, 1, 2)
    channels = x.shape[-1] if isinstance(x.shape[-1], int) else node.input(0).shape[-1]
    groups = channels // node.input(1).shape[perm[1]]
    geometry: dict[str, Any] = {
        "strides": (stride_h, stride_w),
        "padding": window_padding(padding),
        "dilations": (dilation_h_factor, dilation_w_factor),
        "groups": groups,
    }
    if is_float(x.dtype):
        scales = node.input(1).quantization
        one_scale = isinstance(scales, Scales) and (scales.scale == scales.scale[0]).all()
        x, weight = _float_operands(x, weight, node, [1, 2, 3], bool(one_scale) and groups == 1 and not depthwise)
        result = ops.conv(x, ops.transpose(weight, perm=perm), _vector(bias), **geometry, channels_last=True)
        return fused(result, fused_activation_function)
    scale, attrs = _integer_operands(node, 0, perm[0], fused_activation_function)
    rounding = _convolution_rounding(x, bias)
    return q.quantized_conv(
        x, ops.transpose(weight, perm=perm), scale, _vector(bias), **geometry, **attrs, rounding=rounding
    )


@converter("TRANSPOSE_CONV", ignored=["quantized_bias_type"])
def transpose_conv(
    shape: Expr,
    weight: Expr,
    x: Expr,
    bias: Expr | None = None,
    *,
    padding: str,
    stride_h: int,
    stride_w: int,
    fused_activation_function: str,
    node: Node,
) -> Expr:
    strides, edges = (stride_h, stride_w), window_padding(padding)
    if is_float(x.dtype):
        x, weight = _float_operands(x, weight, node, [1, 2, 3], symmetric=False)
        weight = ops.transpose(weight, perm=(3, 0, 1, 2))
        return fused(
            conv_transpose_to(x, weight, bias, shape, strides=strides, padding=edges), fused_activation_function
        )
    cuts = transposed_cuts(x, weight.shape[1:3], shape, strides=strides, padding=edges)
    if cuts is None:
        raise Unsupported("on integer data, its padding must be known at import; give the input's shape")
    scale, attrs = _integer_operands(node, 2, 0, fused_activation_function)
    weight, rounding = ops.transpose(weight, perm=(3, 0, 1, 2)), _convolution_rounding(x, bias)
    return q.quantized_conv_transpose(x, weight, scale, bias, strides=strides, padding=cuts, **attrs, rounding=rounding)


@plain("Convolution2DTransposeBias")
def mediapipe_transpose_conv(x: Expr, weight: Expr, bias: Expr, *, custom_options: bytes, node: Node) -> Expr:
    """The options are a C struct of padding, then strides. What is cut follows from the declared sizes."""
    _, stride_w, stride_h = struct.unpack_from("<3i", custom_options)
    sizes = zip(
        node.input(0).shape[1:3], (stride_h, stride_w), node.input(1).shape[1:3], node.output.shape[1:3], strict=True
    )
    excess = [(old - 1) * stride + window - new for old, stride, window, new in sizes]
    cuts = [(max(total, 0) // 2, total - max(total, 0) // 2) for total in excess]
    weight = ops.transpose(weight, perm=(3, 0, 1, 2))
    return ops.conv_transpose(x, weight, bias, strides=(stride_h, stride_w), padding=cuts, channels_last=True)


@plain("CONV_3D", "CONV_3D_TRANSPOSE")
def conv_3d(
    *operands: Any,
    padding: str,
    stride_d: int,
    stride_h: int,
    stride_w: int,
    dilation_d_factor: int,
    dilation_h_factor: int,
    dilation_w_factor: int,
    fused_activation_function: str,
    node: Node,
) -> Expr:
    """The operands are (data, weights, bias), or transposed (result's shape, weights, data, bias)."""
    first, weight, *rest = operands
    rest.append(None)
    weight = ops.transpose(weight, perm=(4, 3, 0, 1, 2))
    geometry: dict[str, Any] = {
        "strides": (stride_d, stride_h, stride_w),
        "padding": window_padding(padding),
        "dilations": (dilation_d_factor, dilation_h_factor, dilation_w_factor),
    }
    if node.op_type == "CONV_3D":
        return fused(ops.conv(first, weight, rest[0], **geometry, channels_last=True), fused_activation_function)
    return fused(conv_transpose_to(rest[0], weight, rest[1], first, **geometry), fused_activation_function)


def _linear_rounding(x: Expr, weight: Expr, bias: Expr | None, bias_type: int, node: Node) -> Rounding:
    if weight.dtype == np.int16:
        return "short"
    if node.for_micro:
        return "twice" if bias is None and bias_type == tflite.TensorType.INT32 else _convolution_rounding(x, bias)
    return "twice" if node.input(1).sparsity else "away"


@converter("FULLY_CONNECTED")
def fully_connected(
    x: Expr,
    weight: Expr,
    bias: Expr | None = None,
    *,
    fused_activation_function: str = "NONE",
    weights_format: str = "DEFAULT",
    keep_num_dims: bool = False,
    asymmetric_quantize_inputs: bool = False,
    quantized_bias_type: int = 0,
    node: Node,
) -> Expr:
    if weights_format != "DEFAULT":
        raise Unsupported(f"weights in the format {weights_format} are not supported")
    depth = ops.size(weight, -1)
    if not keep_num_dims and (x.rank != 2 or x.shape[1] != weight.shape[-1]):
        x = ops.reshape(x, [size_product(ops.sizes(x)) // depth if x.tensor_type.static_shape else -1, depth])
    if is_float(x.dtype):
        asymmetric = asymmetric_quantize_inputs or isinstance(node.input(1).quantization, BlockScales)
        x, weight = _float_operands(x, weight, node, [-1], not asymmetric)
        return fused(ops.linear(x, weight, _vector(bias)), fused_activation_function)
    scale, attrs = _integer_operands(node, 0, 0, fused_activation_function)
    rounding = _linear_rounding(x, weight, bias, quantized_bias_type, node)
    dtype = None if node.dtype == x.dtype else node.dtype
    return q.quantized_linear(x, weight, scale, _vector(bias), **attrs, rounding=rounding, dtype=dtype)


@converter("BATCH_MATMUL")
def batch_matmul(
    a: Expr, b: Expr, *, adj_x: bool = False, adj_y: bool = False, asymmetric_quantize_inputs: bool = False, node: Node
) -> Expr:
    a = a.mT if adj_x else a
    if is_float(a.dtype):
        a, b = _float_operands(a, b, node, [-1], not asymmetric_quantize_inputs)
    b = b.mT if adj_y else b
    if is_float(a.dtype) or node.dtype == INT32:
        return ops.cast(a, node.dtype) @ ops.cast(b, node.dtype)
    left, right, output = map(encoding_of, (node.input(0), node.input(1), node.output))
    rounding: Rounding = "short" if a.dtype == np.int16 else "twice"
    return q.quantized_matmul(a, b, left=left, right=right, output=output, rounding=rounding)
