"""The face of the rewrite driver that every pass uses. A pass is a rule; the driver carries the provenance."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from span.errors import SpanError, UsageError
from span.ir.expr import Expr, Function
from span.ir.known import concrete
from span.ir.types import join, may_match
from span.ir.visit import local_exprs
from span.module import Module, require_module
from span.provenance.lineage import absorption_table
from span.provenance.sweep import Sweep, wraps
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


class Rewriter(Sweep):
    """One sweep of a rule over a module, and what the rule may ask about it.

    `function` is the function being swept. `original` is the expression on offer as it was before
    its operands were rewritten, so it is the key into an analysis of the module.
    """

    def __init__(self, mod: Module, rule: Rule, keep_types: bool) -> None:
        super().__init__(mod.main)
        self._mod = mod
        self._rule = rule
        self._keep_types = keep_types
        self.function: Function = mod.main
        self.original: Expr = mod.main

    def run(self) -> Module:
        offered: set[Expr] = set()
        main, *inner = self._mod.functions.values()
        for self.function in (*inner, main):
            exprs = [expr for expr in (*local_exprs(self.function), self.function) if expr not in offered]
            offered.update(exprs)
            self._offer_all(exprs)
        if not (exprs := self.finish()):
            return self._mod
        absorbed = absorption_table(exprs, self._mod.absorbed, self.lineage.absorbed)
        return self._mod.replace(main=exprs[-1], absorbed=absorbed)

    def latest(self, original: Expr) -> Expr:
        """A replacement is offered to the rule in turn, so it may have a successor of its own."""
        while original in self._successors:
            original = self._successors[original]
        return original

    def _offer_all(self, exprs: Sequence[Expr]) -> None:
        pending = [(expr, 0) for expr in reversed(exprs)]
        while pending:
            self.original, generation = pending.pop()
            try:
                if generation > _MOST_GENERATIONS:
                    raise UsageError(f"rewriting {self.original.label} never ends")
                made = self._offer(self.rebuilt(self.original))
            except SpanError as error:
                raise error.at(self.original.span) from error.__cause__
            if made:
                pending += [(expr, generation + 1) for expr in reversed(made)]

    def _offer(self, expr: Expr) -> list[Expr]:
        """Put the rule's replacement, if it has one, in the place of `expr`. Returns what it made."""
        result = None if isinstance(expr, Function) else self._rule(expr, self)
        if result is None or result is expr:
            return []
        if not isinstance(result, Expr):
            raise UsageError(f"a rule returns an expression or None, not {result!r}")
        if self._keep_types and not _says_as_much(result, expr):
            return []
        if wraps(self.made_for(result), expr):
            raise UsageError(f"the replacement of {expr.label} uses it; to wrap an expression, use an ExprMutator")
        return self.replace(self.original, expr, result)


def _says_as_much(new: Expr, old: Expr) -> bool:
    """Users' types were inferred from the old type and known value, so neither may be lost."""
    if new.type != old.type and not (may_match(new.type, old.type) and join(new.type, old.type) == old.type):
        return False
    if old.known is None or concrete(new) is not None:
        return True
    return new.known is not None and new.known.tolist() == old.known.tolist()
