"""A module's source nodes, by every name that a query may have for them."""

import difflib
import re
from collections import ChainMap, defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from span.analysis.nodes import all_origins
from span.boundary.format import Format, SourceNames
from span.formats import all_formats, source_of
from span.ir.expr import Control, Expr, Tuple, Var
from span.ir.spans import Frame, Origin
from span.ir.visit import walk
from span.module import Module

_MOST_SUGGESTIONS = 5
_MOST_COMPARED = 2000
_PLACE = re.compile(r"(.+\.py):(\d{1,9})")


class Index:
    """A module may remember nodes of other formats than its file's, so each format is asked for its `names`."""

    def __init__(self, mod: Module, given: SourceNames | None) -> None:
        self.mod = mod
        self.origins = all_origins(mod)
        self.formats = list(all_formats())
        source = source_of(mod)
        self.names = {
            one.name: given or one.spelling.names(mod, source.path if one is source.format else None)
            for one in self.formats
        }
        self.producers = ChainMap(*(dict(names.producers) for names in self.names.values()))
        self.by_name: dict[str, list[Origin]] = {}
        for origin in self.origins:
            self.by_name.setdefault(origin.node, []).append(origin)
        body = mod.main.body
        self._outputs = dict(zip(mod.outputs, body.operands if isinstance(body, Tuple) else [body], strict=False))

    def find(self, name: str) -> list[Expr]:
        """For the name of a node, a tensor, an output or a module, or for a line."""
        if not name:
            return []
        real = self.mod.aliases.get(name, name)
        found = self.mod.find(name) or self.exprs(self.called(real)[:1])
        return found or ([self._outputs[real]] if real in self._outputs else [])

    def called(self, name: str) -> list[Origin]:
        """The nodes of that name, then the one that makes the tensor of that name."""
        nodes = [name, self.producers.get(name, ""), re.sub(r":\d+$", "", name)]
        return [origin for node in dict.fromkeys(nodes) if node for origin in self.by_name.get(node, ())]

    def exprs(self, origins: Iterable[Origin]) -> list[Expr]:
        """Those of the nodes, or of what stands for a node that has none of its own."""
        found = (self._exprs.get(origin) or self.mod.find(origin.node) for origin in origins)
        wanted = {expr for exprs in found for expr in exprs}
        return [expr for expr in self.mod.exprs() if expr in wanted]

    def of_kind(self, format_: Format, op_type: str) -> list[Origin]:
        """The file's own nodes of that type, or else those of the model that it was converted from."""
        found = [origin for origin in self.origins if origin.op_type and is_kind(format_, origin, op_type)]
        return [origin for origin in found if not origin.recovered] or found

    def operands(self, origin: Origin) -> list[Origin]:
        """The nodes whose results this one alone reads, which are those that a runtime may fuse into it."""
        own = self._exprs.get(origin, [])
        read = (x for expr in own for x in expr.operands if x not in own and x.operands and x.span and x.span.node)
        only = (x for x in read if all(user in own for user in self._users[x]))
        return list(dict.fromkeys(x.span.node for x in only if x.span and x.span.node))

    def inside(self, origin: Origin) -> set[Origin]:
        """The nodes in the branches or the body of this one."""
        functions = [one for expr in self._exprs.get(origin, []) if isinstance(expr, Control) for one in expr.functions]
        exprs = (expr for expr in walk(functions) if not isinstance(expr, Var))
        return {expr.span.node for expr in exprs if expr.span and expr.span.node} - {origin}

    def suggestions(self, query: str) -> list[str]:
        if place := _PLACE.fullmatch(query):
            return _nearest_lines(self.origins, place[1], int(place[2]))
        scopes = {scope for origin in self.origins for scope in _prefixes(origin.scope)}
        names = sorted({*self.by_name, *scopes, *self.producers, *self._outputs} - {""})
        wanted = query[:200]
        holding = sorted((name for name in names if wanted.lower() in name.lower()), key=len)
        # Comparing is slow, so only the names that share most pairs of letters are compared.
        pairs = {wanted[at : at + 2] for at in range(len(wanted))}
        likely = sorted(names, key=lambda name: (-sum(pair in name for pair in pairs), len(name)))[:_MOST_COMPARED]
        close = difflib.get_close_matches(wanted, likely, _MOST_SUGGESTIONS)
        return list(dict.fromkeys([*close, *holding]))[:_MOST_SUGGESTIONS]

    @cached_property
    def _exprs(self) -> dict[Origin, list[Expr]]:
        found: dict[Origin, list[Expr]] = {}
        for expr in self.mod.exprs():
            for origin in expr.span.origins if expr.span else ():
                found.setdefault(origin, []).append(expr)
        return found

    @cached_property
    def _users(self) -> dict[Expr, list[Expr]]:
        users = defaultdict(list)
        for expr in self.mod.exprs():
            for operand in expr.operands:
                users[operand].append(expr)
        return users


def is_kind(format_: Format, origin: Origin, op_type: str) -> bool:
    """Within its format, a kind of two words, such as "custom warp", also answers to each of them."""
    own, named = (format_.spelling.kind(one).split() for one in (origin.op_type, op_type))
    return own[-1:] == named[-1:] or (origin.framework == format_.name and own[:1] == named)


def _prefixes(scope: str) -> list[str]:
    return [scope[: match.start()] for match in re.finditer(r"[./]|$", scope)]


def _nearest_lines(origins: Sequence[Origin], file: str, line: int) -> list[str]:
    name = Frame(file, line).basename
    places = {(origin.location.basename, origin.location.line) for origin in origins if origin.location}
    places |= {(name, frame.line) for origin in origins for frame in origin.frames if frame.basename == name}
    nearest = sorted(places, key=lambda place: (place[0] != name, abs(place[1] - line), place))
    return [f"{base}:{number}" for base, number in nearest[:_MOST_SUGGESTIONS]]
