"""Where in the tree a source node goes, and what it is called there.

A node goes under its scope. Without one, its name may still spell a path, as `encoder/0/Conv` does. Failing that, and
in a function with no paths at all, names such as `block_1_expand` are grouped by the words that they start with.
"""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypeAlias

from span.ir.spans import Origin

Path: TypeAlias = tuple[str, ...]

_DEEPEST = 24
_LONGEST_PLAIN = 24
_LONGEST_SHARED = 400
# A number stays with the word before it: `block_1`, `Conv.0`.
_WORD_START = re.compile(r"(?<=[^\W_][._])(?=[^\W\d_])|(?<=[^\W_]__)(?=[^\W\d_])")
_LAST_WORD = re.compile(r"[^\W_]*$")
_SCRIPTED = re.compile(r"C\.graph: \w+::(\w+),")
_LOCATED = re.compile(r"location: \d+, output_name: ")


class Place(NamedTuple):
    """`modules` lead to the node. Where they are only `words` that its name starts with, `label` is the rest."""

    modules: Path
    label: str
    words: bool = False


def places(scopes: Mapping[Origin, str], edges: Sequence[tuple[Origin, Origin]]) -> dict[Origin, Place]:
    """For the nodes of one function, given with their scopes. `edges` join them, in the order in which they run."""
    found = {origin: _spelled(origin, scope) for origin, scope in scopes.items()}
    if not any(place.modules for place in found.values()):
        return _by_words({origin: place.label for origin, place in found.items()})
    return found | {origin: found[origin]._replace(modules=path) for origin, path in _adopted(found, edges).items()}


def own_label(origin: Origin) -> str:
    return _spelled(origin, "").label


def stem(name: str) -> str:
    """What comes before a name's first number."""
    return re.split(r"\d", name, maxsplit=1)[0].rstrip("._/:")


def shared_start(paths: Iterable[Sequence[str]]) -> Path:
    return tuple(
        names[0] for names in itertools.takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))
    )


def told_apart(labels: Sequence[str]) -> list[str]:
    """The labels of siblings, without a start that all the long ones share."""
    long = {label for label in labels if len(label) > _LONGEST_PLAIN}
    shared = _LAST_WORD.sub("", "".join(shared_start(long))[:_LONGEST_SHARED]) if len(long) > 1 else ""
    if len(shared) < _LONGEST_PLAIN // 3 or shared in long:
        return list(labels)
    return [f"\u2026{label[len(shared) :]}" if label in long else label for label in labels]


def _spelled(origin: Origin, scope: str) -> Place:
    if scripted := _SCRIPTED.match(origin.node):
        name = scripted[1]
    else:
        # TFLite names a node after its result, and that after all the nodes that were fused into it.
        name = _LOCATED.sub("", origin.node, count=1).partition(";")[0]
    path, _, label = name.rpartition("/")
    modules = re.split(r"[./]", scope) if scope else path.split("/")
    # A name from a model may hold anything, such as a path that is too deep to show.
    return Place(tuple(filter(None, modules))[:_DEEPEST], label or name or origin.node)


def _adopted(found: Mapping[Origin, Place], edges: Sequence[tuple[Origin, Origin]]) -> dict[Origin, Path]:
    """A node that a converter put in, with no scope and no line, would otherwise cut the module around it in two."""
    strays = {origin for origin, place in found.items() if not place.modules and not origin.frames}

    def nearest(pairs: Iterable[tuple[Origin, Origin]]) -> dict[Origin, Path]:
        paths: dict[Origin, Path] = {}
        for stray, neighbour in pairs:
            path = paths.get(neighbour) if neighbour in strays else found[neighbour].modules
            if stray in strays and path is not None:
                paths[stray] = shared_start([path, paths.get(stray, path)])
        return paths

    before, after = nearest((user, source) for source, user in edges), nearest(reversed(edges))
    # Between two calls of one module, a node belongs to neither.
    return {
        origin: path[:-1] if before.get(origin) == path else shared_start([path, before.get(origin, path[:-1])])
        for origin, path in after.items()
    }


def _by_words(names: Mapping[Origin, str]) -> dict[Origin, Place]:
    """A start makes a group if different ops share it, as they do `block_1_`, but not `max_` of `max_pool_3`."""
    words = {origin: tuple(_WORD_START.split(name, _DEEPEST)) for origin, name in names.items()}
    ops: dict[Path, set[str]] = defaultdict(set)
    for origin, parts in words.items():
        for length in range(1, len(parts)):
            ops[parts[:length]].add(origin.op_type)

    def place(parts: Path) -> Place:
        depth = sum(len(ops[parts[:length]]) > 1 for length in range(1, len(parts)))
        return Place(tuple(word.rstrip("._") for word in parts[:depth]), "".join(parts[depth:]), words=True)

    return {origin: place(parts) for origin, parts in words.items()}
