"""What flows along an edge besides tensors: handles of variables, and lists."""

from dataclasses import dataclass, replace
from typing import Any

from importers.common.builder import Builder
from importers.tensorflow.model import StoredVariable
from span.errors import ConversionError
from span.ir.expr import Expr
from span.ops.shapes import Size


class Variable:
    """A weight, unless its key is in `written`, which one try at the import hands to the next.

    A TensorFlow 1 variable is a `reference`: an op that does not write it gets its present value.
    """

    def __init__(self, builder: Builder, stored: StoredVariable, written: set[str], *, reference: bool) -> None:
        self.reference = reference
        self._builder = builder
        self._stored = stored
        self._written = written
        self._weight: Expr | None = None

    @property
    def was_misread(self) -> bool:
        """Whether it was taken for a weight before it turned out to be state."""
        return self._weight is not None and self._stored.name in self._written

    def read(self) -> Expr:
        name = self._stored.name
        if name in self._written:
            self._declare()
            return self._builder.read_state(name)
        self._weight = self._weight or self._builder.weight(name, self._stored.load())
        return self._weight

    def write(self, value: Expr) -> None:
        self._written.add(self._stored.name)
        self._declare()
        self._builder.write_state(self._stored.name, value)

    def _declare(self) -> None:
        if self._stored.name not in self._builder.state:
            self._builder.declare_state(self._stored.name, self._stored.load())


@dataclass(frozen=True)
class TensorList:
    """A TensorList, or the flow of a TensorArray.

    A sequence's type does not say how long it is, so `length` does, where that is known.
    """

    items: Expr
    length: Size | None = None
    grows: bool = False


def expr_of(value: Any) -> Expr | None:
    """The part of a value that exists at run time."""
    return value.items if isinstance(value, TensorList) else value if isinstance(value, Expr) else None


def plain(value: Any) -> Any:
    """For those who know only expressions: a variable's present value, or a list's sequence."""
    if isinstance(value, list):
        return list(map(plain, value))
    return value.read() if isinstance(value, Variable) else expr_of(value)


def with_expr(value: Any, expr: Expr) -> Any:
    return replace(value, items=expr) if isinstance(value, TensorList) else expr


def dereferenced(value: Any) -> Any:
    return value.read() if isinstance(value, Variable) and value.reference else value


def covering(first: Any, second: Any) -> Any:
    """`first`, less what is known of it and does not hold for `second` too."""
    if isinstance(first, TensorList) and isinstance(second, TensorList):
        return first if first.length == second.length else replace(first, length=None)
    if (isinstance(first, Expr) and isinstance(second, Expr)) or first is second:
        return first
    raise ConversionError("which variable or list a value stands for may not depend on a branch or a loop")
