"""TensorFlow 2's TensorLists and TensorFlow 1's TensorArrays, both as sequences.

A TensorArray op takes a handle, and a flow that only orders the ops. Here the flow is the list itself.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from importers.tensorflow.converters.table import converter
from importers.tensorflow.values import TensorList
from span import ops
from span.ir.dims import UNKNOWN, Dim, provably_equal
from span.ir.dtypes import (
    INT32,
    INT64,
    DType,
)
from span.ir.expr import Call, Constant, Expr, const
from span.ir.known import known_dims
from span.ir.types import SequenceType
from span.ops.shapes import Size, index_scalar

_ARRAY_HINTS = ("clear_after_read", "identical_element_shapes", "tensor_array_name")
# What the sequence's own type says.
_ELEMENT = ("element_dtype", "dtype", "element_shape", "element_shape_except0")


@converter("TensorListReserve")
def reserve(element_shape: Expr, count: Expr, *, element_dtype: DType) -> TensorList:
    dims = known_dims(element_shape)
    blank = None if -1 in dims or UNKNOWN in dims else ops.full(element_shape, 0, element_dtype)
    return TensorList(ops.sequence_reserve(count, blank, dtype=element_dtype), _size(count))


@converter("EmptyTensorList")
def empty(element_shape: Expr, most: Expr, *, element_dtype: DType) -> TensorList:
    return reserve(element_shape, const(0), element_dtype=element_dtype)


@converter("TensorListFromTensor")
def from_tensor(x: Expr, element_shape: Expr | None = None) -> TensorList:
    return TensorList(ops.sequence_split(x, axis=0), ops.size(x, 0))


@converter("TensorListSplit")
def split(x: Expr, element_shape: Expr | None, lengths: Expr) -> TensorList:
    return TensorList(ops.sequence_split(x, lengths, axis=0), ops.size(lengths, 0))


@converter("TensorListLength")
def length(tensors: TensorList) -> Expr:
    return ops.cast(ops.sequence_length(tensors.items), INT32)


@converter("TensorListElementShape")
def element_shape(tensors: TensorList, *, shape_type: DType) -> Expr:
    dims = _type(tensors).shape
    return const(-1 if isinstance(dims, str) else [dim if isinstance(dim, int) else -1 for dim in dims], shape_type)


@converter("TensorListGetItem", ignored=_ELEMENT)
def get_item(tensors: TensorList, index: Expr, element_shape: Expr | None = None) -> Expr:
    whole = _unstacked(tensors)
    return ops.sequence_at(tensors.items, index) if whole is None else ops.gather(whole, index, axis=0)


@converter("TensorListSetItem")
def set_item(
    tensors: TensorList, index: Expr, item: Expr, *, resize_if_index_out_of_bounds: bool = False
) -> TensorList:
    grows = tensors.grows or resize_if_index_out_of_bounds
    items = ops.sequence_set(tensors.items, item, index, grow=grows)
    return replace(tensors, items=items, length=None if grows else tensors.length)


@converter("TensorListPushBack")
def push_back(tensors: TensorList, item: Expr) -> TensorList:
    return TensorList(ops.sequence_insert(tensors.items, item))


@converter("TensorListPopBack", ignored=_ELEMENT)
def pop_back(tensors: TensorList, element_shape: Expr) -> list[TensorList | Expr]:
    last = const(-1)
    return [TensorList(ops.sequence_erase(tensors.items, last)), ops.sequence_at(tensors.items, last)]


@converter("TensorListResize")
def resize(tensors: TensorList, count: Expr) -> TensorList:
    blank = ops.sequence_reserve(count, dtype=_type(tensors).dtype)
    kept = ops.minimum(index_scalar(count), ops.sequence_length(tensors.items))
    return TensorList(_filled(blank, kept, lambda at: (ops.sequence_at(tensors.items, at), at)), _size(count))


@converter("TensorListStack", ignored=_ELEMENT)
def stack(tensors: TensorList, element_shape: Expr | None = None, *, num_elements: int = -1) -> Expr:
    if (whole := _unstacked(tensors)) is not None:
        return whole
    count = tensors.length if num_elements < 0 else num_elements
    stacked = ops.sequence_concat(tensors.items, _if_empty(tensors, 0), axis=0, new_axis=True)
    return stacked if count is None else ops.reshape(stacked, [count, *ops.sizes(stacked)[1:]])


@converter("TensorListConcat", "TensorListConcatV2", ignored=_ELEMENT)
def concat(tensors: TensorList, element_shape: Expr | None = None, leading_sizes: Expr | None = None) -> Expr:
    return ops.sequence_concat(tensors.items, _if_empty(tensors, 1), axis=0)


@converter("TensorListGather", ignored=_ELEMENT)
def gather(tensors: TensorList, indices: Expr, element_shape: Expr | None = None) -> Expr:
    stacked = stack(tensors)
    return stacked if _counts_to(indices, stacked.shape[0]) else ops.gather(stacked, indices, axis=0)


@converter("TensorListScatterIntoExistingList")
def scatter_into(tensors: TensorList, x: Expr, indices: Expr) -> TensorList:
    count = tensors.length
    if count is not None and _counts_to(indices, count if isinstance(count, int) else known_dims(count)[0]):
        return replace(tensors, items=ops.sequence_split(x, axis=0))
    items = _filled(tensors.items, ops.size(x, 0), lambda at: (ops.select(x, 0, at), ops.select(indices, 0, at)))
    return TensorList(items, grows=tensors.grows)


@converter("TensorListScatter", "TensorListScatterV2")
def scatter(x: Expr, indices: Expr, element_shape: Expr, count: Expr | None = None) -> TensorList:
    slots = const(0) if count is None else ops.maximum(count, 0)
    return scatter_into(reserve(element_shape, slots, element_dtype=x.dtype), x, indices)


@converter("TensorArrayV3", ignored=_ARRAY_HINTS)
def array(
    count: Expr, *, dtype: DType, element_shape: Sequence[int | None] | None, dynamic_size: bool
) -> list[TensorList | None]:
    dims = const(-1 if element_shape is None else [-1 if dim is None else dim for dim in element_shape], INT64)
    tensors = reserve(dims, count, element_dtype=dtype)
    return [None, TensorList(tensors.items, grows=True) if dynamic_size else tensors]


@converter("TensorArraySizeV3")
def array_size(handle: None, tensors: TensorList) -> Expr:
    return length(tensors) if tensors.length is None else ops.cast(index_scalar(tensors.length), INT32)


@converter("TensorArrayReadV3", ignored=_ELEMENT)
def array_read(handle: None, index: Expr, tensors: TensorList) -> Expr:
    return get_item(tensors, index)


@converter("TensorArrayWriteV3")
def array_write(handle: None, index: Expr, item: Expr, tensors: TensorList) -> TensorList:
    return set_item(tensors, index, item)


@converter("TensorArrayGatherV3", ignored=_ELEMENT)
def array_gather(handle: None, indices: Expr, tensors: TensorList) -> Expr:
    return gather(tensors, indices)


@converter("TensorArrayScatterV3")
def array_scatter(handle: None, indices: Expr, x: Expr, tensors: TensorList) -> TensorList:
    return scatter_into(tensors, x, indices)


@converter("TensorArrayConcatV3", ignored=_ELEMENT)
def array_concat(handle: None, tensors: TensorList) -> Expr:
    return concat(tensors)


@converter("TensorArraySplitV3")
def array_split(handle: None, x: Expr, lengths: Expr, tensors: TensorList) -> TensorList:
    parts = split(x, None, lengths)
    return TensorList(parts.items, grows=True) if tensors.grows else parts


def _type(tensors: TensorList) -> SequenceType:
    assert isinstance(tensors.items.type, SequenceType)
    return tensors.items.type


def _size(count: Expr) -> Size:
    (dim,) = known_dims(count)
    return dim if isinstance(dim, int) else index_scalar(count)


def _unstacked(tensors: TensorList) -> Expr | None:
    """The tensor whose rows the list holds, if nothing was written since. Reading that needs no sequence."""
    items = tensors.items
    return (
        items.args[0] if isinstance(items, Call) and items.op is ops.sequence_split and len(items.args) == 1 else None
    )


def _counts_to(indices: Expr, count: Dim) -> bool:
    """Whether `indices` are surely 0, 1, ..., count - 1."""
    if not provably_equal(indices.shape[0], count):
        return False
    while isinstance(indices, Call) and indices.op.name == "cast":
        indices = indices.args[0]
    if isinstance(indices, Constant):
        return np.array_equal(indices.data, np.arange(indices.data.size))
    return isinstance(indices, Call) and indices.op.name == "iota"


def _if_empty(tensors: TensorList, first_axis: int) -> Expr | None:
    """What joining no elements gives, where their shape is known."""
    dims = _type(tensors).shape
    rest = [dim for dim in dims[first_axis:] if isinstance(dim, int)]
    known = not isinstance(dims, str) and len(rest) == len(dims) - first_axis
    return Constant(np.empty((0, *rest), _type(tensors).dtype)) if known else None


def _filled(items: Expr, count: Size, entry: Callable[[Expr], tuple[Expr, Expr]]) -> Expr:
    """`items` after `count` writes; `entry` gives each one's item and position."""

    def write(at: Expr, items: Expr) -> list[Expr]:
        return [at + 1, ops.sequence_set(items, *entry(at), grow=True)]

    return ops.while_loop(lambda at, _: ops.less(at, count), write, [const(0), items])[1]
