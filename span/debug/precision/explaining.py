"""From the search's trials to what is told of them: why each node is kept, and what the other choices were."""

import math
from collections.abc import Hashable, Iterable, Mapping, Sequence

from span.analysis.nodes import node_of, results_by_node
from span.debug.effects.attribution import Attribution
from span.debug.effects.pieces import Rounding
from span.debug.effects.simulation import Site
from span.debug.places import name_of
from span.debug.precision.coarsening import Coarsening, Reason
from span.debug.precision.grouping import grouped
from span.debug.precision.report import KeptGroup, KeptNode, Point
from span.debug.precision.search import Search, Trial
from span.ir.dtypes import as_dtype, float_limits
from span.ir.expr import Expr
from span.ir.spans import Span
from span.support.quoting import printable

_WORDS = {
    "weights": "its weights are rounded too coarsely",
    "activations": "its activations are rounded too coarsely",
    "clipping": "its activations are clipped",
    "overflow": "its result overflows",
    "underflow": "its result underflows",
}
# Hazards weigh more than this.
_HEAVIEST = 100.0


def kept_nodes(
    coarsening: Coarsening, search: Search, trial: Trial, hazards: Mapping[Hashable, Reason]
) -> tuple[list[KeptNode], list[KeptGroup]]:
    """The nodes in the model's order, and their groups."""
    reasons = dict(hazards)
    for move in trial.moves:
        for site in move.sites:
            for node, reason in _reasons(site, search.attributions[site], coarsening.precision):
                if node in trial.kept and (node not in reasons or reason.weight > reasons[node].weight):
                    reasons[node] = reason
    results = results_by_node(coarsening.source)
    order = dict.fromkeys(node for node in map(node_of, coarsening.source.exprs()) if node in trial.kept)
    nodes = [
        KeptNode(_span_of(results[node]), *reasons[node][:2], search.share([node]), results[node]) for node in order
    ]
    return nodes, grouped(nodes, [reasons[node].weight for node in order], map(_span_of, results.values()))


def tradeoff(search: Search, chosen: Trial) -> list[Point]:
    """The trials that no cheaper one did as well as, and the chosen one."""
    points: list[Point] = []
    least = math.inf
    for trial in sorted(search.history.values(), key=lambda trial: (search.share(trial.kept), len(trial.kept))):
        if (is_chosen := trial.kept == chosen.kept) or not points or trial.quality.excess < least:
            quality = trial.quality
            points.append(Point(search.share(trial.kept), len(trial.kept), quality.figures, quality.meets, is_chosen))
            least = min(least, quality.excess)
    return points


def _span_of(expr: Expr) -> Span:
    return expr.span or Span(expr.label)


def _reasons(site: Site, attribution: Attribution, precision: str) -> Iterable[tuple[Hashable, Reason]]:
    """A site's own nodes have its cause. The others are kept as they would round the same tensor."""
    cause: str
    cause, ranges = attribution.explanation([site])
    effect = attribution.effects[site]
    if precision != "quantised" and cause != "weights" and effect.values is not None:
        is_tiny = 0 < effect.values.peak < float(float_limits(as_dtype(precision)).smallest_normal)
        cause = "overflow" if cause == "clipping" else "underflow" if is_tiny else cause
    weight = min(max(effect.loss, 0.0), _HEAVIEST)
    own: Sequence[Hashable] = list(site.nodes)
    if isinstance(site, Rounding) and node_of(site.at) in site.nodes:
        own = [node_of(site.at)]
    name = printable(name_of(site.at.span, site.at.label))
    shared = Reason(cause, f"it shares a tensor with {name}", weight - 2 * _HEAVIEST)
    told = Reason(cause, _WORDS[cause] + (f": {ranges}" if ranges else ""), weight)
    return [(node, told if node in own else shared) for node in site.nodes | site.neighbours]
