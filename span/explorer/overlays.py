"""Reports as marks on a view's expressions, with which the page colours its panes."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, Literal, NamedTuple, TypeAlias

from span.analysis.costs import estimated_cost
from span.analysis.nodes import node_of, results_by_node
from span.data.sizes import choose_sizes
from span.debug.compare.report import Comparison, Row
from span.debug.numerics import Numerics
from span.debug.profile.report import Profile
from span.errors import UsageError, counted
from span.explorer.views import View
from span.ir.expr import Call, Expr
from span.ir.visit import local_exprs
from span.partition import Partition

Report: TypeAlias = Profile | Comparison | Numerics | Partition


class Mark(NamedTuple):
    """With the tone "heat", the colour follows `amount`. A group of expressions shows its worst tone."""

    expr: Expr | None
    tone: Literal["heat", "good", "warn", "bad"]
    amount: float = 0.0
    badge: str = ""
    note: str = ""


def overlays(view: View, reports: Iterable[Report]) -> list[dict[str, Any]]:
    """The reports' overlays first, then those that need no run."""
    marker = _Marker(view)
    found = [overlay for report in reports for overlay in marker.of_report(report)]
    if opaque := [expr for expr in view.exprs if isinstance(expr, Call) and expr.op.name == "opaque"]:
        marks = [
            Mark(call, "bad", badge="unsupported", note=f"{call.attrs['op_type']} has no converter") for call in opaque
        ]
        found.append(marker.overlay("Unsupported ops", f"{counted(len(marks), 'node')} without a converter", marks))
    if not any(overlay["name"] == "FLOPs" for overlay in found):
        sizes = choose_sizes(view.mod, {})
        where = ", ".join(f"{name} = {size}" for name, size in sorted(sizes.items()))
        marks = [Mark(expr, "heat", estimated_cost(expr, sizes).flops) for expr in view.exprs]
        found.append(marker.overlay("FLOPs", f"From the types{where and f', at {where}'}", marks, unit="FLOP"))
    return found


class _Marker:
    """A report may be of a rewritten copy of the module, so expressions are matched by their source node."""

    def __init__(self, view: View) -> None:
        self._numbers = {expr: number for number, expr in enumerate(view.exprs)}
        self._results = results_by_node(view.mod)
        self._parts: dict[Hashable, list[Expr]] = defaultdict(list)
        for expr in view.exprs:
            self._parts[node_of(expr), expr.span and expr.span.source_name].append(expr)

    def overlay(self, name: str, summary: str, marks: Iterable[Mark], unit: str = "", **more: Any) -> dict[str, Any]:
        """Amounts with a `unit` add up over a group; others give their maximum."""
        placed = [
            [number, mark.tone, mark.amount if math.isfinite(mark.amount) else 0, mark.badge, mark.note]
            for mark in marks
            if (mark.amount or mark.tone != "heat") and (number := self._number(mark.expr)) >= 0
        ]
        return {"name": name, "summary": summary, "unit": unit, "marks": placed, **more}

    def of_report(self, report: Report) -> Iterator[dict[str, Any]]:
        match report:
            case Profile():
                times = [Mark(row.expr, "heat", row.seconds) for row in report.rows]
                yield self.overlay("Time", f"{report.seconds * 1e3:.3g} ms on {report.target}", times, unit="s")
                flops = [Mark(row.expr, "heat", row.flops) for row in report.rows]
                yield self.overlay("FLOPs", "From the profiled run", flops, unit="FLOP")
            case Comparison():
                yield self._errors(report)
            case Numerics():
                marks = [
                    Mark(f.expr, "warn" if f.kind == "underflow" else "bad", badge=f.kind, note=f.message)
                    for f in report.findings
                ]
                summary = f"{counted(len(marks), 'finding')} in {counted(report.checked, 'tensor')}"
                yield self.overlay(
                    "Numerics", summary, marks, first=self._number(report.first.expr if report.first else None)
                )
            case Partition():
                yield self._regions(report)
            case _:
                raise UsageError(
                    "an overlay is what profile, compare, check_numerics or partition_for_tensorrt returns, "
                    f"not a {type(report).__name__}"
                )

    def _number(self, expr: Expr | None) -> int:
        if expr is not None and expr not in self._numbers:
            same = self._parts.get((node_of(expr), expr.span and expr.span.source_name))
            expr = same[0] if same else self._results.get(node_of(expr))
        return self._numbers.get(expr, -1) if expr else -1

    def _errors(self, report: Comparison) -> dict[str, Any]:
        first = report.first_divergence
        verdict = "No divergence" if report.ok else "They diverge" if first else "The outputs do not match"
        summary = f"{verdict}; {report.coverage.paired} of {counted(report.coverage.nodes, 'node')} paired"
        plot = [
            [self._number(row.expr), row.relative_error if math.isfinite(row.relative_error) else None]
            for row in report.rows
        ]
        return self.overlay(
            "Error",
            summary,
            map(_error_mark, report.rows),
            plot=plot,
            first=self._number(first.expr if first else None),
        )

    def _regions(self, report: Partition) -> dict[str, Any]:
        marks = [
            Mark(expr, "good", badge=region.name or "", note=f"offloaded in {region.name}")
            for region in report.regions
            for expr in local_exprs(region)
            if isinstance(expr, Call)
        ]
        marks += [Mark(entry.expr, "warn", badge="dropped", note=entry.reason) for entry in report.dropped]
        marks += [Mark(entry.expr, "bad", badge="refused", note=entry.reason) for entry in report.rejected]
        summary = f"{report.offloaded_share:.1%} of the FLOPs offloaded in {counted(len(report.regions), 'region')}"
        return self.overlay("TensorRT" if report.accelerator == "tensorrt" else report.accelerator, summary, marks)


def _error_mark(row: Row) -> Mark:
    against = f" against {row.other_span.describe()}" if row.other_span else ""
    figures = f"absolute {row.max_abs_error:.3g}, relative {row.relative_error:.3g}, cosine {row.cosine:.6g}"
    note = "; ".join(filter(None, [f"{row.verdict}{against}", figures, row.note]))
    if row.verdict == "rounding" and row.relative_error:
        return Mark(row.expr, "heat", row.relative_error, note=note)
    return Mark(
        row.expr,
        "bad" if row.verdict == "fault" else "warn" if row.verdict == "affected" else "good",
        0,
        row.verdict,
        note,
    )
