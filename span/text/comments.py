"""Rebuilding spans from the comments of the short text, which hold a name, a line and fused names."""

import re

from span.ir.expr import Constant, Expr, Var
from span.ir.spans import Frame, Origin, Span
from span.text.tokens import STRING, unquote

_NAME = re.compile(rf"({STRING}|.+?)(?= [@+] |$)")
_PLACE = re.compile(rf" @ ({STRING}|.+?):(-?[0-9]+)(?= \+ |$)")
_PART = re.compile(r"(?<=.)_PART_[0-9]+$")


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
                    operand.span = Span(user.span.origins[0].node, user.span.origins[:1])

    def _origin_of(self, node: str, frames: tuple[Frame, ...]) -> Origin:
        if (node, frames) not in self._origins:
            self._origins[node, frames] = self._new_origin(node, frames)
        return self._origins[node, frames]

    def _new_origin(self, node: str, frames: tuple[Frame, ...]) -> Origin:
        self._count += 1
        return Origin("", node, frames=frames, id=self._count - 1)
