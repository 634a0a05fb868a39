"""The line of scripted Python that a node comes from.

torch records one for most nodes. It compiles `1 - x` and `x.T` by pasting in a function of its own, and such a node has
that function's line or none. Its line is then found in the source: it is the line that assigns the node's variable, or
else the line of the node that uses its result, and it must show the operator or the property.
"""

import functools
import re
from dataclasses import dataclass
from typing import Any

from span.ir.spans import Frame

_PLACE = re.compile(r'\A\s*File "(.+)", line (\d{1,9}).*\n?')
_UNDERLINE = re.compile(r"\s*~*( <--- HERE)?")
_PASTED_FUNCTION = re.compile(r"^def (\w+)\(.*\n.*\n\s*~+ <--- HERE", re.MULTILINE)
# Without debug information, the place is in the code that torch generated on saving.
_GENERATED = ("code/", "<string>")
_SYMBOLS = {
    "add": r"\+",
    "sub": "-",
    "mul": r"\*",
    "div": "/",
    "eq": "==",
    "ne": "!=",
    "lt": "<",
    "le": "<=",
    "gt": ">",
    "ge": ">=",
}
_PROPERTIES = {"aten::mT": "mT", "aten::mH": "mH", "aten::real": "real", "aten::imag": "imag", "prim::data": "data"}
# How far past the last line that torch recorded a statement is looked for.
_REACH = 40


def is_scripted(source_range: str) -> bool:
    return _PLACE.match(source_range) is not None


@dataclass(frozen=True)
class _Place:
    """The lines that an expression covers."""

    file: str
    first: int
    last: int


class Listing:
    """The lines of one graph's nodes."""

    def __init__(self, graph: Any) -> None:
        self._graph = graph
        self._quoted: dict[str, dict[int, str]] = {}

    def frame_of(self, node: Any, source_range: str) -> Frame | None:
        found = _PLACE.match(source_range)
        if found and not found[1].startswith(_GENERATED):
            return Frame(found[1], int(found[2]))
        place = self._places.get(node) if _spelling(node) else None
        return Frame(place.file, place.first) if place else None

    @functools.cached_property
    def _places(self) -> dict[Any, _Place]:
        nodes = _in_order(self._graph)
        recorded = {node: place for node in nodes if (place := self._read(node.sourceRange()))}
        if not recorded:
            return {}
        # Equal constants are one node, whose line is that of their first use.
        places = {node: place for node, place in recorded.items() if node.kind() != "prim::Constant"}
        start = min(recorded.values(), key=lambda place: place.first)
        earlier = {}
        previous = _Place(start.file, start.first - _REACH, start.first)
        for node in nodes:
            earlier[node], previous = previous, places.get(node, previous)
        assigned = {(place.first, _variable(node)) for node, place in places.items()}
        later = None
        for node in reversed(nodes):
            if node not in places and (place := self._find(node, earlier[node], later, places, assigned)):
                places[node] = place
                assigned.add((place.first, _variable(node)))
            later = places.get(node, later) if _spelling(node) or node in recorded else later
        return places

    def _find(
        self, node: Any, earlier: _Place, later: _Place | None, places: dict[Any, _Place], assigned: set[Any]
    ) -> _Place | None:
        """The node lies between the `earlier` and the `later` one, and those after it are in `places`."""
        if node.outputsSize() != 1 or node.kind() == "prim::Constant":
            return None
        stop = later.last if later and later.file == earlier.file else max(self._quoted[earlier.file]) + _REACH
        between = [(line, self._text(earlier.file, line)) for line in range(max(earlier.first, 1), stop + 1)]
        file, user = earlier.file, next((use.user for use in node.output().uses()), None)
        if variable := _variable(node):
            starts = _assignments(between[::-1] if later else between, variable, assigned)
        elif user in places:
            file, starts = places[user].file, [places[user].first]
        else:
            starts = _returns(between, user)
        showing = (self._showing(self._statement(file, start), _spelling(node)) for start in starts)
        return next(filter(None, showing), None)

    def _showing(self, place: _Place, spelling: str | None) -> _Place | None:
        """The place from the one line in it that shows `spelling`, or from its start if several do."""
        if spelling is None:
            return place
        lines = [n for n in range(place.first, place.last + 1) if re.search(spelling, self._text(place.file, n))]
        return _Place(place.file, lines[0] if len(lines) == 1 else place.first, place.last) if lines else None

    def _statement(self, file: str, first: int) -> _Place:
        depth = 0
        for last in range(first, first + _REACH):
            depth += sum(map(self._text(file, last).count, "([{")) - sum(map(self._text(file, last).count, ")]}"))
            if depth <= 0:
                break
        return _Place(file, first, last)

    def _text(self, file: str, line: int) -> str:
        """A line without its comment: as torch quotes it, or from the file if that is still the same."""
        quoted = self._quoted[file]
        if line not in quoted and self._is_unchanged(file):
            return Frame(file, line).text.strip().partition("#")[0]
        return quoted.get(line, "").partition("#")[0]

    @functools.cached_property
    def _is_unchanged(self) -> Any:
        def check(file: str) -> bool:
            return all(Frame(file, line).text.strip() == text for line, text in self._quoted[file].items() if text)

        return functools.cache(check)

    def _read(self, source_range: str) -> _Place | None:
        """torch quotes the lines around an expression, and underlines each of its own."""
        found = _PLACE.match(source_range)
        if found is None or found[1].startswith(_GENERATED):
            return None
        lines: list[str] = []
        underlined: list[int] = []
        for line in source_range[found.end() :].partition("Serialized ")[0].split("\n"):
            if line.strip() and _UNDERLINE.fullmatch(line):
                underlined.append(len(lines) - 1)
            else:
                lines.append(line.strip())
        first, quoted = int(found[2]), self._quoted.setdefault(found[1], {int(found[2]): ""})
        if underlined:
            quoted.update((first + at - underlined[0], text) for at, text in enumerate(lines) if text)
        return _Place(found[1], first, first + (underlined[-1] - underlined[0] if underlined else 0))


def _in_order(block: Any) -> list[Any]:
    return [inner for node in block.nodes() for inner in (node, *(n for arm in node.blocks() for n in _in_order(arm)))]


def _spelling(node: Any) -> str | None:
    """A pattern for how the source writes a node that torch pasted in."""
    if node.kind() in _PROPERTIES:
        return rf"\.{_PROPERTIES[node.kind()]}\b"
    source_range = node.sourceRange()
    pasted = _PASTED_FUNCTION.search(source_range) if 'File "<string>"' in source_range[:20] else None
    return pasted and _SYMBOLS.get(pasted[1], rf"\.{pasted[1]}\b")


def _variable(node: Any) -> str:
    """The variable that holds the node's result, if any. Saving numbers the variables, and names some others `_0`."""
    name = node.output().debugName().partition(".")[0] if node.outputsSize() == 1 else ""
    return name.rstrip("0123456789") if name.strip("_0123456789") else ""


def _assignments(lines: list[tuple[int, str]], variable: str, assigned: set[Any]) -> list[int]:
    """The lines that assign the variable, less those that belong to another node."""
    return [line for line, text in lines if _assigns(text, variable) and (line, variable) not in assigned]


def _returns(lines: list[tuple[int, str]], user: Any) -> list[int]:
    is_returned = user is not None and user.kind() == "prim::Return"
    return [line for line, text in lines if is_returned and re.match(r"return\b", text)]


def _assigns(line: str, variable: str) -> bool:
    targets = re.match(r"([\w\s,()]+)(:[^=]+)?=(?!=)", line)
    return targets is not None and re.search(rf"\b{re.escape(variable)}\d*\b", targets[1]) is not None
