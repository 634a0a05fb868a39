"""`diff`: what changed between two models, read from their graphs and their weights.

1. Each model becomes a `Graph` of what it computes, in real numbers, with its reshapes and transposes on the edges.
2. An `Alignment` pairs the nodes. It is tried on the models as they are written and, unless that accounts for all but
   one node, on a normal form of both. The one that needs fewer changes is kept.
3. `Folding` takes out what one model has folded into weights or ranges.
4. A `Comparison` follows the layouts through the pairs, compares attributes and weights, and probes what is left.
5. A `Listing` puts the result in terms of the source nodes.
"""

from collections import Counter
from typing import Any

from span.debug.diff.alignment import Alignment
from span.debug.diff.comparison import Comparison
from span.debug.diff.folding import Folding
from span.debug.diff.forms import Forms
from span.debug.diff.graph import Graph, Node
from span.debug.diff.interfaces import Interface, interfaces
from span.debug.diff.listing import Listing
from span.debug.diff.report import Diff
from span.debug.sourcemap.originals import own_options, with_original
from span.debug.sources import open_sources
from span.debug.titles import titles_of
from span.module import Module
from span.support.collector import collector_paused


def diff(a: Any, b: Any, *, original: Any = None, **options: Any) -> Diff:
    """What changed from one model to another, in any two formats. Each is a path, a framework's object or a Module.

    It needs no inputs. `options` are the importers' keywords, and each goes to the models that take it. With an
    `original`, converted models get its modules and lines.
    """
    sources = with_original(open_sources([a, b], own_options([a, b], original, options), None), original, options)
    first, second = (source.mod for source in sources)
    names = titles_of(sources)
    is_conversion = _framework(first) != _framework(second)
    with collector_paused():
        forms = Forms(first), Forms(second)
        choices = interfaces(first, second, is_conversion=is_conversion)
        reports = [_report(*forms, interface, names, is_conversion=is_conversion) for interface in choices]
    return min(reports, key=lambda report: len(report.changes))


def _framework(mod: Module) -> str:
    return next((expr.span.node.framework for expr in mod.exprs() if expr.span and expr.span.node), "")


def _report(a: Forms, b: Forms, interface: Interface, names: tuple[str, str], *, is_conversion: bool) -> Diff:
    alignment = plain = _aligned(
        Graph(a, a.plain, interface.sizes[0]), Graph(b, b.plain, interface.sizes[1]), interface
    )
    if (cost := plain.cost) > 1:
        ours, theirs = a.normal(b, is_conversion=is_conversion), b.normal(a, is_conversion=is_conversion)
        graphs = Graph(a, ours, interface.sizes[0]), Graph(b, theirs, interface.sizes[1])
        if (normal := _aligned(*graphs, interface, by_use=True)).cost < cost:
            alignment = normal
    is_respelled = alignment is not plain and _ops(plain.a) - _ops(alignment.a) != _ops(plain.b) - _ops(alignment.b)
    folding = Folding(alignment, is_conversion=is_conversion)
    exactly = alignment is plain and not is_conversion and not folding.heirs
    comparison = Comparison(alignment, interface, is_conversion=is_conversion, exactly=exactly)
    listing = Listing(alignment, folding, comparison, interface)
    return Diff(listing.changes(), listing.notes(is_respelled=is_respelled), names, a.mod, b.mod, listing.pairs())


def _ops(graph: Graph) -> Counter[str]:
    return Counter(node.op for node in graph.nodes)


def _aligned(a: Graph, b: Graph, interface: Interface, *, by_use: bool = False) -> Alignment:
    outputs = _named(a.outputs[: len(a.forms.mod.outputs)], b.outputs[: len(b.forms.mod.outputs)], interface.outputs)
    for side, graph in enumerate((a, b)):
        in_step = list(dict.fromkeys([*(pair[side] for pair in outputs), *graph.outputs]))
        graph.reorder(graph.in_order_of_use(in_step) if by_use else graph.in_order_of_source())
    return Alignment(a, b, [*_named(a.inputs, b.inputs, interface.inputs), *outputs])


def _named(ours: list[Node], theirs: list[Node], names: dict[str, str]) -> list[tuple[Node, Node]]:
    others = {node.name: node for node in theirs}
    return [(node, others[names[node.name]]) for node in ours if node.name in names]
