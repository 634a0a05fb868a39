"""A model as a quantiser left it, some of whose layers are made exact again."""

from collections.abc import Collection, Hashable, Mapping

from span.analysis.nodes import fixed_exprs, node_of
from span.backends.timing import arguments_of
from span.debug.cases import Case
from span.debug.compare.findings import Findings
from span.debug.compare.two_models import TwoModels
from span.debug.effects.pieces import Piece, TwinSite
from span.debug.effects.simulation import Simulation, named_outputs
from span.debug.effects.twin_sites import twin_sites
from span.debug.judge.padding import Padding
from span.debug.measures import decibels, errors
from span.debug.pairing.inputs import Feeds
from span.debug.pairing.outputs import real_outputs
from span.debug.precision.coarsening import Coarsening
from span.errors import UsageError
from span.ir.equal import arrays_identical
from span.ir.expr import Call, Constant, Expr, Function, Var, next_serial
from span.ir.spans import Span
from span.ir.visit import inherit_span, local_exprs, walk
from span.module import Module
from span.ops.quantization import dequantize, quantize
from span.provenance.lineage import absorption_table
from span.support.quoting import printable

# On one sample, rounding that falls another way moves an output's error by a few decibels.
_MOST_UNEXPLAINED_DB = 6


class Twin(Coarsening):
    """The two `models`, whose `findings` are still empty, are paired on one sample."""

    def __init__(self, models: TwoModels, findings: Findings, feeds: Feeds) -> None:
        self.source, self.twin = findings.mods
        if lone := [name for name in self.twin.state if name not in self.source.state]:
            raise UsageError(
                f"the twin keeps the state {printable(lone[0])}, for which the float model has no namesake"
            )
        models.inspect(Case([feeds]))
        meetings = findings.worst.meetings
        if meetings is None:
            raise UsageError("one of the two models does not run on the first sample; `span compare` shows where")
        if meetings.source is not self.source and (meetings.rounded_results or meetings.rounded_weights):
            raise UsageError("the first model is the coarser of the two; give the float model first")
        self._sites = twin_sites(meetings)
        self.precision = findings.report().precision
        if self.precision == "float32" or not self._sites:
            raise UsageError("the second model rounds nothing that the first does not; is it the quantised one?")
        self.simulation = Simulation(self.source.main, self._sites)
        faults = [row for row in findings.rows.values() if row.verdict == "fault"]
        self.notes: list[str] = [
            f"{row.span.describe()} errs by more than rounding explains; `span compare` says how"
            for row in faults[:1]
            if row.span
        ]
        self.is_calibrated = any(map(_has_fixed_range, self._sites))
        if self.is_calibrated:
            self.notes.append("the samples must be others than the twin was calibrated on, or they hide its clipping")
        self.doubts = self._unexplained(findings, feeds)

    def mixed(self, kept: Collection[Hashable]) -> Module:
        """The float model, with the twin's pieces and roundings in the places that are not kept."""
        active, main = self.simulation.active(kept), self.source.main
        made: dict[Expr, Expr] = {}
        for expr in local_exprs(main):
            operands = tuple(made.get(operand, operand) for operand in expr.operands)
            made[expr] = expr if operands == expr.operands else expr.with_operands(operands, expr.span)
            for site in self.simulation.sites_at.get(expr, ()):
                if site in active and isinstance(site, TwinSite):
                    made[expr] = _spliced(site, made)
        mixed = Function(main.params, made[main.body], main.span, name=main.name)
        return self.source.replace(main=mixed, absorbed=absorption_table(walk([mixed]), self.source.absorbed))

    def _unexplained(self, findings: Findings, feeds: Feeds) -> list[str]:
        """With every site, the float model must be about as wrong as the twin is."""
        arguments, padding = arguments_of(self.source, feeds.a), Padding(self.source, feeds.a)
        exact, rounded = (
            real_outputs(self.source, named_outputs(self.source, self.simulation.run(arguments, active)))
            for active in (frozenset(), frozenset(self.simulation.sites))
        )
        doubts = []
        for (name, _), tally in findings.tallies.items():
            if rounded[name].shape == exact[name].shape and exact[name].dtype.kind == "f":
                keeps = padding.of_output(self.source.outputs[name], exact[name].shape)
                ours = errors(*(side[name] if keeps is None else side[name][keeps] for side in (rounded, exact)))
                theirs = tally.metrics["sqnr_db"]
                if theirs < min(decibels(ours.rms) - _MOST_UNEXPLAINED_DB, 100):
                    doubts.append(
                        f"the layers that could be paired leave {printable(name)} at {decibels(ours.rms):.1f} dB, "
                        f"but the twin has {theirs:.1f} dB, so some of its error was not found"
                    )
        return doubts


def _has_fixed_range(site: TwinSite) -> bool:
    exprs = local_exprs(site.function)
    fixed = fixed_exprs(exprs)
    return any(expr.label == "quantize" and expr not in fixed and expr.operands[1] in fixed for expr in exprs)


def _spliced(site: TwinSite, made: Mapping[Expr, Expr]) -> Expr:
    """The site's function on the values so far, under the span of all the nodes that it stands for."""
    since = next_serial()
    copies: dict[Expr, Expr] = dict(zip(site.function.params, (made[read] for read in site.reads), strict=True))
    for expr in walk([site.function.body], lambda expr: not isinstance(expr, Var | Function)):
        operands = [copies.get(operand, operand) for operand in expr.operands]
        copies[expr] = _requantized(expr, operands) or expr.with_operands(operands, None)
    result, span = copies[site.function.body], site.at.span
    if span is not None:
        replaced = site.stands_for if isinstance(site, Piece) else ()
        others = {node_of(expr): expr.span for expr in replaced if expr.span and node_of(expr) != node_of(site.at)}
        is_result = span.is_result and site.at not in site.reads
        inherit_span(result, Span(span.source_name, (span, *others.values()), is_result=is_result), since)
    return result


def _requantized(expr: Expr, operands: list[Expr]) -> Expr | None:
    """The integers themselves, where a quantise would only undo a dequantise."""
    before = operands[0] if isinstance(expr, Call) and expr.op is quantize else None
    if not isinstance(before, Call) or before.op is not dequantize:
        return None
    same = all(
        isinstance(ours, Constant)
        and isinstance(theirs, Constant)
        and not ours.rank
        and arrays_identical(ours.data, theirs.data)
        for ours, theirs in zip(operands[1:], before.args[1:], strict=True)
    )
    return before.args[0] if same else None
