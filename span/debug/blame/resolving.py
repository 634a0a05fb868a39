"""Which nodes of a model a message's mentions mean.

A name or a number is believed only if the node has the type that the message gives it. A type alone leads to every
node of that type, as candidates. Whatever does not fit the model is an objection, and never leads to a near match.
"""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from span.debug.blame.index import Index, is_kind
from span.debug.blame.mentions import Mention
from span.ir.spans import Origin

# A runtime fuses a layer with at most a bias, a norm, a sum and an activation.
_LONGEST_FUSION = 4
_STEM = 6


class Reading(NamedTuple):
    """The nodes that a mention may mean, or else why it means none. With `candidates`, it does not say which."""

    origins: Sequence[Origin] = ()
    candidates: bool = False
    objection: str = ""


def specific(index: Index, mentions: Sequence[Mention]) -> list[Reading]:
    """A loop or a branch is named along with the node inside it that failed. Only the innermost is kept."""
    numbered = [mention for mention in mentions if not mention.names]
    readings = [_named(index, one, name) for one in mentions for name in one.names] + _numbered(index, numbered)
    named = {origin for reading in readings for origin in reading.origins}
    outer = {origin for origin in named if not named.isdisjoint(index.inside(origin))}
    return [reading for reading in readings if not reading.origins or not outer.issuperset(reading.origins)]


def typed(index: Index, mention: Mention, lines: Sequence[str]) -> Reading:
    """The nodes of a type, narrowed to a module or a line where the message has one."""
    origins = index.of_kind(mention.format, mention.op)
    if not origins:
        return Reading(objection=f"no node has the type {mention.op}")
    placed = _in_place(origins, mention.place)
    if placed is not None and not placed:
        return Reading(objection=f"no {mention.op} is in {mention.place}")
    origins = placed or origins
    on_lines = [one for one in origins if one.location and f"{one.location.basename}:{one.location.line}" in lines]
    narrowed = on_lines or origins
    return Reading(narrowed, candidates=len(narrowed) > 1 or not (on_lines or placed))


def _fits(index: Index, mention: Mention, origin: Origin, op_type: str) -> bool:
    """A type that is missing, or is in the words of an unknown framework, contradicts nothing."""
    return not (op_type and origin.op_type and origin.framework in index.names) or is_kind(
        mention.format, origin, op_type
    )


def _named(index: Index, mention: Mention, name: str) -> Reading:
    is_renamed = not index.called(name)
    origins = index.called(mention.format.spelling.unfused(name) if is_renamed else name)
    if not origins:
        return Reading(objection=f"no node or tensor is called {name}")
    op_type = mention.op or mention.kernel
    if fitting := [origin for origin in origins if _fits(index, mention, origin, op_type)]:
        return Reading([origin for origin in fitting if origin.node == fitting[0].node])
    if is_renamed or mention.kernel:
        # A fused kernel has the name of its last node or of its result, and the type of its first.
        if fused := _fused_before(index, mention, origins, op_type):
            return Reading(fused, candidates=len(fused) > 1)
        # A node that replaced several others is called after the fusion, as in "x/GeluFusion".
        if is_renamed and mention.format.spelling.kind(op_type)[:_STEM] in name.lower():
            return Reading(origins[:1])
        if mention.kernel:
            return Reading(
                origins[:1], True, f"{name} is {op_type} in the message, and {origins[0].op_type} in the model"
            )
    return Reading(objection=f"the type of {name} is {origins[0].op_type}, not {op_type}")


def _fused_before(index: Index, mention: Mention, origins: Iterable[Origin], op_type: str) -> list[Origin]:
    for _ in range(_LONGEST_FUSION):
        origins = [operand for origin in origins for operand in index.operands(origin)]
        if found := [origin for origin in origins if origin.op_type and _fits(index, mention, origin, op_type)]:
            return found
    return []


def _numbered(index: Index, mentions: Sequence[Mention]) -> list[Reading]:
    """Each subgraph counts from zero. A failure inside one is followed by that of the node which runs it."""
    readings: list[Reading] = []
    around: set[Origin] = set()
    for mention in reversed(mentions):
        assert mention.number is not None
        names = index.names[mention.format.name]
        main, inner = (
            [origin for name in some for origin in index.by_name.get(name, ())]
            for some in ([names.nodes.get(mention.number, "")], names.inner.get(mention.number, ()))
        )
        choices = [[origin for origin in inner if origin in around], main, inner]
        fitting = ([origin for origin in choice if _fits(index, mention, origin, mention.op)] for choice in choices)
        if origins := next(filter(None, fitting), None):
            readings.append(Reading(origins, candidates=len({origin.node for origin in origins}) > 1))
            around = {one for origin in origins for one in index.inside(origin)}
        else:
            readings.append(Reading(objection=_why_not(mention, main)))
    return readings[::-1]


def _why_not(mention: Mention, main: Sequence[Origin]) -> str:
    if "delegate" in mention.op.lower():
        return f"{mention.op} stands for all the nodes that it took; without it, the runtime names the one that fails"
    if main:
        return f"the type of node {mention.number} is {main[0].op_type}, not {mention.op}"
    return f"there is no node {mention.number}"


def _in_place(origins: Sequence[Origin], place: str) -> list[Origin] | None:
    """None if the place says nothing. Its last part may be the name of a value, rather than of a module."""
    parts = re.split(r"[/.]", place)
    for wanted in filter(any, (parts, parts[:-1])):
        paths = (
            (origin, iter(re.split(r"[/.]", origin.node if wanted is parts else origin.scope))) for origin in origins
        )
        if found := [origin for origin, path in paths if all(part in path for part in wanted)]:
            return found
    return [] if "/" in place and any(origin.scope for origin in origins) else None
