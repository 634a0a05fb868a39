"""Keeps provenance through a rewrite: spans for what is made, and an heir for what is removed."""

from collections.abc import Sequence

from span.ir.expr import Call, Constant, Expr, Function, TupleGetItem
from span.ir.spans import Absorption, Relation, Span
from span.provenance.ropes import origins_held_by, walk_spans


class Lineage:
    """Records each replacement, and at the end gives the module's new table of absorbed spans."""

    def __init__(self, absorbed: Sequence[Absorption]) -> None:
        self._earlier = absorbed
        self._absorbed: list[Absorption] = []
        self._intermediates: list[Span] = []
        self._moved: set[int] = set()
        # By the identity of the removed span, which its entry keeps alive.
        self._heirs = {id(entry.absorbed): entry for entry in absorbed if entry.relation != "intermediate"}

    def record(self, result: Expr, made: Sequence[Expr], removed: Sequence[Expr]) -> None:
        """`result` took the place of `removed[0]`, and the rest of `removed` lost their last user with it."""
        span = removed[0].span
        if span is None:
            return
        others = [expr for expr in removed[1:] if expr.span is not None]
        fresh = [expr for expr in made if expr.span is None]
        # A rule that hands the span to something it made has moved the computation, not fused it.
        moved = any(expr.span is span for expr in made)
        self._intermediates += _steps_left(removed)
        if moved:
            self._intermediates.append(span)
            self._moved.add(id(span))
        if result not in fresh or moved or any(isinstance(expr, Function) for expr in removed):
            for expr in fresh:
                expr.span = Span(span.source_name, (span,))
            self._absorb([removed[0], *others], result, equal=removed[0])
            return
        constants = [expr for expr in others if isinstance(expr, Constant)]
        computed = [expr for expr in others if not isinstance(expr, Constant)]
        fused = self._fuse(span, computed) if computed else span
        # Weights are credited to the new weights, so that a fused layer lists only layers.
        if any(isinstance(expr, Constant) for expr in fresh):
            folded = self._fuse(fused, constants, replaces=isinstance(result, Constant))
            constants = []
        for expr in fresh:
            if isinstance(expr, Constant):
                expr.span = folded
            else:
                expr.span = fused if expr is result else Span(span.source_name, (fused,))
        self._absorb(constants, result)

    def table(self, exprs: Sequence[Expr]) -> tuple[Absorption, ...]:
        """Every entry points straight at one of `exprs`, so the table does not grow from pass to pass."""
        live = {id(expr.span): expr.span for expr in exprs if expr.span is not None}
        survivors: dict[int, tuple[Span | None, bool]] = {key: (span, True) for key, span in live.items()}
        entries = {}
        marks = [*(entry.absorbed for entry in self._earlier if entry.relation == "intermediate"), *self._intermediates]
        marked = set(map(id, marks))
        earlier = [
            entry._replace(relation="related") if id(entry.survivor) in self._moved else entry
            for entry in self._earlier
            if entry.relation != "intermediate"
        ]
        for entry in (*earlier, *self._informative(exprs, list(live.values()))):
            survivor, equal = self._survivor(entry.survivor, survivors)
            if survivor is not None and id(entry.absorbed) not in live:
                relation = entry.relation if equal and id(entry.absorbed) not in marked else "related"
                entries[id(entry.absorbed), id(survivor)] = Absorption(entry.absorbed, survivor, relation)
        for span in marks:
            survivor, equal = self._survivor(span, survivors)
            if survivor is not None and equal and survivor.source_name == span.source_name:
                entries[id(survivor), id(survivor)] = Absorption(survivor, survivor, "intermediate")
        return tuple(entries.values())

    def _fuse(self, span: Span, exprs: Sequence[Expr], replaces: bool = True) -> Span:
        parts = [expr.span for expr in exprs if expr.span is not None]
        fused = Span(span.source_name, (span, *parts))
        for part in parts:
            self._heirs[id(part)] = Absorption(part, fused, "related")
        if replaces:
            self._heirs[id(span)] = Absorption(span, fused)
        return fused

    def _absorb(self, removed: Sequence[Expr], result: Expr, equal: Expr | None = None) -> None:
        gone = set(removed)
        for expr in removed:
            # What only rearranged a value that is still there is best represented by that value.
            rearranges = isinstance(expr, Call) and expr.op.moves == "first" and expr is not removed[0]
            heir = expr.operands[0] if rearranges and expr.operands[0] not in gone else result
            if expr.span is not None and heir.span is not None and heir.span is not expr.span:
                relation: Relation = "equal" if expr is equal else "related"
                entry = self._heirs[id(expr.span)] = Absorption(expr.span, heir.span, relation)
                self._absorbed.append(entry)

    def _informative(self, exprs: Sequence[Expr], live: Sequence[Span]) -> list[Absorption]:
        """The new entries, less those for a part of a node that still has an expression of its own."""
        if not self._absorbed:
            return []
        names = {expr.span.source_name for expr in exprs if expr.span is not None and not isinstance(expr, Constant)}
        seen: set[int] = set()
        present = set(origins_held_by(walk_spans(live, seen)))
        return [
            entry
            for entry in self._absorbed
            if entry.absorbed.source_name not in names
            or (entry.relation == "equal" and _is_part_of(entry.survivor, entry.absorbed))
            or not present.issuperset(origins_held_by(walk_spans([entry.absorbed], seen)))
        ]

    def _survivor(self, span: Span, survivors: dict[int, tuple[Span | None, bool]]) -> tuple[Span | None, bool]:
        """The live span that stands for `span`, if any, and whether the two values are equal."""
        path = []
        while id(span) not in survivors:
            survivors[id(span)] = None, False
            if heir := self._heirs.get(id(span)):
                path.append(heir)
                span = heir.survivor
        survivor, equal = survivors[id(span)]
        for step in reversed(path):
            equal = equal and step.relation == "equal"
            survivors[id(step.absorbed)] = survivor, equal
        return survivor, equal


def _is_part_of(part: Span, result: Span) -> bool:
    return part.source_name.rpartition("_PART_")[0] == result.source_name


def _steps_left(removed: Sequence[Expr]) -> list[Span]:
    """The spans of what is left of a node, where its result went without an equal."""
    gone = set(removed)
    return [
        step.span
        for expr in removed[1:]
        if expr.span is not None and not isinstance(expr, TupleGetItem)
        for step in expr.operands
        if step.operands and step.span is not None and step not in gone
        if step.span.source_name == expr.span.source_name or _is_part_of(step.span, expr.span)
    ]
