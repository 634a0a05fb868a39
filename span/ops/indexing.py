"""Reading and writing at computed positions. A negative index counts from the end; one out of range is an error."""

from typing import Any, Literal, TypeAlias

import numpy as np

from span.ir.attributes import Axis, normal_axis
from span.ir.dims import UNKNOWN
from span.ir.dtypes import INT64, Array
from span.ir.expr import Expr
from span.ir.op import op
from span.ir.types import TensorType
from span.ops import elementwise as el
from span.ops.checks import BOOLS, INTEGERS, NUMBERS, check_shape, common_dtype, same_dim, with_dim
from span.ops.shapes import Size, along_axis, expand_dims, index_scalar, iota

Combine: TypeAlias = Literal["replace", "add", "multiply", "max", "min"]
_COMBINERS = {"add": np.add, "multiply": np.multiply, "max": np.maximum, "min": np.minimum}


@op(lambda x, indices, *, axis: x[(*[slice(None)] * axis, indices[None])].squeeze(axis), moves="first")
def gather(x: Expr, indices: Expr, *, axis: Axis) -> TensorType:
    """NumPy's `take`: the shape of `indices` takes the place of `axis`."""
    common_dtype(indices, kinds=INTEGERS)
    return TensorType(with_dim(x.shape, axis, *indices.shape), x.dtype)


def select(x: Expr, axis: int, index: Size) -> Expr:
    """One position of `axis`, which the result does not have."""
    return gather(x, index_scalar(index), axis=axis)


def _element_positions(indices: Array, axis: int) -> tuple[Array, ...]:
    positions: list[Array] = list(np.indices(indices.shape, sparse=True))
    positions[axis] = indices
    return tuple(positions)


def _check_element_indices(x: Expr, indices: Expr) -> None:
    common_dtype(indices, kinds=INTEGERS)
    if indices.rank != x.rank:
        raise ValueError("the indices must have the rank of the data")


@op(lambda x, indices, *, axis: x[_element_positions(indices, axis)], moves="first")
def gather_elements(x: Expr, indices: Expr, *, axis: Axis) -> TensorType:
    """`result[i, j] = x[indices[i, j], j]` for axis 0. Nothing is broadcast."""
    _check_element_indices(x, indices)
    return TensorType(indices.shape, x.dtype)


def _index_depth(x: Expr, indices: Expr, batch_dims: int = 0) -> int:
    common_dtype(indices, kinds=INTEGERS)
    depth = indices.shape[-1] if indices.rank > batch_dims else None
    if not isinstance(depth, int) or batch_dims + depth > x.rank:
        raise ValueError("the last axis of the indices must have a known size, no more than the data's rank")
    return depth


@op(moves="first")
def gather_nd(x: Expr, indices: Expr, *, batch_dims: int = 0) -> TensorType:
    """The last axis of `indices` holds coordinates into the axes of `x` that follow the batch axes."""
    depth = _index_depth(x, indices, batch_dims)
    batch = [same_dim(x.shape[axis], indices.shape[axis], "the batch sizes") for axis in range(batch_dims)]
    return TensorType((*batch, *indices.shape[batch_dims:-1], *x.shape[batch_dims + depth :]), x.dtype)


@gather_nd.def_kernel
def _run_gather_nd(x: Array, indices: Array, *, batch_dims: int) -> Any:
    batch = np.indices(indices.shape[:-1], sparse=True)[:batch_dims]
    picked = x[(*batch, *np.moveaxis(indices, -1, 0), ...)]
    return picked if indices.shape[-1] else np.broadcast_to(picked, indices.shape[:-1] + x.shape[batch_dims:])


def _scatter(x: Array, positions: tuple[Any, ...], updates: Array, combine: Combine) -> Array:
    result = np.array(x, order="C")
    if combine == "replace":
        result[positions] = updates
    else:
        _COMBINERS[combine].at(result, positions, updates)
    return result


@op(lambda x, indices, updates, *, axis, combine: _scatter(x, _element_positions(indices, axis), updates, combine))
def scatter_elements(x: Expr, indices: Expr, updates: Expr, *, axis: Axis, combine: Combine = "replace") -> TensorType:
    """`x` with `updates` put where `gather_elements` would read. Of repeated positions, the last wins."""
    _check_element_indices(x, indices)
    check_shape(updates, indices.shape, "the updates")
    return TensorType(x.shape, common_dtype(x, updates))


@op()
def scatter_nd(x: Expr, indices: Expr, updates: Expr, *, combine: Combine = "replace") -> TensorType:
    """`x` with `updates` put where `gather_nd` would read. Of repeated positions, the last wins."""
    check_shape(updates, (*indices.shape[:-1], *x.shape[_index_depth(x, indices) :]), "the updates")
    return TensorType(x.shape, common_dtype(x, updates))


@scatter_nd.def_kernel
def _run_scatter_nd(x: Array, indices: Array, updates: Array, *, combine: Combine) -> Array:
    # The extra leading axis makes indices of depth 0 an ordinary case.
    positions = (np.zeros(indices.shape[:-1], np.intp), *np.moveaxis(indices, -1, 0))
    return _scatter(x[None], positions, updates, combine)[0, ...]


@op(np.argwhere)
def nonzero(x: Expr) -> TensorType:
    """The coordinates of the elements that are not zero, a row each, in row-major order."""
    common_dtype(x, kinds=NUMBERS | BOOLS)
    return TensorType((UNKNOWN, x.rank), INT64)


def one_hot(indices: Expr, depth: Size, axis: int = -1) -> Expr:
    """A bool tensor with a new `axis`, true at each index. An index outside [0, depth) sets nothing."""
    axis = normal_axis(axis, indices.rank + 1)
    return el.equal(expand_dims(el.cast(indices, INT64), axes=[axis]), along_axis(iota(depth), axis, indices.rank + 1))


def lower_triangle(rows: Size, columns: Size, diagonal: Size = 0) -> Expr:
    """A bool matrix, true on and below the given diagonal."""
    last_columns = iota(rows) if diagonal == 0 else iota(rows) + index_scalar(diagonal)
    return el.less_equal(iota(columns), expand_dims(last_columns, axes=[1]))
