"""A module whose spans hold the origins that were found for them."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace

from span.analysis.nodes import all_origins
from span.debug.sourcemap.nodes import Evidence, Sources
from span.ir.expr import Expr, Function
from span.ir.spans import Absorption, Origin, Span
from span.ir.visit import walk
from span.module import Module


class Stamper:
    """A node stays its span's first origin, with its name and id, and takes the place of its principal source.

    What the file itself remembers keeps its names, by which runtimes know the node, but gives way in its places.
    """

    def __init__(self, mod: Module, original: Module, sources: Sources, evidence: Evidence) -> None:
        self._mod, self._sources, self._evidence = mod, sources, evidence
        self._ids = itertools.count(max((origin.id for origin in all_origins(mod)), default=0) + 1)
        self._recovered: dict[Origin, Origin] = {}
        self._spans: dict[int, Span] = {}
        # The original may itself be a fusion or a conversion, whose nodes stand for others.
        self._wholes = {span.node: span for expr in original.exprs() if (span := expr.span)}
        theirs = all_origins(original)
        self._has_scopes, self._has_lines = any(x.scope for x in theirs), any(x.location for x in theirs)
        self._placed = {node: self._placed_at(node, self._wholes[found[0]]) for node, found in sources.items()}

    def node(self, own: Origin) -> Origin:
        """A converted node, as the new module has it."""
        return self._placed.get(own, own)

    def recovered(self, source: Origin) -> Origin:
        """A node of the original, as the new module has it."""
        if source not in self._recovered:
            self._recovered[source] = replace(source, id=next(self._ids), recovered=True)
        return self._recovered[source]

    def module(self) -> Module:
        copies: dict[Expr, Expr] = {}
        for expr in walk([self._mod.main]):
            span = expr.span and self._span(expr.span)
            operands = tuple(copies[operand] for operand in expr.operands)
            copies[expr] = (
                expr if span is expr.span and operands == expr.operands else expr.with_operands(operands, span)
            )
        main = copies[self._mod.main]
        assert isinstance(main, Function)
        kept = [Absorption(self._span(gone), self._span(heir), relation) for gone, heir, relation in self._mod.absorbed]
        return self._mod.replace(main=main, absorbed=(*kept, *self._vanished()))

    def _placed_at(self, origin: Origin, place: Span) -> Origin:
        frames = next((one.frames for one in place.origins if one.location), ())
        scope = place.scope if self._has_scopes else origin.scope
        return replace(origin, scope=scope, frames=frames if self._has_lines else origin.frames)

    def _span(self, span: Span) -> Span:
        if self._sources.keys().isdisjoint(span.origins):
            return span
        if span.id not in self._spans:
            own, *others = span.origins
            found = [source for origin in span.origins for source in self._sources.get(origin, ())]
            result_of = self._evidence.results.get(span.id)
            sources = [result_of, *found] if result_of else found
            gained = [self.recovered(one) for source in sources for one in self._wholes[source].origins]
            earlier = [self._placed_at(one, Span("")) if one.recovered else self.node(one) for one in others]
            rest = _distinct([*gained, *earlier])
            parts = rest if result_of else [Span(rest[0].node, rest, is_result=False)]
            self._spans[span.id] = Span(span.source_name, (self.node(own), *parts), is_result=span.is_result)
        return self._spans[span.id]

    def _vanished(self) -> Iterator[Absorption]:
        """A line or a module of which nothing is left, such as a view's, is found at the tensor with its elements."""
        places = {(origin.scope, origin.location) for origin in self._recovered}
        for source, heir in self._evidence.survivors.items():
            if (source.scope, source.location) not in places:
                yield Absorption(Span(source.node, (self.recovered(source),)), self._span(heir), "related")


def _distinct(origins: Iterable[Origin]) -> list[Origin]:
    """A file that was mapped before, or exported by Modelspan, knows some of the original's nodes already."""
    firsts: dict[tuple[str, str], Origin] = {}
    for origin in origins:
        firsts.setdefault((origin.framework, origin.node), origin)
    return list(firsts.values())
