"""Which function makes the overlays of which report."""

from collections.abc import Callable, Iterable
from typing import Any

from span.debug.compare.decoding.report import Generation
from span.debug.compare.report import Comparison
from span.debug.diff.report import Diff
from span.debug.numerics import Numerics
from span.debug.precision.report import Choice
from span.debug.profile.memory import MemoryPeak
from span.debug.profile.report import Profile, SideBySide
from span.errors import UsageError
from span.explorer.overlays import accelerators, changes, comparison, costs, generation, numerics, precision
from span.explorer.overlays.interface import Overlay
from span.module import Module
from span.partition import Partition
from span.support.rendering import Report

# A class comes before its base.
_OVERLAYS: dict[type[Report], Callable[[Any], Iterable[Overlay]]] = {
    Generation: generation.steps,
    Comparison: comparison.errors,
    Diff: changes.changes,
    Profile: costs.profile,
    SideBySide: costs.side_by_side,
    MemoryPeak: costs.memory,
    Numerics: numerics.troubles,
    Choice: precision.kept,
    Partition: accelerators.regions,
}


def overlays_of(report: object) -> list[Overlay]:
    for kind, function in _OVERLAYS.items():
        if isinstance(report, kind):
            return list(function(report))
    raise UsageError(
        f"an overlay is a report, such as profile, compare or check_numerics returns, not a {type(report).__name__}"
    )


def standing_overlays(mod: Module, others: Iterable[Overlay]) -> list[Overlay]:
    """Those that need no run, unless a report has given them already."""
    measured = any(overlay.unit == costs.FLOP for overlay in others)
    return [*accelerators.unsupported(mod), *([] if measured else [costs.estimated_flops(mod)])]
