"""Reductions and running totals."""

import functools
from collections.abc import Callable, Sequence

from span import ops
from span.backends.onnx_export.emitters.table import direct, emitter
from span.backends.onnx_export.operators import Site
from span.ir.dims import UNKNOWN
from span.ir.dtypes import INT64, is_float, is_integer
from span.ir.expr import Expr, const
from span.ir.types import TensorType
from span.ops.reductions import value_range
from span.ops.shapes import index_vector
from span.passes.patterns import is_call

direct(argmax="ArgMax", argmin="ArgMin")


def _reduce(op_type: str, site: Site, x: Expr, *, axes: Sequence[int], keepdims: bool) -> Expr:
    if not axes:
        return x
    result = TensorType(site.result.shape, x.dtype)
    if site.opset >= 18 or op_type == "ReduceSum":
        return site.node(op_type, x, index_vector(axes), type=result, keepdims=keepdims)
    return site.node(op_type, x, type=result, axes=axes, keepdims=keepdims)


def _extreme(op_type: str, site: Site, x: Expr, *, axes: Sequence[int], keepdims: bool) -> Expr:
    if not is_integer(x.dtype) or x.dtype.name in ("int8", "uint8", "int32", "int64", "uint64"):
        return _reduce(op_type, site, x, axes=axes, keepdims=keepdims)
    # Of no elements, the wider type would give its own limit.
    wide = _reduce(op_type, site, ops.cast(x, INT64), axes=axes, keepdims=keepdims)
    # Before 1.32, onnxruntime's Clip compares int64 wrongly with a bound of 2**31 or more.
    low, high = value_range(x.dtype)
    beyond, limit = (ops.less(wide, low), low) if op_type == "ReduceMax" else (ops.greater(wide, high), high)
    return ops.cast(ops.where(beyond, limit, wide), x.dtype)


emitter("reduce_max")(functools.partial(_extreme, "ReduceMax"))
emitter("reduce_min")(functools.partial(_extreme, "ReduceMin"))


@emitter("reduce_sum")
def reduce_sum(site: Site, x: Expr, *, axes: Sequence[int], keepdims: bool) -> Expr:
    source = x.args[0] if is_call(x, "cast") else x
    if is_integer(x.dtype) and source.dtype.itemsize == 8 and not _holds_sizes(x):
        return _last_totals(ops.cumsum, 0, x, axes, keepdims)
    return _reduce("ReduceSum", site, x, axes=axes, keepdims=keepdims)


@emitter("reduce_prod")
def reduce_prod(site: Site, x: Expr, *, axes: Sequence[int], keepdims: bool) -> Expr:
    if is_integer(x.dtype) and not _holds_sizes(x):
        return _last_totals(ops.cumprod, 1, x, axes, keepdims)
    return _reduce("ReduceProd", site, x, axes=axes, keepdims=keepdims)


def _holds_sizes(x: Expr) -> bool:
    return x.known is not None or is_call(x, "shape_of")


def _last_totals(running: Callable[..., Expr], identity: int, x: Expr, axes: Sequence[int], keepdims: bool) -> Expr:
    """onnxruntime reduces integers in float64, which drops bits beyond 2**53. Its running totals are exact."""
    for axis in reversed(axes):
        started = ops.pad(x, [int(at == axis) for at in range(x.rank)], [0] * x.rank, identity)
        x = ops.gather(running(started, axis=axis), const([-1] if keepdims else -1), axis=axis)
    return x


@emitter("reduce_mean")
def reduce_mean(site: Site, x: Expr, *, axes: Sequence[int], keepdims: bool) -> Expr | None:
    # ReduceMean of no elements is undefined, where it should be NaN.
    if not is_float(x.dtype) or any(x.shape[axis] in (0, UNKNOWN) for axis in axes):
        return None
    if x.rank == 4 and tuple(axes) == (2, 3) and x.dtype.itemsize <= 4:
        pooled = site.node("GlobalAveragePool", x, type=TensorType((*x.shape[:2], 1, 1), x.dtype))
        return pooled if keepdims else ops.squeeze(pooled, axes=axes)
    return _reduce("ReduceMean", site, x, axes=axes, keepdims=keepdims)


@emitter("cumsum")
def cumsum(site: Site, x: Expr, *, axis: int) -> Expr:
    return site.node("CumSum", x, const(axis))


@emitter("cumprod")
def cumprod(site: Site, x: Expr, *, axis: int) -> Expr:
    """Each round doubles the number of elements that each product covers."""

    def step(covered: Expr, products: Expr) -> list[Expr]:
        before = [covered if at == axis else 0 for at in range(x.rank)]
        shifted = ops.pad(products, before, [-width for width in before], 1)
        return [covered * 2, products * shifted]

    length = ops.size(x, axis)
    initial = [const(1), ops.elementwise.widen(x)]
    return ops.cast(ops.while_loop(lambda covered, _: ops.less(covered, length), step, initial)[1], x.dtype)
