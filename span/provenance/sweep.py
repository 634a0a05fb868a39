"""The one driver of rewrites. `span.passes.rewrite` and `ExprMutator` are its two faces."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property

from span.ir.expr import Expr, Function
from span.ir.spans import Span
from span.ir.visit import walk
from span.provenance.lineage import Lineage


class Sweep:
    """Replaces expressions under `root`, operands first, and carries their spans by the rules of `Lineage`.

    It counts each expression's users, which tells what a replacement made and what it removed.
    """

    def __init__(self, root: Expr) -> None:
        self.lineage = Lineage()
        self._root = root
        self._successors: dict[Expr, Expr] = {}

    def uses(self, expr: Expr) -> int:
        """How many times `expr` is an operand, in the graph as it is now."""
        return self._uses[expr]

    def latest(self, original: Expr) -> Expr:
        """What stands in the place of `original`."""
        return self._successors.get(original, original)

    def rebuilt(self, original: Expr) -> Expr:
        """`original` on the latest form of its operands."""
        if self._successors.keys().isdisjoint(original.operands):
            return original
        current = original.with_operands([self.latest(operand) for operand in original.operands], original.span)
        self._successors[original] = current
        self._uses[current] = self._uses.pop(original, 0)
        return current

    def made_for(self, result: Expr) -> list[Expr]:
        """What `result` would add to the graph, operands first."""
        uses = self._uses
        return walk([result], lambda expr: not uses[expr])

    def replace(self, original: Expr, current: Expr, result: Expr) -> list[Expr]:
        """Put `result` in the place of `current`, the rebuilt form of `original`. Returns what it added."""
        made = self.made_for(result)
        if steps := _demotions(current, result, made):
            result = _with_spans([current, *made], steps)
            made = self.made_for(result)
        uses = self._uses
        users = uses.pop(current, 0)
        uses.update(operand for expr in made for operand in expr.operands)
        uses[result] += users
        self._successors[original] = result
        if uses[current]:
            self.lineage.record_wrapper(result, made, current)
        else:
            self.lineage.record(result, made, self._release(current), moved=bool(steps))
        return made

    def finish(self) -> list[Expr]:
        """Every expression of the new graph, its root last. There is none if nothing was replaced."""
        if self.latest(self._root) is self._root:
            return []
        exprs = walk([self.latest(self._root)])
        promotions = self.lineage.promotions(exprs)
        return walk([_with_spans(exprs, promotions)]) if promotions else exprs

    @cached_property
    def _uses(self) -> Counter[Expr]:
        """Counted only when first needed, which is before anything has changed."""
        return Counter([self._root, *(operand for expr in walk([self._root]) for operand in expr.operands)])

    def _release(self, expr: Expr) -> list[Expr]:
        """`expr`, which has no user left, then whatever only it kept alive."""
        removed = [expr]
        for user in removed:
            for operand in user.operands:
                self._uses[operand] -= 1
                if not self._uses[operand]:
                    del self._uses[operand]
                    removed.append(operand)
        return removed


def wraps(made: Collection[Expr], expr: Expr) -> bool:
    """Whether a replacement that `made` these still uses the expression that it replaces."""
    return any(expr in user.operands for user in made)


def _demotions(current: Expr, result: Expr, made: Sequence[Expr]) -> dict[Expr, Span]:
    """New spans for the old computation, where it lives on under `result`: wrapped, or in another layout."""
    span = current.span
    if span is None or (result.span is not None and result.span is not span):
        return {}
    below = [current, *made[:-1]] if wraps(made, current) else made[:-1]
    return {
        expr: span.step() for expr in below if expr.span is span and expr.operands and not isinstance(expr, Function)
    }


def _with_spans(exprs: Sequence[Expr], spans: Mapping[Expr, Span]) -> Expr:
    """The last of `exprs`, given operands first. A span is written once, so those that change are copied."""
    copies: dict[Expr, Expr] = {}
    for expr in exprs:
        if expr in spans or not copies.keys().isdisjoint(expr.operands):
            operands = [copies.get(operand, operand) for operand in expr.operands]
            copies[expr] = expr.with_operands(operands, spans.get(expr, expr.span))
    return copies.get(exprs[-1], exprs[-1])
