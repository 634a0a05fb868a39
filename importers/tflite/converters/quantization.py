"""Between floats and quantised tensors."""

from typing import NamedTuple

import numpy as np

from importers.common.nodes import Unsupported
from importers.tflite.converters.activations import encodings
from importers.tflite.converters.table import converter, plain, quantized
from importers.tflite.model import BlockScales, Scales, Tensor
from importers.tflite.nodes import Node
from importers.tflite.tensor_data import PACKED_BITS, dtype_of
from span import ops
from span.ir.dtypes import FLOAT32, Array, integer_range, is_float
from span.ir.expr import Constant, Expr, const
from span.ops import quantized as q
from span.ops.quantization import round_ties
from span.ops.quantized.fixed_point import round_away


class Parameters(NamedTuple):
    """The operands and attributes of `quantize` and `dequantize`."""

    scale: Expr
    zero_point: Expr
    axis: int
    block_size: int = 0


def parameters(node: Node, tensor: Tensor) -> Parameters:
    given, dtype = tensor.quantization, dtype_of(tensor)
    if isinstance(given, BlockScales):
        grid = [*tensor.shape[:-1], -(-tensor.shape[-1] // given.block_size)]

        def per_block(index: int) -> Expr:
            values = node.graphs.weight(node.graphs.model.pick(node.subgraph.tensors, index, "tensor"))
            return values if list(values.shape) == grid else ops.reshape(values, grid)

        # An omitted field reads as tensor 0, which is then no constant.
        symmetric = given.zero_point < 0 or (given.zero_point == 0 and not node.subgraph.tensors[0].data)
        zero_point = const(0, dtype) if symmetric else ops.cast(per_block(given.zero_point), dtype)
        return Parameters(ops.cast(per_block(given.scale), FLOAT32), zero_point, len(grid) - 1, given.block_size)
    if not isinstance(given, Scales):
        raise Unsupported(f"the tensor {tensor.label!r} holds integers, but has no scale")
    low, high = integer_range(dtype)
    if not low <= given.zero_point.min() <= given.zero_point.max() <= high:
        raise ValueError(f"the zero point of {tensor.label!r} is not a {tensor.type_name}")
    scale = Constant(given.scale if len(given.scale) > 1 else given.scale.reshape(()))
    return Parameters(scale, const(_collapsed(given.zero_point), dtype), given.axis if scale.rank else 0)


def _collapsed(values: Array) -> Array:
    return values[0, ...] if (values == values[0]).all() else values


def dequantized(x: Expr, given: Parameters) -> Expr:
    return ops.dequantize(x, given.scale, given.zero_point, axis=given.axis, block_size=given.block_size)


def in_floats(x: Expr, node: Node, position: int) -> Expr:
    """An operand's real values."""
    return ops.cast(x, FLOAT32) if is_float(x.dtype) else dequantized(x, parameters(node, node.input(position)))


def hybrid_weight(weight: Expr, node: Node, position: int) -> Expr:
    """As `in_floats`, for an operator on floats. Early converters stored its int8 weights as uint8."""
    if weight.dtype != np.uint8 or node.input(position).type_name in PACKED_BITS:
        return in_floats(weight, node, position)
    given = parameters(node, node.input(position))
    return dequantized(ops.bitcast(weight, dtype=np.int8), given._replace(zero_point=const(0, np.int8)))


@converter("DEQUANTIZE")
def dequantize(x: Expr, *, node: Node) -> Expr:
    return ops.cast(in_floats(x, node, 0), node.dtype if is_float(node.dtype) else FLOAT32)


@quantized("QUANTIZE")
def quantize(x: Expr, *, node: Node) -> Expr:
    given = parameters(node, node.output)
    if is_float(x.dtype):
        result = ops.quantize(ops.cast(x, FLOAT32), given.scale, given.zero_point, axis=given.axis, ties="away")
    else:
        result = q.requantize(x, dtype=node.dtype, rounding="twice", **encodings(node))
    if bits := PACKED_BITS.get(node.output.type_name):
        low = -(2 ** (bits - 1)) if node.dtype == np.int8 else 0
        return ops.clip(result, low, low + 2**bits - 1)
    return result


@converter("DENSIFY")
def densify(x: Expr) -> Expr:
    """Sparse constants are expanded as they are read."""
    return x


@plain("FAKE_QUANT")
def fake_quant(x: Expr, *, min: float, max: float, num_bits: int, narrow_range: bool) -> Expr:
    """The range is nudged so that zero is one of its steps."""
    if narrow_range or not 2 <= num_bits <= 16:
        raise Unsupported("no kernel takes narrow_range, or fewer than 2 or more than 16 bits")
    steps = np.float32(2**num_bits - 1)
    scale = (np.float32(max) - np.float32(min)) / steps
    zero_point = np.clip(round_away(-np.float32(min) / scale), 0, steps)
    low, high = float(-zero_point * scale), float((steps - zero_point) * scale)
    return round_ties((ops.clip(x, low, high) - low) * float(1 / scale), "away") * float(scale) + low
