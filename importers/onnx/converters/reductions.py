"""Reductions, running totals and positions of extremes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from importers.common.running_totals import running_total
from importers.onnx.converters.operands import (
    AxesOperand,
    axis_mask,
    drop_masked_axes,
    known_ints,
    on_axis,
    on_masked_axes,
    remaining_rank,
)
from importers.onnx.graph import Node
from importers.onnx.table import converter
from span import ops
from span.ir.attributes import normal_axis
from span.ir.dtypes import BOOL, FLOAT64, is_float
from span.ir.expr import Expr
from span.ops.elementwise import widen
from span.ops.reductions import Reduction


@dataclass(frozen=True)
class _Over:
    """The axes of a reduction: a list, or a mask that is only known at run time."""

    axes: Sequence[int] | Expr
    keepdims: bool

    def __call__(self, reduction: Reduction, x: Expr) -> Expr:
        if not isinstance(self.axes, Expr):
            return reduction(x, axes=self.axes, keepdims=self.keepdims) if self.axes else x
        return on_masked_axes(x, self.axes, lambda x, axis: reduction(x, axes=[axis], keepdims=True))


def _real(x: Expr) -> Expr:
    return widen(x) if is_float(x.dtype) else ops.cast(x, FLOAT64)


def _square(x: Expr) -> Expr:
    return x * x


def _mean(x: Expr, over: _Over) -> Expr:
    # At run time the axes are taken one by one, and integers must not be truncated on the way.
    return over(ops.reduce_mean, _real(x) if isinstance(over.axes, Expr) else x)


def _log_sum_exp(x: Expr, over: _Over) -> Expr:
    x = _real(x)
    largest = _Over(over.axes, keepdims=True)(ops.reduce_max, x)
    shift = ops.where(ops.is_inf(largest), 0, largest)
    total = ops.log(over(ops.reduce_sum, ops.exp(x - shift)))
    if over.keepdims or isinstance(over.axes, Expr):
        return total + shift
    return total + ops.squeeze(shift, axes=over.axes)


_REDUCTIONS: dict[str, Callable[[Expr, _Over], Expr]] = {
    "ReduceL1": lambda x, over: over(ops.reduce_sum, ops.abs(x)),
    "ReduceL2": lambda x, over: ops.sqrt(over(ops.reduce_sum, _square(_real(x)))),
    "ReduceLogSum": lambda x, over: ops.log(over(ops.reduce_sum, _real(x))),
    "ReduceLogSumExp": _log_sum_exp,
    "ReduceMax": lambda x, over: over(ops.reduce_any if x.dtype == BOOL else ops.reduce_max, x),
    "ReduceMean": _mean,
    "ReduceMin": lambda x, over: over(ops.reduce_all if x.dtype == BOOL else ops.reduce_min, x),
    "ReduceProd": lambda x, over: over(ops.reduce_prod, x),
    "ReduceSum": lambda x, over: over(ops.reduce_sum, x),
    "ReduceSumSquare": lambda x, over: over(ops.reduce_sum, _square(widen(x))),
}


@converter(*_REDUCTIONS, since=1)
def reduce_by_attribute(x: Expr, *, axes: Sequence[int] = (), keepdims: int = 1, node: Node) -> Expr:
    return reduce(x, axes, keepdims=keepdims, node=node)


@converter("ReduceSum", since=13)
@converter(*(op_type for op_type in _REDUCTIONS if op_type != "ReduceSum"), since=18)
def reduce(x: Expr, axes: AxesOperand = (), *, keepdims: int = 1, noop_with_empty_axes: int = 0, node: Node) -> Expr:
    formula, known = _REDUCTIONS[node.op_type], known_ints(axes)
    if known is not None:
        chosen = sorted({normal_axis(axis, x.rank) for axis in known}) or range(0 if noop_with_empty_axes else x.rank)
        return ops.cast(formula(x, _Over(chosen, bool(keepdims))), x.dtype)
    assert isinstance(axes, Expr)
    mask = axis_mask(axes, x.rank)
    if not noop_with_empty_axes and axes.tensor_type.static_shape is None:
        mask = ops.logical_or(mask, ops.logical_not(ops.reduce_any(mask)))
    result = ops.cast(formula(x, _Over(mask, keepdims=True)), x.dtype)
    return result if keepdims else drop_masked_axes(result, mask, remaining_rank(x, axes, node))


@converter("ArgMax", "ArgMin", since=1)
def arg_extreme(x: Expr, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0, node: Node) -> Expr:
    first = ops.argmax if node.op_type == "ArgMax" else ops.argmin
    if select_last_index:
        return ops.size(x, axis) - 1 - first(ops.flip(x, [axis]), axis=axis, keepdims=bool(keepdims))
    return first(x, axis=axis, keepdims=bool(keepdims))


@converter("CumSum", since=11)
@converter("CumProd", since=26)
def accumulate(x: Expr, axis: Expr, *, exclusive: int = 0, reverse: int = 0, node: Node) -> Expr:
    def along(x: Expr, axis: int) -> Expr:
        product = node.op_type == "CumProd"
        return running_total(x, axis, product=product, exclusive=bool(exclusive), reverse=bool(reverse))

    return on_axis(x, axis, along)
