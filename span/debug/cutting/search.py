"""The smallest part of a model that still fails, in a number of runs that grows with the logarithm of the model.

A fault may show only while its nodes are fused, and a runtime fuses nothing across an output. So a part gives only
what the rest of the model reads of it. The search has three stages:

1. Bisect for the shortest beginning of the model that fails. Its last node completes the fault.
2. Take that node with more and more of those before it, the nearest first, doubling and then bisecting. What a part
   reads from outside is exact, so an error cannot come from there.
3. Drop nodes one at a time, for as long as the part fails.
"""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from span.boundary.cutting import FileNode
from span.debug.cutting.parts import Part, Parts

# Whether a part fails as the whole does. None if that cannot be told, as when it is refused for another reason.
Fails: TypeAlias = Callable[[Part], bool | None]

# These keep the number of runs logarithmic, however the runtime behaves.
_MOST_UNTOLD = 8
_MOST_DROPS = 24


def smallest_failing(parts: Parts, nodes: Sequence[FileNode], fails: Fails) -> Part | None:
    """`nodes` are in order, and are expected to fail together. None if they do not."""
    if not (beginning := _shortest_beginning(parts, nodes, fails)):
        return None
    return _thinned(parts, _nearest(parts, beginning, fails), fails)


def _shortest_beginning(parts: Parts, nodes: Sequence[FileNode], fails: Fails) -> list[FileNode]:
    """The last node first. Work on weights comes with the first node that needs it, as runtimes fuse the two."""
    varying = [node for node in nodes if not node.outputs or not parts.fixed.issuperset(node.outputs)] or nodes
    allowed = {name for node in nodes for name in node.outputs if name in parts.fixed}

    def beginning(count: int) -> list[FileNode]:
        return parts.graph.ancestors(varying[count - 1 :: -1], allowed.__contains__)

    found = beginning(_least(0, len(varying), lambda count: fails(parts.part(beginning(count)))))
    return found if fails(parts.part(found)) else []


def _nearest(parts: Parts, beginning: Sequence[FileNode], fails: Fails) -> Part:
    """The last node's ancestors come before the others, which matter only if they share a kernel or memory with it."""
    allowed = {name for node in beginning for name in node.outputs}
    ordered = list(dict.fromkeys([*parts.graph.ancestors(beginning[:1], allowed.__contains__), *beginning]))
    passing, count = 0, 1
    while count < len(ordered) and not fails(parts.part(ordered[:count])):
        passing, count = count, 2 * count
    count = _least(passing, min(count, len(ordered)), lambda count: fails(parts.part(ordered[:count])))
    return parts.part(ordered[:count])


def _thinned(parts: Parts, part: Part, fails: Fails) -> Part:
    pending = list(part.nodes)
    for _ in range(_MOST_DROPS):
        if not pending:
            break
        dropped = pending.pop(0)
        smaller = parts.part(node for node in part.nodes if node is not dropped)
        if 0 < len(smaller.nodes) < len(part.nodes):
            # The node may have mattered only as a reader, without which a fused result would be an output.
            ways = dict.fromkeys([smaller, parts.hiding(smaller)])
            if found := next(filter(fails, ways), None):
                part = found
                pending = [node for node in dict.fromkeys([*pending, *part.nodes]) if node in part.nodes]
    return part


def _least(passing: int, failing: int, fails: Callable[[int], bool | None]) -> int:
    """The least count that fails, of those between one that passes and one that fails."""
    counts, untold = list(range(passing + 1, failing + 1)), 0
    while len(counts) > 1 and untold < _MOST_UNTOLD:
        middle = (len(counts) - 1) // 2
        match fails(counts[middle]):
            case True:
                del counts[middle + 1 :]
            case False:
                del counts[: middle + 1]
            case None:
                untold += 1
                del counts[middle]
    return counts[-1]
