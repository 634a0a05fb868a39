"""What must stay in float32, and what keeping more or less of it would do to the outputs."""

from collections.abc import Iterator

from span.debug.precision.report import Choice
from span.explorer.overlays.comparison import STATUS_TONES
from span.explorer.overlays.interface import Mark, Overlay, Plot, Point

# Errors span decades, and shares do not.
_LINEAR = ("top1", "cosine", "sqnr_db")


def kept(report: Choice) -> Iterator[Overlay]:
    marks = [
        Mark(
            node.expr,
            "bad" if node.cause == "overflow" else "warn",
            "kept",
            f"stays in float32 because {node.reason}",
            facts=[("cause", node.cause), ("of the FLOPs", f"{node.share:.2%}")],
        )
        for node in report.kept
    ]
    yield Overlay(
        "Precision",
        f"{report.status}: {report.summary}",
        sorted(marks, key=lambda mark: mark.tone != "bad"),
        tone=STATUS_TONES[report.status],
        notes=report.notes,
        plots=[_trade(report, figure) for figure in report.bounds if report.tradeoff],
    )


def _trade(report: Choice, figure: str) -> Plot:
    points = {Point(one.kept_share, one.figures[figure]): one.chosen for one in report.tradeoff}
    least, most = report.tradeoff[0].kept_share, report.tradeoff[-1].kept_share
    return Plot(
        f"{figure}, required {report.bounds[figure]:g}",
        list(points),
        (f"{least:.0%} of FLOPs kept", f"{most:.0%}"),
        logarithmic=not figure.endswith(_LINEAR),
        rule=next(((point, "chosen") for point, chosen in points.items() if chosen), None),
        bound=report.bounds[figure],
    )
