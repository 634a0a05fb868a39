"""Sequences and optionals.

ONNX's sequences have no unset slots, so such a slot holds an empty tensor of a rank that no
element has, and reading it gives zeros.
"""

from collections.abc import Callable

import numpy as np

from span import ops
from span.backends.onnx_export.element_types import element_code
from span.backends.onnx_export.emitters.table import direct, emitter, int64
from span.backends.onnx_export.metadata import UNSET_SHAPE
from span.backends.onnx_export.operators import Operator, Site
from span.ir.dims import UNKNOWN
from span.ir.dtypes import INT64, DType
from span.ir.expr import Call, Constant, Expr, const
from span.ir.known import concrete
from span.ir.types import SequenceType, TensorType
from span.ops.shapes import Size

_SPLIT_DTYPES = ("float32", "float64", "int32", "int64", "object")

direct(sequence="SequenceConstruct", sequence_length="SequenceLength")
direct(optional_some="Optional", optional_has_value="OptionalHasElement", optional_value="OptionalGetElement")


def leaves_slots_unset(call: Call) -> bool:
    if call.op.name == "sequence_reserve":
        return len(call.args) == 1 and concrete(call.args[0]) != 0
    return call.op.name == "sequence_set" and call.attrs["grow"]


def _unset(dtype: DType) -> Expr:
    return Constant(np.empty(UNSET_SHAPE, dtype))


def _extended(start: Expr, length: Size, item_at: Callable[[Expr], Expr]) -> Expr:
    """A sequence with items appended until it has this length."""
    return ops.while_loop(
        lambda items: ops.less(ops.sequence_length(items), length),
        lambda items: [ops.sequence_insert(items, item_at(ops.sequence_length(items)))],
        [start],
    )[0]


def _empty(dtype: DType) -> Expr:
    return ops.sequence_reserve(const(0), dtype=dtype)


@emitter("sequence_reserve")
def sequence_reserve(site: Site, length: Expr, blank: Expr | None = None, *, dtype: DType) -> Expr:
    if concrete(length) == 0:
        return site.node("SequenceEmpty", dtype=element_code(dtype))
    return _extended(_empty(dtype), int64(length), lambda _: blank or _unset(dtype))


@emitter("sequence_insert")
def sequence_insert(site: Site, items: Expr, item: Expr, position: Expr | None = None) -> Expr:
    return site.node("SequenceInsert", items, item, position and int64(position))


@emitter("sequence_erase")
def sequence_erase(site: Site, items: Expr, position: Expr) -> Expr:
    return site.node("SequenceErase", items, int64(position))


@emitter("sequence_set")
def sequence_set(site: Site, items: Expr, item: Expr, position: Expr, *, grow: bool) -> Expr:
    position = int64(position)
    if grow:
        items = _extended(items, position + 1, lambda _: _unset(item.dtype))
    index = ops.where(ops.less(position, 0), position + ops.sequence_length(items), position)
    return ops.sequence_insert(ops.sequence_erase(items, position), item, index)


@emitter("sequence_at")
def sequence_at(site: Site, items: Expr, position: Expr) -> Expr:
    def stored(index: Expr) -> Expr:
        return site.node("SequenceAt", items, index)

    def is_unset(item: Expr) -> Expr:
        shape = site.node("Shape", item, type=TensorType((UNKNOWN,), INT64))
        return ops.equal(ops.size(shape, 0), len(UNSET_SHAPE))

    def zeros() -> list[Expr]:
        (index,) = ops.while_loop(lambda index: is_unset(stored(index)), lambda index: [index + 1], [const(0)])
        return [ops.full_like(stored(index), 0)]

    item = stored(int64(position))
    return ops.cond(is_unset(item), zeros, lambda: [item])[0] if site.unset_slots else item


@emitter("sequence_concat")
def sequence_concat(site: Site, items: Expr, if_empty: Expr | None = None, *, axis: int, new_axis: bool) -> Expr:
    length = ops.sequence_length(items)
    if if_empty is not None:
        return ops.cond(
            ops.equal(length, 0), lambda: [if_empty], lambda: [ops.sequence_concat(items, axis=axis, new_axis=new_axis)]
        )[0]
    whole = items
    if site.unset_slots:
        whole = _extended(_empty(site.result.dtype), length, lambda index: ops.sequence_at(items, index))
    return site.node("ConcatFromSequence", whole, axis=axis % len(site.result.shape), new_axis=new_axis)


@emitter("sequence_split")
def sequence_split(site: Site, x: Expr, lengths: Expr | None = None, *, axis: int) -> Expr:
    if x.dtype.name in _SPLIT_DTYPES and 0 not in x.shape:
        return site.node("SplitToSequence", x, lengths and int64(lengths), axis=axis, keepdims=lengths is not None)
    if lengths is None:
        return _extended(_empty(x.dtype), ops.size(x, axis), lambda at: ops.select(x, axis, at))
    edges = ops.pad(ops.cumsum(int64(lengths), axis=0), [1], [0])
    return _extended(
        _empty(x.dtype),
        ops.size(lengths, 0),
        lambda at: ops.slice_axis(x, axis, ops.select(edges, 0, at), ops.select(edges, 0, at + 1)),
    )


@emitter("optional_none")
def optional_none(site: Site, *, type: TensorType | SequenceType) -> Expr:
    site.need_opset(15, "Optional")
    return Operator("Optional", [], {"type": type}, site.type)
