"""Reductions and running totals."""

from importers.common.running_totals import running_total
from importers.common.static import static_int, static_ints
from importers.tensorflow.converters.elementwise import conjugate
from importers.tensorflow.converters.table import converter
from importers.tensorflow.nodes import Node
from span import ops
from span.ir.attributes import normal_axis
from span.ir.dtypes import FLOAT64, DType, is_integer
from span.ir.expr import Expr
from span.ops.reductions import Reduction
from span.ops.shapes import index_scalar, size_product, vector_sizes

_REDUCTIONS: dict[str, Reduction] = {
    "All": ops.reduce_all,
    "Any": ops.reduce_any,
    "Max": ops.reduce_max,
    "Mean": ops.reduce_mean,
    "Min": ops.reduce_min,
    "Prod": ops.reduce_prod,
    "Sum": ops.reduce_sum,
}


@converter(*_REDUCTIONS)
def reduction(x: Expr, axes: Expr, *, keep_dims: bool, node: Node) -> Expr:
    at = _distinct_axes(x, axes)
    if node.op_type == "Prod" and x.rank == 1 and at and not keep_dims and x.known is not None and is_integer(x.dtype):
        # Written as a product of sizes, the number of elements stays symbolic.
        return ops.cast(index_scalar(size_product(vector_sizes(x))), x.dtype)
    return _REDUCTIONS[node.op_type](x, axes=at, keepdims=keep_dims) if at else x


@converter("EuclideanNorm")
def euclidean_norm(x: Expr, axes: Expr, *, keep_dims: bool) -> Expr:
    total = ops.reduce_sum(x * conjugate(x), axes=_distinct_axes(x, axes), keepdims=keep_dims)
    return ops.cast(ops.sqrt(ops.cast(total, FLOAT64) if is_integer(x.dtype) else total), x.dtype)


@converter("L2Loss")
def l2_loss(x: Expr) -> Expr:
    return ops.reduce_sum(x * x) / 2


@converter("ArgMax", "ArgMin")
def position_of_extreme(x: Expr, axis: Expr, *, output_type: DType, node: Node) -> Expr:
    find = ops.argmax if node.op_type == "ArgMax" else ops.argmin
    return ops.cast(find(x, axis=static_int(axis, "the axis")), output_type)


@converter("Cumsum", "Cumprod")
def cumulative(x: Expr, axis: Expr, *, exclusive: bool, reverse: bool, node: Node) -> Expr:
    at = static_int(axis, "the axis")
    return running_total(x, at, product=node.op_type == "Cumprod", exclusive=exclusive, reverse=reverse)


def _distinct_axes(x: Expr, axes: Expr) -> list[int]:
    return sorted({normal_axis(axis, x.rank) for axis in static_ints(axes, "the axes")})
