"""Products with weights that are stored as integers, written with `dequantize` so that their scales can be read."""

from importers.common.nodes import Unsupported
from importers.pytorch.axes import flattened
from importers.pytorch.converters import arithmetic
from importers.pytorch.promotion import Scalar, as_tensor
from importers.pytorch.table import aten
from span import ops
from span.ir.dims import provably_equal
from span.ir.dtypes import FLOAT32, INT32, is_float
from span.ir.expr import Call, Constant, Expr
from span.ops.quantized.weight_only import unpack_bits
from span.passes.patterns import is_call
from span.support.extras import require

_STORED = ("int8", "float8_e4m3fn", "float8_e5m2")
# How many rows the kernel of each instruction set packs together.
_PACKED_ROWS = {"AVX512": 64, "AVX2": 32}
_INT4_MIDDLE = 8


aten("_int_mm")(lambda x, mat2: ops.cast(x, INT32) @ ops.cast(mat2, INT32))


@aten("mul.Tensor")
def multiply(x: Scalar, other: Scalar) -> Expr:
    """torchao multiplies by the stored integers, and scales the product. Here each scale goes to its own operand."""
    if isinstance(x, Call) and isinstance(other, Expr) and x.rank == 2 and x.dtype == other.dtype and is_float(x.dtype):
        rescaled = _scaled_weight(x, other) or _scaled_product(_with_offset_inside(_before_cast(x)), other)
        if rescaled is not None:
            return ops.cast(rescaled, x.dtype)
    return arithmetic.multiply(x, other)


def _scaled_weight(x: Expr, scale: Expr) -> Expr | None:
    stored = _before_cast(x)
    return _dequantized(stored, scale) if _is_stored_weight(stored) and _is_weight(scale) else None


def _with_offset_inside(x: Expr) -> Expr:
    """`rows @ w.T - offset * w.sum(1)` as `(rows - offset) @ w.T`. The first is how torchao takes a zero point off."""
    if not is_call(x, "subtract") or not is_call(x.args[0], "matmul") or not is_call(x.args[1], "multiply"):
        return x
    (rows, columns), (offset, sums) = (operand.operands for operand in x.args)
    if (rows.rank, offset.rank) != (2, 2) or offset.shape[1] != 1:
        return x
    transposed, total = _before_cast(columns), _before_cast(sums)
    if not is_call(transposed, "transpose") or not is_call(total, "reduce_sum") or not _is_stored_weight(transposed):
        return x
    sums_rows = list(transposed.attrs["perm"]) == [1, 0] and list(total.attrs["axes"]) == [1] and total.rank == 1
    return (rows - offset) @ columns if sums_rows and _before_cast(total.args[0]) is transposed.args[0] else x


def _scaled_product(product: Expr, scale: Expr) -> Expr | None:
    if not is_call(product, "matmul"):
        return None
    left, weight = product.args[0], _before_cast(product.args[1])
    if (left.rank, weight.rank) != (2, 2) or not _is_stored_weight(weight):
        return None
    if product.dtype == INT32 and _before_cast(left).dtype.name == "int8" and scale.rank == 2 and scale.shape[1] == 1:
        rows = _dequantized(_before_cast(left), scale)
        return rows and rows @ ops.cast(weight, FLOAT32)
    if is_float(product.dtype) and product.dtype.itemsize <= 4 and scale.rank == 1 and _is_weight(scale):
        columns = _dequantized(weight, scale)
        return columns and ops.cast(left, FLOAT32) @ columns
    return None


def _dequantized(stored: Expr, scale: Expr) -> Expr | None:
    """The matrix times a scale that is one number, or one for each row or column; None for any other."""
    shape = (1, 1, *scale.shape)[-2:]
    axes = [axis for axis in (0, 1) if shape[axis] != 1]
    if scale.rank > 2 or scale.dtype.itemsize > 4 or len(axes) > 1:
        return None
    if axes and not provably_equal(shape[axes[0]], stored.shape[axes[0]]):
        return None
    scale = ops.cast(flattened(scale) if axes else ops.reshape(scale, []), FLOAT32)
    return ops.dequantize(stored, scale, as_tensor(0, stored.dtype), axis=max(axes, default=0))


def _before_cast(x: Expr) -> Expr:
    return x.args[0] if is_call(x, "cast") else x


def _is_stored_weight(x: Expr) -> bool:
    return x.dtype.name in _STORED and _is_weight(x)


def _is_weight(x: Expr) -> bool:
    while is_call(x, "transpose", "reshape", "cast"):
        x = x.args[0]
    return isinstance(x, Constant) and x.name is not None


@aten("_weight_int8pack_mm")
def int8_weight_product(x: Expr, mat2: Expr, scales: Expr) -> Expr:
    weight = ops.dequantize(mat2, ops.cast(scales, FLOAT32), as_tensor(0, mat2.dtype))
    return ops.cast(ops.linear(ops.cast(x, FLOAT32), weight), x.dtype)


@aten("_weight_int4pack_mm_for_cpu")
def int4_weight_product(x: Expr, mat2: Expr, qGroupSize: int, qScaleAndZeros: Expr) -> Expr:
    """A weight is `(stored - 8) * scale + zero`, with a scale and a zero for each group of inputs and each output."""
    stored = _unpacked_for_this_cpu(mat2)
    scale, zero = (ops.cast(ops.select(qScaleAndZeros, 2, at), FLOAT32).mT for at in (0, 1))
    steps = ops.dequantize(stored, scale, as_tensor(_INT4_MIDDLE, stored.dtype), axis=1, block_size=qGroupSize)
    weight = steps + ops.gather(zero, ops.iota(ops.size(stored, 1)) // qGroupSize, axis=1)
    return ops.cast(ops.linear(ops.cast(x, FLOAT32), weight), x.dtype)


def _unpacked_for_this_cpu(packed: Expr) -> Expr:
    """The layout depends on the processor that packed it, and is not recorded. Like torch, this assumes its own.

    Each block of rows is stored column by column. In a full block a byte holds a row of the first half and its
    counterpart in the second; in a shorter last block it holds two neighbours.
    """
    block = _PACKED_ROWS.get(require("torch", "Unpacking int4 weights").backends.cpu.get_cpu_capability())
    if block is None or packed.tensor_type.static_shape is None:
        raise Unsupported("its packed weights can only be read on a processor with AVX2 or AVX-512")
    rows, width = packed.tensor_type.static_shape
    full, columns = rows // block * block, 2 * width
    halves = unpack_bits(flattened(packed), shape=[rows * columns], bits=4, signed=False)
    head, tail = ops.split(halves, [full * columns, (rows - full) * columns], 0)
    head = ops.transpose(ops.reshape(head, [rows // block, columns, block // 2, 2]), perm=[0, 3, 2, 1])
    return ops.concat([ops.reshape(head, [full, columns]), ops.reshape(tail, [columns, rows - full]).mT], 0)
