"""Mapping one imported model to another."""

from collections.abc import Callable, Hashable, Mapping

import numpy as np

from span.analysis.nodes import node_of
from span.debug.pairing.inputs import listed_inputs
from span.debug.sourcemap.matching import Matching, matched
from span.debug.sourcemap.nodes import Evidence, Graph
from span.debug.sourcemap.report import SourceMap
from span.debug.sourcemap.runs import Run, for_each_run
from span.debug.sourcemap.stamping import Stamper
from span.debug.sourcemap.work import is_arithmetic, is_layer
from span.debug.tracing.steps import Step
from span.errors import InputError, UsageError
from span.ir.dtypes import Array
from span.module import Module
from span.passes.weights import bind_params_by_name
from span.support.collector import collector_paused


class NotAConversionError(UsageError):
    """A model is not the network that its supposed original is."""


def source_map(mod: Module, original: Module, titles: tuple[str, str], params: Mapping[str, Array] = {}) -> SourceMap:
    """`params` are the weights of a module that takes them as inputs."""
    if mod.main.body.span is None or original.main.body.span is None:
        raise UsageError("original= carries spans from one model to another, so spans=False cannot be used with it")
    graph, likeness = Graph(mod), _Likeness(titles)
    evidence = Evidence(graph, Graph(original))

    def visit(run: Run) -> None:
        matching = matched(run)
        evidence.add(matching)
        likeness.add(run, matching)

    try:
        with np.errstate(all="ignore"), collector_paused():
            for_each_run(bind_params_by_name(mod, params) if params.keys() & mod.inputs else mod, original, visit)
    except InputError as error:
        inputs = (f"  {title} takes {listed_inputs(one)}" for title, one in zip(titles, (mod, original), strict=True))
        raise NotAConversionError(
            "\n".join([f"{titles[0]} and {titles[1]} are not the same network, or take different inputs", *inputs])
        ) from error
    likeness.require()
    sources = evidence.sources()
    helpers = evidence.helpers(sources)
    stamper = Stamper(mod, original, {**sources, **helpers}, evidence)
    computed, served = (
        {stamper.node(node): tuple(map(stamper.recovered, origins)) for node, origins in found.items()}
        for found in (sources, helpers)
    )
    arithmetic = [stamper.node(node) for node in graph.exprs if node in graph.arithmetic]
    unmapped = [node for node in arithmetic if node not in computed and node not in served]
    return SourceMap(stamper.module(), computed, served, arithmetic, unmapped, titles, likeness.notes())


class _Likeness:
    """Two models are one network if half of the layers of either compute what the other's do, on equal operands.

    So one may be a part of the other, or have faults. Where there are no weights, all arithmetic counts.
    """

    def __init__(self, titles: tuple[str, str]) -> None:
        self._titles = titles
        self._tests: dict[str, Callable[[Step], bool]] = {"layers with weights": is_layer, "nodes": is_arithmetic}
        self._agreeing: dict[str, list[dict[Hashable, bool]]] = {name: [{}, {}] for name in self._tests}
        self._diverges = False
        self._failure: str | None = None

    def add(self, run: Run, matching: Matching) -> None:
        pairing = run.pairing
        traces = pairing.follower.trace, pairing.reference.trace
        for name, counts in self._tests.items():
            for trace, nodes in zip(traces, self._agreeing[name], strict=True):
                for step in (step for step in trace.steps if step.varies and counts(step)):
                    node = node_of(step.expr)
                    nodes[node] = nodes.get(node, False) or step in matching.agreeing
        self._diverges |= run.diverges
        if self._failure is None:
            failed = (
                (title, trace.failure) for title, trace in zip(self._titles, traces, strict=True) if trace.failure
            )
            stops = (f"{title} stops on made-up inputs: {' '.join(error.summary.split())}" for title, error in failed)
            self._failure = next(stops, "")

    def require(self) -> None:
        name, sides = next((entry for entry in self._agreeing.items() if all(entry[1])), ("", []))
        if any(2 * sum(nodes.values()) >= len(nodes) for nodes in sides) or not (self._failure or sides):
            return
        ours, theirs = self._titles
        if self._failure:
            raise UsageError(f"{ours} cannot be mapped to {theirs}, because {self._failure}")
        raise NotAConversionError(
            f"{ours} and {theirs} are not the same network, or have other weights: "
            f"{sum(sides[0].values())} of the {len(sides[0])} {name} of {ours} compute what {theirs} does\n"
            "The original is the very model that was converted. `span diff` shows how two models differ."
        )

    def notes(self) -> list[str]:
        differ = (
            "their values differ in places, and `span compare` tells whether that is a fault" if self._diverges else ""
        )
        return list(filter(None, [differ, self._failure]))
