"""The driver that every pass runs on. A pass is a rule; the driver carries the provenance."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from functools import cached_property
from typing import TypeAlias

from span.errors import SpanError, UsageError
from span.ir.expr import Expr, Function
from span.ir.known import concrete
from span.ir.types import join, may_match
from span.ir.visit import local_exprs, walk
from span.module import Module, require_module
from span.passes.lineage import Lineage
from span.support.collector import collector_paused

# What a rule makes is offered to it again. A deeper descent than this means that the rule goes in circles.
_MOST_GENERATIONS = 200

Rule: TypeAlias = Callable[[Expr, "Rewriter"], Expr | None]


@collector_paused()
def rewrite(mod: Module, rule: Rule, *, keep_types: bool = True) -> Module:
    """Offer every expression to `rule(expr, rewriter)`, operands first; it returns a replacement or None.

    The replacement is built from what lies under the expression, and is offered to the rule in
    turn. What is made without a span takes the name of the value it stands for and the origins of
    all that it replaced. With `keep_types`, a replacement that says less of its type is ignored.
    The result is `mod` itself if nothing changed.
    """
    require_module(mod)
    return Rewriter(mod, rule, keep_types).run()


def first_of(*rules: Rule) -> Rule:
    """A rule that gives the first replacement that any of `rules` has."""

    def combined(expr: Expr, rewriter: Rewriter) -> Expr | None:
        for rule in rules:
            if (replacement := rule(expr, rewriter)) is not None:
                return replacement
        return None

    return combined


class Rewriter:
    """One sweep over a module, and what a rule may ask about it.

    `function` is the function being swept. `original` is the expression on offer as it was before
    its operands were rewritten, so it is the key into an analysis of the module.
    """

    def __init__(self, mod: Module, rule: Rule, keep_types: bool) -> None:
        self._mod = mod
        self._rule = rule
        self._keep_types = keep_types
        self._lineage = Lineage(mod.absorbed)
        self._successors: dict[Expr, Expr] = {}
        main, *inner = mod.functions.values()
        self._locals = {function: [*local_exprs(function), function] for function in (*inner, main)}
        self.function: Function = main
        self.original: Expr = main

    def uses(self, expr: Expr) -> int:
        """How many times `expr` is an operand, in the module as it is now."""
        return self._uses[expr]

    def run(self) -> Module:
        offered: set[Expr] = set()
        for function, exprs in self._locals.items():
            self.function = function
            pending = [(expr, 0) for expr in reversed(exprs) if expr not in offered]
            offered.update(exprs)
            while pending:
                self.original, generation = pending.pop()
                try:
                    if generation > _MOST_GENERATIONS:
                        raise UsageError(f"rewriting {self.original.label} never ends")
                    made = self._offer(self._rebuilt(self.original))
                except SpanError as error:
                    raise error.at(self.original.span) from error.__cause__
                if made:
                    pending += [(expr, generation + 1) for expr in reversed(made)]
        main = self._latest(self._mod.main)
        if main is self._mod.main:
            return self._mod
        return self._mod.replace(main=main, absorbed=self._lineage.table(walk([main])))

    @cached_property
    def _uses(self) -> Counter[Expr]:
        """Counted only when first needed, which is before anything has changed."""
        exprs = {expr for local in self._locals.values() for expr in local}
        return Counter([self._mod.main, *(operand for expr in exprs for operand in expr.operands)])

    def _latest(self, expr: Expr) -> Expr:
        while expr in self._successors:
            expr = self._successors[expr]
        return expr

    def _rebuilt(self, expr: Expr) -> Expr:
        if self._successors.keys().isdisjoint(expr.operands):
            return expr
        rebuilt = expr.with_operands([self._latest(operand) for operand in expr.operands], expr.span)
        self._successors[expr] = rebuilt
        self._uses[rebuilt] = self._uses.pop(expr)
        return rebuilt

    def _offer(self, expr: Expr) -> list[Expr]:
        """Put the rule's replacement, if it has one, in the place of `expr`. Returns what it made."""
        result = None if isinstance(expr, Function) else self._rule(expr, self)
        if result is None or result is expr:
            return []
        if not isinstance(result, Expr):
            raise UsageError(f"a rule returns an expression or None, not {result!r}")
        if self._keep_types and not _says_as_much(result, expr):
            return []
        uses = self._uses
        count = uses[expr]
        made = walk([result], lambda inner: not uses[inner])
        uses.update(operand for inner in made for operand in inner.operands)
        if uses[expr] != count:
            raise UsageError(f"the replacement of {expr.label} uses it; to wrap an expression, use an ExprMutator")
        uses[result] += uses.pop(expr)
        self._successors[expr] = result
        self._lineage.record(result, made, self._release(expr))
        return made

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


def _says_as_much(new: Expr, old: Expr) -> bool:
    """Users' types were inferred from the old type and known value, so neither may be lost."""
    if new.type != old.type and not (may_match(new.type, old.type) and join(new.type, old.type) == old.type):
        return False
    if old.known is None or concrete(new) is not None:
        return True
    return new.known is not None and new.known.tolist() == old.known.tolist()
