"""From matches between steps, in any number of runs, to the sources of each converted node."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeAlias

from span.debug.sourcemap.alignment import Match, Tie
from span.debug.sourcemap.matching import Matching
from span.debug.sourcemap.values import Values
from span.debug.sourcemap.work import is_arithmetic, is_layer, is_work
from span.debug.tracing.steps import CONVERSIONS, Step
from span.ir.dtypes import is_float
from span.ir.expr import Call, Control, Expr, Var
from span.ir.spans import Origin, Span
from span.ir.types import TensorType
from span.ir.visit import walk
from span.module import Module
from span.ops.quantized.arithmetic import requantize

# The original's nodes for each converted one, the principal one first.
Sources: TypeAlias = dict[Origin, tuple[Origin, ...]]

_PLUMBING = CONVERSIONS | {requantize.name, "after", "check"}


class Graph:
    """A module's nodes that compute or move something, operands first. `bodies` are those in a branch or a loop."""

    def __init__(self, mod: Module) -> None:
        self.exprs: dict[Origin, list[Expr]] = defaultdict(list)
        self.users: dict[Origin, dict[Origin, None]] = defaultdict(dict)
        self.operands: dict[Origin, dict[Origin, None]] = defaultdict(dict)
        for expr in mod.exprs():
            if expr.operands and (node := _node(expr)):
                self._add(node, expr)
        self.arithmetic = set(filter(None, map(_node, _arithmetic_calls(mod))))
        self.bodies = {
            node: self.exprs.keys() & filter(None, map(_node, walk(functions)))
            for node, exprs in self.exprs.items()
            if (functions := [function for expr in exprs if isinstance(expr, Control) for function in expr.functions])
        }

    def _add(self, node: Origin, expr: Expr) -> None:
        if isinstance(expr, Call | Control):
            self.exprs[node].append(expr)
        for operand in filter(None, map(_node, expr.operands)):
            if operand != node:
                self.users[operand][node] = self.operands[node][operand] = None


def _arithmetic_calls(mod: Module) -> Iterator[Call]:
    """Those that compute on the inputs' elements, and do more than move or convert them."""
    varying: set[Expr] = set()
    for expr in mod.exprs():
        reads_sizes = isinstance(expr, Call) and expr.op.shape_value is not None
        if isinstance(expr, Var) or not (reads_sizes or varying.isdisjoint(expr.operands)):
            varying.add(expr)
            if isinstance(expr, Call) and not expr.op.moves and expr.label not in _PLUMBING:
                yield expr


class Evidence:
    """What the runs have shown of each node. It keeps no step, so that each run's tensors can go.

    `results` gives, by the id of a converted span, the original's node whose value it has. `survivors` gives for each
    of the original's nodes the converted span that holds its elements.
    """

    def __init__(self, graph: Graph, original: Graph) -> None:
        self._graph, self._original = graph, original
        self._ranks: dict[Origin, dict[Origin, tuple[int, ...]]] = defaultdict(dict)
        self._weak: dict[Origin, dict[Origin, tuple[int, ...]]] = defaultdict(dict)
        self._inserted: dict[Origin, bool] = {}
        self._finishing: set[Origin] = set()
        self.results: dict[int, Origin] = {}
        self.survivors: dict[Origin, Span] = {}

    def add(self, matching: Matching) -> None:
        matched: dict[Origin, list[Match]] = defaultdict(list)
        for match in matching.matches:
            if (node := _node(match.step.expr)) and _node(match.partner.expr):
                matched[node].append(match)
        for node, matches in matched.items():
            self._add_matches(node, matches)
        for step in matching.values.pairing.follower.trace.steps:
            if step.operands and (node := _node(step.expr)):
                self._inserted[node] = self._inserted.get(node, True) and step in matching.inserted
                if _finishes(matching.values, step):
                    self._finishing.add(node)
        self._add_values(matching.values)

    def sources(self) -> Sources:
        """Of the nodes that compute something of the original."""
        ranked = {**self._weak, **self._ranks}
        found = {node: tuple(sorted(ranks, key=ranks.__getitem__)) for node, ranks in ranked.items()}
        return {**_within_bodies(self._graph, found), **self._controls(found), **found}

    def helpers(self, sources: Sources) -> Sources:
        """An inserted node serves its users, unless it finishes its producer's result or has no user."""
        graph = self._graph
        served: Sources = {}
        inserted = [node for node in graph.exprs if node not in sources and self._inserted.get(node)]

        def serve(nodes: Iterable[Origin], neighbours: Mapping[Origin, Iterable[Origin]]) -> None:
            for node in (node for node in nodes if node not in served):
                found = (sources[one][:1] if one in sources else served.get(one, ()) for one in neighbours[node])
                if origins := tuple(dict.fromkeys(origin for some in found for origin in some)):
                    served[node] = origins

        serve(filter(self._finishing.__contains__, inserted), graph.operands)
        serve(reversed(inserted), graph.users)
        serve((node for node in inserted if graph.exprs.keys().isdisjoint(graph.users[node])), graph.operands)
        serve(reversed(inserted), graph.users)
        return served

    def _controls(self, sources: Sources) -> Sources:
        """A branch or a loop stands for the innermost of the original's that holds the sources of its nodes.

        If all of that comes from one line, as an LSTM's loop does, so does the counting of the converted loop.
        """
        graph, original = self._graph, self._original
        found: Sources = {}
        for control, inner in graph.bodies.items():
            computed = {source for node in inner & graph.arithmetic for source in sources.get(node, ())}
            holder = next((one for one, theirs in original.bodies.items() if computed and computed <= theirs), None)
            if holder and graph.exprs[control][-1].label == original.exprs[holder][-1].label:
                lines = {node.location for node in original.bodies[holder]}
                is_one_line = holder.location is not None and lines <= {holder.location, None}
                found |= dict.fromkeys([control, *(inner if is_one_line else ())], (holder,))
        return found

    def _add_matches(self, node: Origin, matches: Sequence[Match]) -> None:
        if node in self._graph.arithmetic:
            # Its own reshapes and constants say nothing of what it computes.
            matches = [one for one in matches if one.step.varies and (is_work(one.step) or one.step.converts)]
            matches = matches if any(not one.step.moves or is_arithmetic(one.step) for one in matches) else []
        for _, partner, tie in matches:
            source = _node(partner.expr)
            assert source is not None
            ranks = (self._weak if tie is Tie.WEAK else self._ranks)[node]
            ranks[source] = min(rank := _rank(partner, tie), ranks.get(source, rank))

    def _add_values(self, values: Values) -> None:
        results: dict[Step, list[Span]] = defaultdict(list)
        for step in values.pairing.reference.trace.steps:
            results[values.of(step)] += _results(step)
        for step, value in values.held.items():
            for span, theirs in itertools.product(_results(step), results[value]):
                source = theirs.origins[0]
                self.survivors.setdefault(source, span)
                if source in self._ranks.get(span.origins[0], ()) and not values.is_imposed(step):
                    self.results[span.id] = source


def _results(step: Step) -> list[Span]:
    """The spans of the nodes whose result it is."""
    return [span for expr in step.yields if (span := expr.span) and span.is_result and span.origins and step.operands]


def _node(expr: Expr) -> Origin | None:
    return expr.span.node if expr.span else None


def _finishes(values: Values, step: Step) -> bool:
    """Whether it quantises a result, or gives it the shape that the original's has from the start."""
    if step.label == "quantize":
        return step.varies and not step.operands[0].converts
    value = values.held.get(step)
    return value is not None and step.rearranges and value.shape == step.shape != step.operands[0].shape


def _rank(partner: Step, tie: Tie) -> tuple[int, ...]:
    """The principal node of a fusion is its layer; failing that its reduction, and then its first in the source."""
    elementwise = isinstance(partner.operation, Call) and partner.operation.op.elementwise
    return not is_layer(partner), tie, not is_arithmetic(partner), elementwise, partner.expr.serial, partner.index


def _within_bodies(graph: Graph, sources: Sources) -> Sources:
    """A loop whose work is all one node's, as an LSTM's is, belongs to that node with all of its counting."""
    found: Sources = {}
    for control, inner in graph.bodies.items():
        principals = {sources[node][:1] for node in inner if node in sources and node in graph.arithmetic}
        floats = (node for node in inner & graph.arithmetic if any(map(_is_float, graph.exprs[node])))
        if len(principals) == 1 and all(node in sources for node in floats):
            found |= dict.fromkeys([*inner, control], principals.pop())
    return found


def _is_float(expr: Expr) -> bool:
    return isinstance(expr.type, TensorType) and is_float(expr.dtype)
