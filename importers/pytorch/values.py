"""What a torch program's variables hold while it is imported.

Numbers, strings, None and tuples are Python's own. Whatever the program can change in place keeps
its contents in a `Slot`, so that the writes of a branch or a loop body can be collected and undone.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import numpy as np

from importers.common.builder import Restart
from importers.common.nodes import Unsupported
from span.ir.dtypes import BOOL, FLOAT64, INT64, Array, kind
from span.ir.expr import Constant, Expr, const, next_serial
from span.ir.known import concrete
from span.ops import cast, reshape

_T = TypeVar("_T")
Number: TypeAlias = bool | int | float | complex

# TorchScript's stand-in for a value on a path that never uses it.
UNINITIALIZED = object()


@dataclass(frozen=True, slots=True)
class Symbolic:
    """A Python number that is only known at run time. Unlike a tensor of rank 0, it does not decide a dtype."""

    expr: Expr


@dataclass(frozen=True, slots=True)
class Maybe:
    """A tensor or None; which of them is only known at run time."""

    expr: Expr


def as_number(value: Expr | Number) -> Symbolic | Number:
    """The Python number in a tensor of one element."""
    if not isinstance(value, Expr):
        return value
    scalar = reshape(value, []) if value.rank else value
    scalar = cast(scalar, {"bool": BOOL, "float": FLOAT64, "complex": np.dtype(complex)}.get(kind(value.dtype), INT64))
    known = concrete(scalar)
    return Symbolic(scalar) if known is None else known.item()


def number_expr(value: Symbolic | Number) -> Expr:
    return value.expr if isinstance(value, Symbolic) else const(np.array(value))


def without_symbolic(value: Any) -> Any:
    """A value or a list of them, with each run-time number as its expression."""
    if isinstance(value, list):
        return [without_symbolic(item) for item in value]
    return value.expr if isinstance(value, Symbolic) else value


class Slot:
    """A place that can be written. With `serial` 0 it is as old as the model.

    A `pinned` one is also held where no write could follow, such as in a list of run-time length.
    """

    __slots__ = ("pinned", "serial", "value")

    def __init__(self, value: Any, serial: int | None = None) -> None:
        self.value = value
        self.pinned = False
        self.serial = next_serial() if serial is None else serial


class List(Slot):
    """Holds a tuple of values, or a sequence expression where the length is only known at run time."""

    __slots__ = ()

    @property
    def items(self) -> tuple[Any, ...]:
        if isinstance(self.value, Expr):
            raise Unsupported("the length of this list is only known at run time")
        return tuple(self.value)


class Dict(Slot):
    """Holds a dict, which a write replaces rather than changes."""

    __slots__ = ()


class Storage(Slot):
    """Holds the elements that a tensor shares with its views.

    An array stands for a literal, which becomes a constant of whichever node uses it. `peers` may or
    may not be the same memory: a write to one leaves the others holding None, and unreadable.
    `is_offset` marks elements that may begin partway into torch's memory.

    `hollow` marks a tensor that may be the placeholder `torch.zeros(0)`, and was given the rank of what
    replaces it. If the program asks for that rank, `is_placeholder` tells the two apart in the run.
    """

    __slots__ = ("has_views", "hollow", "is_offset", "is_placeholder", "peers")

    def __init__(self, value: Expr | Array | None, serial: int | None = None) -> None:
        super().__init__(value, serial)
        self.peers: list[Storage] = []
        self.has_views = self.hollow = self.is_offset = False
        self.is_placeholder: Expr | None = None

    def may_be(self, other: Storage) -> None:
        if other is not self and other not in self.peers:
            self.peers.append(other)
            other.peers.append(self)

    def all_peers(self) -> list[Storage]:
        return _reachable(self, lambda storage: storage.peers)


@dataclass(slots=True, eq=False)
class View:
    """One step from a storage to a tensor: `expr` is `replay(source)` while the storage holds `root`.

    With `repeats`, several of its elements may be one element of the source.
    """

    parent: View | None
    replay: Callable[[Expr], Expr]
    root: object
    source: Expr
    expr: Expr
    repeats: bool = False


@dataclass(slots=True, eq=False)
class Tensor:
    """`contiguous` is None where torch's layout is not known. It decides whether a reshape is a view.

    `twins` may be this very tensor in torch, so that changing its shape in place would change theirs.
    """

    storage: Storage
    view: View | None = None
    contiguous: bool | None = None
    twins: tuple[Tensor, ...] = ()

    @staticmethod
    def of(value: Expr | Array, contiguous: bool | None = None) -> Tensor:
        return Tensor(Storage(value), None, contiguous)

    def may_be(self, other: Tensor, *, itself: bool) -> None:
        """It may be in the memory of `other`, and with `itself` may even be that tensor."""
        self.storage.may_be(other.storage)
        if itself:
            self.twins, other.twins = (*self.twins, other), (*other.twins, self)

    def all_twins(self) -> list[Tensor]:
        return _reachable(self, lambda tensor: tensor.twins)

    def views(self) -> list[View]:
        """The steps from this tensor back to its storage."""
        views, view = [], self.view
        while view is not None:
            views.append(view)
            view = view.parent
        return views

    def pinned(self) -> Tensor:
        self.storage.pinned = True
        return self

    @property
    def is_literal(self) -> bool:
        return isinstance(self.storage.value, np.ndarray)


def _reachable(start: _T, neighbours: Callable[[_T], Iterable[_T]]) -> list[_T]:
    found, seen = [start], {start}
    for item in found:
        found += [other for other in dict.fromkeys(neighbours(item)) if other not in seen]
        seen.update(neighbours(item))
    return found[1:]


def tensors_in(value: Any) -> Iterator[Tensor]:
    contents = value.value if isinstance(value, List | Dict) else value
    if isinstance(contents, Tensor):
        yield contents
    elif isinstance(contents, dict | list | tuple):
        for item in contents.values() if isinstance(contents, dict) else contents:
            yield from tensors_in(item)


class RankIsAsked(Restart):
    """The program asks for the rank of a hollow tensor, so the import must begin again and track placeholders."""


class Heap:
    """Reads and writes slots. `made` is told of the expressions that keep views and their storage in step."""

    def __init__(self, made: Callable[[Expr], None], *, tracks_placeholders: bool) -> None:
        self.tracks_placeholders = tracks_placeholders
        self._made = made
        self._journals: list[tuple[int, dict[Slot, Any]]] = []

    def set(self, slot: Slot, value: Any) -> None:
        if slot.pinned and isinstance(slot, List | Dict):
            raise Unsupported("it changes one of two lists or dicts, between which the run chooses")
        if self.is_outer(slot):
            self._journals[-1][1].setdefault(slot, slot.value)
        slot.value = value

    def is_outer(self, slot: Slot) -> bool:
        """Whether `slot` is older than the branch or loop body in progress."""
        return bool(self._journals) and slot.serial < self._journals[-1][0]

    @contextmanager
    def tentatively(self) -> Iterator[dict[Slot, Any]]:
        """Undo on leaving the writes to slots that exist now. Gives those slots, with their earlier values."""
        earlier: dict[Slot, Any] = {}
        self._journals.append((next_serial(), earlier))
        try:
            yield earlier
        finally:
            self._journals.pop()
            for slot, value in earlier.items():
                slot.value = value

    def read(self, tensor: Tensor) -> Expr:
        root = tensor.storage.value
        if root is None:
            raise Unsupported(
                "it reads a tensor that may or may not share memory with one that was changed in place; "
                "clone() that one before changing it"
            )
        stale, view = [], tensor.view
        while view is not None and view.root is not root:
            stale.append(view)
            view = view.parent
        expr = view.expr if view else root if isinstance(root, Expr) else Constant(root)
        for view in reversed(stale):
            view.root, view.source, view.expr = root, expr, view.replay(expr)
            expr = view.expr
            self._made(expr)
        return expr

    def write(self, storage: Storage, value: Expr | None) -> None:
        """Give `storage` new elements, or with None ones that cannot be known."""
        peers = storage.all_peers()
        if any(held.pinned for held in (storage, *peers)):
            raise Unsupported("it changes in place a tensor that is also in a list or an optional decided at run time")
        if value is not None:
            self._made(value)
        self.set(storage, value)
        for peer in peers:
            self.set(peer, None)
