"""Sequences of tensors: ONNX sequences, TensorLists and TensorArrays. At run time they are lists.

A negative position counts from the end. A reserved slot that was never set reads as zeros.
"""

from typing import Any

import numpy as np

from span.ir.attributes import Axis, DTypeAttr, normal_axis
from span.ir.dims import UNKNOWN, Shape
from span.ir.dtypes import INT64, Array, as_dtype
from span.ir.expr import Expr
from span.ir.op import op
from span.ir.types import SequenceType, TensorType, Type, join
from span.ops.checks import INTEGERS, common_dtype, index_value, index_values, with_dim
from span.ops.slicing import split_array


def _sequence_type(sequence: Expr) -> SequenceType:
    if not isinstance(sequence.type, SequenceType):
        raise ValueError("the first operand must be a sequence")
    return sequence.type


def _element_shape(sequence: Expr) -> Shape:
    shape = _sequence_type(sequence).shape
    if isinstance(shape, str):
        raise ValueError("the rank of the sequence's elements is not known")
    return shape


def _holding(sequence: Expr, item: Expr) -> Type:
    return join(_sequence_type(sequence), SequenceType(item.shape, item.dtype))


def _position(position: Array, limit: int, length: int) -> int:
    index = int(position)
    if not -length <= index < limit:
        raise IndexError(f"position {index} is out of range for a sequence of {length}")
    return index + length if index < 0 else index


def _filled(items: list[Any]) -> list[Array]:
    """The items, with zeros shaped like a slot that was set in those that were not."""
    if all(item is not None for item in items):
        return items
    blank = next((np.zeros_like(item) for item in items if item is not None), None)
    if blank is None:
        raise ValueError("nothing was written to this sequence, so the shape of its elements is not known")
    return [blank if item is None else item for item in items]


@op(lambda *items: list(items), widens=False)
def sequence(first: Expr, *rest: Expr) -> Type:
    result: Type = SequenceType(first.shape, first.dtype)
    for item in rest:
        result = join(result, SequenceType(item.shape, item.dtype))
    return result


@op(lambda length, blank=None, *, dtype: [blank] * int(length), widens=False)
def sequence_reserve(length: Expr, blank: Expr | None = None, *, dtype: DTypeAttr) -> SequenceType:
    """`length` slots that hold `blank`, or are unset without it. Length 0 gives the empty sequence."""
    index_value(length, "the length")
    if blank is not None and blank.dtype != dtype:
        raise ValueError(f"the blank element must be {dtype}")
    return SequenceType("empty" if blank is None else blank.shape, as_dtype(dtype))


@op(len, widens=False)
def sequence_length(sequence: Expr) -> TensorType:
    _sequence_type(sequence)
    return TensorType((), INT64)


@op(widens=False)
def sequence_at(sequence: Expr, position: Expr) -> TensorType:
    index_value(position, "the position")
    return TensorType(_element_shape(sequence), _sequence_type(sequence).dtype)


@sequence_at.def_kernel
def _run_sequence_at(items: list[Any], position: Array) -> Any:
    index = _position(position, len(items), len(items))
    return _filled(items)[index] if items[index] is None else items[index]


@op(widens=False)
def sequence_insert(sequence: Expr, item: Expr, position: Expr | None = None) -> Type:
    """Without a position, appends."""
    if position is not None:
        index_value(position, "the position")
    return _holding(sequence, item)


@sequence_insert.def_kernel
def _run_sequence_insert(items: list[Any], item: Array, position: Array | None = None) -> list[Any]:
    index = len(items) if position is None else _position(position, len(items) + 1, len(items))
    return [*items[:index], item, *items[index:]]


@op(widens=False)
def sequence_set(sequence: Expr, item: Expr, position: Expr, *, grow: bool = False) -> Type:
    """With `grow`, a position past the end adds unset slots up to it."""
    index_value(position, "the position")
    return _holding(sequence, item)


@sequence_set.def_kernel
def _run_sequence_set(items: list[Any], item: Array, position: Array, *, grow: bool) -> list[Any]:
    result = items + [None] * (int(position) + 1 - len(items) if grow else 0)
    result[_position(position, len(result), len(result))] = item
    return result


@op(widens=False)
def sequence_erase(sequence: Expr, position: Expr) -> SequenceType:
    index_value(position, "the position")
    return _sequence_type(sequence)


@sequence_erase.def_kernel
def _run_sequence_erase(items: list[Any], position: Array) -> list[Any]:
    index = _position(position, len(items), len(items))
    return items[:index] + items[index + 1 :]


@op(widens=False)
def sequence_concat(sequence: Expr, if_empty: Expr | None = None, *, axis: int, new_axis: bool = False) -> TensorType:
    """Joins the elements along `axis`, or stacks them along a new one. An empty sequence gives `if_empty`."""
    shape, dtype = _element_shape(sequence), _sequence_type(sequence).dtype
    at = normal_axis(axis, len(shape) + new_axis)
    result = TensorType((*shape[:at], UNKNOWN, *shape[at + (not new_axis) :]), dtype)
    joined = result if if_empty is None else join(result, if_empty.type)
    assert isinstance(joined, TensorType)
    return joined


@sequence_concat.def_kernel
def _run_sequence_concat(items: list[Any], if_empty: Array | None = None, *, axis: int, new_axis: bool) -> Array:
    if not items:
        if if_empty is None:
            raise ValueError("the sequence is empty, so the shape of the result is not known")
        return if_empty
    return np.stack(_filled(items), axis) if new_axis else np.concatenate(_filled(items), axis)


@op(widens=False)
def sequence_split(x: Expr, lengths: Expr | None = None, *, axis: Axis) -> SequenceType:
    """Any number of parts of the given lengths; without them, each position of `axis`, less that axis."""
    if lengths is None:
        return SequenceType(with_dim(x.shape, axis), x.dtype)
    common_dtype(lengths, kinds=INTEGERS)
    parts = set(index_values(lengths, "the lengths")) if lengths.known is not None else set()
    return SequenceType(with_dim(x.shape, axis, parts.pop() if len(parts) == 1 else UNKNOWN), x.dtype)


@sequence_split.def_kernel
def _run_sequence_split(x: Array, lengths: Array | None = None, *, axis: int) -> list[Array]:
    if lengths is None:
        rows = np.moveaxis(x, axis, 0)
        return [rows[index, ...] for index in range(len(rows))]
    return split_array(x, lengths, axis=axis)
