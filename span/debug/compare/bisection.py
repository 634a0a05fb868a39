"""The nodes at which a runtime goes wrong on a file, once the untouched file has shown that it does."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from span.analysis.nodes import all_origins, results_by_node
from span.boundary.cutting import FileNode
from span.debug.compare.findings import Findings
from span.debug.compare.recorded import Recorder
from span.debug.compare.report import Row
from span.debug.compare.running import RuntimeRecorder
from span.debug.compare.trials import Severity, Trial, Trials
from span.debug.cutting.graph import Graph
from span.debug.cutting.parts import Part, Parts
from span.debug.cutting.search import smallest_failing
from span.errors import RefusalError, SpanError, counted
from span.ir.expr import Call, Control, Expr
from span.ir.spans import Origin, Span, as_span
from span.ir.visit import local_exprs, walk
from span.module import Module
from span.runtimes.table import plainer_options
from span.support.progress import progress

# More nodes than this are seldom one kernel. More often, the last of them only magnify an earlier node's error.
_FEW = 3
_MOST_FAULTS = 3
_CONVERSIONS = ("quantize", "dequantize", "cast")
_RANKINGS = frozenset({"non_max_suppression", "top_k", "argmax", "argmin"})
_NO_FAULT = (Severity.SOUND, Severity.POOR)
_MANNERS = {True: "only when fused", False: "together, even with their inner results exposed", None: "together"}


@dataclass(frozen=True)
class RuntimeFault:
    """The smallest `part` that fails. `cure` holds the options that make it go away, where any do.

    `only_when_fused` is None if the part's inner results could not be exposed.
    """

    part: Part
    trial: Trial
    only_when_fused: bool | None
    cure: Mapping[str, Any] | None


class Bisection:
    """For the latest calls of the `whole` model, which ended in a refusal, or in outputs of some severity."""

    def __init__(self, whole: RuntimeRecorder, symptom: RefusalError | Severity, tolerance: float | None) -> None:
        self.parts = Parts(Graph(whole.source), whole.fed)
        self.trials = Trials(self.parts, whole, symptom if isinstance(symptom, RefusalError) else None, tolerance)
        self._fails = partial(self.trials.fails, least=symptom if isinstance(symptom, Severity) else Severity.FAILURE)
        self._symptom = symptom
        self._results = results_by_node(whole.mod)
        self._origins = {origin.node: origin for origin in all_origins(whole.mod)[::-1] if not origin.recovered}

    def faults(self) -> Iterator[RuntimeFault]:
        """After each, the model is tried without those nodes."""
        for nodes in self._stages():
            while nodes and (part := self._smallest(nodes)):
                yield RuntimeFault(part, self.trials.known[part], self._only_when_fused(part), self._cure(part))
                nodes = [node for node in nodes if node not in part.nodes]
                if self.trials.refusal is not None or not self._fails(self.parts.part(nodes)):
                    break

    def why_none(self) -> str:
        """Why no nodes are to blame. Where that is rounding, further runs look for an option that avoids it."""
        trials = list(self.trials.known.values())
        if untold := [trial.message for trial in trials if trial.severity is None]:
            return f"{len(untold)} of {counted(len(trials), 'part')} could not be tried: {untold[0]}"
        if all(trial.severity is Severity.FAILURE for trial in trials):
            return "every part that was tried fails in the same way"
        has_poor_parts = any(trial.severity is Severity.POOR for trial in trials)
        if not has_poor_parts and self._symptom is not Severity.POOR:
            return "only the untouched file fails"
        reason = "rounding explains the error" + " of the parts that have one" * has_poor_parts
        cure = self._cure(self.parts.part(self.parts.graph.nodes), (Severity.SOUND,))
        return "; ".join(filter(None, [reason, _as_advice(cure)]))

    def places(self, part: Part) -> list[tuple[Span, Expr | None]]:
        """The span and the result of each node, in the whole model. Those that do real work come first."""
        places = list(map(self._place, part.nodes))
        return sorted(places, key=lambda place: not isinstance(place[1], Call) or place[1].label in _CONVERSIONS)

    def row(self, fault: RuntimeFault) -> Row:
        (span, expr), *others = self.places(fault.part)
        if others:
            span = Span(span.source_name, [span, *(other for other, _ in others)])
        figures = math.inf, math.inf, 0.0, -math.inf, math.inf
        row = fault.trial.row or Row(None, None, "fault", (), (), *figures)
        return replace(row, span=span, expr=expr, verdict="fault", note=self.explanation(fault), _is_joint=True)

    def explanation(self, fault: RuntimeFault) -> str:
        count, trial, is_refusal = len(fault.part.nodes), fault.trial, self.trials.refusal is not None
        if count == 1:
            what = f"this node {'fails' if is_refusal else 'is wrong'} by itself"
        else:
            what = f"these {count} nodes {'fail' if is_refusal else 'are wrong'} {_MANNERS[fault.only_when_fused]}"
        detail = trial.row.note if trial.row else trial.message
        clauses = f"on {self.trials.whole.runner}, {what}", detail, _as_advice(fault.cure)
        return "; ".join(filter(None, clauses))

    def _stages(self) -> Iterator[Sequence[FileNode]]:
        """The groups of nodes to search. Each of them fails.

        After one near tie, a ranking is wrong in every later place, and that proves nothing. So where rounding may
        explain the symptom, the rankings are tried on exact scores, and the other nodes on exact rankings.
        """
        nodes = self.parts.graph.nodes
        ranking = _ranking_nodes(self.trials.whole.mod) if self._symptom is Severity.POOR else set()
        if not ranking:
            yield nodes
            return
        for ranks in (False, True):
            stage = [node for node in nodes if (node.name in ranking) == ranks]
            if stage and self._fails(self.parts.part(stage)):
                yield stage

    def _only_when_fused(self, part: Part) -> bool | None:
        if len(part.nodes) == 1:
            return False
        exposed = self.parts.exposing(part)
        fails = None if exposed == part else self.trials.fails(exposed, Severity.EXCESS)
        return None if fails is None else not fails

    def _place(self, node: FileNode) -> tuple[Span, Expr | None]:
        origin = self._origins.get(node.name) or Origin(self.parts.graph.format.name, node.name, node.op_type)
        expr = self._results.get(origin)
        return expr.span if expr and expr.span else as_span(origin), expr

    def _smallest(self, nodes: Sequence[FileNode]) -> Part | None:
        with progress(f"bisecting on {self.trials.whole.runner}"):
            part = smallest_failing(self.parts, nodes, self._fails)
            if part is None or not self._has_control(part):
                return None
            exceeds = partial(self.trials.fails, least=Severity.EXCESS)
            if len(part.nodes) > _FEW and self.trials.refusal is None:
                part = smallest_failing(self.parts, part.nodes, exceeds) or part
            return part if exceeds(part) else None

    def _has_control(self, part: Part) -> bool:
        """Whether some other part is sound. A device that is not plugged in fails on all, through no node's fault."""
        if any(trial.severity in _NO_FAULT for trial in self.trials.known.values()):
            return True
        suspects = {node.op_type for node in part.nodes}
        others = list({node.op_type: node for node in self.parts.graph.nodes if node.op_type not in suspects}.values())
        if not others:
            return all(trial.severity for trial in self.trials.known.values())
        return any(self.trials.fails(self.parts.part([node])) is False for node in others[:_FEW])

    def _cure(self, part: Part, cured: Sequence[Severity] = _NO_FAULT) -> Mapping[str, Any] | None:
        changes = plainer_options(self.trials.whole.on, self.trials.whole.options)
        return next((one for one in changes if self.trials.run(part, one).trial.severity in cured), None)


def _as_advice(cure: Mapping[str, Any] | None) -> str:
    options = " ".join(f"--on-option {key}={value}" for key, value in (cure or {}).items())
    return options and f"it goes away with {options}"


def _ranking_nodes(mod: Module) -> set[str]:
    """The names of the nodes that put values in order, themselves or in a body of theirs."""

    def ranks(expr: Expr) -> bool:
        bodies = expr.functions if isinstance(expr, Control) else ()
        return any(one.label in _RANKINGS for one in [expr, *walk(bodies)])

    return {expr.span.origins[0].node for expr in local_exprs(mod.main) if expr.span and ranks(expr)}


class RuntimeFaults:
    """Adds a row for each fault of a runtime. It searches again only if a later sample is worse.

    The rows of the second of two models have their place in `other_span`.
    """

    def __init__(self, recorder: Recorder, findings: Findings) -> None:
        self._recorder, self._findings = recorder, findings
        self._searched = Severity.SOUND
        self.has_found = False

    def search(self, symptom: RefusalError | Severity) -> None:
        """`symptom` is how the recorder's latest calls ended."""
        if (bisection := self._bisection(symptom)) is None:
            return
        findings, whole = self._findings, bisection.trials.whole
        faults = list(itertools.islice(bisection.faults(), _MOST_FAULTS))
        self.has_found = bool(faults)
        for fault in faults:
            row = bisection.row(fault)
            if len(findings.mods) > 1:
                row = replace(row, span=None, expr=None, other_span=row.span, other_expr=row.expr)
            findings.add_rows([(("runtime", fault.part.nodes), fault.part.nodes[-1].position, row)])
        outcome = "" if faults else f", and blames none: {bisection.why_none()}"
        runs, nodes = counted(bisection.trials.runs, "more run"), counted(len(bisection.parts.graph.nodes), "node")
        findings.note(f"bisecting {nodes} on {whole.runner} took {runs}{outcome}")
        if len(faults) == _MOST_FAULTS:
            findings.note(f"the search stopped after {_MOST_FAULTS} faults; there may be more")

    def confirms(self, symptom: Severity) -> bool:
        """Whether some part is at fault. No row is added."""
        bisection = self._bisection(symptom)
        return bisection is not None and next(bisection.faults(), None) is not None

    def _bisection(self, symptom: RefusalError | Severity) -> Bisection | None:
        whole = self._recorder
        severity = symptom if isinstance(symptom, Severity) else Severity.FAILURE
        if self.has_found or severity <= self._searched or not isinstance(whole, RuntimeRecorder):
            return None
        self._searched = severity
        if whole.source.format is None or whole.source.format.cut is None:
            return None
        try:
            return Bisection(whole, symptom, self._findings.tolerance)
        except SpanError as error:
            self._findings.note(f"the file could not be bisected: {error.message}")
            return None
