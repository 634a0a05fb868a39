"""From a module, a line, a name or a runtime's error message to the expressions, and so to their source."""

import difflib
import re
from collections import ChainMap
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from span.analysis.nodes import all_origins
from span.boundary.format import SourceNames
from span.formats import all_formats, source_of
from span.ir.expr import Expr, Tuple
from span.ir.spans import Frame, Origin
from span.module import Module

_MOST_SUGGESTIONS = 5
_MOST_COMPARED = 2000
_MOST_MENTIONS = 16

# LiteRT counts operators, and TensorRT's parser the nodes of the ONNX graph.
_NODE_NUMBER = re.compile(r"\b(?:[Nn]ode number|In node|[Nn]ode index:?|[Nn]ode #) ?(\d{1,9})\b")
_WORD = re.compile(r"[^\s'\"`,;()\[\]{}<>+]+")
_QUOTED = re.compile(r"'([^']+)'|\"([^\"]+)\"")
_PLACE = re.compile(r"(.+\.py):(\d{1,9})")
_TRACEBACK_LINE = re.compile(r'File "(.+?)", line (\d{1,9})')


@dataclass(frozen=True)
class Blame:
    """`names` are what the query was taken to mean. If nothing was found, `suggestions` are the nearest names."""

    exprs: list[Expr]
    names: list[str]
    suggestions: list[str] = field(default_factory=list)


def blame(mod: Module, query: str, source: SourceNames | None = None) -> Blame:
    """`source` holds the names that only the model's file knows, which are read from it if they are not given."""
    index = _Index(mod, source or _source_names(mod))
    query = query.strip()
    for names in ([query], [query.strip("'\"`%$")], *index.mentions(query)):
        found = {name: exprs for name in dict.fromkeys(names) if (exprs := index.find(name))}
        if found:
            return Blame(list(dict.fromkeys(expr for exprs in found.values() for expr in exprs)), list(found))
    return Blame([], [], index.suggestions(query))


def _source_names(mod: Module) -> SourceNames:
    """A module may remember nodes of other formats than its file's, so each format is asked."""
    source = source_of(mod)
    found = [one.spelling.names(mod, source.path if one is source.format else None) for one in all_formats()]
    return SourceNames(ChainMap(*(dict(one.nodes) for one in found)), ChainMap(*(dict(one.producers) for one in found)))


class _Index:
    def __init__(self, mod: Module, source: SourceNames) -> None:
        self._mod = mod
        self._origins = all_origins(mod)
        self._nodes = {origin.node for origin in self._origins}
        self._numbered, self._producers = source
        self._spellings = [format_.spelling for format_ in all_formats()]
        self._quotes = [re.compile(pattern) for spelling in self._spellings for pattern in spelling.quotes]
        body = mod.main.body
        results = body.operands if isinstance(body, Tuple) else [body]
        self._outputs = dict(zip(mod.outputs, results, strict=False))

    def find(self, name: str) -> list[Expr]:
        if not name:
            return []
        real = self._mod.aliases.get(name, name)
        node = self._producers.get(real) or (re.sub(r":\d+$", "", real) if real not in self._nodes else real)
        found = self._mod.find(name) or (self._mod.find(node) if node in self._nodes else [])
        return found or ([self._outputs[real]] if real in self._outputs else [])

    def mentions(self, message: str) -> Iterator[list[str]]:
        """Lists of the names that a message may mean, the likeliest first."""
        if not re.search(r"\s", message):
            yield self._known([self._unfused(message)])
            return
        for pattern in self._quotes:
            # A loop or a branch is named before the node inside it that failed.
            matches = list(pattern.finditer(message))
            yield self._known(self._unfused(name) for name in matches[-1].groups()) if matches else []
        numbers = map(int, _NODE_NUMBER.findall(message))
        yield [self._numbered[number] for number in numbers if number in self._numbered][:1]
        yield self._known(single or double for single, double in _QUOTED.findall(message))
        # A plain word, such as "input" or "Conv", is more likely a part of the sentence.
        words = (
            word.rstrip(".:") for word in _WORD.findall(message) if re.search(r"[A-Za-z].*[\d/_.]\w|[/_]|[a-z]\d", word)
        )
        yield self._known(self._unfused(word) for word in words)
        places = [
            *_TRACEBACK_LINE.findall(message),
            *(m.groups() for m in map(_PLACE.fullmatch, _WORD.findall(message)) if m),
        ]
        for file, line in reversed(places[-_MOST_MENTIONS:]):
            yield [f"{Frame(file, 0).basename}:{line}"]

    def suggestions(self, query: str) -> list[str]:
        if place := _PLACE.fullmatch(query):
            return _nearest_lines(self._origins, place[1], int(place[2]))
        scopes = {scope for origin in self._origins for scope in _prefixes(origin.scope)}
        names = sorted({*self._nodes, *scopes, *self._producers, *self._outputs} - {""})
        quoted = (match[1] for pattern in self._quotes if (match := pattern.search(query)))
        wanted = next(quoted, query)[:200]
        holding = sorted((name for name in names if wanted.lower() in name.lower()), key=len)
        # Comparing is slow, so only the names that share most pairs of letters are compared.
        pairs = {wanted[at : at + 2] for at in range(len(wanted))}
        likely = sorted(names, key=lambda name: (-sum(pair in name for pair in pairs), len(name)))[:_MOST_COMPARED]
        close = difflib.get_close_matches(wanted, likely, _MOST_SUGGESTIONS)
        return list(dict.fromkeys([*close, *holding]))[:_MOST_SUGGESTIONS]

    def _unfused(self, name: str) -> str:
        for spelling in self._spellings:
            name = spelling.unfused(name)
        return name

    def _known(self, names: Iterable[str]) -> list[str]:
        known = (name for name in dict.fromkeys(names) if name in self._nodes or name in self._producers)
        return list(known)[:_MOST_MENTIONS]


def _prefixes(scope: str) -> list[str]:
    return [scope[: match.start()] for match in re.finditer(r"[./]|$", scope)]


def _nearest_lines(origins: Sequence[Origin], file: str, line: int) -> list[str]:
    name = Frame(file, line).basename
    places = {(origin.location.basename, origin.location.line) for origin in origins if origin.location}
    places |= {(name, frame.line) for origin in origins for frame in origin.frames if frame.basename == name}
    nearest = sorted(places, key=lambda place: (place[0] != name, abs(place[1] - line), place))
    return [f"{base}:{number}" for base, number in nearest[:_MOST_SUGGESTIONS]]
