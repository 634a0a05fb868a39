"""Where a NaN or an Inf starts, and what a narrower float could not hold."""

from collections.abc import Iterator

from span.debug.numerics.report import Finding, Numerics
from span.errors import counted
from span.explorer.overlays.interface import Fact, Mark, Overlay, Tone

# The worst first.
_BADGES = {"nan": "NaN", "inf": "Inf", "overflow": "overflow", "underflow": "underflow"}


def troubles(report: Numerics) -> Iterator[Overlay]:
    def mark(finding: Finding, tone: Tone, badge: str) -> Mark:
        facts: list[Fact] = [("operand", operand.describe()) for operand in finding.operands]
        facts.append(("result", finding.result.describe()))
        if report.samples > 1:
            facts.append(("first in", finding.label or f"sample {finding.sample}"))
        return Mark(finding.expr, tone, badge, finding.message, facts=facts)

    ranked = sorted(report.findings, key=lambda finding: list(_BADGES).index(finding.kind))
    found = f"{counted(len(ranked), 'finding')} in {counted(report.checked, 'tensor')}"
    yield Overlay(
        "Numerics",
        report.failure or found + (f", for {report.dtype}" if report.dtype else ""),
        [mark(finding, "warn" if finding.kind == "underflow" else "bad", _BADGES[finding.kind]) for finding in ranked],
        [mark(finding, "warn", "discarded") for finding in report.discarded],
        tone="good" if report.ok else "bad",
        notes=report.notes,
    )
