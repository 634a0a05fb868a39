"""Constants, and tensors made from a few numbers."""

from importers.common.nodes import Unsupported
from importers.tensorflow.converters.table import converter
from importers.tensorflow.nodes import Node
from span import ops
from span.ir.dtypes import STRING, Array, DType, is_float
from span.ir.expr import Constant, Expr, const
from span.ir.known import LARGEST_KNOWN


@converter("Const", "HostConst", ignored=["dtype"])
def constant(*, value: Array | None, node: Node) -> Expr:
    """Scalars and small lists of integers are settings of their readers, not weights."""
    if value is None:
        raise Unsupported("it holds no plain tensor")
    is_weight = value.size > LARGEST_KNOWN or (value.ndim and is_float(value.dtype))
    return Constant(value, name=node.name if is_weight else None)


@converter("Fill")
def fill(dims: Expr, value: Expr) -> Expr:
    return ops.broadcast_to(value, dims if dims.rank else [dims])


@converter("ZerosLike")
def zeros_like(x: Expr) -> Expr:
    return ops.broadcast_to(const(""), ops.sizes(x)) if x.dtype == STRING else ops.full_like(x, 0)


@converter("OnesLike")
def ones_like(x: Expr) -> Expr:
    return ops.full_like(x, 1)


@converter("Empty", ignored=["init"])
def empty(shape: Expr, *, dtype: DType) -> Expr:
    return ops.full(shape, 0, dtype)


@converter("Range")
def arange(start: Expr, limit: Expr, delta: Expr) -> Expr:
    return ops.arange(start, limit, delta)


@converter("LinSpace")
def linspace(start: Expr, stop: Expr, num: Expr) -> Expr:
    step = (stop - start) / ops.cast(ops.maximum(num - 1, 1), start.dtype)
    return start + ops.cast(ops.iota(num), start.dtype) * step
