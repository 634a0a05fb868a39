"""Turning measurements of steps into a report's rows, one for each source node."""

from collections.abc import Callable, Hashable, Iterable

from span.analysis.nodes import node_of
from span.debug.measures import INCOMPARABLE, Errors, errors, within
from span.debug.precision import Precision
from span.debug.report import Coverage, OutputRow, Row, Verdict, decibels
from span.debug.trace import Step, Trace
from span.ir.dtypes import Array, kind
from span.ir.expr import Var

# How far apart quantised outputs may be.
OUTPUT_STEPS = 8

_SEVERITY = {"equal": 0, "rounding": 0, "affected": 1, "fault": 2}


def figures(found: Errors) -> tuple[float, float, float, float]:
    return found.max_abs, found.relative, found.cosine, decibels(found.rms)


def verdict_without_fault(found: Errors, precision: Precision, *, after_fault: bool) -> Verdict:
    """For a node that adds no more than rounding, by the errors between the two runs."""
    if after_fault and found.relative > precision.layer:
        return "affected"
    return "rounding" if found.max_abs else "equal"


def output_row(
    name: str, other_name: str, actual: Array | None, expected: Array, tolerance: float, steps: float
) -> OutputRow:
    """`actual` is None where the shapes do not fit. Quantised outputs may also differ by `steps`."""
    found = INCOMPARABLE if actual is None else errors(actual, expected)
    matches = found.max_abs <= steps
    if not matches and actual is not None and kind(expected.dtype) in ("float", "complex"):
        matches = within(actual, expected, tolerance)
    return OutputRow(name, other_name, expected.size, matches, *figures(found))


def one_for_each(rows: Iterable[tuple[Hashable, Row]]) -> list[Row]:
    """Of rows with one key, the first fault, or else the last: a node's result, in a loop's last iteration."""
    kept: dict[Hashable, Row] = {}
    for key, row in rows:
        if key not in kept or (kept[key].verdict != "fault" and _SEVERITY[row.verdict] >= _SEVERITY[kept[key].verdict]):
            kept.pop(key, None)
            kept[key] = row
    return list(kept.values())


def coverage(trace: Trace, is_paired: Callable[[Step], bool]) -> Coverage:
    steps = [step for step in trace.steps if step.fingerprint and not isinstance(step.expr, Var)]
    paired = {node_of(step.expr) for step in steps if step.is_result and is_paired(step)}
    return Coverage(len(paired), len({node_of(step.expr) for step in steps}))
