"""The rules by which spans pass through a rewrite.

When a replacement takes the place of an expression:

- If it has no span, it takes that of the expression. Whatever else was removed with the expression
  is fused into it: the span gains their origins. Old constants are fused into new constants instead.
- If it has a span, it keeps that one, and absorbs what was removed.
- Whatever else was made for it is a step: it has the name and the origins, and is not a result.

A part of a node that ends up with the value of the node's result becomes that result.
"""

from collections.abc import Iterable, Sequence
from typing import TypeAlias

from span.ir.expr import Call, Constant, Expr, Function, Var
from span.ir.spans import Absorption, Relation, Span
from span.provenance.ropes import origins_held_by, walk_spans

# The span that now stands for another, if there is one, and whether their two values are equal.
_Survivor: TypeAlias = tuple[Span | None, bool]


class Lineage:
    """Tags what one sweep makes. `absorbed` leads from each span that it removed to the next one."""

    def __init__(self) -> None:
        self.absorbed: list[Absorption] = []

    def record(self, result: Expr, made: Sequence[Expr], removed: Sequence[Expr], *, moved: bool = False) -> None:
        """`result` took the place of `removed[0]`, and the rest of `removed` lost their last user with it.

        With `moved`, the old computation is still there under `result`, so nothing was fused.
        """
        replaced, span = removed[0], removed[0].span
        if span is None:
            return
        fresh = [expr for expr in made if expr.span is None]
        others = [expr for expr in removed[1:] if expr.span is not None]
        if result in fresh and not moved and not any(isinstance(expr, Function) for expr in removed):
            others = self._tag_fusion(result, fresh, span, others)
        else:
            for expr in fresh:
                expr.span = span if expr is result else span.step()
            self._absorb(replaced, result, "equal")
        self._absorb_unfused(others, result, set(removed))

    def record_wrapper(self, result: Expr, made: Sequence[Expr], wrapped: Expr) -> None:
        """`result` took the place of `wrapped`, and uses it as it is. So `wrapped` stays what it was."""
        if wrapped.span is not None:
            self._absorb(wrapped, result, "equal")
            for expr in made:
                if expr.span is None:
                    expr.span = wrapped.span.step()

    def promotions(self, exprs: Sequence[Expr]) -> dict[Expr, Span]:
        """New spans for those of `exprs` that were parts of a node, and now have the value of its result."""
        survivors = _Survivors(exprs, self.absorbed)
        promoted: dict[int, Span] = {}
        for result in [entry.absorbed for entry in self.absorbed if entry.absorbed.is_result]:
            part, equal = survivors.of(result)
            if part is not None and equal and not part.is_result and part.node == result.node:
                promoted[part.id] = Span(result.source_name, (result, part))
                self.absorbed.append(Absorption(part, promoted[part.id]))
        return {e: promoted[e.span.id] for e in exprs if e.span and e.span.id in promoted and not isinstance(e, Var)}

    def _tag_fusion(self, result: Expr, fresh: Sequence[Expr], span: Span, others: Sequence[Expr]) -> list[Expr]:
        """Returns the old constants, if no new one can take them: a fused layer should list only layers."""
        constants: list[Expr] = [expr for expr in others if isinstance(expr, Constant)]
        fused = self._fuse(span, [expr for expr in others if not isinstance(expr, Constant)])
        if isinstance(result, Constant):
            result.span = self._fuse(fused, constants)
            return []
        result.span = fused
        if new_constants := [expr for expr in fresh if isinstance(expr, Constant)]:
            folded = self._fuse(fused.step(), constants)
            constants = []
            for constant in new_constants:
                constant.span = folded
        for expr in fresh:
            if expr.span is None:
                expr.span = fused.step()
        return constants

    def _fuse(self, span: Span, exprs: Iterable[Expr]) -> Span:
        """`span`, with the origins of `exprs` too."""
        parts = [expr.span for expr in exprs if expr.span is not None]
        if not parts:
            return span
        fused = Span(span.source_name, (span, *parts), is_result=span.is_result)
        self.absorbed += [*(Absorption(part, fused, "related") for part in parts), Absorption(span, fused)]
        return fused

    def _absorb_unfused(self, exprs: Iterable[Expr], result: Expr, gone: set[Expr]) -> None:
        for expr in exprs:
            # What only rearranged a value that is still there is best represented by that value.
            rearranges = isinstance(expr, Call) and expr.op.moves == "first" and expr.operands[0] not in gone
            self._absorb(expr, expr.operands[0] if rearranges else result, "related")

    def _absorb(self, expr: Expr, heir: Expr, relation: Relation) -> None:
        if expr.span is not None and heir.span is not None and heir.span is not expr.span:
            self.absorbed.append(Absorption(expr.span, heir.span, relation))


def absorption_table(
    exprs: Sequence[Expr], earlier: Sequence[Absorption], new: Sequence[Absorption] = ()
) -> tuple[Absorption, ...]:
    """The table of a module that now holds `exprs`, from its `earlier` table and what a sweep added.

    Every entry points straight at one of `exprs`, and a new one is kept only if it tells something
    that their own spans do not. So the table does not grow from pass to pass.
    """
    survivors = _Survivors(exprs, [*earlier, *new])
    entries = [*survivors.resolved(earlier), *_informative(survivors.resolved(new), exprs)]
    return tuple({(entry.absorbed.id, entry.survivor.id): entry for entry in entries}.values())


class _Survivors:
    """Follows a chain of absorptions to the span of an expression that is still there."""

    def __init__(self, exprs: Sequence[Expr], absorbed: Sequence[Absorption]) -> None:
        self._live = {expr.span.id: expr.span for expr in exprs if expr.span is not None}
        self._next = {entry.absorbed.id: entry for entry in absorbed}
        self._found: dict[int, _Survivor] = {key: (span, True) for key, span in self._live.items()}

    def of(self, span: Span) -> _Survivor:
        path = []
        while span.id not in self._found:
            self._found[span.id] = None, False
            if entry := self._next.get(span.id):
                path.append(entry)
                span = entry.survivor
        survivor, equal = self._found[span.id]
        for entry in reversed(path):
            equal = equal and entry.relation == "equal"
            self._found[entry.absorbed.id] = survivor, equal
        return survivor, equal

    def resolved(self, entries: Iterable[Absorption]) -> list[Absorption]:
        """Those of `entries` that lead from a span that is gone to one that is not, in one step."""
        direct = []
        for absorbed, heir, relation in entries:
            survivor, equal = self.of(heir)
            if survivor is not None and absorbed.id not in self._live:
                direct.append(Absorption(absorbed, survivor, relation if equal else "related"))
        return direct


def _informative(entries: Sequence[Absorption], exprs: Sequence[Expr]) -> list[Absorption]:
    """The entries that give a value another name, or without which `find` would lose a name or an origin."""
    if not entries:
        return []
    names = {expr.span.source_name for expr in exprs if expr.span is not None and not isinstance(expr, Constant)}
    seen: set[int] = set()
    origins = set(origins_held_by(walk_spans((expr.span for expr in exprs if expr.span is not None), seen)))
    fused = frozenset(seen)

    def informs(entry: Absorption) -> bool:
        span = entry.absorbed
        if span.id in fused:
            return entry.relation == "equal" and span.source_name != entry.survivor.source_name
        return span.source_name not in names or not origins.issuperset(origins_held_by(walk_spans([span], seen)))

    return list(filter(informs, entries))
