"""Reading shapes, and ops that give the same elements another one.

A `Size` is an int where it is known and an int64 scalar expression where it is not. Python's
`+ - * // %` work on any mix of the two, so one formula serves static and dynamic shapes.
"""

import functools
import math
import operator
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, TypeAlias

import numpy as np

from span.ir.attributes import Axes, Axis, normal_axes, normal_axis
from span.ir.dims import UNKNOWN, Dim, format_shape, maximum, most_precise, product, provably_different
from span.ir.dtypes import INT64, Array, DTypeLike
from span.ir.expr import Expr, const
from span.ir.op import get_op, op
from span.ir.types import TensorType
from span.ops.checks import common_dtype, index_value, index_values, same_dim
from span.ops.elementwise import cast

Size: TypeAlias = int | Expr
IndexVector: TypeAlias = Expr | Sequence[Size]
_NewAxes: TypeAlias = Annotated[
    Sequence[int], lambda axes, args: tuple(sorted(normal_axes(axes, args[0].rank + len(axes))))
]


@op(lambda x: np.array(x.shape, np.int64), widens=False)
def shape_of(x: Expr) -> TensorType:
    return TensorType((x.rank,), INT64)


shape_of.shape_value = lambda x: np.array(x.shape, object)


@op(lambda x, *, axis: x.shape[axis], widens=False)
def _dim(x: Expr, *, axis: Axis) -> TensorType:
    return TensorType((), INT64)


_dim.shape_value = lambda x, *, axis: np.array(x.shape[axis], object)
_dim.def_decomposition(lambda x, *, axis: get_op("gather")(shape_of(x), const(axis), axis=0))


def size(x: Expr, axis: int) -> Size:
    """The size of one axis."""
    dim = x.shape[normal_axis(axis, x.rank)]
    return dim if isinstance(dim, int) else _dim(x, axis=axis)


def sizes(x: Expr) -> list[Size]:
    return [size(x, axis) for axis in range(x.rank)]


def size_product(factors: Iterable[Size]) -> Size:
    given = list(factors)
    static = math.prod(factor for factor in given if isinstance(factor, int))
    dynamic: list[Size] = [factor for factor in given if not isinstance(factor, int)]
    return functools.reduce(operator.mul, dynamic if dynamic and static == 1 else [*dynamic, static])


def index_scalar(value: Size) -> Expr:
    """A size as an int64 scalar."""
    if not isinstance(value, Expr):
        return const(operator.index(value), INT64)
    return cast(reshape(value, []) if value.rank else value, INT64)


def index_vector(values: IndexVector) -> Expr:
    """Sizes as one integer vector; a constant if they are all ints."""
    if isinstance(values, Expr):
        return values
    if any(isinstance(value, Expr) for value in values):
        return stack([index_scalar(value) for value in values])
    return const(list(values), INT64)


def vector_sizes(vector: IndexVector) -> list[Size]:
    """The elements of an integer vector of known length, as ints wherever they are known."""
    if not isinstance(vector, Expr):
        return list(vector)
    return [
        dim if isinstance(dim, int) else index_scalar(get_op("gather")(vector, const(index), axis=0))
        for index, dim in enumerate(index_values(vector, "a list of sizes"))
    ]


@op(moves="first")
def _reshape(x: Expr, shape: Expr) -> TensorType:
    target = index_values(shape, "the shape")
    if target.count(-1) > 1 or any(isinstance(dim, int) and dim < -1 for dim in target):
        raise ValueError(f"{format_shape(target)} is not a shape")
    open_axes = [axis for axis, dim in enumerate(target) if dim == -1 or dim is UNKNOWN]
    fixed = [dim for axis, dim in enumerate(target) if axis not in open_axes]
    rest = _remaining_size(list(x.shape), fixed) if len(open_axes) == 1 else UNKNOWN
    result = [rest if axis in open_axes else dim for axis, dim in enumerate(target)]
    if provably_different(product(x.shape), product(result)):
        raise ValueError(f"{product(x.shape)} elements do not fit the shape {format_shape(target)}")
    return TensorType(result, x.dtype)


def _remaining_size(source: list[Dim], fixed: list[Dim]) -> Dim:
    """Equal factors cancel first, which keeps formulas short and gives an answer when they are 0."""
    divisor: Dim = 1
    for dim in fixed:
        if dim in source:
            source.remove(dim)
        else:
            divisor = divisor * dim
    return UNKNOWN if divisor == 0 else product(source) // divisor


@_reshape.def_kernel
def _run_reshape(x: Array, shape: Array) -> Array:
    target = shape.tolist()
    if min(target, default=0) < -1:
        raise ValueError(f"{tuple(target)} is not a shape")
    if 0 in target and -1 in target:
        rest = _remaining_size(list(x.shape), [dim for dim in target if dim != -1])
        target[target.index(-1)] = -1 if rest is UNKNOWN else rest
    return x.reshape(target)


def reshape(x: Expr, shape: IndexVector) -> Expr:
    """One size may be -1, which takes what is left. 0 means 0."""
    return _reshape(x, index_vector(shape))


@op(lambda x, *, axes: x.squeeze(axes), moves="first")
def squeeze(x: Expr, *, axes: Axes) -> TensorType:
    for axis in axes:
        if provably_different(x.shape[axis], 1):
            raise ValueError(f"axis {axis} has size {x.shape[axis]}, not 1")
    return TensorType([dim for axis, dim in enumerate(x.shape) if axis not in axes], x.dtype)


squeeze.def_decomposition(lambda x, *, axes: reshape(x, [size(x, a) for a in range(x.rank) if a not in axes]))


def _with_ones(dims: Sequence[Any], axes: Sequence[int]) -> list[Any]:
    remaining = iter(dims)
    return [1 if axis in axes else next(remaining) for axis in range(len(dims) + len(axes))]


@op(lambda x, *, axes: x.reshape(_with_ones(x.shape, axes)), moves="first")
def expand_dims(x: Expr, *, axes: _NewAxes) -> TensorType:
    """`axes` are positions in the result."""
    return TensorType(_with_ones(x.shape, axes), x.dtype)


expand_dims.def_decomposition(lambda x, *, axes: reshape(x, _with_ones(sizes(x), axes)))


def along_axis(vector: Expr, axis: int, rank: int) -> Expr:
    """A vector shaped to broadcast along `axis` of a tensor of that `rank`. A scalar stays as it is."""
    trailing = rank - 1 - normal_axis(axis, rank) if vector.rank else 0
    return expand_dims(vector, axes=range(1, 1 + trailing)) if trailing else vector


@op(lambda x, *, perm: x.transpose(perm), moves="first")
def transpose(x: Expr, *, perm: Axes) -> TensorType:
    if len(perm) != x.rank:
        raise ValueError(f"{perm} is not a permutation of {x.rank} axes")
    return TensorType([x.shape[axis] for axis in perm], x.dtype)


def move_axis(x: Expr, source: int, destination: int) -> Expr:
    """`x` with one axis moved; `x` itself if it is already there."""
    perm = list(range(x.rank))
    perm.insert(normal_axis(destination, x.rank), perm.pop(normal_axis(source, x.rank)))
    return x if perm == sorted(perm) else transpose(x, perm=perm)


@op(lambda x, shape: np.broadcast_to(x, shape.tolist()), moves="first")
def _broadcast_to(x: Expr, shape: Expr) -> TensorType:
    target = index_values(shape, "the shape")
    added = len(target) - x.rank
    if added < 0 or any(
        provably_different(dim, 1) and provably_different(dim, wanted)
        for dim, wanted in zip(x.shape, target[added:], strict=True)
    ):
        raise ValueError(f"it cannot be broadcast to {format_shape(target)}")
    for axis, dim in enumerate(x.shape, added):
        if provably_different(dim, 1):
            target[axis] = most_precise(target[axis], dim)
    return TensorType(target, x.dtype)


def broadcast_to(x: Expr, shape: IndexVector) -> Expr:
    """The result has exactly this shape: only `x` is broadcast."""
    return _broadcast_to(x, index_vector(shape))


def full(shape: IndexVector, value: bool | int | float, dtype: DTypeLike) -> Expr:
    return broadcast_to(const(value, dtype), shape)


def full_like(x: Expr, value: bool | int | float, dtype: DTypeLike | None = None) -> Expr:
    static = x.tensor_type.static_shape
    return full(shape_of(x) if static is None else static, value, x.dtype if dtype is None else dtype)


@op(lambda *parts, axis: np.concatenate(parts, axis), moves="all")
def _concat(first: Expr, *rest: Expr, axis: Axis) -> TensorType:
    shape = first.shape
    for part in rest:
        if part.rank != first.rank:
            raise ValueError("the operands must have one rank")
        shape = tuple(
            a + b if index == axis else same_dim(a, b, f"the sizes of axis {index}")
            for index, (a, b) in enumerate(zip(shape, part.shape, strict=True))
        )
    return TensorType(shape, common_dtype(first, *rest))


def concat(parts: Sequence[Expr], axis: int = 0) -> Expr:
    return _concat(*parts, axis=axis)


@op(lambda *parts, axis: np.stack(parts, axis), moves="all")
def _stack(
    first: Expr, *rest: Expr, axis: Annotated[int, lambda axis, args: normal_axis(axis, args[0].rank + 1)]
) -> TensorType:
    shape = first.shape
    for part in rest:
        if part.rank != first.rank:
            raise ValueError("the operands must have one rank")
        shape = tuple(same_dim(a, b, "the operands' sizes") for a, b in zip(shape, part.shape, strict=True))
    return TensorType((*shape[:axis], 1 + len(rest), *shape[axis:]), common_dtype(first, *rest))


_stack.def_decomposition(lambda *parts, axis: concat([expand_dims(part, axes=[axis]) for part in parts], axis))


def stack(parts: Sequence[Expr], axis: int = 0) -> Expr:
    return _stack(*parts, axis=axis)


@op(lambda x, repeats: np.tile(x, repeats.tolist()), moves="first")
def _tile(x: Expr, repeats: Expr) -> TensorType:
    return TensorType(map(operator.mul, x.shape, index_values(repeats, "the repeats", x.rank)), x.dtype)


@_tile.def_decomposition
def _expand_tile(x: Expr, repeats: Expr) -> Expr:
    pairs = list(zip(vector_sizes(repeats), sizes(x), strict=True))
    spread = broadcast_to(expand_dims(x, axes=range(0, 2 * x.rank, 2)), [n for pair in pairs for n in pair])
    return reshape(spread, [size_product(pair) for pair in pairs])


def tile(x: Expr, repeats: IndexVector) -> Expr:
    return _tile(x, index_vector(repeats))


@op(lambda length: np.arange(max(int(length), 0)))
def _iota(length: Expr) -> TensorType:
    return TensorType([maximum(index_value(length, "the length"), 0)], INT64)


def iota(length: Size) -> Expr:
    """0, 1, ..., length - 1, as int64. A negative length gives none."""
    return _iota(index_scalar(length))
