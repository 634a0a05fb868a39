"""Reductions and running totals. `axes=None` means every axis, and an empty list none."""

from collections.abc import Collection, Sequence
from typing import Annotated, Any, Protocol, TypeAlias

import numpy as np

from span.ir.attributes import Axis, normal_axes
from span.ir.dims import Shape
from span.ir.dtypes import INT64, Array, DType, Kind, integer_range, is_float
from span.ir.expr import Call, Expr
from span.ir.op import Decomposition, Kernel, Op, op
from span.ir.types import TensorType
from span.ops import elementwise as el
from span.ops.checks import BOOLS, FLOATS, NUMBERS, REALS, common_dtype
from span.ops.shapes import index_scalar, size, size_product

_AxesOrAll: TypeAlias = Annotated[
    Sequence[int] | None,
    lambda axes, args: tuple(range(args[0].rank) if axes is None else sorted(normal_axes(axes, args[0].rank))),
]


class Reduction(Protocol):
    def __call__(self, x: Expr, *, axes: Sequence[int] | None = None, keepdims: bool = False) -> Call: ...


def value_range(dtype: DType) -> tuple[float, float]:
    """What an empty maximum and an empty minimum give."""
    return (-np.inf, np.inf) if is_float(dtype) else integer_range(dtype)


def _reduced(shape: Shape, axes: Sequence[int] | None, keepdims: bool) -> Shape:
    assert axes is not None
    return tuple(1 if axis in axes else dim for axis, dim in enumerate(shape) if keepdims or axis not in axes)


def _reduction(
    name: str, kinds: Collection[Kind], kernel: Kernel | None, decomposition: Decomposition | None = None
) -> Reduction:
    def rule(x: Expr, *, axes: _AxesOrAll = None, keepdims: bool = False) -> TensorType:
        return TensorType(_reduced(x.shape, axes, keepdims), common_dtype(x, kinds=kinds))

    return Op(name, rule, kernel=kernel, decomposition=decomposition)


def _run_sum(x: Array, *, axes: tuple[int, ...], keepdims: bool) -> Any:
    # NumPy sums pairwise only along a contiguous axis; elsewhere float32 error would grow with the length.
    pairwise = x.flags.c_contiguous and axes == tuple(range(x.ndim - len(axes), x.ndim))
    return x.sum(axes, np.float64 if x.dtype == np.float32 and not pairwise else x.dtype, keepdims=keepdims)


def _count(x: Expr, axes: Sequence[int]) -> Expr | int:
    count = size_product(size(x, axis) for axis in axes)
    return count if isinstance(count, int) else el.cast(index_scalar(count), x.dtype)


def _expand_mean(x: Expr, *, axes: Sequence[int], keepdims: bool) -> Expr:
    wide = el.cast(x, INT64) if x.dtype.kind in "iu" and x.dtype != np.uint64 else el.widen(x)
    return el.cast(reduce_sum(wide, axes=axes, keepdims=keepdims) / _count(wide, axes), x.dtype)


def _through_uint8(reduction: Reduction) -> Decomposition:
    return lambda x, **attrs: el.cast(reduction(el.cast(x, np.uint8), **attrs), x.dtype)


reduce_sum = _reduction("reduce_sum", NUMBERS, _run_sum)
reduce_prod = _reduction("reduce_prod", NUMBERS, lambda x, *, axes, keepdims: x.prod(axes, x.dtype, keepdims=keepdims))
reduce_max = _reduction(
    "reduce_max", REALS, lambda x, *, axes, keepdims: x.max(axes, keepdims=keepdims, initial=value_range(x.dtype)[0])
)
reduce_min = _reduction(
    "reduce_min", REALS, lambda x, *, axes, keepdims: x.min(axes, keepdims=keepdims, initial=value_range(x.dtype)[1])
)
reduce_mean = _reduction("reduce_mean", NUMBERS, None, _expand_mean)  # truncates on integers
reduce_any = _reduction(
    "reduce_any", BOOLS, lambda x, *, axes, keepdims: x.any(axes, keepdims=keepdims), _through_uint8(reduce_max)
)
reduce_all = _reduction(
    "reduce_all", BOOLS, lambda x, *, axes, keepdims: x.all(axes, keepdims=keepdims), _through_uint8(reduce_min)
)


@op()
def variance(x: Expr, *, axes: _AxesOrAll = None, keepdims: bool = False, correction: float = 0.0) -> TensorType:
    """The squared deviations' sum, over their count less `correction`."""
    return TensorType(_reduced(x.shape, axes, keepdims), common_dtype(x, kinds=FLOATS))


@variance.def_decomposition
def _expand_variance(x: Expr, *, axes: Sequence[int], keepdims: bool, correction: float) -> Expr:
    wide = el.widen(x)
    deviation = wide - reduce_mean(wide, axes=axes, keepdims=True)
    count = _count(wide, axes)
    degrees = max(count - correction, 0) if isinstance(count, int) else el.maximum(count - correction, 0)
    return el.cast(reduce_sum(deviation * deviation, axes=axes, keepdims=keepdims) / degrees, x.dtype)


def _position_type(x: Expr, *, axis: Axis, keepdims: bool = False) -> TensorType:
    """The first position of the extreme; NaN counts as the extreme."""
    common_dtype(x, kinds=REALS | BOOLS)
    return TensorType(_reduced(x.shape, [axis], keepdims), INT64)


argmax = Op("argmax", _position_type, kernel=np.argmax)
argmin = Op("argmin", _position_type, kernel=np.argmin)


def _running_type(x: Expr, *, axis: Axis) -> TensorType:
    return TensorType(x.shape, common_dtype(x, kinds=NUMBERS))


cumsum = Op("cumsum", _running_type, kernel=np.cumsum)
cumprod = Op("cumprod", _running_type, kernel=np.cumprod)
