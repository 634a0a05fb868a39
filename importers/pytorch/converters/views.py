"""Operators whose result is, or may be, a view of their operand."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from importers.common.builder import Builder
from importers.common.diagonals import diagonal_part
from importers.common.nodes import Unsupported
from importers.pytorch.axes import expanded, flattened, greatest, permuted, reduced_axes, reshaped, wrap
from importers.pytorch.nodes import TorchNode
from importers.pytorch.table import aten
from span import ops
from span.ir.attributes import normal_axes
from span.ir.dims import UNKNOWN, Dim, SymbolicDim, provably_different
from span.ir.dtypes import DType
from span.ir.expr import Expr
from span.ir.known import known_dims
from span.ir.types import TensorType
from span.ops.shapes import Size, along_axis, index_scalar, size_product
from span.ops.slicing import END

# More results than this from one node are a sign of a damaged file.
_MOST_PARTS = 1 << 16


@aten("alias", "detach", aliasing="view")
@aten("lift_fresh", "lift", "positive", "resolve_conj", "resolve_neg", aliasing="same")
@aten("contiguous", aliasing="contiguous")
def identity(x: Expr) -> Expr:
    return x


@aten("view", "_unsafe_view", aliasing="view")
def view(x: Expr, size: list[Size]) -> Expr:
    return reshaped(x, size)


@aten("view.dtype", aliasing="view")
def view_as_dtype(x: Expr, dtype: DType) -> Expr:
    if dtype.itemsize != x.dtype.itemsize:
        raise Unsupported("viewing a tensor as a dtype of another width is not supported")
    return x if dtype == x.dtype else ops.bitcast(x, dtype=dtype)


@aten("reshape", aliasing="reshape")
def reshape(x: Expr, shape: list[Size]) -> Expr:
    return reshaped(x, shape)


@aten("view_as", aliasing="view")
@aten("reshape_as", aliasing="reshape")
def reshape_as(x: Expr, other: Expr) -> Expr:
    return reshaped(x, ops.sizes(other))


@aten("flatten", aliasing="flatten")
@aten("ravel", aliasing="ravel")
def flatten(x: Expr, start_dim: int = 0, end_dim: int = -1) -> Expr:
    first, last, sizes = wrap(start_dim, x.rank), wrap(end_dim, x.rank), ops.sizes(x)
    if x.rank and first == last:
        return x
    return ops.reshape(x, [*sizes[:first], size_product(sizes[first : last + 1]), *sizes[last + 1 :]])


@aten("unflatten", aliasing="view")
def unflatten(x: Expr, dim: int, sizes: list[Size]) -> Expr:
    axis, outer = wrap(dim, x.rank), ops.sizes(x)
    given = size_product(size for size in sizes if size != -1)
    inner = [outer[axis] // given if size == -1 else size for size in sizes]
    return reshaped(x, [*outer[:axis], *inner, *outer[axis + 1 :]])


@aten("squeeze", aliasing="view")
def squeeze(x: Expr, dim: list[int] | int | None = None, *, node: TorchNode, builder: Builder) -> Expr:
    """A rank cannot wait for the run, so an axis of unknown size is settled now, behind a check."""
    named = reduced_axes(x, dim) if dim != [] else []

    def goes(axis: int) -> bool:
        if x.shape[axis] == 1 or _is_never_one(x.shape[axis]):
            return x.shape[axis] == 1
        # Export keeps such an axis. In TorchScript, one that is named is meant to go, unless an input decides it.
        is_input_size = getattr(x.shape[axis], "name", None) is not None
        going = dim is not None and not is_input_size and not node.has_fixed_ranks
        if going and len(named) == 1 and (traced := node.declared_types()) and isinstance(traced[0], TensorType):
            going = len(traced[0].shape) < x.rank
        message = f"squeeze was imported for a size {'of' if going else 'other than'} 1 on axis {axis}"
        builder.require((ops.equal if going else ops.not_equal)(ops.size(x, axis), 1), message)
        return going

    axes = list(filter(goes, named))
    return ops.squeeze(x, axes=axes) if axes else x


def _is_never_one(dim: Dim) -> bool:
    """A size such as `4*n` is a multiple of its coefficients' common divisor, plus its constant."""
    terms = dim.terms if isinstance(dim, SymbolicDim) else {}
    divisor = math.gcd(*(coefficient for factors, coefficient in terms.items() if factors)) or 1
    return provably_different(dim, 1) or (terms.get((), 0) - 1) % divisor != 0


@aten("unsqueeze", aliasing="view")
def unsqueeze(x: Expr, dim: int) -> Expr:
    return ops.expand_dims(x, axes=[dim])


@aten("permute", aliasing="view")
def permute(x: Expr, dims: list[int]) -> Expr:
    return permuted(x, dims)


@aten("transpose", aliasing="view")
def transpose(x: Expr, dim0: int, dim1: int) -> Expr:
    swapped = {wrap(dim0, x.rank): wrap(dim1, x.rank), wrap(dim1, x.rank): wrap(dim0, x.rank)}
    return permuted(x, [swapped.get(axis, axis) for axis in range(x.rank)])


aten("swapdims", aliasing="view")(transpose)
aten("swapaxes", aliasing="view")(lambda x, axis0, axis1: transpose(x, axis0, axis1))


@aten("t", "numpy_T", aliasing="view")
def reverse_axes(x: Expr) -> Expr:
    return permuted(x, range(x.rank)[::-1])


@aten("mT", aliasing="view")
def transpose_matrices(x: Expr) -> Expr:
    return x.mT if x.rank else x


@aten("movedim", "moveaxis", aliasing="view")
def move_axes(x: Expr, source: list[int] | int, destination: list[int] | int) -> Expr:
    if not x.rank:
        return x
    moved, places = (normal_axes([axes] if isinstance(axes, int) else axes, x.rank) for axes in (source, destination))
    perm = [axis for axis in range(x.rank) if axis not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        perm.insert(place, axis)
    return permuted(x, perm)


@aten("expand", "broadcast_to", aliasing="spread", ignored=["implicit"])
def expand(x: Expr, size: list[Size]) -> Expr:
    return expanded(x, [ops.size(x, axis) if n == -1 else n for axis, n in enumerate(size, x.rank - len(size))])


@aten("expand_as", aliasing="spread")
def expand_as(x: Expr, other: Expr) -> Expr:
    return expanded(x, ops.sizes(other))


@aten("prims::broadcast_in_dim", aliasing="spread")
def broadcast_in_dim(x: Expr, shape: list[Size], broadcast_dimensions: list[int]) -> Expr:
    added = [axis for axis in range(len(shape)) if axis not in broadcast_dimensions]
    return expanded(ops.expand_dims(x, axes=added) if added else x, shape)


@aten("select", aliasing="view")
def select(x: Expr, dim: int, index: Size) -> Expr:
    return ops.select(x, dim, index)


@aten("slice", aliasing="view")
def slice_(x: Expr, dim: int = 0, start: Size | None = None, end: Size | None = None, step: Size = 1) -> Expr:
    length, stop = x.shape[dim], END if end is None else end
    limit = known_dims(index_scalar(stop))[0]
    to_the_end = limit == END or (limit == length and limit is not UNKNOWN)
    if isinstance(length, int) and isinstance(limit, int):
        to_the_end = limit >= length
    return x if start in (None, 0) and step == 1 and to_the_end else ops.slice_axis(x, dim, start or 0, stop, step)


@aten("narrow", aliasing="view")
def narrow(x: Expr, dim: int, start: Size, length: Size) -> Expr:
    if isinstance(start, Expr):
        start = index_scalar(start)
        start = ops.where(ops.less(start, 0), start + ops.size(x, dim), start)
        return ops.gather(x, ops.iota(length) + start, axis=dim)
    first = start + ops.size(x, dim) if start < 0 else start
    return slice_(x, dim, first, first + length)


def _count(size: Size, what: str) -> int:
    if not isinstance(size, int):
        raise Unsupported(f"the number of {what} must be known at import; give that axis a fixed size")
    if size > _MOST_PARTS:
        raise Unsupported(f"it would have {size} results")
    return size


def _parts(x: Expr, lengths: Sequence[Size], dim: int) -> list[Expr]:
    return [x] if len(lengths) == 1 else ops.split(x, lengths, dim)


@aten("split_with_sizes", "unsafe_split_with_sizes", aliasing="view")
def split_with_sizes(x: Expr, split_sizes: list[Size], dim: int = 0) -> list[Expr]:
    return _parts(x, split_sizes, dim)


@aten("split", "unsafe_split", aliasing="view")
def split(x: Expr, split_size: list[Size] | Size, dim: int = 0, *, node: TorchNode) -> list[Expr] | Expr:
    if isinstance(split_size, list):
        return _parts(x, split_size, dim)
    length, results = ops.size(x, dim), node.result_count()
    count = 1 if length == 0 else greatest((length + split_size - 1) // split_size, 1)
    if isinstance(count, Expr) and results is None:
        lengths = ops.minimum(length - ops.iota(count) * split_size, split_size)
        return ops.sequence_split(x, lengths, axis=dim)
    return _equal_parts(x, dim, split_size, results or _count(count, "parts"))


def _equal_parts(x: Expr, dim: int, each: Size, count: int) -> list[Expr]:
    return _parts(x, [*[each] * (count - 1), ops.size(x, dim) - each * (count - 1)], dim)


@aten("chunk", "unsafe_chunk", aliasing="view")
def chunk(x: Expr, chunks: int, dim: int = 0, *, node: TorchNode, builder: Builder) -> list[Expr]:
    length = ops.size(x, dim)
    each = (length + chunks - 1) // chunks
    if isinstance(length, int) and isinstance(each, int):
        return _equal_parts(x, dim, each, _count(-(-length // each) if length else chunks, "parts"))
    count = _count(node.result_count() or chunks, "parts")
    builder.require(ops.greater(length, each * (count - 1)), f"chunk was imported for an axis that gives {count} parts")
    return _equal_parts(x, dim, each, count)


@aten("tensor_split", aliasing="view")
def tensor_split(
    x: Expr,
    sections: int | None = None,
    indices: list[Size] | None = None,
    tensor_indices_or_sections: Expr | None = None,
    dim: int = 0,
) -> list[Expr]:
    if tensor_indices_or_sections is not None:
        if not tensor_indices_or_sections.rank:
            raise Unsupported("the number of parts must be known at import")
        indices = [
            ops.select(tensor_indices_or_sections, 0, i)
            for i in range(_count(ops.size(tensor_indices_or_sections, 0), "parts"))
        ]
    if indices is not None:
        return [slice_(x, dim, start, stop) for start, stop in itertools.pairwise([0, *indices, END])]
    length, count = ops.size(x, dim), _count(sections or 0, "parts")
    return _parts(x, [(length + (count - 1 - part)) // count for part in range(count)], dim)


@aten("unbind", aliasing="view")
def unbind(x: Expr, dim: int = 0, *, node: TorchNode) -> list[Expr] | Expr:
    length, results = ops.size(x, dim), node.result_count()
    if isinstance(length, Expr):
        if results is None:
            return ops.sequence_split(x, axis=dim)
        return [ops.squeeze(part, axes=[dim]) for part in ops.split(x, [1] * results, dim)]
    return [ops.select(x, dim, index) for index in range(_count(length, "parts"))]


@aten("diagonal", aliasing="view")
def diagonal(x: Expr, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Expr:
    return diagonal_part(move_axes(x, [dim1, dim2], [-2, -1]), offset)


@aten("linalg_diagonal", aliasing="view")
def last_diagonal(x: Expr, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Expr:
    return diagonal(x, offset, dim1, dim2)


@aten("unfold", aliasing="spread")
def unfold(x: Expr, dimension: int, size: Size, step: Size) -> Expr:
    if not x.rank:
        return ops.slice_axis(ops.reshape(x, [1]), 0, 0, size)
    axis = wrap(dimension, x.rank)
    starts = ops.iota((ops.size(x, axis) - size) // step + 1) * step
    return ops.move_axis(ops.gather(x, along_axis(starts, 0, 2) + ops.iota(size), axis=axis), axis + 1, -1)


@aten("as_strided", aliasing="strided")
def as_strided(x: Expr, size: list[Size], stride: list[Size], storage_offset: Size | None = None) -> Expr:
    positions: Any = index_scalar(storage_offset or 0)
    for axis, (length, step) in enumerate(zip(size, stride, strict=True)):
        positions = positions + along_axis(ops.iota(length) * step, axis, len(size))
    return ops.gather(flattened(x), positions, axis=0)
