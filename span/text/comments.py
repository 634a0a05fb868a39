"""Rebuilding spans from the comments of the short text, which hold a name, a line and fused names."""

import re
from collections.abc import Sequence

from span.ir.expr import Apply, Constant, Expr, Function, Tuple, TupleGetItem, Var
from span.ir.spans import Frame, Origin, Span
from span.ir.visit import walk
from span.provenance.implied import inner_values
from span.text.tokens import STRING, unquote

_NAME = re.compile(rf"({STRING}|.+?)(?= [@+] |$)")
_PLACE = re.compile(rf" @ ({STRING}|.+?):(-?[0-9]+)(?= \+ |$)")
# The short text has no records, so this suffix is all that it keeps of which node a part belongs to.
_PART = re.compile(r"(?<=.)_PART_[0-9]+$")


def results_by_comments(main: Function) -> set[Expr]:
    """The expressions that a reader of the short text takes for results, unless their lines say otherwise."""

    def node_of(expr: Expr) -> str | None:
        return None if expr.span is None or isinstance(expr, Function) else _PART.sub("", expr.span.source_name)

    exprs = walk([main])
    named = {expr for expr in exprs if expr.span and expr.span.source_name == node_of(expr)}
    return named - inner_values(exprs, node_of) - _region_edges(exprs)


def _region_edges(exprs: Sequence[Expr]) -> set[Expr]:
    """What only carries a value out of a region, and so bears the name of a node inside it."""
    inside: dict[Expr, set[str]] = {}
    for expr in exprs:
        if isinstance(expr, Apply):
            body = expr.function.body
            results = body.fields if isinstance(body, Tuple) else [body]
            inside[expr] = {result.span.source_name for result in results if result.span}
            if isinstance(body, Tuple):
                inside[body] = inside[expr]
        elif isinstance(expr, TupleGetItem) and isinstance(expr.tuple_value, Apply):
            inside[expr] = inside[expr.tuple_value]
    return {expr for expr, names in inside.items() if expr.span and expr.span.source_name in names}


class CommentReader:
    """The parts of one node share one origin."""

    def __init__(self) -> None:
        self._origins: dict[tuple[str, tuple[Frame, ...]], Origin] = {}
        self._count = 0

    def span(self, comment: str) -> Span:
        text = comment[2:-2].strip(" ")
        match = _NAME.match(text)
        if match is None:
            raise ValueError("a comment holds the name of a node")
        name = unquote(match[1])
        frames: tuple[Frame, ...] = ()
        if place := _PLACE.match(text, match.end()):
            match, frames = place, (Frame(unquote(place[1]), int(place[2])),)
        origins = [self._origin_of(_PART.sub("", name), frames)]
        while match.end() < len(text):
            match = _NAME.match(text, match.end() + 3) if text.startswith(" + ", match.end()) else None
            if match is None:
                raise ValueError("a comment is `name`, then `@ file:line`, then `+ name` for each fused node")
            origins.append(self._new_origin(unquote(match[1]), ()))
        return Span(name, origins)

    def name_operands(self, user: Expr) -> None:
        """Parameters and constants have no comment: they get their own name, or else their user's node."""
        for operand in user.operands:
            if operand.span is None and isinstance(operand, Var | Constant):
                if operand.name:
                    operand.span = Span(operand.name, [self._origin_of(operand.name, ())])
                elif user.span is not None:
                    operand.span = Span(user.span.origins[0].node, user.span.origins[:1], is_result=False)

    def _origin_of(self, node: str, frames: tuple[Frame, ...]) -> Origin:
        if (node, frames) not in self._origins:
            self._origins[node, frames] = self._new_origin(node, frames)
        return self._origins[node, frames]

    def _new_origin(self, node: str, frames: tuple[Frame, ...]) -> Origin:
        self._count += 1
        return Origin("", node, frames=frames, id=self._count - 1)
