"""Taking and adding ranges of elements: slice, split, pad and arange."""

import builtins
import itertools
from collections.abc import Iterable, Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

from span.errors import TypeCheckError
from span.ir import dims
from span.ir.attributes import Axes, Axis
from span.ir.dims import UNKNOWN, Dim, provably_at_most, provably_different
from span.ir.dtypes import INT64, STRING, Array, Index, is_integer
from span.ir.expr import Expr, Operand, Tuple, const, unpack
from span.ir.known import MOST_PARTS
from span.ir.op import op
from span.ir.types import TensorType, TupleType
from span.ops import elementwise as el
from span.ops.checks import REALS, check_shape, common_dtype, index_values, with_dim
from span.ops.shapes import IndexVector, Size, index_vector, iota, reshape, size, vector_sizes

# Bounds that run off either end, for a slice with no stop.
END = 2**63 - 1
BEFORE_START = -(2**63)
# Exporters spell "to the end" as the largest int32 too.
_BEYOND_ANY_SIZE = 2**31 - 2

PadMode: TypeAlias = Literal["constant", "reflect", "symmetric", "edge", "wrap"]


@op(moves="first")
def _slice(x: Expr, starts: Expr, stops: Expr, steps: Expr | None = None, *, axes: Axes) -> TensorType:
    shape = list(x.shape)
    strides = [1] * len(axes) if steps is None else index_values(steps, "the steps", len(axes))
    if 0 in strides:
        raise ValueError("a step cannot be 0")
    bounds = zip(
        index_values(starts, "the starts", len(axes)), index_values(stops, "the stops", len(axes)), strict=True
    )
    for axis, (start, stop), step in zip(axes, bounds, strides, strict=True):
        shape[axis] = _slice_length(shape[axis], start, stop, step)
    return TensorType(shape, x.dtype)


def _slice_length(length: Dim, start: Dim, stop: Dim, step: Dim) -> Dim:
    if not isinstance(step, int):
        return UNKNOWN
    if isinstance(length, int) and isinstance(start, int) and isinstance(stop, int):
        return len(range(length)[start:stop:step])
    if step < 0:
        # The same elements, read forwards in the reversed axis.
        start, stop, step = -1 - start, -1 - stop, -step
    if provably_at_most(start, -_BEYOND_ANY_SIZE):
        start = 0
    if provably_at_most(_BEYOND_ANY_SIZE, stop) or dims.provably_equal(stop, length):
        end = length
    elif provably_at_most(0, stop):
        end = dims.minimum(stop, length)
    else:
        end = dims.maximum(length + stop, 0) if provably_at_most(stop, -1) else UNKNOWN
    if start == 0:
        covered = end
    elif provably_at_most(0, start):
        covered = dims.maximum(end - start, 0)
    elif not provably_at_most(start, -1):
        covered = UNKNOWN
    elif dims.provably_equal(end, length):
        covered = dims.minimum(-start, length)
    else:
        covered = dims.maximum(end - dims.maximum(length + start, 0), 0)
    return dims.ceil_div(covered, step)


@_slice.def_kernel
def _run_slice(x: Array, starts: Array, stops: Array, steps: Array | None = None, *, axes: Sequence[int]) -> Array:
    index = [builtins.slice(None)] * x.ndim
    strides = [1] * len(axes) if steps is None else steps.tolist()
    for axis, *bounds in zip(axes, starts.tolist(), stops.tolist(), strides, strict=True):
        index[axis] = builtins.slice(*bounds)
    return _subscript(x, index)


def _subscript(x: Array, ranges: Iterable[builtins.slice]) -> Array:
    # The ellipsis keeps a tensor of rank 0 an array.
    index: Index = (*ranges, ...)
    view: Array = x[index]
    return view


def slice(
    x: Expr,
    starts: IndexVector,
    stops: IndexVector,
    steps: IndexVector | None = None,
    *,
    axes: Sequence[int] | None = None,
) -> Expr:
    """Python's `x[start:stop:step]` on each of `axes`, by default all of them."""
    unit = steps is None or (not isinstance(steps, Expr) and all(step == 1 for step in steps))
    strides = None if steps is None or unit else index_vector(steps)
    return _slice(x, index_vector(starts), index_vector(stops), strides, axes=range(x.rank) if axes is None else axes)


def slice_axis(x: Expr, axis: int, start: Size = 0, stop: Size = END, step: Size = 1) -> Expr:
    return slice(x, [start], [stop], [step], axes=[axis])


def flip(x: Expr, axes: Sequence[int]) -> Expr:
    return slice(x, [-1] * len(axes), [BEFORE_START] * len(axes), [-1] * len(axes), axes=axes)


@op(moves="first")
def _split(x: Expr, lengths: Expr, *, axis: Axis) -> TupleType:
    parts = index_values(lengths, "the lengths")
    if provably_different(sum(parts, start=0), x.shape[axis]):
        raise ValueError(f"parts of {parts} do not add up to {x.shape[axis]}")
    return TupleType(tuple(TensorType(with_dim(x.shape, axis, part), x.dtype) for part in parts))


@_split.def_kernel
def split_array(x: Array, lengths: Array, *, axis: int) -> list[Array]:
    if lengths.sum() != x.shape[axis] or (lengths < 0).any():
        raise ValueError(f"parts of {lengths.tolist()} do not add up to {x.shape[axis]}")
    return np.split(x, np.cumsum(lengths)[:-1].tolist(), axis) if lengths.size else []


@_split.def_decomposition
def _expand_split(x: Expr, lengths: Expr, *, axis: int) -> Expr:
    edges = [0, *itertools.accumulate(vector_sizes(lengths))]
    return Tuple(slice_axis(x, axis, start, stop) for start, stop in itertools.pairwise(edges))


def split(x: Expr, lengths: IndexVector | int, axis: int = 0) -> list[Expr]:
    """Parts of the given lengths, or that number of equal parts."""
    if isinstance(lengths, int):
        if not 0 < lengths <= MOST_PARTS:
            raise TypeCheckError(f"a split has 1 to {MOST_PARTS} parts, not {lengths}")
        lengths = [size(x, axis) // lengths] * lengths
    return unpack(_split(x, index_vector(lengths), axis=axis))


@op(moves="first")
def _pad(x: Expr, before: Expr, after: Expr, value: Expr | None = None, *, mode: PadMode = "constant") -> TensorType:
    common_dtype(x, value)
    if value is not None:
        check_shape(value, (), "the value")
    widths = zip(index_values(before, "the padding", x.rank), index_values(after, "the padding", x.rank), strict=True)
    return TensorType([dim + low + high for dim, (low, high) in zip(x.shape, widths, strict=True)], x.dtype)


@_pad.def_kernel
def _run_pad(x: Array, before: Array, after: Array, value: Array | None = None, *, mode: Any) -> Array:
    widths = list(zip(before.tolist(), after.tolist(), strict=True))
    grown = [(max(low, 0), max(high, 0)) for low, high in widths]
    if mode == "constant":
        shape = [n + low + high for n, (low, high) in zip(x.shape, grown, strict=True)]
        padded = np.full(shape, 0 if value is None else value[()], x.dtype)
        _subscript(padded, (builtins.slice(low, low + n) for n, (low, _) in zip(x.shape, grown, strict=True)))[...] = x
    else:
        padded = np.pad(x, grown, mode) if x.ndim else x
    kept = [(max(-low, 0), n - max(-high, 0)) for n, (low, high) in zip(padded.shape, widths, strict=True)]
    if any(start > stop for start, stop in kept):
        raise ValueError(f"padding of {widths} removes more than the shape {x.shape} holds")
    return _subscript(padded, (builtins.slice(*bounds) for bounds in kept))


def pad(
    x: Expr, before: IndexVector, after: IndexVector, value: Operand | None = None, *, mode: PadMode = "constant"
) -> Expr:
    """Pads every axis, by default with zeros. A negative width then crops. The modes are NumPy's."""
    if value is None and x.dtype == STRING:
        value = const("")
    fill = value if value is None or isinstance(value, Expr) else const(value, x.dtype)
    return _pad(x, index_vector(before), index_vector(after), fill, mode=mode)


def arange(start: Expr, stop: Expr, step: Expr) -> Expr:
    """`start`, `start + step`, ... up to but without `stop`. All three have one element and one dtype."""
    start, stop, step = (reshape(bound, []) if bound.rank else bound for bound in (start, stop, step))
    dtype = common_dtype(start, stop, step, kinds=REALS)
    from_zero, by_one = (bound.known is not None and bound.known == n for bound, n in ((start, 0), (step, 1)))
    if is_integer(dtype):
        start, stop, step = (el.cast(bound, INT64) for bound in (start, stop, step))
        distance = stop if from_zero else stop - start
        values = iota(distance if by_one else -(-distance // step))
    else:
        start, stop, step = map(el.widen, (start, stop, step))
        values = el.cast(iota(el.cast(el.ceil((stop - start) / step), INT64)), start.dtype)
    values = values if by_one else values * step
    return el.cast(values if from_zero else values + start, dtype)
