"""The one place where expressions get their source node's name."""

from collections.abc import Mapping, Sequence
from typing import TypeVar

from span.ir.expr import Constant, Expr, Function, TupleGetItem, Var
from span.ir.spans import SpanLike, as_span
from span.ir.visit import walk
from span.provenance.mutator import ExprMutator

_T = TypeVar("_T")


class SpanFiller(ExprMutator):
    """Tags what one source node emitted. It stamps in place, so whatever was shared stays shared.

    The node's results, and a call that they are projected from, have `is_result` and carry its name.
    Constants and parameters carry the name too. The rest are numbered `NAME_PART_0`, `NAME_PART_1`, ...,
    operands left to right before their users. An expression that has a span keeps it.
    """

    def __init__(self, name_or_origin: SpanLike, suffix: str = "_PART_") -> None:
        self._node = as_span(name_or_origin)
        self._suffix = suffix
        self._parts = 0

    def fill(self, results: _T) -> _T:
        """Tag an expression, or nested tuples, lists and dicts of them, and return `results` itself."""
        roots = exprs_in(results)
        self.stamp(roots, walk(roots, lambda expr: expr.span is None))
        return results

    def visit(self, expr: _T) -> _T:
        return self.fill(expr)

    def stamp(self, results: Sequence[Expr], emitted: Sequence[Expr]) -> None:
        """Tag the untagged among `emitted`, which are in `walk` order and hold the node's `results`."""
        named = set(results)
        named.update([result.tuple_value for result in results if isinstance(result, TupleGetItem)])
        for expr in emitted:
            if expr.span is not None:
                continue
            name, is_result = self._node.source_name, expr in named
            if not is_result and not isinstance(expr, Constant | Var | Function):
                name += f"{self._suffix}{self._parts}"
                self._parts += 1
            expr.span = self._node.named(name, is_result=is_result and self._node.is_result)


def set_span(expr_or_several: _T, name_or_origin: SpanLike) -> _T:
    """Tag what one source node emitted, as `SpanFiller` does, and return it."""
    return SpanFiller(name_or_origin).fill(expr_or_several)


def exprs_in(value: object) -> list[Expr]:
    """The expressions in nested tuples, lists and dicts, in order."""
    found = []
    pending = [value]
    while pending:
        item = pending.pop()
        if isinstance(item, Expr):
            found.append(item)
        elif isinstance(item, list | tuple):
            pending.extend(reversed(item))
        elif isinstance(item, Mapping):
            pending.extend(reversed(list(item.values())))
    return found
