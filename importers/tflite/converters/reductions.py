"""Reductions, running totals, segments and ordering."""

import functools

import numpy as np

from importers.common.nodes import Unsupported
from importers.common.running_totals import running_total
from importers.common.segments import Combine, segment_reduce, sorted_segment_count
from importers.common.static import static_int, static_ints
from importers.tflite.converters.activations import encodings
from importers.tflite.converters.table import converter, plain, quantized
from importers.tflite.nodes import Node, encoding_of
from importers.tflite.tensor_data import dtype_of
from span import ops
from span.ir.attributes import normal_axis
from span.ir.dtypes import INT32
from span.ir.expr import Expr, TupleGetItem, const
from span.ops import quantized as q
from span.ops.quantized.encoding import steps, stored
from span.ops.quantized.fixed_point import rescale
from span.ops.shapes import index_scalar, size_product

_REDUCTIONS = {
    "MEAN": ops.reduce_mean,
    "REDUCE_ALL": ops.reduce_all,
    "REDUCE_ANY": ops.reduce_any,
    "REDUCE_MAX": ops.reduce_max,
    "REDUCE_MIN": ops.reduce_min,
    "REDUCE_PROD": ops.reduce_prod,
    "SUM": ops.reduce_sum,
}
_SEGMENTS: dict[str, Combine] = {
    "UNSORTED_SEGMENT_MAX": "max",
    "UNSORTED_SEGMENT_MIN": "min",
    "UNSORTED_SEGMENT_PROD": "multiply",
    "UNSORTED_SEGMENT_SUM": "add",
}


def _axes(x: Expr, axes: Expr) -> list[int]:
    """An axis may be named twice, and a scalar ignores them all."""
    return sorted({normal_axis(axis, x.rank) for axis in static_ints(axes, "its axes") if x.rank})


@plain(*_REDUCTIONS)
@quantized("REDUCE_MAX", "REDUCE_MIN")
def reduce(x: Expr, axes: Expr, *, keep_dims: bool = False, node: Node) -> Expr:
    return _REDUCTIONS[node.op_type](x, axes=_axes(x, axes), keepdims=keep_dims)


@quantized("MEAN", "SUM")
def quantized_reduce(x: Expr, axes: Expr, *, keep_dims: bool = False, node: Node) -> Expr:
    reduction = q.quantized_mean if node.op_type == "MEAN" else q.quantized_sum
    return reduction(x, axes=_axes(x, axes), keepdims=keep_dims, **encodings(node))


@quantized("REDUCE_PROD")
def quantized_product(x: Expr, axes: Expr, *, keep_dims: bool = False, node: Node) -> Expr:
    """The kernel rounds after each factor, by that factor's share of the change of scale."""
    reduced, (source, target) = _axes(x, axes), encodings(node).values()
    kept = [axis for axis in range(x.rank) if axis not in reduced]
    count = size_product(ops.size(x, axis) for axis in reduced)
    if not isinstance(count, int):
        raise Unsupported("on integer data, the number of factors must be known at import; give the input's shape")
    factors = ops.reshape(
        ops.transpose(steps(x, source[1]), perm=reduced + kept), [count, *(ops.size(x, a) for a in kept)]
    )
    share = source[0] / target[0] ** (1 / count)
    _, product = ops.while_loop(
        lambda at, _: ops.less(at, count),
        lambda at, product: [at + 1, rescale(product * ops.select(factors, 0, at), share, "short")],
        [const(1), ops.select(factors, 0, 0)],
    )
    result = stored(rescale(product, share, "short"), target[1], x.dtype)
    return ops.expand_dims(result, axes=reduced) if keep_dims else result


@converter("ARG_MAX", "ARG_MIN", ignored=["output_type"])
def arg_extreme(x: Expr, axis: Expr, *, node: Node) -> Expr:
    find = ops.argmax if node.op_type == "ARG_MAX" else ops.argmin
    return ops.cast(find(x, axis=static_int(axis, "its axis")), node.dtype)


@plain("CUMSUM")
def cumsum(x: Expr, axis: Expr, *, exclusive: bool = False, reverse: bool = False) -> Expr:
    return running_total(x, static_int(axis, "its axis"), exclusive=exclusive, reverse=reverse)


def _micro_total(total: Expr, node: Node) -> Expr:
    """The result for a sum of steps. These kernels start at a stored 0, which is not the real 0."""
    if not node.for_micro or node.dtype != np.int8:
        raise Unsupported('only TFLite Micro has an integer kernel for it, on int8; import with kernels="micro"')
    (scale, zero_point), output = encodings(node).values()
    return q.requantize((total - zero_point) * 2**19, input=(scale / 2**19, 0), output=output, dtype=node.dtype)


@quantized("CUMSUM")
def quantized_cumsum(x: Expr, axis: Expr, *, exclusive: bool = False, reverse: bool = False, node: Node) -> Expr:
    counts = steps(x, encoding_of(node.input(0))[1], INT32)
    return _micro_total(cumsum(counts, axis, exclusive=exclusive, reverse=reverse), node)


@quantized("ADD_N")
def quantized_add_n(*terms: Expr, node: Node) -> Expr:
    encoding = encoding_of(node.input(0))
    if any(encoding_of(node.input(at)) != encoding for at in range(len(terms))):
        raise Unsupported("its operands must share one scale and zero point")
    return _micro_total(functools.reduce(ops.add, (steps(term, encoding[1], INT32) for term in terms)), node)


@plain("SEGMENT_SUM")
def segment_sum(x: Expr, ids: Expr) -> Expr:
    return segment_reduce(x, ids, sorted_segment_count(ids), "add")


@plain(*_SEGMENTS)
def unsorted_segments(x: Expr, ids: Expr, count: Expr, *, node: Node) -> Expr:
    return segment_reduce(x, ids, index_scalar(count), _SEGMENTS[node.op_type])


@converter("TOPK_V2")
def top_k(x: Expr, k: Expr, *, node: Node) -> list[Expr]:
    values, indices = ops.top_k(x, k)
    return [values, ops.cast(indices, dtype_of(node.operator.outputs[1]))]


@converter("UNIQUE", ignored=["idx_out_type"])
def unique(x: Expr, *, node: Node) -> list[Expr]:
    groups = ops.unique(x, sorted=False)
    first, group = TupleGetItem(groups, 0), TupleGetItem(groups, 1)
    return [ops.gather(x, first, axis=0), ops.cast(group, dtype_of(node.operator.outputs[1]))]
