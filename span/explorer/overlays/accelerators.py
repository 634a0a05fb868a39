"""What an accelerator refuses, and what Modelspan itself has no converter for."""

from collections.abc import Iterator

from span.errors import counted
from span.explorer.overlays.interface import Mark, Overlay, Tone
from span.ir.expr import Call
from span.module import Module
from span.partition.report import Partition, Rejection, calls_of


def regions(report: Partition) -> Iterator[Overlay]:
    def stays(entry: Rejection, tone: Tone, badge: str) -> Mark:
        facts = [("FLOPs", f"{entry.flops:,}"), ("hand-overs", str(entry.handovers))]
        title = "" if entry.expr or not entry.span else entry.span.source_name
        return Mark(entry.expr or entry.span, tone, badge, entry.reason, title=title, facts=facts)

    refused = sorted(
        (entry for entries in report.by_reason().values() for entry in entries), key=lambda entry: -entry.flops
    )
    offloaded = [
        Mark(call, "good", "offloaded", f"in {region.name}") for region in report.regions for call in calls_of(region)
    ]
    # Rounding never makes a part look like the whole.
    share = min(report.offloaded_share, 0.999) if sum(report.region_flops) < report.flops else report.offloaded_share
    left = f"{counted(len(refused), 'op')} refused" + (f", {len(report.dropped):,} dropped" if report.dropped else "")
    yield Overlay(
        "TensorRT" if report.accelerator == "tensorrt" else report.accelerator,
        f"{left}; {share:.1%} of the FLOPs offloaded in {counted(len(report.regions), 'region')}",
        [*(stays(x, "bad", "refused") for x in refused), *(stays(x, "warn", "dropped") for x in report.dropped)],
        offloaded,
        tone="bad" if refused else "warn" if report.dropped else "good",
        # A tool refuses the file's nodes, and a table of rules our ops.
        counts_ops=not any(entry.node for entry in refused),
        notes=report.notes,
    )


def unsupported(mod: Module) -> Iterator[Overlay]:
    opaque = [expr for expr in mod.exprs() if isinstance(expr, Call) and expr.op.name == "opaque"]
    marks = [Mark(call, "bad", "unsupported", f"{call.attrs['op_type']} has no converter") for call in opaque]
    if marks:
        yield Overlay("Unsupported ops", f"{counted(len(marks), 'node')} without a converter", marks, tone="bad")
