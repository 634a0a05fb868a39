"""One description for several values: those of two branches, of a loop's rounds, or of a model's calls."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from importers.common.nodes import Unsupported
from importers.pytorch.values import (
    UNINITIALIZED,
    Dict,
    Heap,
    List,
    Maybe,
    Number,
    Slot,
    Storage,
    Symbolic,
    Tensor,
    as_number,
    number_expr,
)
from span import ops
from span.ir.dtypes import FLOAT64, INT64
from span.ir.expr import Constant, Expr, const
from span.ir.types import OptionalType, SequenceType

_Rebuild = Callable[[Iterator[Expr]], Any]
_NOT_MERGEABLE = "only tensors, numbers and lists of tensors may depend on a choice made at run time"
# In a layout, the column that says whether the tensor before it is a placeholder.
PLACEHOLDER_FLAG = "is a placeholder"


@dataclass(frozen=True)
class _Snapshot:
    """A tensor, list or dict as it was at some moment. Its `source` may have changed since."""

    contents: Any
    source: Any = field(compare=False)
    # For a tensor, where the heap tracks it: whether it is `torch.zeros(0)`, or an expression that tells.
    is_placeholder: Expr | bool | None = field(default=None, compare=False)


def snapshot(heap: Heap, value: Any) -> Any:
    """`value` as it is now, in a form that later writes leave alone. Equal snapshots have the same contents."""
    if isinstance(value, Tensor):
        contents = heap.read(value)
        flag = (value.view is None and value.storage.is_placeholder) or contents.shape == (0,)
        return _Snapshot(contents, value, flag if heap.tracks_placeholders else None)
    if isinstance(value, List | Dict):
        return _Snapshot(snapshot(heap, value.value), value)
    if isinstance(value, dict):
        return {key: snapshot(heap, item) for key, item in value.items()}
    return tuple(snapshot(heap, item) for item in value) if isinstance(value, tuple) else value


def with_identities(seen: Any, chosen: Callable[[Tensor], bool]) -> Any:
    """A snapshot in which the `chosen` tensors compare by which they are, and not by what they hold."""
    if isinstance(seen, _Snapshot):
        is_chosen = isinstance(seen.source, Tensor) and chosen(seen.source)
        return seen.source if is_chosen else with_identities(seen.contents, chosen)
    if isinstance(seen, dict):
        return {key: with_identities(item, chosen) for key, item in seen.items()}
    return tuple(with_identities(item, chosen) for item in seen) if isinstance(seen, tuple) else seen


def snapshot_slot(heap: Heap, slot: Slot) -> Any:
    """What `slot` holds. For a list that is its items, so the snapshot is of a list of its own."""
    if isinstance(slot, Storage):
        return _Snapshot(heap.read(Tensor(slot)), Tensor(slot))
    return _Snapshot(snapshot(heap, slot.value), List(())) if isinstance(slot, List) else snapshot(heap, slot.value)


def store(heap: Heap, slot: Slot, merged: Any) -> None:
    """Write back what was rebuilt from snapshots of a slot."""
    if isinstance(slot, Storage | List):
        merged = merged.storage.value if isinstance(slot, Storage) else merged.value
    heap.set(slot, merged)


class Merged:
    """Snapshots side by side. What they share stays a Python value, and the rest becomes expressions.

    `columns` has the expressions for each snapshot. Two merges with equal `layout` have matching
    columns. With `by_identity`, a tensor or list that is the same object throughout counts as shared.
    """

    def __init__(self) -> None:
        self.columns: list[list[Expr]] = []
        self.layout: list[str] = []
        self._rebuilds: list[_Rebuild] = []

    def add(self, snapshots: Sequence[Any], *, by_identity: bool = True) -> "Merged":
        self.columns = self.columns or [[] for _ in snapshots]
        self._rebuilds.append(self._merge(list(snapshots), by_identity, str(len(self._rebuilds))))
        return self

    def rebuild(self, exprs: Sequence[Expr]) -> list[Any]:
        """A value for each `add`, with `exprs` in the place of a column."""
        remaining = iter(exprs)
        return [rebuild(remaining) for rebuild in self._rebuilds]

    def _merge(self, values: list[Any], by_identity: bool, path: str) -> _Rebuild:
        first: Any = next((value for value in values if value is not UNINITIALIZED), UNINITIALIZED)
        values = [first if value is UNINITIALIZED else value for value in values]
        if by_identity and _is(first) and all(_is(value) and value.source is first.source for value in values):
            return lambda _: first.source
        kinds = set(map(_kind, values))
        if kinds == {Symbolic}:
            return self._numbers(values, path)
        if kinds == {Tensor}:
            return self._tensors(values, by_identity, path)
        if kinds == {List}:
            return self._lists(values, by_identity, path)
        if kinds in ({Dict}, {dict}, {tuple}):
            return self._records(values, by_identity, path)
        return self._others(values, kinds, path)

    def _records(self, values: list[Any], by_identity: bool, path: str) -> _Rebuild:
        """Dicts with the same keys, or tuples of one length."""
        first = values[0]
        if _is(first):
            contents = self._merge([value.contents for value in values], by_identity, path)
            return lambda exprs: Dict(contents(exprs))
        if len({tuple(value) if isinstance(value, dict) else len(value) for value in values}) > 1:
            raise Unsupported(_NOT_MERGEABLE)
        if isinstance(first, dict):
            items = self._merge([tuple(value.values()) for value in values], by_identity, path)
            return lambda exprs: dict(zip(first, items(exprs), strict=True))
        rows = enumerate(zip(*values, strict=True))
        fields = [self._merge(list(row), by_identity, f"{path}.{index}") for index, row in rows]
        return lambda exprs: tuple([rebuild(exprs) for rebuild in fields])

    def _others(self, values: list[Any], kinds: set[type], path: str) -> _Rebuild:
        if Maybe not in kinds and all(value == values[0] for value in values):
            return lambda _: values[0]
        if kinds <= {type(None), Maybe, Tensor}:
            return self._optionals(values, path)
        if kinds == {str}:
            # Only the messages of errors are built from run-time choices.
            return lambda _: UNINITIALIZED
        raise Unsupported(_NOT_MERGEABLE)

    def _column(self, exprs: Sequence[Expr], path: str) -> None:
        self.layout.append(path)
        for column, expr in zip(self.columns, exprs, strict=True):
            column.append(expr)

    def _numbers(self, values: list[Any], path: str) -> _Rebuild:
        if not isinstance(values[0], Symbolic) and all(repr(value) == repr(values[0]) for value in values):
            return lambda _: values[0]
        exprs = list(map(number_expr, values))
        dtypes = {expr.dtype for expr in exprs}
        dtype = FLOAT64 if FLOAT64 in dtypes else INT64 if len(dtypes) > 1 else exprs[0].dtype
        self._column([ops.cast(expr, dtype) for expr in exprs], f"{path} {dtype}")
        return lambda exprs: as_number(next(exprs))

    def _tensors(self, values: list[_Snapshot], by_identity: bool, path: str) -> _Rebuild:
        widest = max((value.contents for value in values), key=lambda expr: expr.rank)
        exprs = [_with_rank_of(widest, value.contents) for value in values]
        hollow = any(v.source.storage.hollow or v.contents is not e for v, e in zip(values, exprs, strict=True))
        self._column(exprs, f"{path} tensor of rank {widest.rank}")
        flags = [value.is_placeholder for value in values if hollow and value.is_placeholder is not None]
        if flags:
            self._column([const(flag) if isinstance(flag, bool) else flag for flag in flags], PLACEHOLDER_FLAG)

        is_offset = any(value.source.view or value.source.storage.is_offset for value in values)

        def rebuild(exprs: Iterator[Expr]) -> Tensor:
            tensor = Tensor.of(next(exprs), all(value.source.contiguous for value in values) or None)
            tensor.storage.hollow, tensor.storage.is_offset = hollow, is_offset
            tensor.storage.is_placeholder = next(exprs) if flags else None
            for value in values if by_identity else ():
                tensor.may_be(value.source, itself=True)
            return tensor

        return rebuild

    def _lists(self, values: list[_Snapshot], by_identity: bool, path: str) -> _Rebuild:
        lists = [value.contents for value in values]
        if all(isinstance(items, tuple) and len(items) == len(lists[0]) for items in lists):
            items = self._merge(lists, by_identity, path)
            return lambda exprs: List(items(exprs))
        if not all(isinstance(items, Expr) or all(_is(item, Tensor) for item in items) for items in lists):
            raise Unsupported("only a list of tensors may have a length that is decided at run time")
        sequences = [x if isinstance(x, Expr) else ops.sequence(*map(_pinned, x)) if x else None for x in lists]
        type_ = next(filter(None, sequences)).type
        assert isinstance(type_, SequenceType)
        self._column([x or ops.sequence_reserve(const(0), dtype=type_.dtype) for x in sequences], f"{path} sequence")
        return lambda exprs: List(next(exprs))

    def _optionals(self, values: list[Any], path: str) -> _Rebuild:
        present = [v.expr if isinstance(v, Maybe) else v and ops.optional_some(_pinned(v)) for v in values]
        type_ = next(filter(None, present)).type
        assert isinstance(type_, OptionalType)
        self._column([expr or ops.optional_none(type=type_.element) for expr in present], f"{path} optional")
        return lambda exprs: Maybe(next(exprs))


def _kind(value: Any) -> type:
    """The class that decides how a value merges. Every number counts as `Symbolic`."""
    held = value.source if isinstance(value, _Snapshot) else value
    if isinstance(held, Number):
        return Symbolic
    return next((kind for kind in (List, dict, tuple) if isinstance(held, kind)), type(held))


def _is(value: Any, kind: type = object) -> bool:
    return isinstance(value, _Snapshot) and isinstance(value.source, kind)


def _pinned(tensor: _Snapshot) -> Expr:
    tensor.source.pinned()
    expr: Expr = tensor.contents
    return expr


def _with_rank_of(peer: Expr, expr: Expr) -> Expr:
    """`torch.zeros(0)` is the usual way to say "nothing yet", and takes the rank of what replaces it."""
    if expr.shape != (0,) or peer.rank <= 1:
        return expr
    return Constant(np.zeros([0, *(dim if isinstance(dim, int) else 0 for dim in peer.shape[1:])], peer.dtype))
