"""Answering a query: as a name if it is one, and otherwise as a message."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from span.boundary.format import SourceNames
from span.debug.blame import resolving
from span.debug.blame.index import Index
from span.debug.blame.mentions import Mention, cleaned, lines_in, mentions
from span.debug.blame.resolving import Reading
from span.ir.expr import Expr
from span.module import Module

_MOST_NAMES = 16
_WORD = re.compile(r"[^\s'\"`,;()\[\]{}<>+]+")
_QUOTED = re.compile(r"'([^'\n]+)'|\"([^\"\n]+)\"")
# A plain word, such as "input" or "Conv", is more likely a part of the sentence than a name.
_LIKE_A_NAME = re.compile(r"[A-Za-z][\d.]\w|[/_]|[a-z]\d")


@dataclass(frozen=True)
class Blame:
    """`names` are what the query was taken to mean. If nothing was found, `suggestions` are the nearest names.

    With `candidates`, the message does not say which of the nodes failed. `notes` say so in words, and say what in a
    message does not fit the model.
    """

    exprs: list[Expr]
    names: list[str]
    suggestions: list[str] = field(default_factory=list)
    candidates: bool = False
    notes: list[str] = field(default_factory=list)


def blame(mod: Module, query: str, source: SourceNames | None = None) -> Blame:
    """`source` holds the names that only the model's file knows, which are read from it if they are not given."""
    index, query = Index(mod, source), query.strip()
    if found := _by_names(index, [query]) or _by_names(index, [query.strip("'\"`%$")]):
        return found
    message = cleaned(query)
    groups = [group for format_ in index.formats for group in mentions(message, format_)]
    if named := list(dict.fromkeys(one for group in groups for one in group if one.is_specific)):
        return _of_specific(index, named)
    lines = lines_in(message)
    if groups:
        return _of_types(index, groups, lines)
    plain = (_by_names(index, names) for names in _plain_names(index, message, lines))
    return next(filter(None, plain), None) or _of_type(index, query) or Blame([], [], index.suggestions(query))


def _of_types(index: Index, groups: Sequence[Sequence[Mention]], lines: Sequence[str]) -> Blame:
    typed = [_of_readings(index, [resolving.typed(index, one, lines) for one in group], group) for group in groups]
    if found := next((one for one in typed if one.exprs), None):
        return found
    # The model has no such op, but an exporter may have made it of one on a line that the message gives.
    return next(filter(None, (_by_names(index, [line]) for line in lines)), typed[0])


def _by_names(index: Index, names: Sequence[str]) -> Blame | None:
    found = {name: exprs for name in dict.fromkeys(names) if (exprs := index.find(name))}
    return (
        Blame(list(dict.fromkeys(expr for exprs in found.values() for expr in exprs)), list(found)) if found else None
    )


def _of_specific(index: Index, named: Sequence[Mention]) -> Blame:
    """A tool may say a node's number in one sentence and its name in another, so each format's are read together."""
    formats = {mention.format.name: None for mention in named}
    readings = [
        one for name in formats for one in resolving.specific(index, [m for m in named if m.format.name == name])
    ]
    found = _of_readings(index, readings, named)
    if found.exprs:
        return found
    name = next((name for mention in named for name in mention.names if not index.called(name)), None)
    is_delegate = any("delegate" in mention.op.lower() for mention in named)
    notes = [*found.notes, *([] if is_delegate else ["the message may be about another model"])]
    return Blame([], [], index.suggestions(name) if name else [], notes=notes)


def _of_readings(index: Index, readings: Sequence[Reading], mentioned: Sequence[Mention]) -> Blame:
    origins = list(dict.fromkeys(origin for reading in readings for origin in reading.origins))
    notes = list(dict.fromkeys(reading.objection for reading in readings if reading.objection))
    if candidates := any(reading.candidates for reading in readings):
        notes.insert(0, "the message does not say which node failed, so these are all that fit it")
    by_type = candidates and not any(mention.is_specific for mention in mentioned)
    names = dict.fromkeys(origin.op_type if by_type else origin.node for origin in origins)
    return Blame(index.exprs(origins), list(names), [], candidates, notes)


def _plain_names(index: Index, message: str, lines: Sequence[str]) -> Iterator[list[str]]:
    """For a message in no known form: the names that it quotes, then those among its words, then its lines."""

    def known(words: Iterator[str]) -> list[str]:
        names = (word if index.called(word) else _unfused(index, word) for word in dict.fromkeys(words))
        return [name for name in names if index.called(name)][:_MOST_NAMES]

    if not re.search(r"\s", message):
        yield known(iter([message]))
        return
    yield known(single or double for single, double in _QUOTED.findall(message))
    yield known(word.rstrip(".:") for word in _WORD.findall(message) if _LIKE_A_NAME.search(word))
    yield from ([line] for line in lines)


def _unfused(index: Index, name: str) -> str:
    for format_ in index.formats:
        name = format_.spelling.unfused(name)
    return name


def _of_type(index: Index, query: str) -> Blame | None:
    """A query that is just an op's type, as the model's own format writes it."""
    origins = [one for one in index.origins if query and query in (one.op_type, one.op_type.rpartition("::")[2])]
    own = [origin for origin in origins if not origin.recovered] or origins
    return Blame(index.exprs(own), [query]) if own else None
