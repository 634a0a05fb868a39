"""What differs between two models."""

from collections.abc import Iterator

from span.debug.diff.report import Change, Diff
from span.explorer.overlays.interface import Mark, Overlay, Side, Tone

# The worst first. Weights move in any training, so they come last, the furthest first.
_KINDS: dict[str, tuple[Tone, str]] = {
    "removed": ("bad", "removed"),
    "added": ("bad", "added"),
    "op": ("bad", "changed"),
    "attribute": ("bad", "changed"),
    "type": ("warn", "retyped"),
    "weight": ("warn", "moved"),
}


def changes(report: Diff) -> Iterator[Overlay]:
    ranked = sorted(report.changes, key=lambda change: (list(_KINDS).index(change.kind), -(change.distance or 0)))
    yield Overlay(
        "Diff",
        report.summary,
        list(map(_mark, ranked)),
        tone="good" if report.ok else "bad",
        notes=report.notes,
        sides=(Side(report.names[0], report.mod), Side(report.names[1], report.other_mod)),
        links=report.pairs,
    )


def _mark(change: Change) -> Mark:
    tone, badge = _KINDS[change.kind]
    place = change.exprs[-1] if change.exprs else change.span
    other = change.other_exprs[-1] if change.other_exprs else change.other_span
    return Mark(place, tone, badge, change.message, other=other)
