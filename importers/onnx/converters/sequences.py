"""Sequences and optionals."""

from typing import Any

import onnx

from importers.common.nodes import Unsupported
from importers.onnx.converters.operands import as_size
from importers.onnx.table import converter
from importers.onnx.value_types import declared_type, dtype_of
from span import ops
from span.backends.onnx_export.metadata import UNSET_SHAPE
from span.ir.dtypes import INT64, DType
from span.ir.expr import Call, Expr, const
from span.ir.types import OptionalType, SequenceType
from span.ops.shapes import index_scalar

# Up to this many parts, a split of known length is spelled out, so that each part keeps its own shape.
_MOST_LISTED_PARTS = 64


def empty_sequence(dtype: DType) -> Expr:
    return ops.sequence_reserve(const(0), dtype=dtype)


def _listed(sequence: Expr) -> list[Expr] | None:
    """The elements, if the sequence is built right here from a list of them."""
    return list(sequence.args) if isinstance(sequence, Call) and sequence.op is ops.sequence else None


def _with_unset_slot(sequence: Expr) -> Expr:
    """An export's stand-in for an unset slot becomes one again, so that the elements keep their rank."""
    if not isinstance(sequence.type, SequenceType):
        raise ValueError("its first input must be a sequence")
    shape, dtype = sequence.type.shape, sequence.type.dtype
    beyond = ops.sequence_length(sequence) + 1
    if shape == "empty":
        return ops.sequence_reserve(beyond, dtype=dtype)
    # Setting a slot past the end leaves unset the one before it.
    filler = ops.full([dim if isinstance(dim, int) else 0 for dim in shape], 0, dtype)
    return ops.sequence_erase(ops.sequence_set(sequence, filler, beyond, grow=True), const(-1))


@converter("SequenceEmpty", since=11)
def sequence_empty(*, dtype: int = onnx.TensorProto.FLOAT) -> Expr:
    return empty_sequence(dtype_of(dtype))


@converter("SequenceConstruct", since=11)
def sequence_construct(*items: Expr) -> Expr:
    return ops.sequence(*items)


@converter("SequenceInsert", since=11)
def sequence_insert(sequence: Expr, item: Expr, position: Expr | None = None) -> Expr:
    if position is None and item.shape == UNSET_SHAPE:
        return _with_unset_slot(sequence)
    return ops.sequence_insert(sequence, item, None if position is None else index_scalar(position))


@converter("SequenceErase", since=11)
def sequence_erase(sequence: Expr, position: Expr | None = None) -> Expr:
    return ops.sequence_erase(sequence, index_scalar(-1 if position is None else position))


@converter("SequenceAt", since=11)
def sequence_at(sequence: Expr, position: Expr) -> Expr:
    items, index = _listed(sequence), as_size(position)
    if items is not None and isinstance(index, int) and -len(items) <= index < len(items):
        return items[index]
    return ops.sequence_at(sequence, index_scalar(position))


@converter("SequenceLength", since=11)
def sequence_length(sequence: Expr) -> Expr:
    items = _listed(sequence)
    return ops.sequence_length(sequence) if items is None else const(len(items))


@converter("ConcatFromSequence", since=11)
def concat_from_sequence(sequence: Expr, *, axis: int, new_axis: int = 0) -> Expr:
    items = _listed(sequence)
    if items is None:
        return ops.sequence_concat(sequence, axis=axis, new_axis=bool(new_axis))
    return ops.stack(items, axis) if new_axis else ops.concat(items, axis)


@converter("SplitToSequence", since=11)
def split_to_sequence(x: Expr, split: Expr | None = None, *, axis: int = 0, keepdims: int = 1) -> Expr:
    total = ops.size(x, axis)
    if split is None and not keepdims:
        if isinstance(total, int) and 0 < total <= _MOST_LISTED_PARTS:
            return ops.sequence(*(ops.select(x, axis, index) for index in range(total)))
        return ops.sequence_split(x, axis=axis)
    if split is not None and split.rank:
        lengths = ops.cast(split, INT64)
    else:
        chunk = 1 if split is None else as_size(split)
        lengths = ops.minimum(total - ops.iota((total + chunk - 1) // chunk) * chunk, chunk)
    if isinstance(lengths.shape[0], int) and 0 < lengths.shape[0] <= _MOST_LISTED_PARTS:
        return ops.sequence(*ops.split(x, lengths, axis))
    return ops.sequence_split(x, lengths, axis=axis)


@converter("Optional", since=15)
def optional(value: Expr | None = None, *, type: Any = None) -> Expr:
    if value is not None:
        return ops.optional_some(value)
    element = None if type is None else declared_type(type)
    if element is None:
        raise Unsupported("it does not declare the rank and dtype of the absent value")
    # Nothing is in an absent sequence, so it does not blur the type of one that it is merged with.
    return ops.optional_none(
        type=SequenceType("empty", element.dtype) if isinstance(element, SequenceType) else element
    )


@converter("OptionalHasElement", since=15)
def optional_has_element(value: Expr | None = None) -> Expr:
    if value is not None and isinstance(value.type, OptionalType):
        return ops.optional_has_value(value)
    return const(value is not None)


@converter("OptionalGetElement", since=15)
def optional_get_element(value: Expr) -> Expr:
    return ops.optional_value(value) if isinstance(value.type, OptionalType) else value
